"""Works out the shape of every layer's outputs."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from math import prod
from typing import Any, TypeAlias

from .architecture import RECURRENT_KINDS, ActivationShape, Layer

Settings: TypeAlias = dict[str, Any]
Length: TypeAlias = int | None
Outputs: TypeAlias = tuple[ActivationShape, ...]


class MisfitError(Exception):
    """A layer cannot take the shapes that it is given."""


def infer_shapes(layers: Iterable[Layer], problems: list[str] | None = None) -> list[Layer]:
    """Return the layers with `shapes` filled in.

    A layer that does not fit its inputs gets None, and a sentence in `problems`. An unknown layer
    keeps whatever shapes its source gave it.
    """
    known: dict[str, Outputs | None] = {}
    result = []
    for layer in layers:
        shapes: Outputs | None = None
        if layer.kind == "input":
            shape = layer.settings["shape"]
            shapes = None if shape is None else (shape,)
        elif layer.kind == "unknown":
            shapes = layer.shapes
        else:
            given = [_output(known.get(name), index) for name, index in layer.inputs]
            try:
                shapes = output_shapes(layer, given)
            except MisfitError as error:
                if problems is not None:
                    problems.append(f"layer {layer.name!r} cannot take {given}: {error}")
        known[layer.name] = shapes
        result.append(layer._replace(shapes=shapes))
    return result


def padding_of(settings: Settings, lengths: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """The cells that a convolution or pool adds before and after each spatial axis."""
    if settings["padding"] != "same":
        return tuple(settings["padding"])
    totals = (
        max((-(-length // stride) - 1) * stride + extent - length, 0)
        for length, stride, extent in zip(
            lengths, settings["strides"], extents_of(settings), strict=True
        )
    )
    return tuple((total // 2, total - total // 2) for total in totals)


def extents_of(settings: Settings) -> tuple[int, ...]:
    """How many cells a window spans along each spatial axis, with its dilation."""
    if "size" in settings:
        return tuple(settings["size"])
    pairs = zip(settings["kernel_size"], settings["dilation"], strict=True)
    return tuple((size - 1) * dilation + 1 for size, dilation in pairs)


def _output(shapes: Outputs | None, index: int) -> ActivationShape | None:
    return shapes[index] if shapes is not None and index < len(shapes) else None


def output_shapes(layer: Layer, given: list[ActivationShape | None]) -> Outputs | None:
    """For a layer of a known kind, with None for a shape that is unknown. Raises MisfitError."""
    kind, settings = layer.kind, layer.settings
    fewest, most = _INPUT_COUNTS.get(kind, (1, 1))
    _require(fewest <= len(given) <= (most or len(given)), "the number of inputs is wrong")
    if kind in RECURRENT_KINDS:
        return _recurrent(kind, settings, given[0] or (None, None))
    if given[0] is None and ("strides" in settings or "factors" in settings):
        # The settings give the rank, and a convolution's also the number of channels.
        given = [(None,) * (len(settings.get("strides") or settings["factors"]) + 1)]
    elif given[0] is None and kind in ("flatten", "reshape"):
        given = [(None,)]
    shapes = [shape for shape in given if shape is not None]
    return (_RULES[kind](settings, *shapes),) if len(shapes) == len(given) else None


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise MisfitError(problem)


def _axis(axis: int, shape: ActivationShape) -> int:
    _require(-len(shape) <= axis < len(shape), f"there is no axis {axis}")
    return axis % len(shape)


def _product(shape: Iterable[Length]) -> Length:
    lengths = list(shape)
    return None if None in lengths else prod(length or 0 for length in lengths)


def _split(settings: Settings, shape: ActivationShape, rank: int) -> tuple[ActivationShape, Length]:
    """The spatial lengths and the number of channels."""
    _require(len(shape) == rank + 1, f"it needs {rank + 1} axes")
    return (shape[1:], shape[0]) if settings["channels_first"] else (shape[:-1], shape[-1])


def _join(settings: Settings, lengths: Sequence[Length], channels: Length) -> ActivationShape:
    _require(all(n is None or n > 0 for n in lengths), "nothing would be left")
    return (channels, *lengths) if settings["channels_first"] else (*lengths, channels)


def _window(settings: Settings, shape: ActivationShape) -> ActivationShape:
    strides, padding = settings["strides"], settings["padding"]
    lengths, channels = _split(settings, shape, len(strides))
    _require((channels or 0) % settings.get("groups", 1) == 0, "its groups do not divide them")
    result: list[Length] = []
    for axis, (length, extent) in enumerate(zip(lengths, extents_of(settings), strict=True)):
        added = extent - 1 if padding == "same" else sum(padding[axis])
        result.append(None if length is None else (length + added - extent) // strides[axis] + 1)
    channels = settings.get("filters") or _product((channels, settings.get("multiplier", 1)))
    return _join(settings, result, channels)


def _conv_transpose(settings: Settings, shape: ActivationShape) -> ActivationShape:
    lengths, _ = _split(settings, shape, len(settings["strides"]))
    axes = zip(lengths, settings["strides"], extents_of(settings), settings["crop"], strict=True)
    result = [n and (n - 1) * stride + extent - sum(crop) for n, stride, extent, crop in axes]
    return _join(settings, result, settings["filters"])


def _global_pool(settings: Settings, shape: ActivationShape) -> ActivationShape:
    lengths, channels = _split(settings, shape, max(len(shape) - 1, 1))
    return _join(settings, (1,) * len(lengths) if settings["keepdims"] else (), channels)


def _upsample(settings: Settings, shape: ActivationShape) -> ActivationShape:
    lengths, channels = _split(settings, shape, len(settings["factors"]))
    pairs = zip(lengths, settings["factors"], strict=True)
    return _join(settings, [_product(pair) for pair in pairs], channels)


def _unchanged(settings: Settings, shape: ActivationShape) -> ActivationShape:
    for axis in (settings["axis"],) if "axis" in settings else settings.get("axes", ()):
        _axis(axis, shape)
    return shape


def _dense(settings: Settings, shape: ActivationShape) -> ActivationShape:
    return (*shape[: _axis(-1, shape)], settings["units"])


def _common(lengths: Iterable[Length]) -> Length:
    distinct = set(lengths) - {None}
    _require(len(distinct) <= 1, "their lengths differ")
    return distinct.pop() if distinct else None


def _elementwise(settings: Settings, *shapes: ActivationShape) -> ActivationShape:
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(_common({*column} - {1} or {1}) for column in columns)[::-1]


def _concatenate(settings: Settings, *shapes: ActivationShape) -> ActivationShape:
    _require(len({len(shape) for shape in shapes}) == 1, "their ranks differ")
    joined = _axis(settings["axis"], shapes[0])
    return tuple(
        _common(column) if axis != joined else None if None in column else sum(column)
        for axis, column in enumerate(zip(*shapes, strict=True))
    )


def _pad(settings: Settings, shape: ActivationShape) -> ActivationShape:
    widths = settings["widths"]
    _require(len(shape) == len(widths), f"it needs {len(widths)} axes")
    result = tuple(n and n + sum(pair) for n, pair in zip(shape, widths, strict=True))
    _require(all(n is None or n > 0 for n in result), "nothing would be left")
    return result


def _reshape(settings: Settings, shape: ActivationShape) -> ActivationShape:
    target, size = settings["shape"], _product(shape)
    fixed = prod(length for length in target if length != -1)
    fits = size is None or (size % fixed == 0 if -1 in target else size == fixed)
    _require(fits, f"they do not fill {target}")
    return tuple(size and size // fixed if length == -1 else length for length in target)


def _permute(settings: Settings, shape: ActivationShape) -> ActivationShape:
    _require(sorted(settings["order"]) == list(range(len(shape))), "its order has another rank")
    return tuple(shape[axis] for axis in settings["order"])


def _attention(
    settings: Settings, query: ActivationShape, *others: ActivationShape
) -> ActivationShape:
    _require(all(len(shape) == 2 for shape in (query, *others)), "each needs 2 axes")
    return (query[0], settings["features"] or query[1])


def _recurrent(kind: str, settings: Settings, shape: ActivationShape) -> Outputs:
    _require(len(shape) == 2, "it needs 2 axes")
    units, joined = settings["units"], settings["bidirectional"]
    width = 2 * units if joined == "concatenate" else units
    output = (shape[0], width) if settings["return_sequences"] else (width,)
    states = settings["return_state"] * (2 if kind == "lstm" else 1) * (2 if joined else 1)
    return (output,) * (2 if joined == "separate" else 1) + ((units,),) * int(states)


_INPUT_COUNTS = {
    "elementwise": (2, None),
    "concatenate": (1, None),
    "attention": (3, 3),
    "rnn": (1, 3),
    "gru": (1, 3),
    "lstm": (1, 5),
}
_RULES: dict[str, Callable[..., ActivationShape]] = {
    **dict.fromkeys(("conv", "depthwise_conv", "separable_conv", "pool"), _window),
    **dict.fromkeys(("batch_norm", "layer_norm", "standardize", "lrn", "rescale"), _unchanged),
    **dict.fromkeys(("identity", "activation", "softmax", "prelu"), _unchanged),
    "dense": _dense,
    "conv_transpose": _conv_transpose,
    "global_pool": _global_pool,
    "upsample": _upsample,
    "elementwise": _elementwise,
    "concatenate": _concatenate,
    "pad": _pad,
    "reshape": _reshape,
    "flatten": lambda settings, shape: (_product(shape),),
    "permute": _permute,
    "repeat": lambda settings, shape: (settings["count"], *shape),
    "embedding": lambda settings, shape: (*shape, settings["features"]),
    "attention": _attention,
}
