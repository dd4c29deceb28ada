"""What a weight is for, and what each of its axes means.

A tensor's `role` is a key of ROLES. Its `axes` name the axes as they are stored, which is the
order given here unless the source says otherwise: Keras 1 may put "out" and "in" first. Code that
moves or scales an axis therefore looks it up in `Tensor.axes`.
"""

from functools import cache
from typing import NamedTuple

Axes = tuple[str, ...]

SPATIAL: dict[int, Axes] = {1: ("width",), 2: ("height", "width"), 3: ("depth", "height", "width")}


class Role(NamedTuple):
    forms: tuple[Axes, ...]  # One for each rank that occurs.
    # The axes that together pick an output channel. Empty for what is not a kernel or embedding.
    channels: Axes = ()
    # Theano convolves where all others correlate, so its kernels are reversed along each spatial
    # axis. None where the file does not say which made it: the user must then choose.
    flipped: bool | None = False
    plain: str | None = None  # The role that this one has once it is in the usual form.


def _kernels(*last: str) -> tuple[Axes, ...]:
    return tuple((*spatial, *last) for spatial in SPATIAL.values())


_OUT = ("out",)
_CONV = _kernels("in", "out")  # "in" counts the channels of one group.
_TRANSPOSED = _kernels("out", "in")
_OUT_FIRST = tuple(("out", "in", *spatial) for spatial in SPATIAL.values())
_MATRIX = Role((("in", "out"),), _OUT)
_RECURRENT = Role((("state", "out"),), _OUT)
_FUSED = Role((("in_and_state", "out"),), _OUT)
_VECTOR = Role((_OUT,))
_PER_CHANNEL = Role((("channel",),))

ROLES: dict[str, Role] = {
    "dense_kernel": _MATRIX,
    "bias": _VECTOR,
    "embedding": Role((("token", "feature"),), ("token",)),
    "conv_kernel": Role(_CONV, _OUT),  # Also the pointwise half of a separable convolution.
    "flipped_conv_kernel": Role(_CONV, _OUT, True, "conv_kernel"),
    "unmarked_conv_kernel": Role(_CONV, _OUT, None, "conv_kernel"),
    # For a user to state the order of a Keras 1 kernel saved with dim_ordering "th".
    "out_first_conv_kernel": Role(_OUT_FIRST, _OUT, False, "conv_kernel"),
    "flipped_out_first_conv_kernel": Role(_OUT_FIRST, _OUT, True, "conv_kernel"),
    # Output channel i * multiplier + m comes from [..., i, m].
    "depthwise_kernel": Role(_kernels("in", "multiplier"), ("in", "multiplier")),
    "conv_transpose_kernel": Role(_TRANSPOSED, _OUT),
    "flipped_conv_transpose_kernel": Role(_TRANSPOSED, _OUT, True, "conv_transpose_kernel"),
    "unmarked_conv_transpose_kernel": Role(_TRANSPOSED, _OUT, None, "conv_transpose_kernel"),
    "batch_norm_gamma": _PER_CHANNEL,
    "batch_norm_beta": _PER_CHANNEL,
    "batch_norm_mean": _PER_CHANNEL,
    "batch_norm_variance": _PER_CHANNEL,
    # MatConvNet's columns: the mean, and sigma = sqrt(variance + epsilon).
    "batch_norm_moments": Role((("channel", "moment"),)),
    # These three have the shape of the activations' axes that they apply to.
    "layer_norm_gamma": Role((("channel",), *_kernels("channel"))),
    "layer_norm_beta": Role((("channel",), *_kernels("channel"))),
    "prelu_alpha": Role((("channel",), *_kernels("channel"))),
    # In a recurrent layer "out" holds the gates one after another, in the order of GATES.
    "rnn_kernel": _MATRIX,
    "rnn_recurrent_kernel": _RECURRENT,
    "rnn_bias": _VECTOR,
    "lstm_kernel": _MATRIX,
    "lstm_recurrent_kernel": _RECURRENT,
    "lstm_bias": _VECTOR,
    "gru_kernel": _MATRIX,
    "gru_recurrent_kernel": _RECURRENT,
    # With reset_after, row 0 goes with the input and row 1 with the state. Without, there is one.
    "gru_bias": Role((_OUT, ("side", "out"))),
    # Keras 1 keeps an array for each gate. The layer's slots, such as "kernel_f", say which.
    "gate_kernel": _MATRIX,
    "gate_recurrent_kernel": _RECURRENT,
    "gate_bias": _VECTOR,
    # TensorFlow 1's cells stack the input's rows above the state's. The LSTM adds
    # FUSED_FORGET_BIAS to its forget gate as it runs; the GRU resets before the product.
    "fused_lstm_kernel": _FUSED,
    "fused_lstm_bias": _VECTOR,
    "fused_gru_kernel": _FUSED,
    "fused_gru_bias": _VECTOR,
    # The query, key and value projections, and the one after the heads.
    "attention_kernel": Role((("in", "head", "out"),), ("head", "out")),
    "attention_bias": Role((("head", "out"),)),
    "attention_output_kernel": Role((("head", "in", "out"),), _OUT),
    "attention_output_bias": _VECTOR,
}

# Input, forget, candidate and output; update (z), reset and candidate (h).
GATES = {"rnn": "h", "lstm": "ifco", "gru": "zrh", "fused_lstm": "icfo"}
FUSED_FORGET_BIAS = 1.0


def plain_role(role: str) -> str:
    """The role of the same weight in its usual form: not flipped, and in the usual order."""
    return ROLES[role].plain or role


@cache
def axes_of(role: str, rank: int) -> Axes | None:
    """The usual axes of a role, or None if no tensor of that rank can have it."""
    return next((axes for axes in ROLES[role].forms if len(axes) == rank), None)
