"""Any tensor as one of the four types that the engine does arithmetic on, with no value changed."""

from __future__ import annotations

from functools import cache, lru_cache

from .dtypes import CASTABLE, ITEM_SIZE, to_numpy
from .grids import permuted, picked
from .tensor import Shape, Tensor

_WIDE = {"int32": "float64", "uint32": "float64"} | {t: t for t in ("float64", "int64", "uint64")}
_PARTS = {"complex64": "float32", "complex128": "float64"}


def as_numbers(tensor: Tensor) -> Tensor:
    """As float32, float64, int64 or uint64. A complex tensor gains a last axis for its parts."""
    if tensor.dtype == "float32":
        return tensor
    if tensor.quantization:
        return tensor.unquantized()
    if tensor.dtype in CASTABLE:
        source_dtype = tensor.source_dtype or tensor.dtype
        return tensor._replace(dtype=_WIDE.get(tensor.dtype, "float32"), source_dtype=source_dtype)
    if part := _PARTS.get(tensor.dtype):
        views = tuple(
            view._replace(
                dtype=_PARTS.get(view.dtype, view.dtype),
                start=(*view.start, 0),
                shape=(*view.shape, 2),
                strides=(*view.strides, ITEM_SIZE[view.dtype] // 2),
            )
            for view in tensor.views
        )
        grid = None if tensor.grid is None else (*tensor.grid, 2)
        return tensor._replace(dtype=part, shape=(*tensor.shape, 2), views=views, grid=grid)
    codes = _codes(tensor.dtype)
    views = tuple(view._replace(dtype="uint8", codes=codes) for view in tensor.views)
    return tensor._replace(dtype="float32", views=views)


def in_storage_order(tensor: Tensor, like: Tensor | None = None) -> Tensor:
    """The tensor's grid with its axes in the order of its storage, or of `like`'s.

    A pass that does not care where values go is then spared a transpose.
    """
    grid = tensor.shape if tensor.grid is None else tensor.grid
    views = (like or tensor).views
    if not views or (order := _storage_order(views[0].strides)) is None:
        return tensor
    return tensor._replace(views=permuted(tensor.views, order), grid=picked(grid, order))


@lru_cache(maxsize=1024)
def _storage_order(strides: Shape) -> Shape | None:
    """None if it is the order that they have."""
    axes = range(len(strides))
    order = tuple(sorted(axes, key=lambda axis: -abs(strides[axis])))
    return None if order == tuple(axes) else order


@cache
def _codes(dtype: str) -> bytes:
    import numpy as np

    with np.errstate(invalid="ignore"):
        return np.arange(256, dtype=np.uint8).view(to_numpy(dtype)).astype(np.float32).tobytes()
