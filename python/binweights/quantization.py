"""The steps that scale values: quantising, dequantising and multiplying by channel.

Like those of steps.py they read no value. The engine does the arithmetic when it writes.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache
from math import frexp, prod

from . import grids, steps
from .dtypes import BLOCK_LENGTH, BLOCKS, FLOATS, ITEM_SIZE, size_of
from .roles import ROLES, axes_of
from .steps import Replayer, Step
from .tensor import Checksum, Factors, Memory, Quantization, Shape, Storage, Tensor, View, stored

# The dtype that each scheme stores.
SCHEMES = {"int8": "int8", "q8_0": "q8_0", "q4_0": "q4_0", "fixed8": "int8", "fixed16": "int16"}


def quantize(
    tensor: Tensor, scheme: str, axes: Sequence[int] | None = None, *, chosen: bool = False
) -> Tensor | str:
    """The tensor as `scheme` will store it, or the reason why it stays as it is.

    No step may follow this one. `axes` pick an int8 channel in place of the role's; none at all
    gives one scale for the tensor. `chosen` takes a tensor whatever its role and rank.
    Raises ValueError for axes that the tensor lacks.
    """
    if tensor.quantization and tensor.quantization.scheme == scheme and axes is None:
        return tensor
    tensor = dequantize(tensor)
    if tensor.dtype not in FLOATS:
        return "not a float"
    if not tensor.size:
        return "empty"
    if not chosen and not is_quantizable(tensor):
        return "not a kernel or embedding"
    if scheme in BLOCKS and (not tensor.shape or tensor.shape[-1] % BLOCK_LENGTH):
        return f"last axis not a multiple of {BLOCK_LENGTH}"
    channels: Shape | None = ()
    if scheme == "int8":
        channels = channel_axes(tensor) if axes is None else _checked_axes(tensor, axes)
    if channels is None:
        return "channel axis unknown without --role"
    step = {"op": "quantize", "scheme": scheme, "axes": list(channels)}
    return tensor._replace(
        dtype=SCHEMES[scheme],
        source_dtype=tensor.source_dtype or tensor.dtype,
        steps=(*_without_casts(tensor), step),
        quantization=Quantization(scheme, channels),
    )


def is_quantizable(tensor: Tensor) -> bool:
    """Whether it is a kernel or an embedding, or has no role and may be one."""
    if tensor.role in ROLES:
        return bool(ROLES[tensor.role].channels)
    return sum(length > 1 for length in tensor.shape) >= 2


def channel_axes(tensor: Tensor) -> Shape | None:
    """The axes that together pick an output channel, if the tensor's role tells."""
    if tensor.role not in ROLES:
        return None
    # A step may have moved the axes without naming them.
    names = tensor.axes or (not tensor.steps and axes_of(tensor.role, len(tensor.shape))) or ()
    for wanted in (ROLES[tensor.role].channels, ("out",)):  # A layout may join several into "out".
        if wanted and all(name in names for name in wanted):
            return tuple(sorted(map(names.index, wanted)))
    return None


def dequantize(tensor: Tensor) -> Tensor:
    """A quantised tensor as float32, ready for any step. Any other is returned as it is."""
    if tensor.quantization is None:
        return tensor
    if tensor.quantization.encoded is None:
        raise ValueError(f"{tensor.name!r} is quantised by this job, which must be the last step")
    return tensor.unquantized()._replace(steps=(*tensor.steps, {"op": "dequantize"}))


def restore(original: Tensor, result: Tensor) -> Tensor:
    """`result`, made of dequantize(original), in the original's encoding if that loses nothing.

    That is so if it was only renamed, or if scaled integers were only transposed.
    """
    held = original.quantization
    count = len(original.steps)
    undone, *later = result.steps[count:] or [{}]
    if held is None or held.encoded is None or undone != {"op": "dequantize"}:
        return result
    encoded, scales, axes = held.encoded, held.scales, held.axes
    for step in later:
        if step["op"] != "transpose" or scales is None:
            return result
        order = step["axes"]
        encoded, scales = steps.transpose(encoded, order), steps.transpose(scales, order)
        axes = tuple(sorted(map(order.index, axes)))
    return result._replace(
        dtype=original.dtype,
        steps=(*result.steps, {"op": "restore"}) if later else original.steps,
        quantization=Quantization(held.scheme, axes, encoded, scales),
    )


