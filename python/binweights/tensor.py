"""Descriptions of tensors: what they are and where their bytes lie, without their values.

cpp/bindings/translate.cpp reads these tuples by position, so new fields go at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .dtypes import ITEM_SIZE, size_of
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

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return size_of(self.dtype, prod(self.shape))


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
    strides = row_major(shape, dtype) if strides is None else strides
    view = View(storage, offset, dtype, (0,) * len(shape), shape, strides, big_endian, checksum)
    return Tensor(name, name, dtype, shape, (view,))
