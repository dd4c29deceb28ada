"""The geometry behind steps.py: laying a tensor's views out in another grid.

A grid axis can always be split, by cutting views. Two can be joined only where every view walks
them as one. What neither reaches is written out row-major first, when its values are asked for.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise, product
from math import prod
from operator import mul
from typing import TypeVar

from ._core import MAX_RANK
from .dtypes import ITEM_SIZE
from .engine import Engine, Settings
from .files import File
from .spool import Spool
from .tensor import Memory, Shape, Tensor, View, row_major

T = TypeVar("T")

PIECE_BYTES = 2 << 20
# This engine runs inside a tile of another, so it must add little to that one's memory.
_NESTED = Settings(threads=1, sizes=(8 << 20, 2 << 20, 256 << 10))


def spliced(items: tuple[T, ...], axis: int, *new: T, count: int = 1) -> tuple[T, ...]:
    return (*items[:axis], *new, *items[axis + count :])


def picked(items: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    return tuple([items[axis] for axis in order])


@lru_cache(maxsize=1024)
def reordered(order: Shape, *shapes: Shape) -> tuple[Shape, ...]:
    """Each shape with its axes in this order. Many tensors share the results."""
    return tuple(picked(shape, order) for shape in shapes)


def permuted(views: Sequence[View], order: Sequence[int]) -> tuple[View, ...]:
    """The views, for their grid with its axes in this order."""
    moved = []
    for view in views:
        start, shape, strides = reordered(tuple(order), view.start, view.shape, view.strides)
        moved.append(view._replace(start=start, shape=shape, strides=strides))
    return tuple(moved)


def nested_engine(tensor: Tensor) -> Engine:
    """An engine for use inside a view's decoding function."""
    paths = (view.storage.path for view in tensor.views if isinstance(view.storage, File))
    return Engine(next(paths, tensor.source_name), _NESTED)


def grouped(tensor: Tensor) -> tuple[Tensor, list[range]]:
    """The tensor in a grid where each axis of its shape is a run of axes, and those runs."""
    found = tensor if tensor.grid is None else refined(tensor) or spooled(tensor)
    if found.grid is None:
        return found, [range(axis, axis + 1) for axis in range(len(found.shape))]
    ends = [1, *accumulate(found.grid, mul)]
    bounds = [0, *(ends.index(end) for end in accumulate(found.shape, mul))]
    return found, [range(first, last) for first, last in pairwise(bounds)]


def plain(tensor: Tensor) -> Tensor:
    """The tensor with its views laid out in its shape."""
    if tensor.grid is None:
        return tensor
    found = refined(tensor)
    return found if found and found.grid is None else spooled(tensor)


def refined(tensor: Tensor) -> Tensor | None:
    """The tensor in the coarsest grid that its shape divides into, if there is one."""
    shape = tensor.shape
    if 0 in shape:
        return tensor._replace(views=(), grid=None)
    grid, views = _joined(shape if tensor.grid is None else tensor.grid, tensor.views)
    ends = sorted({1, *accumulate(grid, mul), *accumulate(shape, mul)})
    if len(ends) > MAX_RANK + 1 or any(end % start for start, end in pairwise(ends)):
        return None
    for axis, (start, end) in enumerate(pairwise(ends)):
        outer = end // start
        if grid[axis] != outer:
            inner = grid[axis] // outer
            grid = spliced(grid, axis, outer, inner)
            views = [piece for view in views for piece in _split(view, axis, inner)]
    if grid != tuple(length for length in shape if length > 1):
        return tensor._replace(views=tuple(views), grid=grid)
    for axis, length in enumerate(shape):
        if length == 1:
            views = [_with_axes(view, axis, 0, (0,), (1,), (0,)) for view in views]
    return tensor._replace(views=tuple(views), grid=None)


def _with_axes(
    view: View, axis: int, count: int, start: Shape = (), shape: Shape = (), strides: Shape = ()
) -> View:
    """The view with `count` axes from `axis` on replaced by the given ones."""
    return view._replace(
        start=spliced(view.start, axis, *start, count=count),
        shape=spliced(view.shape, axis, *shape, count=count),
        strides=spliced(view.strides, axis, *strides, count=count),
    )


def _joined(grid: Shape, all_views: tuple[View, ...]) -> tuple[Shape, list[View]]:
    """The same values in the fewest axes."""
    views = [view for view in all_views if 0 not in view.shape]
    for axis in reversed(range(len(grid))):
        if grid[axis] == 1:
            grid, views = spliced(grid, axis), [_with_axes(view, axis, 1) for view in views]
    for axis in reversed(range(len(grid) - 1)):
        inner = grid[axis + 1]
        if all(_walks_as_one(view, axis, inner) for view in views):
            grid = spliced(grid, axis, grid[axis] * inner, count=2)
            views = [
                _with_axes(
                    view,
                    axis,
                    2,
                    (view.start[axis] * inner + view.start[axis + 1],),
                    (view.shape[axis] * view.shape[axis + 1],),
                    (view.strides[axis + 1],),
                )
                for view in views
            ]
    return grid, views


def _walks_as_one(view: View, axis: int, inner: int) -> bool:
    return view.shape[axis] == 1 or (
        view.shape[axis + 1] == inner and view.strides[axis] == view.strides[axis + 1] * inner
    )


def _split(view: View, axis: int, inner: int) -> Iterator[View]:
    """The view's range along `axis` in rows of `inner`: part of one, whole ones, part of one."""
    first = position = view.start[axis]
    end, stride = first + view.shape[axis], view.strides[axis]
    while position < end:
        row, column = divmod(position, inner)
        rows = 0 if column else (end - position) // inner
        shape = (rows, inner) if rows else (1, min(inner - column, end - position))
        piece = _with_axes(view, axis, 1, (row, column), shape, (stride * inner, stride))
        yield piece._replace(offset=view.offset + (position - first) * stride)
        position += prod(shape)


def spooled(tensor: Tensor) -> Tensor:
    """The tensor as row-major pieces, which are made when the first of them is read."""
    dtype, shape = tensor.source_dtype or tensor.dtype, tensor.shape
    bare = Tensor(tensor.name, tensor.source_name, dtype, shape, tensor.views, tensor.grid)
    box = [1] * len(shape)
    for axis in reversed(range(len(shape))):
        box[axis] = min(shape[axis], max(PIECE_BYTES // (prod(box) * ITEM_SIZE[dtype]), 1))
    strides = row_major(shape, dtype)
    copy = _Copy(bare)
    views = []
    for start in product(*map(range, (0,) * len(shape), shape, box)):
        extent = tuple(min(b, n - s) for b, n, s in zip(box, shape, start, strict=True))
        read = partial(copy.read, sum(map(mul, start, strides)), prod(extent) * ITEM_SIZE[dtype])
        views.append(View(read, 0, dtype, start, extent, strides))
    return tensor._replace(views=tuple(views), grid=None)


class _Copy:
    """A tensor's values, row-major. A temporary file holds them unless they are one piece."""

    def __init__(self, tensor: Tensor) -> None:
        import threading

        self._tensor = tensor
        self._lock = threading.Lock()
        self._file: File | None = None

    def read(self, offset: int, size: int) -> Memory:
        engine = nested_engine(self._tensor)
        if size == self._tensor.nbytes:
            return engine.read(self._tensor)
        with self._lock:
            if self._file is None:
                import weakref

                spool = Spool()
                weakref.finalize(self, spool.close)
                engine.spool([[self._tensor]], spool)
                self._file = File(spool.fd, engine.subject, spool.size)
        return self._file.read(offset, size)