def stored_blocks(
    name: str,
    dtype: str,
    shape: Shape,
    storage: Storage,
    offset: int = 0,
    checksum: Checksum | None = None,
) -> Tensor:
    """Describe q8_0 or q4_0 blocks that lie in one place."""
    size = size_of(dtype, prod(shape))
    encoded = stored(name, "uint8", (size,), storage, offset, checksum=checksum)
    view = stored(name, "uint8", shape, storage, checksum=checksum).views[0]
    views = (view._replace(dtype=dtype, blocks_at=offset),)
    return Tensor(name, name, dtype, shape, views, quantization=Quantization(dtype, (), encoded))


def stored_scaled(integers: Tensor, scales: Tensor, read: Callable[[], bytes]) -> Tensor:
    """Describe stored integers together with the float32 scales that broadcast against them.

    `read` gives the bytes of the scales.
    """
    axes = tuple(axis for axis, length in enumerate(scales.shape) if length != 1)
    scheme = integers.dtype
    if not axes and frexp(struct.unpack("<f", read())[0])[0] == 0.5:
        scheme = scheme.replace("int", "fixed")
    views = tuple(_with_factors(view, integers.shape, axes, read) for view in integers.views)
    return integers._replace(views=views, quantization=Quantization(scheme, axes, integers, scales))


def multiply(tensor: Tensor, factors: Tensor, axes: Sequence[int]) -> Tensor:
    """Multiply each channel of a float tensor by its factor, in float32. Any step may follow.

    `factors` has a value for each index of `axes`, in their row-major order.
    The caller records the step, since it knows how the factors came about.
    """
    tensor = dequantize(tensor)
    axes = _checked_axes(tensor, axes)
    if tensor.dtype not in FLOATS or factors.size != prod(tensor.shape[axis] for axis in axes):
        raise ValueError(
            f"{tensor.dtype} {list(tensor.shape)} cannot take {factors.size} factors "
            f"along the axes {list(axes)}"
        )
    tensor = grids.plain(tensor)
    if not all(map(_has_nested_strides, tensor.views)):
        tensor = grids.spooled(tensor)
    floats = steps.cast(dequantize(factors), "float32")
    read = cache(lambda: grids.nested_engine(floats).read(floats))
    views = tuple(_with_factors(view, tensor.shape, axes, read) for view in tensor.views)
    return tensor._replace(
        views=views, source_dtype=None if tensor.dtype == "float32" else "float32"
    )


def _with_factors(view: View, shape: Shape, axes: Shape, read: Callable[[], Memory]) -> View:
    """A view of a tensor of `shape`, multiplied by one of `read()` for each index of `axes`."""
    origin, first, count = view.offset, 0, 1
    walks = []
    for axis in reversed(range(len(shape))):
        length, stride = view.shape[axis], view.strides[axis]
        step = count if axis in axes else 0
        count *= shape[axis] if axis in axes else 1
        first += view.start[axis] * step
        if stride < 0:
            origin, first = origin + (length - 1) * stride, first + (length - 1) * step
        if length > 1:
            walks.append((length, abs(stride), -step if stride < 0 else step))
    walks.sort(key=lambda walk: -walk[1])
    return view._replace(factors=(*view.factors, Factors(read, origin, first, tuple(walks))))


def _has_nested_strides(view: View) -> bool:
    """Whether an element's index follows from its offset, by dividing by each stride in turn."""
    reach = ITEM_SIZE.get(view.dtype, 1)
    for stride, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if length > 1 and stride < reach:
            return False
        reach += (length - 1) * stride
    return True


def _checked_axes(tensor: Tensor, axes: Sequence[int]) -> Shape:
    rank = len(tensor.shape)
    for axis in axes:
        if not -rank <= axis < rank:
            raise ValueError(f"{list(tensor.shape)} has no axis {axis}")
    return tuple(sorted({axis % rank for axis in axes}))


def _without_casts(tensor: Tensor) -> tuple[Step, ...]:
    """Quantisation starts from the source's floats, not from what a cast left of them."""
    if tensor.source_dtype not in FLOATS:
        return tensor.steps
    return tuple(step for step in tensor.steps if step["op"] != "cast")


def _replay_quantize(tensor: Tensor, step: Step, _: Replayer) -> Tensor:
    result = quantize(tensor, step["scheme"], step["axes"], chosen=True)
    if isinstance(result, str):
        raise ValueError(f"{tensor.source_name!r} cannot be quantised: {result}")
    return result


def _replay_restore(tensor: Tensor, _: Step, replayer: Replayer) -> Tensor:
    return restore(replayer.replay({"source_name": tensor.source_name}), tensor)


# For steps.Replayer.
REPLAYS: dict[str, Callable[[Tensor, Step, Replayer], Tensor]] = {
    "quantize": _replay_quantize,
    "dequantize": lambda tensor, step, replayer: dequantize(tensor),
    "restore": _replay_restore,
}
