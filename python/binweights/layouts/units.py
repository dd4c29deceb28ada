"""Gathers tensors into layers, and brings each layer's weights into the usual form."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import steps
from ..architecture import CELL_SLOTS, PROJECTIONS, Architecture
from ..roles import GATES, ROLES, SPATIAL, axes_of, plain_role
from ..tensor import Tensor

# Any value reproduces MatConvNet's sigma. This one is PyTorch's and MindSpore's default.
SIGMA_EPSILON = 1e-5

# The kind of layer and the slot that a role implies where no architecture says.
_PLACES = {
    "dense_kernel": ("dense", "kernel"),
    "bias": ("dense", "bias"),
    "embedding": ("embedding", "embeddings"),
    "conv_kernel": ("conv", "kernel"),
    "depthwise_kernel": ("depthwise_conv", "kernel"),
    "conv_transpose_kernel": ("conv_transpose", "kernel"),
    "prelu_alpha": ("prelu", "alpha"),
    **{
        f"{kind}_{slot}": (kind, slot)
        for kind, slots in {
            "batch_norm": ("gamma", "beta", "mean", "variance", "moments"),
            "layer_norm": ("gamma", "beta"),
            "rnn": CELL_SLOTS,
            "lstm": CELL_SLOTS,
            "gru": CELL_SLOTS,
            "fused_lstm": ("kernel", "bias"),
            "fused_gru": ("kernel", "bias"),
            "attention": ("kernel", "bias", "output_kernel", "output_bias"),
        }.items()
        for slot in slots
    },
}


class RefusalError(Exception):
    """A layer cannot be given the layout. The message completes "because ..."."""


@dataclass
class Unit:
    """The weights of one layer."""

    name: str
    kind: str
    slots: dict[str, Tensor]
    settings: dict[str, Any] = field(default_factory=dict)  # Empty without an architecture.
    rank: int = 0  # How many spatial axes it works on, if that is known.
    whole: bool = True  # Whether a slot that is missing here is missing from the layer.
    joined: dict[str, tuple[str, ...]] = field(default_factory=dict)  # See `origins`.

    def origins(self, slot: str) -> tuple[str, ...]:
        """The names of the source's tensors that a slot is made of."""
        return self.joined.get(slot) or (self.slots[slot].name,)


def gather(
    tensors: Sequence[Tensor], architecture: Architecture | None, recast: Collection[str]
) -> tuple[list[Unit], list[Tensor]]:
    """The layers, and the tensors that belong to none.

    The names in `recast` have been given another role than the architecture implies.
    """
    free = {tensor.name: tensor for tensor in tensors}
    known = {name: tensor for name, tensor in free.items() if name not in recast}
    units = []
    seen = set()
    for layer in architecture.layers if architecture else ():
        slots = {slot: known[name] for slot, name in layer.weights.items() if name in known}
        weights = frozenset(layer.weights.values())
        if layer.kind == "unknown" or not slots or weights in seen:
            continue
        seen.add(weights)
        rank = max(len(layer.shapes[0]) - 1, 0) if layer.shapes else 0
        whole = len(slots) == len(layer.weights)
        units.append(Unit(layer.name, layer.kind, slots, dict(layer.settings), rank, whole))
        for name in weights & known.keys():
            free.pop(name, None)
    folders: dict[str, list[tuple[str, str, Tensor]]] = {}
    loose = []
    for tensor in free.values():
        if place := _place(tensor):
            folders.setdefault(place[0], []).append((place[1], place[2], tensor))
        else:
            loose.append(tensor)
    for folder, members in folders.items():
        units += _units_of(folder, members)
    return units, loose


def _place(tensor: Tensor) -> tuple[str, str, str] | None:
    """The layer's name, its kind and the slot, from the tensor's role and folder."""
    if tensor.role is None or plain_role(tensor.role) not in _PLACES:
        return None
    kind, slot = _PLACES[plain_role(tensor.role)]
    folder = tensor.name.rpartition("/")[0]
    if kind == "attention":
        folder, _, last = folder.rpartition("/")
        if not slot.startswith("output"):
            parts = [part for part in PROJECTIONS if part in last]
            if len(parts) != 1:
                return None
            slot = f"{parts[0]}_{slot}"
        folder = folder or "attention"
    return folder, kind, slot


def _units_of(folder: str, members: list[tuple[str, str, Tensor]]) -> list[Unit]:
    """One layer if the tensors of a folder fit together, or else a layer for each."""
    kinds = {kind for kind, _, tensor in members if tensor.role != "bias"} or {"dense"}
    slots = {slot: tensor for _, slot, tensor in members}
    if kinds == {"depthwise_conv", "conv"}:
        kinds = {"separable_conv"}
        halves = {"depthwise_conv": "depthwise_kernel", "conv": "pointwise_kernel"}
        slots = {halves.get(kind, slot): tensor for kind, slot, tensor in members}
    fits = "bias" not in slots or not kinds & {"batch_norm", "layer_norm", "embedding", "prelu"}
    if folder and fits and len(kinds) == 1 and len(slots) == len(members):
        return [Unit(folder, kinds.pop(), slots)]
    return [Unit(t.name, kind, {slot: t}, whole=False) for kind, slot, t in members]


