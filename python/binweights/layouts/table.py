"""For each framework and kind of layer: its parameters, and how each is made of a layer's slots.

A pattern lists the result's axes by the names that roles.py gives the source's:

    out in          a transpose
    ...             the spatial axes, in order
    image           the same, with a height of 1 before a lone width
    out=head*out    a new axis that joins others
    in=1            a new axis of length 1

A kind with the suffix "_3d" takes precedence for layers with three spatial axes.
"""

from typing import NamedTuple, TypeAlias

from ..architecture import PROJECTIONS


class Parameter(NamedTuple):
    name: str
    slots: str  # Several, with spaces between, are arranged alike and stacked along axis 0.
    pattern: str | None = None  # None keeps the axes.
    role: str | None = None  # Of the result, if the source's no longer describes it.
    gates: str | None = None  # The gates to take, in this order.
    # If the layer lacks the slot: a value, and the slots whose shape and dtype it may take.
    default: tuple[float, str] | None = None
    scaled: bool = False  # Divided by the square root of a head's width.


# A kind's parameters, or why the framework has no such layer.
Table: TypeAlias = dict[str, tuple[Parameter, ...] | str]


def _weighted(pattern: str, role: str | None = None) -> tuple[Parameter, ...]:
    return Parameter("weight", "kernel", pattern, role), Parameter("bias", "bias")


def _convolutions(conv: str, depthwise: str, transposed: str) -> Table:
    return {
        "conv": _weighted(conv),
        "depthwise_conv": _weighted(depthwise, "conv_kernel"),
        "separable_conv": (
            Parameter("depthwise.weight", "depthwise_kernel", depthwise, "conv_kernel"),
            Parameter("pointwise.weight", "pointwise_kernel", conv),
            Parameter("pointwise.bias", "bias"),
        ),
        "conv_transpose": _weighted(transposed),
    }


def _batch_norm(gamma: str, beta: str, mean: str, variance: str) -> tuple[Parameter, ...]:
    return (
        Parameter(gamma, "gamma", role="batch_norm_gamma", default=(1, "mean")),
        Parameter(beta, "beta", role="batch_norm_beta", default=(0, "mean")),
        Parameter(mean, "mean"),
        Parameter(variance, "variance"),
    )


def _layer_norm(gamma: str, beta: str) -> tuple[Parameter, ...]:
    return (
        Parameter(gamma, "gamma", role="layer_norm_gamma", default=(1, "beta")),
        Parameter(beta, "beta", role="layer_norm_beta", default=(0, "gamma")),
    )


def _both_ways(*forward: Parameter) -> tuple[Parameter, ...]:
    backward = (
        p._replace(
            name=f"{p.name}_reverse",
            slots=f"backward_{p.slots}",
            default=p.default and (p.default[0], f"backward_{p.default[1]}"),
        )
        for p in forward
    )
    return (*forward, *backward)


def _cell(gates: str | None) -> tuple[Parameter, ...]:
    return _both_ways(
        Parameter("weight_ih_l0", "kernel", "out in", gates=gates),
        Parameter("weight_hh_l0", "recurrent_kernel", "out state", gates=gates),
        Parameter("bias_ih_l0", "bias", gates=gates),
        Parameter("bias_hh_l0", "recurrent_bias", gates=gates, default=(0, "bias")),
    )


def _projection(name: str, slots: str) -> Parameter:
    return Parameter(name, slots, "out=head*out in", "dense_kernel")


def _projection_bias(name: str, slots: str) -> Parameter:
    return Parameter(name, slots, "out=head*out", "bias")


def _output_projection(name: str) -> tuple[Parameter, ...]:
    return (
        Parameter(f"{name}.weight", "output_kernel", "out in=head*in", "dense_kernel"),
        Parameter(f"{name}.bias", "output_bias", role="bias"),
    )


_AFTER_PROJECTIONS = (
    _projection_bias("in_proj_bias", "query_bias key_bias value_bias"),
    *_output_projection("out_proj"),
)
_RESETS_AFTER = "its GRU resets after the recurrent product, and this one resets before it"
_COMMON: Table = {
    "dense": _weighted("out in"),
    "embedding": (Parameter("weight", "embeddings"),),
    "batch_norm": _batch_norm("weight", "bias", "running_mean", "running_var"),
    "layer_norm": _layer_norm("weight", "bias"),
    "standardize": (Parameter("mean", "mean"), Parameter("variance", "variance")),
    "prelu": (Parameter("weight", "alpha"),),
}

