"""Settings that a destination network must share with the source, or else cannot have."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..architecture import Activation, Architecture, Layer
from ..shapes import padding_of
from ..wording import some
from .table import Layout
from .units import RefusalError, Unit

_CELL_ACTIVATIONS = {"rnn": ("tanh", "relu"), "lstm": ("tanh",), "gru": ("tanh",)}

# Keras's layers whose settings can make the same weights compute something else.
_RECURRENT_CLASSES = ("SimpleRNN", "LSTM", "GRU", "RNN", "Bidirectional", "TimeDistributed")
_CLASSES = {
    **dict.fromkeys(_CELL_ACTIVATIONS, _RECURRENT_CLASSES),
    "layer_norm": ("LayerNormalization",),
}


class Setting(NamedTuple):
    layer: str
    key: str
    value: str
    advice: str | None  # None if the destination's default is the same.


def unclear_layers(architecture: Architecture | None) -> dict[str, Layer]:
    """By the names of their weights, the layers with a configuration that is not understood."""
    layers = architecture.layers if architecture and architecture.outputs else ()
    return {name: x for x in layers if x.kind == "unknown" for name in x.weights.values()}


def check_understood(unit: Unit, unclear: Mapping[str, Layer], layout: Layout) -> None:
    """Raise RefusalError if the layer has settings that `check_expressible` cannot judge."""
    tensor = next(iter(unit.slots.values()))
    layer = unclear.get(tensor.name)
    if layer and layer.source_kind in _CLASSES.get(unit.kind, ()) and _is_fixed(unit, layout):
        option = shlex.quote(f"{tensor.name}={tensor.role}")
        raise RefusalError(
            f"{layer.settings['reason']}, so it may compute something else "
            f"(--role {option} says that it does not)"
        )


def _is_fixed(unit: Unit, layout: Layout) -> bool:
    """TFLite builds all but an LSTM from single operations, which can express anything."""
    return layout.channels_first or unit.kind == "lstm"


def check_expressible(unit: Unit, layout: Layout) -> None:
    """Raise RefusalError if the layout's own layer would compute something else."""
    settings = unit.settings
    if unit.kind in _CELL_ACTIVATIONS and _is_fixed(unit, layout):
        cell = _CELL_ACTIVATIONS[unit.kind] if layout.channels_first else None
        for key, allowed in (("activation", cell), ("recurrent_activation", ("sigmoid",))):
            if allowed and key in settings and settings[key].function not in allowed:
                raise RefusalError(
                    f"its {key} is {settings[key].function}, where only "
                    f"{' or '.join(allowed)} is possible"
                )
    if unit.kind.startswith("attention") and layout.channels_first:
        shapes = {slot: tensor.shape for slot, tensor in unit.slots.items() if "kernel" in slot}
        features = shapes.get("query_kernel", (0,))[0]
        for slot, (a, b, c) in shapes.items():
            widths = (a * b, c) if slot == "output_kernel" else (b * c,)
            if features and set(widths) != {features}:
                raise RefusalError(
                    f"its heads and its output must be as wide as the query, {features}, "
                    f"and its {slot} is {[a, b, c]}"
                )
    grouped = settings.get("groups", 1) > 1
    if unit.kind == "conv_transpose" and grouped and not layout.channels_first:
        raise RefusalError("it has no transposed convolution with groups")


def travelling(
    units: Sequence[Unit], architecture: Architecture | None, layout: Layout
) -> list[Setting]:
    """The settings that are easily lost on the way."""
    found = []
    for unit in units:
        if unit.kind in ("batch_norm", "layer_norm") and "epsilon" in unit.settings:
            epsilon = unit.settings["epsilon"]
            default = layout.defaults.get(unit.kind, epsilon)
            value = f"{epsilon:.7g}"  # Keras stores some settings as float32.
            advice = f"epsilon {value}, not the default {default:g}"
            found.append(Setting(unit.name, "epsilon", value, advice * (value != f"{default:g}")))
    if architecture and architecture.outputs and layout.channels_first:
        layers = {layer.name: layer for layer in architecture.layers}
        for layer in architecture.layers:
            found += _activations(layer, layout)
            found += _edges(layer, layers)
            if (joined := layer.settings.get("bidirectional")) not in (None, "concatenate"):
                advice = f"the merge {joined!r} for its two directions, not a concatenation"
                found.append(Setting(layer.name, "merge", joined, advice))
            for key, advice in _SWITCHES.items():
                if layer.settings.get(key):
                    found.append(Setting(layer.name, key, "true", advice))
    return found


