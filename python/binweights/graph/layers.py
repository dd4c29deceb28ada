"""Each kind of layer with one output, as nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import inf
from typing import Any, NamedTuple, TypeAlias

from ..architecture import ActivationShape, Layer
from .builder import Builder, UnsupportedError, placed
from .nodes import MAX_WINDOW


class Flow(NamedTuple):
    """What one layer hands to the next."""

    node: int
    shape: ActivationShape
    mask: int | None = None  # The node of the tokens whose zeros mark steps to skip.


UNCLEAR_MASK = -1  # Where Keras's versions differ on the mask, or it is not a row of tokens.
Rule: TypeAlias = Callable[[Builder, Layer, list[Flow]], int]


def mask_of(flow: Flow) -> int | None:
    if flow.mask == UNCLEAR_MASK:
        raise UnsupportedError("the file does not settle which mask reaches it")
    return flow.mask


def _along(b: Builder, flow: Flow, axis: int, build: Callable[[int], int]) -> int:
    """Build with `axis` moved to the end, where the runtime wants channels, and move it back."""
    rank = len(flow.shape)
    order = [*(other for other in range(rank) if other != axis % rank), axis % rank]
    if order == sorted(order):
        return build(flow.node)
    return b.permute(build(b.permute(flow.node, order)), [order.index(i) for i in range(rank)])


def _spatial(build: Callable[[Builder, Layer, int], int]) -> Rule:
    def rule(b: Builder, layer: Layer, given: list[Flow]) -> int:
        settings = layer.settings
        if len(given[0].shape) > 3:
            raise UnsupportedError("three spatial axes")
        axis = 0 if settings["channels_first"] else -1
        x = _along(b, given[0], axis, lambda x: build(b, layer, x))
        return b.activate(x, settings["activation"]) if "activation" in settings else x

    return rule


def _window(settings: dict[str, Any]) -> dict[str, Any]:
    padding = settings["crop"] if "crop" in settings else settings["padding"]
    window: dict[str, Any] = {
        "size": placed(settings.get("size") or settings["kernel_size"], 1, 2),
        "stride": placed(settings["strides"], 1, 2),
        "dilation": placed(settings.get("dilation", ()), 1, 2),
    }
    if padding != "same":
        before, after = zip(*padding, strict=True)
        window |= {"before": placed(before, 0, 2), "after": placed(after, 0, 2)}
    if max(abs(number) for pair in window.values() for number in pair) > MAX_WINDOW:
        raise UnsupportedError(f"a window over {MAX_WINDOW:,} cells long")
    return window | {"same": 1} if padding == "same" else window


def _depthwise(b: Builder, layer: Layer, x: int, multiplier: int, **slots: str) -> int:
    window = _window(layer.settings)
    x = b.absorb_padding(x, window)
    if multiplier != 1:
        x = b.add("upsample", x, factors=(1, 1, multiplier))
    return b.add("depthwise_conv", x, operands=b.weights(layer, **slots), **window)


def _conv(b: Builder, layer: Layer, x: int) -> int:
    groups, filters = layer.settings["groups"], layer.settings["filters"]
    operands = b.weights(layer, kernel="kernel", bias="bias")
    kernel = operands["kernel"]
    if groups > 1 and isinstance(kernel, str) and b.tensors[kernel].shape[-2:] == (1, filters):
        return _depthwise(b, layer, x, filters // groups, kernel="kernel", bias="bias")
    window = _window(layer.settings)
    return b.add("conv", b.absorb_padding(x, window), operands=operands, groups=groups, **window)


def _depthwise_conv(b: Builder, layer: Layer, x: int) -> int:
    return _depthwise(b, layer, x, layer.settings["multiplier"], kernel="kernel", bias="bias")


def _separable_conv(b: Builder, layer: Layer, x: int) -> int:
    x = _depthwise(b, layer, x, layer.settings["multiplier"], kernel="depthwise_kernel")
    operands = b.weights(layer, kernel="pointwise_kernel", bias="bias")
    ones = dict.fromkeys(("size", "stride", "dilation"), (1, 1))
    return b.add("conv", x, operands=operands, groups=1, **ones)


def _conv_transpose(b: Builder, layer: Layer, x: int) -> int:
    operands, groups = b.weights(layer, kernel="kernel", bias="bias"), layer.settings["groups"]
    return b.add("conv_transpose", x, operands=operands, groups=groups, **_window(layer.settings))


def _padding_fits(window: dict[str, Any]) -> bool:
    sides = (window.get(side, (0, 0)) for side in ("before", "after"))
    return all(n < size for side in sides for n, size in zip(side, window["size"], strict=True))


def _pool(b: Builder, layer: Layer, x: int) -> int:
    window = _window(layer.settings)
    if not _padding_fits(window):
        raise UnsupportedError("padding as wide as its window")
    wider = dict(window)
    inner = b.absorb_padding(x, wider)
    # After a ReLU, zeros that are added cannot change a maximum.
    is_rectified = b.nodes[inner].parameters.get("clamp", (-1,))[0] == 0
    if layer.settings["method"] == "max" and is_rectified and _padding_fits(wider):
        x, window = inner, wider
    return b.add("pool", x, average=int(layer.settings["method"] == "average"), **window)


def _global_pool(b: Builder, layer: Layer, given: list[Flow]) -> int:
    average = int(layer.settings["method"] == "average")

    def build(b: Builder, _: Layer, x: int) -> int:
        mask = mask_of(given[0]) if average and len(given[0].shape) == 2 else None
        if mask is None:
            return b.add("pool", x, average=average, whole=1)
        kept = b.add("activation", b.reshape(mask, -1, 1), function="clip", arguments=(0.0, 1.0))
        means = [
            b.add("pool", y, average=1, whole=1) for y in (b.combine("multiply", x, kept), kept)
        ]
        return b.combine("divide", means[0], means[1])

    x = _spatial(build)(b, layer, given)
    return x if layer.settings["keepdims"] else b.reshape(x, -1)


def _upsample(b: Builder, layer: Layer, x: int) -> int:
    factors = placed((*layer.settings["factors"], 1), 1, 3)
    bilinear = int(layer.settings["interpolation"] == "bilinear")
    return b.add("upsample", x, factors=factors, bilinear=bilinear)


def _dense(b: Builder, layer: Layer, given: list[Flow]) -> int:
    x = b.add("dense", given[0].node, operands=b.weights(layer, kernel="kernel", bias="bias"))
    return b.activate(x, layer.settings["activation"])


def _batch_norm(b: Builder, layer: Layer, given: list[Flow]) -> int:
    moments = "moments" in layer.weights
    statistics = {"mean": "moments"} if moments else {"mean": "mean", "variance": "variance"}
    if not all(slot in layer.weights for slot in statistics.values()):
        raise UnsupportedError("it has no stored mean and variance")
    operands = b.weights(layer, gamma="gamma", beta="beta", **statistics)
    more = {"moments": 1} if moments else {"epsilon": layer.settings["epsilon"]}
    return _along(b, given[0], layer.settings["axis"], lambda x: b.normalise(x, operands, **more))


def _layer_norm(b: Builder, layer: Layer, given: list[Flow]) -> int:
    rank = len(given[0].shape)
    axes = [axis % rank for axis in layer.settings["axes"]]
    if len(axes) != 1 and axes != list(range(rank - len(axes), rank)):
        raise UnsupportedError("several axes that are not the last ones")
    operands, epsilon = b.weights(layer, gamma="gamma", beta="beta"), layer.settings["epsilon"]

    def build(x: int) -> int:
        return b.add("layer_norm", x, operands=operands, axes=len(axes), epsilon=epsilon)

    return _along(b, given[0], axes[-1], build)


def _standardize(b: Builder, layer: Layer, given: list[Flow]) -> int:
    mean, variance = (
        b.constant(b.weights(layer, kernel=slot)["kernel"]) for slot in ("mean", "variance")
    )
    sigma = b.apply(b.apply(variance, "sqrt"), "clip", layer.settings["epsilon"], inf)
    return b.combine("divide", b.combine("subtract", given[0].node, mean), sigma)


def _lrn(b: Builder, layer: Layer, given: list[Flow]) -> int:
    coefficients = tuple(layer.settings[key] for key in ("bias", "alpha", "beta"))
    if coefficients[0] <= 0 or coefficients[1] < 0:
        raise UnsupportedError("a divisor that can be zero")
    return b.add("lrn", given[0].node, size=layer.settings["size"], coefficients=coefficients)


def _softmax(b: Builder, layer: Layer, given: list[Flow]) -> int:
    if given[0].mask is not None:
        raise UnsupportedError("a mask")
    return _along(b, given[0], layer.settings["axis"], lambda x: b.add("softmax", x))


def _prelu(b: Builder, layer: Layer, given: list[Flow]) -> int:
    return b.combine("prelu", given[0].node, b.constant(b.weights(layer, kernel="alpha")["kernel"]))


def merge(b: Builder, operation: str, nodes: list[int], same_shape: bool = False) -> int:
    step = "add" if operation == "average" else operation
    x = reduce(lambda left, right: b.combine(step, left, right, same_shape), nodes)
    return b.apply(x, "affine", 1 / len(nodes), 0.0) if operation == "average" else x


def _elementwise(b: Builder, layer: Layer, given: list[Flow]) -> int:
    if layer.skips_masked and any(flow.mask is not None for flow in given):
        raise UnsupportedError("a mask")
    # An open length may turn out to be 1 on one side only. The runtime then refuses the shape.
    same_shape = len({flow.shape for flow in given}) == 1
    return merge(b, layer.settings["operation"], [flow.node for flow in given], same_shape)


def _concatenate(b: Builder, layer: Layer, given: list[Flow]) -> int:
    rank = len(given[0].shape)
    return b.concatenate([flow.node for flow in given], layer.settings["axis"] % rank - rank)


def _flatten(b: Builder, layer: Layer, given: list[Flow]) -> int:
    x = given[0].node
    if layer.settings["channels_first"]:
        x = b.permute(x, [*range(1, len(given[0].shape)), 0])
    return b.reshape(x, -1)


def _repeat(b: Builder, layer: Layer, given: list[Flow]) -> int:
    if len(given[0].shape) != 1:
        raise UnsupportedError("an input with several axes")
    return b.add(
        "upsample", b.reshape(given[0].node, 1, -1), factors=(1, layer.settings["count"], 1)
    )


def _rescale(b: Builder, layer: Layer, given: list[Flow]) -> int:
    scale, offset = (tuple(map(float, layer.settings[key])) for key in ("scale", "offset"))
    if len(scale) == len(offset) == 1:
        return b.apply(given[0].node, "affine", *scale, *offset)
    x = b.combine("multiply", given[0].node, b.constant(scale))
    return b.combine("add", x, b.constant(offset))


def _embedding(b: Builder, layer: Layer, given: list[Flow]) -> int:
    if layer.settings["tokens"] > 1 << 24:
        raise UnsupportedError("more tokens than float32 can count")
    return b.add("embedding", given[0].node, operands=b.weights(layer, kernel="embeddings"))


RULES: dict[str, Rule] = {
    "identity": lambda b, layer, given: given[0].node,
    "dense": _dense,
    "conv": _spatial(_conv),
    "depthwise_conv": _spatial(_depthwise_conv),
    "separable_conv": _spatial(_separable_conv),
    "conv_transpose": _spatial(_conv_transpose),
    "pool": _spatial(_pool),
    "global_pool": _global_pool,
    "upsample": _spatial(_upsample),
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "standardize": _standardize,
    "lrn": _lrn,
    "activation": lambda b, layer, given: b.activate(given[0].node, layer.settings["activation"]),
    "softmax": _softmax,
    "prelu": _prelu,
    "elementwise": _elementwise,
    "concatenate": _concatenate,
    "pad": lambda b, layer, given: b.pad(given[0].node, layer.settings["widths"]),
    "reshape": lambda b, layer, given: b.reshape(given[0].node, *layer.settings["shape"]),
    "flatten": _flatten,
    "permute": lambda b, layer, given: b.permute(given[0].node, layer.settings["order"]),
    "repeat": _repeat,
    "rescale": _rescale,
    "embedding": _embedding,
}
