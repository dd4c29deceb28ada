"""MatConvNet's layers as an Architecture. Activations are height, width, channel."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

from ..architecture import KINDS, LINEAR, Activation, Architecture, Layer, Port
from ..shapes import infer_shapes
from ..tensor import Shape, Tensor
from .matconvnet_values import Reader, text_of, texts_of
from .matlab import Struct, Value
from .unique import Names

_Described: TypeAlias = tuple[str, dict[str, Any]]  # A kind, and its settings.
_MAX_LENGTH = 1 << 24


class Node(NamedTuple):
    """A layer of either kind of network."""

    name: str
    kind: str  # As SimpleNN calls it.
    source_kind: str
    fields: Struct
    inputs: list[str]  # Names of variables.
    outputs: list[str]
    weights: dict[str, Value | None]


class _UnknownError(Exception):
    """Why a layer cannot be described."""


def in_order(nodes: list[Node]) -> list[Node] | None:
    """Each after those that feed it, and otherwise as they were. None if they form a circle."""
    makers = {output: i for i, node in enumerate(nodes) for output in node.outputs}
    sorter = TopologicalSorter(
        {
            i: [makers[name] for name in node.inputs if name in makers]
            for i, node in enumerate(nodes)
        }
    )
    try:
        sorter.prepare()
    except CycleError:
        return None
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for i in sorter.get_ready():
            heapq.heappush(ready, i)
        ordered.append(nodes[first := heapq.heappop(ready)])
        sorter.done(first)
    return ordered


def architecture_of(
    nodes: list[Node], size: tuple[float, ...], names: Names, reader: Reader
) -> Architecture:
    """The network for inference, without its losses. `size` is that of its input, if known."""
    nodes = _without_losses(nodes)
    made = {output for node in nodes for output in node.outputs}
    used = {name: None for node in nodes for name in node.inputs}
    given = [name for name in used if name not in made]
    stated = [int(n) for n in size[:3]] if len(given) == 1 and _are_whole(size[:3], 1) else []
    ports: dict[str, Port] = {name: (names.claim(name or "input"), 0) for name in given}
    channels: dict[str, int | None] = dict.fromkeys(given, stated[2] if len(stated) > 2 else None)
    layers = []
    for node in nodes:
        call = _Call(node, [channels[name] for name in node.inputs], reader)
        kind, settings = call.described()
        if kind == "conv" and node.inputs[0] in given:
            channels[node.inputs[0]] = call.kernel()[2] * settings["groups"]
        inputs = tuple(ports[name] for name in node.inputs)
        weights = {slot: t.name for slot, t in node.weights.items() if isinstance(t, Tensor)}
        layers.append(Layer(node.name, kind, settings, inputs, weights, None, node.source_kind))
        ports |= {name: (node.name, i) for i, name in enumerate(node.outputs)}
        channels |= dict.fromkeys(node.outputs, call.channels_after(kind, settings))

    def with_inputs(lengths: list[int] | list[None], problems: list[str]) -> list[Layer]:
        settings = ({"shape": (*lengths, channels[name]), "dtype": "float32"} for name in given)
        first = [
            Layer(ports[name][0], "input", own, (), {}, None, "input")
            for name, own in zip(given, settings, strict=True)
        ]
        return infer_shapes([*first, *layers], problems=problems)

    problems: list[str] = []
    complete = with_inputs(stated[:2] or [None, None], problems)
    if problems:  # Nothing in MatConvNet keeps the stated size true.
        complete = with_inputs([None, None], [])
    outputs = tuple(ports[name] for node in nodes for name in node.outputs if name not in used)
    return Architecture(complete, tuple(ports[name] for name in given), outputs)


def _without_losses(nodes: list[Node]) -> list[Node]:
    """Also drops what only adds losses up."""
    losses: set[str] = set()
    kept = []
    for node in nodes:
        if node.kind == "loss" or (node.inputs and losses.issuperset(node.inputs)):
            losses.update(node.outputs)
        else:
            kept.append(node)
    return kept


def _are_whole(values: tuple[float, ...], least: int) -> bool:
    return all(least <= value <= _MAX_LENGTH and value == int(value) for value in values)


class _Call:
    """One layer, and the numbers of channels that it is given where those are known."""

    def __init__(self, node: Node, channels: list[int | None], reader: Reader) -> None:
        self._node = node
        self._channels = channels
        self._reader = reader

    def described(self) -> _Described:
        node = self._node
        try:
            if node.kind not in RULES:
                raise _UnknownError("this type of layer is not known")
            several = node.kind in ("sum", "concat")
            if len(node.outputs) != 1 or not node.inputs or (len(node.inputs) > 1 and not several):
                raise _UnknownError("it has the wrong number of inputs or outputs")
            for option in texts_of(node.fields.get("opts")):
                if option.lower() in ("pad", "stride", "dilate", "method", "upsample", "crop"):
                    raise _UnknownError(f"its opts override {option!r}")
            kind, settings = RULES[node.kind](self)
            for slot, weight in node.weights.items():
                if slot not in KINDS[kind].slots or not isinstance(weight, Tensor):
                    raise _UnknownError(f"its {slot!r} is missing or is not what it should be")
        except _UnknownError as error:
            return "unknown", {"reason": str(error)}
        return kind, settings

    def channels_after(self, kind: str, settings: dict[str, Any]) -> int | None:
        known = [count for count in self._channels if count is not None]
        if "filters" in settings:
            return int(settings["filters"])
        if kind == "unknown" or len(known) < len(self._channels):
            return None
        return sum(known) if kind == "concatenate" and settings["axis"] == 2 else known[0]

    def kernel(self) -> Shape:
        return self._shape("kernel")

    def conv(self) -> _Described:
        height, width, depth, filters = self.kernel()
        groups, rest = divmod(self._channels[0] or depth, depth)
        if rest or filters % groups:
            raise _UnknownError(f"its kernel does not fit {self._channels[0]} channels")
        return "conv", {
            **self._window(height, width, filters, groups),
            "strides": self._pair("stride"),
            "dilation": self._pair("dilate"),
            "padding": self._sides("pad"),
        }

    def convt(self) -> _Described:
        height, width, filters, _ = self.kernel()
        (groups,) = self._whole("numGroups", 1, (1,))
        own = {"strides": self._pair("upsample"), "dilation": (1, 1), "crop": self._sides("crop")}
        return "conv_transpose", self._window(height, width, filters * groups, groups) | own

    def pool(self) -> _Described:
        method = text_of(self._node.fields.get("method")).lower() or "max"
        if method not in ("max", "avg"):
            raise _UnknownError(f"its method {method!r} is not known")
        return "pool", {
            "method": "max" if method == "max" else "average",
            "size": self._pair("pool" if "pool" in self._node.fields else "poolSize"),
            "strides": self._pair("stride"),
            "padding": self._sides("pad"),
            "channels_first": False,
        }

    def bnorm(self) -> _Described:
        if "moments" not in self._node.weights:
            raise _UnknownError("it has no stored moments, so it depends on the batch")
        self._check_vectors(self._shape("moments")[0], "gamma", "beta")
        return "batch_norm", {"axis": -1, "epsilon": self._real("epsilon", (1e-5,))[0]}

    def relu(self) -> _Described:
        (leak,) = self._real("leak", (0.0,))
        activation = Activation("leaky_relu", leak) if leak else Activation("relu")
        return "activation", {"activation": activation}

    def lrn(self) -> _Described:
        size, bias, alpha, beta = self._real("param", (5, 1, 0.0001 / 5, 0.75))
        if not _are_whole((size,), 1):
            raise _UnknownError("its 'param' is not valid")
        return "lrn", {"size": int(size), "bias": bias, "alpha": alpha, "beta": beta}

    def sum(self) -> _Described:
        return ("elementwise", {"operation": "add"}) if self._channels[1:] else ("identity", {})

    def concat(self) -> _Described:
        (dim,) = self._whole("dim", 3, (1,))
        if dim > 3:
            raise _UnknownError("it joins along the batch")
        return "concatenate", {"axis": dim - 1}

    def _window(self, height: int, width: int, filters: int, groups: int) -> dict[str, Any]:
        self._check_vectors(filters, "bias")
        shared = {"channels_first": False, "activation": LINEAR}
        return {"filters": filters, "groups": groups, "kernel_size": (height, width), **shared}

    def _shape(self, slot: str) -> Shape:
        weight = self._node.weights.get(slot)
        if not isinstance(weight, Tensor) or not weight.role:
            raise _UnknownError(f"its {slot} is missing or is not what it should be")
        return weight.shape

    def _check_vectors(self, length: int, *slots: str) -> None:
        for slot in slots:
            if slot in self._node.weights and self._shape(slot) != (length,):
                raise _UnknownError(f"its {slot} does not have {length} values")

    def _given(self, field: str, default: tuple[float, ...]) -> tuple[float, ...]:
        value = self._node.fields.get(field)
        if value is None or (isinstance(value, Tensor) and not value.size):
            return default
        return self._reader.numbers(value)

    def _real(self, field: str, default: tuple[float, ...]) -> tuple[float, ...]:
        values = self._given(field, default)
        if len(values) != len(default) or not all(map(isfinite, values)):
            raise _UnknownError(f"its {field!r} is not valid")
        return values

    def _whole(self, field: str, default: int, counts: Shape, least: int = 1) -> Shape:
        values = self._given(field, (default,))
        if len(values) not in counts or not _are_whole(values, least):
            raise _UnknownError(f"its {field!r} is not valid")
        return tuple(map(int, values))

    def _pair(self, field: str) -> Shape:
        return (self._whole(field, 1, (1, 2)) * 2)[:2]

    def _sides(self, field: str) -> tuple[Shape, Shape]:
        sides = self._whole(field, 0, (1, 4), 0) * 4  # Top, bottom, left, right.
        return sides[:2], sides[2:4]


RULES: dict[str, Callable[[_Call], _Described]] = {
    "conv": _Call.conv,
    "convt": _Call.convt,
    "pool": _Call.pool,
    "bnorm": _Call.bnorm,
    "relu": _Call.relu,
    "lrn": _Call.lrn,
    "normalize": _Call.lrn,
    "sum": _Call.sum,
    "concat": _Call.concat,
    "sigmoid": lambda call: ("activation", {"activation": Activation("sigmoid")}),
    "dropout": lambda call: ("identity", {}),
    "softmax": lambda call: ("softmax", {"axis": -1}),
    "softmaxloss": lambda call: ("softmax", {"axis": -1}),  # As MatConvNet deploys it.
}