def normalize(unit: Unit, forget_bias: float) -> None:
    """Rewrite the unit's slots, and its kind, into what the tables expect."""
    for slot, tensor in unit.slots.items():
        if tensor.role:
            unit.slots[slot] = _usual(tensor, tensor.role)
            if tensor.role.endswith("_kernel"):
                unit.rank = sum(axis in SPATIAL[3] for axis in tensor.axes or ())
    if "moments" in unit.slots:
        _split_moments(unit)
    if unit.kind == "fused_lstm":
        _split_fused_lstm(unit, forget_bias)
    if unit.kind in ("lstm", "gru"):
        _join_gates(unit)
    if unit.kind == "gru":
        _split_gru_bias(unit)
    if unit.kind == "attention":
        kernels = [unit.slots.get(f"{part}_kernel") for part in PROJECTIONS]
        if len({kernel.shape[0] for kernel in kernels if kernel}) > 1:
            unit.kind = "attention_of_unequal_inputs"


def _usual(tensor: Tensor, role: str) -> Tensor:
    """The tensor unflipped, or else with its axes in their usual order."""
    usual, axes = axes_of(role, len(tensor.shape)), tensor.axes
    if usual is None or axes is None or sorted(usual) != sorted(axes):
        raise RefusalError(f"the axes of {tensor.name!r} are not those of a {role}")
    if role.endswith("_kernel") and "width" in axes:  # Patterns take its axes by name.
        if ROLES[role].flipped:
            tensor = steps.flip(tensor, [i for i, axis in enumerate(axes) if axis in SPATIAL[3]])
        return tensor._replace(role=plain_role(role))
    return tensor if axes == usual else steps.transpose(tensor, list(map(axes.index, usual)))


def _line(tensor: Tensor, axis: int, index: int, role: str) -> Tensor:
    """One row or column of a matrix."""
    line = steps.slice_axis(tensor, axis, index, index + 1)
    return steps.reshape(line, (line.size,), ROLES[role].forms[0])._replace(role=role)


def _split_moments(unit: Unit) -> None:
    moments = unit.slots.pop("moments")
    sigma = _line(moments, 1, 1, "batch_norm_variance")
    unit.slots["mean"] = _line(moments, 1, 0, "batch_norm_mean")
    unit.slots["variance"] = steps.square(sigma, SIGMA_EPSILON)
    unit.settings["epsilon"] = SIGMA_EPSILON


def _split_fused_lstm(unit: Unit, forget_bias: float) -> None:
    order = [GATES["fused_lstm"].index(gate) for gate in GATES["lstm"]]
    unit.kind = "lstm"
    unit.settings["forget_bias"] = forget_bias
    if kernel := unit.slots.get("kernel"):
        rows, units = kernel.shape[0], kernel.shape[1] // 4
        if rows <= units:
            raise RefusalError(f"its kernel {list(kernel.shape)} has no rows for the input")
        kernel = steps.take_blocks(kernel, 1, 4, order)
        for slot, start, stop in (
            ("kernel", 0, rows - units),
            ("recurrent_kernel", rows - units, rows),
        ):
            role = f"lstm_{slot}"
            part = steps.slice_axis(kernel, 0, start, stop)
            unit.slots[slot] = part._replace(role=role, axes=ROLES[role].forms[0])
    if bias := unit.slots.get("bias"):
        bias = steps.take_blocks(bias, 0, 4, order)._replace(role="lstm_bias")
        if forget_bias:
            added = [
                steps.constant("", bias.dtype, (bias.size // 4,), forget_bias * (gate == "f"))
                for gate in GATES["lstm"]
            ]
            bias = steps.add(bias, steps.concatenate(added, 0))
        unit.slots["bias"] = bias


def _join_gates(unit: Unit) -> None:
    for direction in ("", "backward_"):
        for slot in CELL_SLOTS:
            names = [f"{direction}{slot}_{gate}" for gate in GATES[unit.kind]]
            if all(name in unit.slots for name in names):
                parts = [unit.slots.pop(name) for name in names]
                whole = steps.concatenate(parts, len(parts[0].shape) - 1)
                unit.slots[direction + slot] = whole._replace(role=f"{unit.kind}_{slot}")
                unit.joined[direction + slot] = tuple(part.name for part in parts)


def _split_gru_bias(unit: Unit) -> None:
    reset_after = unit.settings.get("reset_after")
    for direction in ("", "backward_"):
        if bias := unit.slots.get(f"{direction}bias"):
            reset_after = len(bias.shape) == 2
            if reset_after:
                unit.slots[f"{direction}bias"] = _line(bias, 0, 0, "gru_bias")
                unit.slots[f"{direction}recurrent_bias"] = _line(bias, 0, 1, "gru_bias")
    if reset_after is None:
        raise RefusalError("without a bias or --config, nothing says where this GRU resets")
    if not reset_after:
        unit.kind = "gru_reset_before"
