"""A model's layers and their connections, in one form whichever framework saved them.

Sources fill it in, and `shapes.infer_shapes` completes it. Layouts and the runtime's graph are
made from it. A layer says what is computed; how a weight is stored (its axis order, whether it is
flipped) is said by the tensor's role and axes.
"""

from typing import Any, NamedTuple, TypeAlias

from .roles import GATES

Port: TypeAlias = tuple[str, int]  # A layer's name, and which of its outputs.
# Without the batch axis. None stands for a length that the model leaves open.
ActivationShape: TypeAlias = tuple[int | None, ...]


class Activation(NamedTuple):
    function: str  # A key of ACTIVATIONS.
    alpha: float = 0.0
    beta: float = 0.0


ACTIVATIONS = {
    "linear": "x",
    "relu": "max(x, 0)",
    "leaky_relu": "x if x > 0 else alpha * x",
    "clip": "min(max(x, alpha), beta)",  # ReLU6 is clip from 0 to 6.
    "sigmoid": "1 / (1 + exp(-x))",
    "hard_sigmoid": "min(max(alpha * x + beta, 0), 1)",  # Alpha is 0.2 before Keras 3, then 1/6.
    "tanh": "tanh(x)",
    "silu": "x * sigmoid(x)",
    "hard_silu": "x * min(max(x / 6 + 0.5, 0), 1)",
    "elu": "x if x > 0 else alpha * (exp(x) - 1)",
    "selu": "1.05070098 * (x if x > 0 else 1.67326324 * (exp(x) - 1))",
    "gelu": "x * (1 + erf(x / sqrt(2))) / 2",
    "gelu_tanh": "x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2",
    "softplus": "log(1 + exp(x))",
    "softsign": "x / (1 + abs(x))",
    "mish": "x * tanh(softplus(x))",
    "exp": "exp(x)",
    "softmax": "exp(x) / sum(exp(x)), over the last axis",
    "log_softmax": "log(softmax(x))",
}
LINEAR = Activation("linear")


class Kind(NamedTuple):
    settings: tuple[str, ...] = ()  # A layer has exactly these.
    slots: tuple[str, ...] = ()  # A layer has some of these. No bias or beta means 0; no gamma, 1.


# Conventions for settings:
# - kernel_size, size, strides, dilation and factors have one entry for each spatial axis.
# - padding is "same" (TensorFlow's rule; see shapes.padding_of), or (before, after) for each
#   spatial axis. Valid and causal padding are spelt out in that way.
# - An axis indexes an ActivationShape, so 0 is the first after the batch. It may be negative.
# - An activation is an Activation, and comes after the bias.
_WINDOW = ("kernel_size", "strides", "dilation", "channels_first", "activation")
# `bidirectional` is None, or how the two directions are joined: "concatenate", "add", "multiply",
# "average" or "separate" (two outputs). The backward one has the slots "backward_kernel" and so
# on, and its sequence is put back in time order. With `go_backwards`, which is never set together
# with it, the input is read from its end and the output stays in the order it was computed.
# `return_state` adds outputs: h, then c for an LSTM, then the same for the backward direction.
# Inputs after the first are initial states, in that order. With `zero_masked`, a masked step's
# output is zero rather than the output before it.
_RECURRENT = (
    "units", "activation", "return_sequences", "return_state", "go_backwards", "stateful",
    "bidirectional", "zero_masked",
)  # fmt: skip
RECURRENT_KINDS = ("rnn", "lstm", "gru")
CELL_SLOTS = ("kernel", "recurrent_kernel", "bias")
PROJECTIONS = ("query", "key", "value")  # Of attention.


def _recurrent_slots(gates: str) -> tuple[str, ...]:
    """Keras 1 has "kernel_i", "kernel_f" and so on in place of "kernel"."""
    slots = (*CELL_SLOTS, *(f"{slot}_{gate}" for slot in CELL_SLOTS for gate in gates))
    return (*slots, *(f"backward_{slot}" for slot in slots))