_SWITCHES = {
    "go_backwards": "the input reversed in time",
    "stateful": "the last state of each call as the first of the next",
    "mask_zero": "token 0 masked in the layers that follow",
    "causal": "a causal mask",
}


def _activations(layer: Layer, layout: Layout) -> Iterator[Setting]:
    match layer.settings.get("activation"):
        case Activation("leaky_relu", alpha):
            slope, default = f"{alpha:.7g}", f"{layout.defaults['leaky_relu']:g}"
            advice = f"a leaky ReLU of slope {slope}, not the default {default}"
            yield Setting(layer.name, "negative_slope", slope, advice * (slope != default))
        case Activation("hard_sigmoid", alpha) if abs(alpha - 1 / 6) > 1e-6:
            advice = f"a hard sigmoid of slope {alpha:.7g}, not 1/6"
            yield Setting(layer.name, "hard_sigmoid_slope", f"{alpha:.7g}", advice)
        case Activation("relu") if layer.kind == "rnn":
            yield Setting(layer.name, "nonlinearity", "relu", "nonlinearity='relu'")
        case Activation("gelu") if layout.title == "MindSpore":
            yield Setting(layer.name, "approximate", "false", "GELU(approximate=False)")


def _edges(layer: Layer, layers: dict[str, Layer]) -> Iterator[Setting]:
    """Padding and cropping that differ between the two ends of an axis."""
    settings = layer.settings
    key = "crop" if "crop" in settings else "padding"
    amounts = settings.get(key, ())
    if amounts == "same":
        name, output = layer.inputs[0]
        shapes = layers[name].shapes
        shape = shapes[output] if shapes else (None,) * (len(settings["strides"]) + 1)
        lengths = shape[1:] if settings["channels_first"] else shape[:-1]
        if None in lengths and max(settings["strides"]) > 1:
            yield Setting(layer.name, key, "same", "TensorFlow's SAME padding, the odd cell last")
            return
        amounts = padding_of(settings, [length or 1 for length in lengths])
    if any(before != after for before, after in amounts):
        value = str([list(pair) for pair in amounts])
        yield Setting(layer.name, key, value, f"uneven {key}, {value} before and after each axis")


def advise(settings: Sequence[Setting], units: Sequence[Unit], layout: Layout) -> list[str]:
    """Sentences for the summary."""
    layers: dict[str, list[str]] = {}
    for setting in settings:
        if setting.advice:
            layers.setdefault(setting.advice, []).append(setting.layer)
    notes = [f"In {layout.title}, give {some(names)} {advice}." for advice, names in layers.items()]
    norms = ("batch_norm", "layer_norm")
    if unsure := [u.name for u in units if u.kind in norms and "epsilon" not in u.settings]:
        notes.append(
            f"The source does not record the epsilon of {some(unsure)}: take it from the model's "
            "code. Keras's default is 0.001, far above PyTorch's and MindSpore's."
        )
    if cells := [u.name for u in units if u.kind in _CELL_ACTIVATIONS and not u.settings]:
        notes.append(
            f"The source does not record the activations of {some(cells)}; tanh and sigmoid are "
            "assumed. Up to version 2.2, Keras's default for the gates was a hard sigmoid."
        )
    if fused := [unit for unit in units if "forget_bias" in unit.settings]:
        notes.append(
            f"Added a forget bias of {fused[0].settings['forget_bias']:g} to "
            f"{some([unit.name for unit in fused])}, as TensorFlow does when it runs the cell. "
            "If the cell was built with another, give --forget-bias."
        )
    return notes


def cautions(units: Sequence[Unit], architecture: Architecture | None, layout: Layout) -> list[str]:
    """Sentences on what the destination network must do for these weights to be right."""
    kinds = {unit.kind for unit in units}
    connected = architecture is not None and bool(architecture.outputs)
    notes = []
    if layout.channels_first and not connected and {"dense", "conv_transpose"} <= kinds:
        notes.append(
            "The outputs of dense layers keep their order. Where one becomes a feature map, "
            "reshape it with channels last and then move them to the front."
        )
    if not layout.channels_first and "dense" in kinds and any(map(_has_channels_first, units)):
        notes.append(
            "The source holds its channels first, and dense layers keep the order of their inputs. "
            "Flatten in the source's order, as TFLite's converter does."
        )
    if not layout.channels_first and any(kind.startswith("attention") for kind in kinds):
        notes.append(
            "Attention's query weights include the division by the root of a head's width."
        )
    return notes


def _has_channels_first(unit: Unit) -> bool:
    kernel = unit.slots.get("kernel")
    out_first = kernel is not None and kernel.axes is not None and kernel.axes[0] == "out"
    return out_first or bool(unit.settings.get("channels_first"))