_TORCH: Table = {
    **_COMMON,
    **_convolutions("out in ...", "out=in*multiplier in=1 ...", "in out ..."),
    "rnn": _cell(None),
    "lstm": _cell(None),
    "gru": _cell("rzh"),
    "gru_reset_before": _RESETS_AFTER,
    "fused_gru": _RESETS_AFTER,
    "attention": (
        _projection("in_proj_weight", "query_kernel key_kernel value_kernel"),
        *_AFTER_PROJECTIONS,
    ),
    "attention_of_unequal_inputs": (
        *(_projection(f"{part[0]}_proj_weight", f"{part}_kernel") for part in PROJECTIONS),
        *_AFTER_PROJECTIONS,
    ),
}

_MINDSPORE_NORM = ("gamma", "beta", "moving_mean", "moving_variance")
_MINDSPORE: Table = {
    **_TORCH,
    **_convolutions("out in image", "out=in*multiplier in=1 image", "in out image"),
    "embedding": (Parameter("embedding_table", "embeddings"),),
    "batch_norm": _batch_norm(*_MINDSPORE_NORM),
    "batch_norm_3d": _batch_norm(*(f"bn2d.{name}" for name in _MINDSPORE_NORM)),
    "layer_norm": _layer_norm("gamma", "beta"),
    "prelu": (Parameter("w", "alpha"),),
}

# The inputs of UNIDIRECTIONAL_SEQUENCE_LSTM. Other recurrent layers become FULLY_CONNECTED.
_LSTM_GATES = {"i": "input", "f": "forget", "c": "cell", "o": "output"}
_LSTM_INPUTS = (
    ("input_to_{}_weights", "kernel", "out in"),
    ("recurrent_to_{}_weights", "recurrent_kernel", "out state"),
    ("{}_gate_bias", "bias", None),
)
_INPUT_SIDE = (Parameter("weight_ih", "kernel", "out in"), Parameter("bias_ih", "bias"))
_CONNECTED_CELL = _both_ways(
    *_INPUT_SIDE,
    Parameter("weight_hh", "recurrent_kernel", "out state"),
    Parameter("bias_hh", "recurrent_bias"),
)
_TFLITE_ATTENTION = (
    *(
        make(f"{part}.{name}", f"{part}_{slot}")._replace(scaled=part == "query")
        for part in PROJECTIONS
        for make, name, slot in (
            (_projection, "weight", "kernel"),
            (_projection_bias, "bias", "bias"),
        )
    ),
    *_output_projection("output"),
)
_TFLITE: Table = {
    **_COMMON,
    **_convolutions("out image in", "in=1 image out=in*multiplier", "out image in"),
    "conv_3d": _weighted("... in out"),
    "conv_transpose_3d": _weighted("... out in"),
    "depthwise_conv_3d": "it has no depthwise convolution over three axes",
    "rnn": _CONNECTED_CELL,
    "gru": _CONNECTED_CELL,
    "gru_reset_before": _both_ways(
        *_INPUT_SIDE,
        Parameter("weight_hh", "recurrent_kernel", "out state", gates="zr"),
        Parameter("weight_hh_candidate", "recurrent_kernel", "out state", gates="h"),
    ),
    "fused_gru": _weighted("out in_and_state"),
    "lstm": _both_ways(
        *(
            Parameter(name.format(word), slot, pattern, gates=gate)
            for name, slot, pattern in _LSTM_INPUTS
            for gate, word in _LSTM_GATES.items()
        )
    ),
    "attention": _TFLITE_ATTENTION,
    "attention_of_unequal_inputs": _TFLITE_ATTENTION,
}


class Layout(NamedTuple):
    title: str
    table: Table
    channels_first: bool  # How its convolutions hold their activations.
    # The defaults of its layers, where it has any: epsilon by kind, and the slope of a leaky ReLU.
    defaults: dict[str, float]


LAYOUTS = {
    "torch": Layout(
        "PyTorch", _TORCH, True, {"batch_norm": 1e-5, "layer_norm": 1e-5, "leaky_relu": 0.01}
    ),
    "mindspore": Layout(
        "MindSpore", _MINDSPORE, True, {"batch_norm": 1e-5, "layer_norm": 1e-7, "leaky_relu": 0.2}
    ),
    "tflite": Layout("TFLite", _TFLITE, False, {}),
}
