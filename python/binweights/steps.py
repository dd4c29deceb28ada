"""What can be done to a tensor. Each step rewrites the description and records itself.

No step reads a value. Arguments that do not fit the tensor raise ValueError. `replay` repeats
recorded steps, so each records all that it needs, in a form that JSON keeps.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

from . import grids
from ._core import MAX_RANK
from .dtypes import CASTABLE, ITEM_SIZE, to_numpy
from .grids import picked, spliced
from .tensor import Array, Shape, Tensor, View, stored

Step: TypeAlias = dict[str, Any]


def cast(tensor: Tensor, dtype: str) -> Tensor:
    if dtype == tensor.dtype:
        return tensor
    return tensor._replace(
        dtype=dtype,
        source_dtype=tensor.source_dtype or tensor.dtype,
        steps=(*tensor.steps, {"op": "cast", "from": tensor.dtype, "to": dtype}),
    )


def transpose(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """Axis i of the result is axis order[i] of `tensor`, as in numpy.transpose."""
    if sorted(order) != list(range(len(tensor.shape))):
        raise ValueError(f"{list(order)} is not an order of the axes of {list(tensor.shape)}")
    grid_order = order
    if tensor.grid is not None:
        tensor, runs = grids.grouped(tensor)
        grid_order = [axis for run in picked(runs, order) for axis in run]
    return tensor._replace(
        shape=grids.reordered(tuple(order), tensor.shape)[0],
        views=grids.permuted(tensor.views, grid_order),
        grid=tensor.grid and picked(tensor.grid, grid_order),
        axes=tensor.axes and picked(tensor.axes, order),
        steps=(*tensor.steps, {"op": "transpose", "axes": list(order)}),
    )


def reshape(tensor: Tensor, shape: Sequence[int], axes: tuple[str, ...] | None = None) -> Tensor:
    """The same values in row-major order. One length may be -1. `axes` names the new axes."""
    known = prod(length for length in shape if length != -1)
    new = tuple(shape)
    if new.count(-1) == 1 and known > 0:
        new = spliced(new, new.index(-1), tensor.size // known)
    if prod(new) != tensor.size or min(new, default=0) < 0 or len(new) > MAX_RANK:
        raise ValueError(f"{list(tensor.shape)} cannot be reshaped to {list(shape)}")
    if new == tensor.shape:
        return tensor._replace(axes=axes or tensor.axes)
    labelled = tensor._replace(
        shape=new,
        grid=tensor.shape if tensor.grid is None else tensor.grid,
        axes=axes,
        steps=(*tensor.steps, {"op": "reshape", "shape": list(new)}),
    )
    # Cutting pieces that are decoded on demand would decode them twice, so that waits for a need.
    return (len(tensor.views) <= 1 and grids.refined(labelled)) or labelled


def slice_axis(tensor: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """The indices from `start` up to `stop` along one axis, which stays."""
    _check_axis(tensor, axis)
    if not 0 <= start <= stop <= tensor.shape[axis]:
        raise ValueError(f"axis {axis} of {list(tensor.shape)} has no range {start} to {stop}")
    tensor = grids.plain(tensor)
    return tensor._replace(
        shape=spliced(tensor.shape, axis, stop - start),
        views=_moved(tensor.views, axis, start, stop, 0),
        steps=(*tensor.steps, {"op": "slice", "axis": axis, "start": start, "stop": stop}),
    )


def flip(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    """Reverse each of these axes, as numpy.flip does."""
    for axis in axes:
        _check_axis(tensor, axis)
    tensor, runs = grids.grouped(tensor)
    grid, views = tensor.grid or tensor.shape, tensor.views
    for axis in (axis for run in picked(runs, axes) for axis in run):
        views = tuple(
            view._replace(
                offset=view.offset + (view.shape[axis] - 1) * view.strides[axis],
                start=spliced(view.start, axis, grid[axis] - view.start[axis] - view.shape[axis]),
                strides=spliced(view.strides, axis, -view.strides[axis]),
            )
            for view in views
        )
    return tensor._replace(views=views, steps=(*tensor.steps, {"op": "flip", "axes": list(axes)}))


def take_blocks(tensor: Tensor, axis: int, count: int, order: Sequence[int]) -> Tensor:
    """Cut an axis into `count` equal blocks, such as gates, and keep those in `order`."""
    _check_axis(tensor, axis)
    if count < 1 or tensor.shape[axis] % count or not all(0 <= block < count for block in order):
        raise ValueError(
            f"axis {axis} of {list(tensor.shape)} has no blocks {list(order)} of {count}"
        )
    if list(order) == list(range(count)):
        return tensor
    tensor, size = grids.plain(tensor), tensor.shape[axis] // count
    views = tuple(
        view
        for place, block in enumerate(order)
        for view in _moved(tensor.views, axis, block * size, (block + 1) * size, place * size)
    )
    step = {"op": "take_blocks", "axis": axis, "count": count, "order": list(order)}
    shape = spliced(tensor.shape, axis, size * len(order))
    return tensor._replace(shape=shape, views=views, steps=(*tensor.steps, step))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors of one dtype. The result has the name, role and axes of the first."""
    first = parts[0]
    _check_axis(first, axis)
    if len(parts) == 1:
        return first
    if len({(t.dtype, t.source_dtype, len(t.shape), spliced(t.shape, axis)) for t in parts}) > 1:
        found = ", ".join(f"{part.dtype} {list(part.shape)}" for part in parts)
        raise ValueError(f"{found} cannot be joined along axis {axis}")
    views: list[View] = []
    length = 0
    for part in parts:
        views += _moved(grids.plain(part).views, axis, 0, part.shape[axis], length)
        length += part.shape[axis]
    step = {"op": "concatenate", "axis": axis, "parts": [origin(part) for part in parts]}
    shape = spliced(first.shape, axis, length)
    return first._replace(shape=shape, views=tuple(views), grid=None, steps=(step,))


