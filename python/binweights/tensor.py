"""Descriptions of tensors: what they are and where their bytes lie, without their values.

cpp/bindings/translate.cpp reads these tuples by position, so new fields go at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ._core import replace_fields
from .dtypes import BLOCKS, ITEM_SIZE, size_of
from .files import File

if TYPE_CHECKING:
    import numpy as np

Shape: TypeAlias = tuple[int, ...]
Array: TypeAlias = "np.ndarray[Any, Any]"
Memory: TypeAlias = "bytes | bytearray | memoryview | Array"
# A function is a piece that is decoded on demand, on any of the engine's threads. It must fit in
# memory several times over: keep it to a few megabytes.
Storage: TypeAlias = "File | Memory | Callable[[], Memory]"
Checksum: TypeAlias = tuple[int, int, int]  # Offset and size in the file, and their CRC-32C.


class Factors(NamedTuple):
    """What a view's values are multiplied by, in float32.

    A value's factor follows from where it is stored, so no later step needs to know of them.
    """

    read: Callable[[], Memory]  # Gives the float32 factors.
    origin: int  # The lowest offset of a value.
    first: int  # The number of that value's factor.
    # Length, stride in the storage and stride among the factors; the storage strides descend.
    axes: tuple[tuple[int, int, int], ...]


class View(NamedTuple):
    """Fills a box of a tensor's grid. Element i of the box is at offset + sum(i * strides)."""

    storage: Storage
    offset: int
    dtype: str  # As stored, which may be narrower than the tensor's.
    start: Shape
    shape: Shape
    strides: Shape  # In bytes, of any sign.
    big_endian: bool = False
    checksum: Checksum | None = None
    factors: tuple[Factors, ...] = ()
    # With a block dtype, the first block lies here, and `offset` and `strides` count values.
    blocks_at: int = 0
    codes: bytes | None = None  # With uint8, the float32 that each of the 256 bytes stands for.


class Quantization(NamedTuple):
    """How a tensor is encoded when it is written. Its views always give the real values."""

    scheme: str
    axes: Shape = ()  # Those along which the scale varies, in ascending order.
    # For a tensor that its source holds encoded: the bytes or integers, which are copied as they
    # are, and the scales. binweights.quantization.dequantize must precede any further step.
    encoded: Tensor | None = None
    scales: Tensor | None = None

    @property
    def is_fixed(self) -> bool:
        """Whether the one scale is a power of two."""
        return self.scheme.startswith("fixed")


class Tensor(NamedTuple):
    name: str
    source_name: str
    dtype: str
    shape: Shape
    views: tuple[View, ...]  # They cover the grid exactly once.
    grid: Shape | None = None  # The shape that the views are laid out in, if not `shape`.
    source_dtype: str | None = None  # The dtype before a cast.
    role: str | None = None
    axes: tuple[str, ...] | None = None  # A name for each axis of `shape`.
    state: str | None = None  # What kind of training state this is, if it is not a weight.
    steps: tuple[dict[str, Any], ...] = ()  # What the recipe did, for the manifest.
    quantization: Quantization | None = None  # If set, `dtype` is int8, int16, q8_0 or q4_0.

    @property
    def scales_shape(self) -> Shape | None:
        """The shape of the scales that must be stored beside the integers, if there are any."""
        if self.quantization is None or self.dtype in BLOCKS:
            return None
        return tuple(n if i in self.quantization.axes else 1 for i, n in enumerate(self.shape))

    def unquantized(self) -> Tensor:
        """The real values that the views give. This records no step."""
        return self._replace(dtype="float32", quantization=None) if self.quantization else self

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return size_of(self.dtype, prod(self.shape))


# A model may have hundreds of thousands of these, so they skip the slow ways of a named tuple.
Tensor._replace = View._replace = replace_fields  # type: ignore[method-assign]
_make = tuple.__new__


class Skipped(NamedTuple):
    """Something in the source that is not in the output."""

    source_name: str
    reason: str


@lru_cache(maxsize=1024)
def row_major(shape: Shape, dtype: str) -> Shape:
    strides = [ITEM_SIZE[dtype]] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def column_major(shape: Shape, dtype: str) -> Shape:
    return row_major(shape[::-1], dtype)[::-1]


@lru_cache(maxsize=1024)
def _layout(shape: Shape, dtype: str) -> tuple[Shape, Shape, Shape]:
    """The start, shape and row-major strides of a whole tensor, for many to share."""
    shape = tuple(map(int, shape))
    return (0,) * len(shape), shape, row_major(shape, dtype)


def stored(
    name: str,
    dtype: str,
    shape: Shape,
    storage: Storage,
    offset: int = 0,
    strides: Shape | None = None,
    big_endian: bool = False,
    checksum: Checksum | None = None,
) -> Tensor:
    """A tensor that lies in one place; row-major unless `strides` says otherwise."""
    start, shape, packed = _layout(shape, dtype)
    strides = packed if strides is None else strides
    view = (storage, offset, dtype, start, shape, strides, big_endian, checksum, (), 0, None)
    views = (_make(View, view),)
    return _make(Tensor, (name, name, dtype, shape, views, None, None, None, None, None, (), None))