KINDS: dict[str, Kind] = {
    # Its slots are its weights' own names. Those weights may still have roles.
    "unknown": Kind(("reason",)),
    "input": Kind(("shape", "dtype")),  # The shape is None if even the rank is open.
    "identity": Kind(),  # Dropout, and all else that acts only in training.
    "dense": Kind(("units", "activation"), ("kernel", "bias")),  # Over the last axis.
    "conv": Kind(("filters", "groups", "padding", *_WINDOW), ("kernel", "bias")),
    "depthwise_conv": Kind(("multiplier", "padding", *_WINDOW), ("kernel", "bias")),
    "separable_conv": Kind(
        ("filters", "multiplier", "padding", *_WINDOW),
        ("depthwise_kernel", "pointwise_kernel", "bias"),
    ),
    # `crop` is (before, after), taken off the full result of (n - 1) * stride + dilated kernel.
    # A negative amount adds cells, which hold only the bias.
    "conv_transpose": Kind(("filters", "groups", "crop", *_WINDOW), ("kernel", "bias")),
    # `method` is "max" or "average". Padding never wins a maximum or counts in an average.
    "pool": Kind(("method", "size", "strides", "padding", "channels_first")),
    "global_pool": Kind(("method", "keepdims", "channels_first")),
    # `interpolation` is "nearest", or "bilinear" with half-pixel centres.
    "upsample": Kind(("factors", "interpolation", "channels_first")),
    # "moments" stands in for the mean and variance. Its sigma already includes epsilon.
    "batch_norm": Kind(("axis", "epsilon"), ("gamma", "beta", "mean", "variance", "moments")),
    "layer_norm": Kind(("axes", "epsilon"), ("gamma", "beta")),
    # (x - mean) / max(sqrt(variance), epsilon), along the last axis or with one value for all.
    "standardize": Kind(("epsilon",), ("mean", "variance")),
    # x / (bias + alpha * sum of squares over `size` channels) ** beta, along the last axis.
    # The window of channel c starts at c - (size - 1) // 2.
    "lrn": Kind(("size", "bias", "alpha", "beta")),
    "activation": Kind(("activation",)),
    "softmax": Kind(("axis",)),
    "prelu": Kind((), ("alpha",)),  # Alpha broadcasts against the input.
    # "add", "subtract", "multiply", "divide", "average", "maximum" or "minimum", of inputs that
    # broadcast against each other as their ActivationShapes would in NumPy.
    "elementwise": Kind(("operation",)),
    "concatenate": Kind(("axis",)),
    "pad": Kind(("widths",)),  # Zeros, (before, after) for every axis. A negative width crops.
    "reshape": Kind(("shape",)),  # One length may be -1.
    "flatten": Kind(("channels_first",)),  # If set, axis 0 is moved to the end first.
    "permute": Kind(("order",)),
    "repeat": Kind(("count",)),  # Along a new axis 0.
    # x * scale + offset. Each is a tuple: one number, or one for each place on the last axis.
    "rescale": Kind(("scale", "offset")),
    # With `mask_zero`, the recurrent, pooling and attention layers after it skip token 0.
    "embedding": Kind(("tokens", "features", "mask_zero"), ("embeddings",)),
    "rnn": Kind(_RECURRENT, _recurrent_slots("")),
    "lstm": Kind((*_RECURRENT, "recurrent_activation"), _recurrent_slots(GATES["lstm"])),
    "gru": Kind(
        (*_RECURRENT, "recurrent_activation", "reset_after"), _recurrent_slots(GATES["gru"])
    ),
    # The inputs are query, value and key. `features` is None for as many as the query has.
    "attention": Kind(
        ("heads", "key_size", "value_size", "features", "causal"),
        tuple(f"{part}_{slot}" for part in (*PROJECTIONS, "output") for slot in ("kernel", "bias")),
    ),
}


class Layer(NamedTuple):
    """One call of a layer. A layer that is called twice appears twice, with the same weights."""

    name: str  # Unique; nested models are flattened into "outer/inner".
    kind: str  # A key of KINDS; "unknown" for what the source cannot describe.
    settings: dict[str, Any]  # Complete: the framework's defaults are already filled in.
    inputs: tuple[Port, ...]
    weights: dict[str, str]  # From a slot, such as "kernel", to a tensor's name.
    shapes: tuple[ActivationShape, ...] | None  # Of its outputs, where they can be worked out.
    source_kind: str  # The framework's own name for it, for messages.
    # Whether it drops a mask that others of its kind hand on, as recurrent and wrapped layers do
    # from Keras 3.16. None if the file does not say which Keras 3 it is for.
    drops_mask: bool | None = False
    # Whether a recurrent or elementwise layer leaves masked steps out of its result.
    skips_masked: bool = False
    # The tokens whose zeros are its mask, if the call names them. Otherwise its input brings one.
    mask: Port | None = None


class Architecture(NamedTuple):
    """A file of weights alone may name its layers but not how they connect. `outputs` is then
    empty, and the layers have kinds and weights but no settings, inputs, shapes or sure order.
    """

    layers: list[Layer]  # Each comes after those that feed it.
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