def constant(name: str, dtype: str, shape: Sequence[int], value: float = 0.0) -> Tensor:
    """A tensor with one value throughout. It comes from no source, so it has no source name."""
    if dtype not in CASTABLE or min(shape, default=0) < 0:
        raise ValueError(f"there is no constant of {dtype} {list(shape)}")
    data, kept = (struct.pack("<d", value), "float64") if value else (bytes(8), dtype)
    views = stored(name, kept, tuple(shape), data, 0, (0,) * len(shape)).views
    step = {"op": "constant", "dtype": dtype, "shape": list(shape), "value": value}
    return Tensor(name, "", dtype, tuple(shape), views, steps=(step,))


def computed(like: Tensor, compute: Callable[..., Array], operands: Sequence[Tensor]) -> Tensor:
    """A small tensor described by `like`, whose values NumPy computes when they are read.

    `compute` gets the operands as float64 arrays. Its result is rounded once, by the engine.
    The caller records the step.
    """

    def decode() -> Array:
        import numpy as np

        values = (grids.nested_engine(t).read(t).astype(np.float64) for t in operands)
        with np.errstate(all="ignore"):
            return np.asarray(compute(*values), to_numpy("float64"), order="C")

    views = stored(like.name, "float64", like.shape, decode).views
    return like._replace(views=views if like.size else (), grid=None)


def add(tensor: Tensor, other: Tensor) -> Tensor:
    """The sum of two small tensors of one shape, such as biases."""
    if tensor.shape != other.shape:
        raise ValueError(f"{list(tensor.shape)} and {list(other.shape)} cannot be added")
    like = tensor._replace(steps=(*tensor.steps, {"op": "add", "other": origin(other)}))
    return computed(like, lambda a, b: a + b, (tensor, other))


def square(tensor: Tensor, minus: float = 0.0) -> Tensor:
    """x * x - minus, which makes a variance of a small tensor of standard deviations."""
    like = tensor._replace(steps=(*tensor.steps, {"op": "square", "minus": minus}))
    return computed(like, lambda x: x * x - minus, (tensor,))


