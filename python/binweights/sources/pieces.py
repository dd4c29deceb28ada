"""Tensors that a file stores in several pieces."""

from collections.abc import Iterator, Sequence
from math import prod
from operator import mul

from ..dtypes import ITEM_SIZE
from ..errors import damaged
from ..tensor import Shape, Storage, Tensor, View, row_major
from .source import Source

MAX_SLICES = 100_000  # Of one tensor.
_MAX_COMPARISONS = 5_000_000


def from_slices(source: Source, name: str, dtype: str, shape: Shape, views: list[View]) -> Tensor:
    """The tensor that `views` fill, which they must do exactly once."""
    count = source.check_shape(name, shape)
    if len(views) > MAX_SLICES:
        raise source.too_large(f"{name!r} has too many slices", MAX_SLICES)
    inside = all(
        0 <= start <= whole - size
        for view in views
        for start, size, whole in zip(view.start, view.shape, shape, strict=True)
    )
    filled = [view for view in views if prod(view.shape)]
    if not (views and inside) or sum(prod(view.shape) for view in filled) != count:
        raise damaged(source.path, f"the slices of {name!r} do not fill its shape {list(shape)}")
    if len(filled) > 1 and _overlap(source, name, filled):
        raise damaged(source.path, f"the slices of {name!r} overlap")
    return Tensor(name, name, dtype, shape, tuple(filled or views[:1]))


def _overlap(source: Source, name: str, views: list[View]) -> bool:
    """Sweeps along the axis that is cut most often, so that few boxes are open at once."""
    axes = range(len(views[0].shape))
    axis = max(axes, key=lambda axis: len({view.start[axis] for view in views}))
    current: list[View] = []
    comparisons = 0
    for view in sorted(views, key=lambda view: view.start[axis]):
        current = [v for v in current if v.start[axis] + v.shape[axis] > view.start[axis]]
        comparisons += len(current)
        if comparisons > _MAX_COMPARISONS:
            raise source.too_large(f"too many slices of {name!r} are abreast", _MAX_COMPARISONS)
        if any(
            all(-view.shape[i] < view.start[i] - other.start[i] < other.shape[i] for i in axes)
            for other in current
        ):
            return True
        current.append(view)
    return False


def run_views(
    storage: Storage, offset: int, dtype: str, shape: Shape, run: range, repeat: bool = False
) -> Iterator[View]:
    """Views that fill a run of a tensor's elements, counted in row-major order.

    The run's values lie one after another from `offset`; or, with `repeat`, all are the first.
    """
    strides = (0,) * len(shape) if repeat else row_major(shape, dtype)
    skipped = 0 if repeat else run.start * ITEM_SIZE[dtype]
    for start, box in _boxes(shape, run.start, run.stop):
        at = offset - skipped + sum(map(mul, start, strides))
        yield View(storage, at, dtype, start, box, strides)


def _boxes(shape: Sequence[int], first: int, end: int) -> Iterator[tuple[Shape, Shape]]:
    if first == end:
        return
    if not shape:
        yield (), ()
        return
    row = prod(shape[1:])
    while first < end:
        index, within = divmod(first, row)
        rows = 0 if within else (end - first) // row
        if rows:
            yield (index, *(0,) * len(shape[1:])), (rows, *shape[1:])
            first += rows * row
        else:
            stop = min(row, within + end - first)
            for start, box in _boxes(shape[1:], within, stop):
                yield (index, *start), (1, *box)
            first += stop - within
