"""Roles from TensorFlow's conventional variable names and shapes. When in doubt, there is none."""

import re
from functools import lru_cache

from ..dtypes import FLOATS
from ..roles import axes_of
from ..tensor import Shape, Tensor

_Layer = dict[str, Shape]  # The shapes of one scope's variables, by the last part of their names.
_Roles = dict[str, str | None]

_KERNELS = ("kernel", "_kernel", "weights", "weight", "w", "W", "filter", "filters", "Matrix")
_BIASES = ("bias", "biases", "b", "Bias")
_PLAIN = {
    "depthwise_weights": "depthwise_kernel",
    "depthwise_kernel": "depthwise_kernel",
    "depthwise_filter": "depthwise_kernel",
    "pointwise_weights": "conv_kernel",
    "pointwise_kernel": "conv_kernel",
    "layer_norm_scale": "layer_norm_gamma",
    "layer_norm_bias": "layer_norm_beta",
}
_BATCH_NORM: _Roles = {
    "gamma": "batch_norm_gamma",
    "beta": "batch_norm_beta",
    "moving_mean": "batch_norm_mean",
    "moving_variance": "batch_norm_variance",
}
_EMBEDDING = re.compile(r"(.*_)?embeddings?(_weights|_table|_matrix)?")
_RECURRENT = re.compile(r"lstm|gru|rnn|cell")
_DENSE_LAYER = re.compile(r"(fc|dense|linear|fully_?connected|logits)[^/]*$")
# The cuDNN-compatible cell adds no forget bias, so it is not one of these.
_FUSED_LSTM = re.compile(r"(^|/)((basic_)?lstm_(fused_|block_)?cell_?|basiclstmcell/linear)$")
_FUSED_GRU = re.compile(r"(^|/)gru_cell_?/(gates|candidate)$")
_NO_DIGITS = str.maketrans("", "", "0123456789")


def with_roles(tensors: list[Tensor]) -> list[Tensor]:
    tensors = list(tensors)
    scopes: dict[str, list[int]] = {}
    for number, tensor in enumerate(tensors):
        if tensor.dtype in FLOATS and not tensor.state:
            scopes.setdefault(tensor.name.rpartition("/")[0], []).append(number)
    for scope, numbers in scopes.items():
        if f"{scope}/projection" in scopes and is_recurrent(scope):
            continue
        layer = tuple([(tensors[n].name.rpartition("/")[2], tensors[n].shape) for n in numbers])
        roles = _roles(scope.lower().translate(_NO_DIGITS), layer)
        for number, (leaf, _) in zip(numbers, layer, strict=True):
            tensors[number] = with_role(tensors[number], roles.get(leaf))
    return tensors


def with_role(tensor: Tensor, role: str | None) -> Tensor:
    axes = role and axes_of(role, len(tensor.shape))
    return tensor._replace(role=role, axes=axes) if axes else tensor


def is_recurrent(scope: str) -> bool:
    """Whether matrices in this scope may hold gates, whatever else they look like."""
    scope = scope.lower()
    return _RECURRENT.search(scope) is not None and not _DENSE_LAYER.search(scope)


@lru_cache(maxsize=1024)
def _roles(scope: str, variables: tuple[tuple[str, Shape], ...]) -> _Roles:
    layer = dict(variables)
    kernel = next((leaf for leaf in _KERNELS if leaf in layer), "")
    bias = next((leaf for leaf in _BIASES if leaf in layer), "")
    if "recurrent_kernel" in layer:
        return _keras_recurrent(layer)
    if "moving_mean" in layer and "moving_variance" in layer:
        return _BATCH_NORM
    if re.search(r"(layer_?norm[^/]*|(^|[/_])ln_?)$", scope):
        return {"gamma": "layer_norm_gamma", "beta": "layer_norm_beta", **_PLAIN}
    if re.search(r"p_?re_?lu[^/]*$", scope):
        return {"alpha": "prelu_alpha", "alphas": "prelu_alpha"}
    roles: _Roles = {
        leaf: "embedding" if _EMBEDDING.fullmatch(leaf) else _PLAIN.get(leaf) for leaf in layer
    }
    shape, bias_shape = layer.get(kernel, ()), layer.get(bias)
    if _FUSED_LSTM.search(scope) or _FUSED_GRU.search(scope):
        kind, gates = ("lstm", 4) if _FUSED_LSTM.search(scope) else ("gru", 1)
        # Peepholes would be further variables.
        if len(layer) == 2 == len(shape) and bias_shape == shape[1:] and shape[1] % gates == 0:
            return {kernel: f"fused_{kind}_kernel", bias: f"fused_{kind}_bias"}
    if is_recurrent(scope):
        return roles
    if len(shape) == 3 and (attention := _attention(scope, shape, bias_shape)):
        return {kernel: f"{attention}_kernel", bias: f"{attention}_bias"}
    if len(shape) == 2:
        roles[kernel] = _matrix(scope, kernel, shape, bias_shape)
    elif len(shape) > 2:
        roles[kernel] = _convolution(scope, shape, bias_shape)
    if any(len(shape) > 1 for shape in layer.values()):
        roles[bias] = "bias"
    return roles


def _keras_recurrent(layer: _Layer) -> _Roles:
    state = layer["recurrent_kernel"]
    for kind, gates in (("rnn", 1), ("gru", 3), ("lstm", 4)):
        fits = len(state) == 2 and state[1] == gates * state[0]
        if fits and all(shape[-1:] == state[1:] for shape in layer.values()):
            return {leaf: f"{kind}_{leaf}" for leaf in ("kernel", "recurrent_kernel", "bias")}
    return {}


def _attention(scope: str, shape: Shape, bias: Shape | None) -> str | None:
    if re.search(r"(^|/)(query|key|value)$", scope) and bias in (None, shape[1:]):
        return "attention" if bias or "attention" in scope else None
    if scope.endswith("attention_output") and bias in (None, shape[2:]):
        return "attention_output"
    return None


def _matrix(scope: str, leaf: str, shape: Shape, bias: Shape | None) -> str | None:
    if bias is not None:
        return "dense_kernel" if bias == shape[1:] else None
    if "embed" in scope.rpartition("/")[2]:
        return None
    return "dense_kernel" if leaf.endswith("kernel") or _DENSE_LAYER.search(scope) else None


def _convolution(scope: str, shape: Shape, bias: Shape | None) -> str | None:
    """Three kinds share one variable name. The layer's name or its bias must tell which it is."""
    *window, inputs, outputs = shape
    layer = scope.rpartition("/")[2]
    if re.search(r"depthwise|(^|_)dw", layer):
        named = "depthwise_kernel"
    elif "transpose" in layer:
        named = "conv_transpose_kernel"
    elif re.search(r"trans(?!former|ition)|deconv|conv_?d?_?t(_|/|$)|(^|[/_])up|depthwise", scope):
        named = None
    elif "conv" in scope or window == [1, 1]:
        named = "conv_kernel" if bias or outputs > 1 or inputs == 1 else None
    else:
        named = None
    if bias is None or (named is None and len(shape) == 3):
        return named
    sizes = {"conv_kernel": outputs, "conv_transpose_kernel": inputs}
    if inputs > 1 or named == "depthwise_kernel":
        sizes["depthwise_kernel"] = inputs * outputs
    fitting = [role for role, size in sizes.items() if bias == (size,)]
    if named in fitting:
        return named
    return fitting[0] if len(fitting) == 1 else None
