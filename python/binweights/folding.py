"""Folds each batch normalisation into the kernel and bias of the layer before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import Any

from . import quantization, steps
from .architecture import LINEAR, Layer
from .dtypes import FLOATS
from .errors import OptionError
from .sources import Source
from .tensor import Array, Skipped, Tensor
from .text import count
from .wording import some

FOLDED = "folded batch normalisation"  # The source_kind of the identity that is left.
_KERNELS = {
    **dict.fromkeys(("dense", "conv", "depthwise_conv", "conv_transpose"), "kernel"),
    "separable_conv": "pointwise_kernel",
}


def fold_batch_norm(source: Source) -> None:
    """Rewrites the source's tensors and architecture."""
    architecture = source.architecture
    if architecture is None or not architecture.outputs:
        raise OptionError(
            f"{source.path}: --fold-batch-norm needs to know how the layers connect, and this "
            "source does not say. Convert the whole model, or give --config for Keras weights."
        )
    layers = {layer.name: layer for layer in architecture.layers}
    tensors = {tensor.name: tensor for tensor in source.tensors}
    consumers = Counter((*architecture.outputs, *(p for x in layers.values() for p in x.inputs)))
    users = Counter(name for layer in layers.values() for name in layer.weights.values())
    replaced: dict[str, list[Tensor]] = {}
    norms = [layer for layer in architecture.layers if layer.kind == "batch_norm"]
    left = []
    for norm in norms:
        layer = layers[norm.inputs[0][0]]
        names = (*layer.weights.values(), *norm.weights.values())
        bias_name = layer.weights.get("bias", f"{layer.name}/bias")
        if (
            consumers[norm.inputs[0]] != 1
            or not all(users[n] == 1 and n in tensors and tensors[n].dtype in FLOATS for n in names)
            or ("bias" not in layer.weights and bias_name in tensors)
            or not _fits(layer, norm, tensors)
        ):
            left.append(norm.name)
            continue
        operands = {slot: tensors[name] for slot, name in norm.weights.items()}
        kernel = tensors[layer.weights[_KERNELS[layer.kind]]]
        epsilon = norm.settings["epsilon"]
        replaced[kernel.name] = [_fold(kernel, "kernel", operands, epsilon)]
        if bias_name in tensors:
            replaced[bias_name] = [_fold(tensors[bias_name], "bias", operands, epsilon)]
        else:
            zeros = steps.constant(bias_name, kernel.dtype, (_channels(operands),))
            zeros = zeros._replace(role="bias", axes=("out",))
            replaced[kernel.name].append(_fold(zeros, "bias", operands, epsilon))
        replaced |= {tensor.name: [] for tensor in operands.values()}
        source.skipped += (Skipped(t.source_name, FOLDED) for t in operands.values())
        layers[layer.name] = layer._replace(weights=layer.weights | {"bias": bias_name})
        layers[norm.name] = norm._replace(
            kind="identity", settings={}, weights={}, source_kind=FOLDED
        )

    source.tensors = [new for old in source.tensors for new in replaced.get(old.name, [old])]
    source.architecture = architecture._replace(layers=list(layers.values()))
    note = f"Folded {len(norms) - len(left):,} of {count(len(norms), 'batch normalisation')}."
    if left:
        note += f" No kernel feeds {some(left)} directly and alone."
    source.notes.append(note)


def _fits(layer: Layer, norm: Layer, tensors: Mapping[str, Tensor]) -> bool:
    """Whether the normalisation has statistics, and scales exactly the layer's output channels."""
    slot = _KERNELS.get(layer.kind)
    if slot not in layer.weights or layer.settings["activation"] != LINEAR or not norm.shapes:
        return False
    if "moments" not in norm.weights and not {"mean", "variance"} <= norm.weights.keys():
        return False
    kernel, rank = tensors[layer.weights[slot]], len(norm.shapes[0])
    size = prod(kernel.shape[axis] for axis in quantization.channel_axes(kernel) or ())
    channels = _channels({slot: tensors[name] for slot, name in norm.weights.items()})
    axis = 0 if layer.settings.get("channels_first") else rank - 1
    return norm.settings["axis"] % rank == axis and size == channels


def _channels(operands: Mapping[str, Tensor]) -> int:
    return operands["moments"].size // 2 if "moments" in operands else operands["mean"].size


def _fold(tensor: Tensor, part: str, operands: Mapping[str, Tensor], epsilon: float) -> Tensor:
    """`part` says whether `tensor` is the kernel or the bias."""

    def factor_and_rest(arrays: tuple[Array, ...]) -> tuple[Array, Array, Any]:
        found = {slot: array.ravel() for slot, array in zip(operands, arrays, strict=True)}
        if "moments" in found:
            mean, sigma = found["moments"].reshape(-1, 2).T
        else:
            mean, sigma = found["mean"], (found["variance"] + epsilon) ** 0.5
        return found.get("gamma", 1.0) / sigma, mean, found.get("beta", 0.0)

    def bias(old: Array, *arrays: Array) -> Array:
        factor, mean, beta = factor_and_rest(arrays)
        result: Array = (old.ravel() - mean) * factor + beta
        return result.reshape(old.shape)

    if part == "bias":
        folded = steps.computed(tensor, bias, (tensor, *operands.values()))
    else:
        like = steps.constant("", "float32", (_channels(operands),))
        factors = steps.computed(like, lambda *xs: factor_and_rest(xs)[0], [*operands.values()])
        folded = quantization.multiply(tensor, factors, quantization.channel_axes(tensor) or ())
    step = {
        "op": "fold_batch_norm",
        "part": part,
        "epsilon": epsilon,
        "operands": {slot: steps.origin(operand) for slot, operand in operands.items()},
    }
    return folded._replace(steps=(*folded.steps, step))