def scale(tensor: Tensor, factor: float) -> Tensor:
    """Multiply a float tensor of any size by one number, in float32."""
    from .quantization import multiply  # Which is built on this module.

    scaled = multiply(tensor, constant("", "float32", (1,), factor), ())
    return scaled._replace(steps=(*scaled.steps, {"op": "scale", "factor": factor}))


def origin(tensor: Tensor) -> Step:
    """What a step records of a further tensor that it uses, for `Replayer.replay`."""
    return {"source_name": tensor.source_name, "steps": list(tensor.steps)}


class Replayer:
    """Repeats recorded steps on the tensors of a source.

    `more` has the operations of other modules. Each takes the tensor, the step and this replayer.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor],
        more: Mapping[str, Callable[[Tensor, Step, Replayer], Tensor]] | None = None,
    ) -> None:
        self._more = more or {}
        self._sources: dict[str, list[Tensor]] = {}
        for tensor in tensors:
            self._sources.setdefault(tensor.source_name, []).append(tensor)

    def replay(self, entry: Mapping[str, Any]) -> Tensor:
        """Describe a manifest's entry again, from its `source_name` and `steps`.

        Raises LookupError if the source lacks a tensor, and ValueError if a step does not fit.
        """
        try:
            steps = tuple(entry.get("steps", ()))
            tensor = self._start(entry["source_name"], steps)
            for step in steps[len(tensor.steps) :]:
                tensor = self._apply(tensor, step)
        except (KeyError, IndexError, TypeError, AttributeError, struct.error) as error:
            raise ValueError(f"a recorded step is malformed ({error!r})") from None
        return tensor

    def _start(self, source_name: str, steps: tuple[Step, ...]) -> Tensor:
        # A source may take steps of its own, and make several tensors of one stored array.
        found = [t for t in self._sources.get(source_name, ()) if t.steps == steps[: len(t.steps)]]
        closest = max(found, key=lambda tensor: len(tensor.steps), default=None)
        match steps:
            case _ if closest and closest.steps:
                return closest
            case ({"op": "constant"} as step, *_):
                return constant("", step["dtype"], step["shape"], step["value"])
            case ({"op": "concatenate"} as step, *_):
                return concatenate([self.replay(part) for part in step["parts"]], step["axis"])
            case _ if closest:
                return closest
        raise LookupError(f"the source has no tensor {source_name!r}")

    def _apply(self, tensor: Tensor, step: Step) -> Tensor:
        match step["op"]:
            case "cast" if step["from"] == tensor.dtype and step["to"] in ITEM_SIZE:
                return cast(tensor, step["to"])
            case "transpose":
                return transpose(tensor, step["axes"])
            case "reshape":
                return reshape(tensor, step["shape"])
            case "slice":
                return slice_axis(tensor, step["axis"], step["start"], step["stop"])
            case "flip":
                return flip(tensor, step["axes"])
            case "take_blocks":
                return take_blocks(tensor, step["axis"], step["count"], step["order"])
            case "add":
                return add(tensor, self.replay(step["other"]))
            case "square":
                return square(tensor, float(step["minus"]))
            case "scale":
                return scale(tensor, float(step["factor"]))
            case op if op in self._more:
                return self._more[op](tensor, step, self)
        raise ValueError(f"the step {step} does not apply to {tensor.dtype} {list(tensor.shape)}")


def _check_axis(tensor: Tensor, axis: int) -> None:
    if not 0 <= axis < len(tensor.shape):
        raise ValueError(f"{list(tensor.shape)} has no axis {axis}")


def _moved(views: Sequence[View], axis: int, start: int, stop: int, to: int) -> tuple[View, ...]:
    """What the views hold from `start` to `stop` along `axis`, placed at `to`."""
    moved = []
    for view in views:
        first = max(start, view.start[axis])
        length = min(stop, view.start[axis] + view.shape[axis]) - first
        if length > 0:
            offset = view.offset + (first - view.start[axis]) * view.strides[axis]
            place: Shape = spliced(view.start, axis, first - start + to)
            shape = spliced(view.shape, axis, length)
            moved.append(view._replace(offset=offset, start=place, shape=shape))
    return tuple(moved)
