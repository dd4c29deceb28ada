"""The stored graph: its nodes, their bytes and their form in the manifest. See docs/graph.md."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from functools import cache
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

VERSION = 1
MAX_NODES = 1 << 14
MAX_AXES = 4
MAX_WINDOW = 1 << 14
INPUT_SLOTS = 4
# Ends the name of a node that is only a step towards its layer's output.
INNER = ":~"

# An earlier node's number, a tensor's name, or constant floats.
Operand: TypeAlias = int | str | tuple[float, ...]

SLOTS = (
    "input", "input_1", "input_2", "input_3",
    "kernel", "bias", "gamma", "beta", "mean", "variance",
)  # fmt: skip
FUNCTIONS = (
    "affine", "clip", "leaky_relu", "sigmoid", "hard_sigmoid", "tanh", "silu", "hard_silu", "elu",
    "gelu", "gelu_tanh", "softplus", "softsign", "mish", "exp", "sqrt",
)  # fmt: skip
ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum", "prelu")
CELLS = ("rnn", "lstm", "gru", "gru_reset_after")
DIRECTIONS = ("forward", "backward", "backward_in_order")

# Each parameter's first word, and its struct format or the names that it chooses from.
Fields: TypeAlias = dict[str, tuple[int, str | tuple[str, ...]]]
_WINDOW: Fields = {
    "size": (0, "2i"),
    "stride": (2, "2i"),
    "dilation": (4, "2i"),
    "before": (6, "2i"),
    "after": (8, "2i"),
    "same": (10, "i"),
}
_FINISH: Fields = {"moments": (12, "i"), "epsilon": (13, "f"), "clamp": (14, "2f")}
_SHAPE: Fields = {"rank": (0, "i"), "shape": (1, "4i")}

# In the order of their numbers.
OPS: dict[str, Fields] = {
    "input": _SHAPE,
    "constant": {},
    "dense": _FINISH,
    "conv": {**_WINDOW, "groups": (11, "i"), **_FINISH},
    "depthwise_conv": _WINDOW | _FINISH,
    "conv_transpose": {**_WINDOW, "groups": (11, "i"), **_FINISH},
    "pool": {**_WINDOW, "average": (11, "i"), "whole": (12, "i")},
    "upsample": {"factors": (0, "3i"), "bilinear": (3, "i")},
    "batch_norm": _FINISH,
    "layer_norm": {"axes": (0, "i"), "epsilon": (13, "f")},
    "lrn": {"size": (0, "i"), "coefficients": (1, "3f")},
    "activation": {"function": (0, FUNCTIONS), "arguments": (1, "2f")},
    "softmax": {"log": (0, "i")},
    "elementwise": {"operation": (0, ARITHMETIC)},
    "concatenate": {"axis": (0, "i")},
    "rearrange": {
        "order": (0, "4i"),
        "before": (4, "4i"),
        "after": (8, "4i"),
        "length": (12, "4i"),
        "flips": (16, "i"),
    },
    "reshape": _SHAPE,
    "embedding": {},
    "recurrent": {
        "cell": (0, CELLS),
        "direction": (1, DIRECTIONS),
        "sequences": (2, "i"),
        "with_state": (3, "i"),
        "stateful": (4, "i"),
        "zero_masked": (5, "i"),
        "function": (6, FUNCTIONS),
        "arguments": (7, "2f"),
        "gate_function": (9, FUNCTIONS),
        "gate_arguments": (10, "2f"),
    },
}
_OP_NAMES = tuple(OPS)
_RECURRENT_SLOTS = ("input", "mask", "h", "c", "kernel", "bias", "recurrent_kernel", *SLOTS[7:])

_HEADER = struct.Struct("<4I")
_NODE_HEAD = struct.Struct("<13I")
_NODE_SIZE = 128
_ABSENT, _TENSOR, _CONSTANT = 0xFFFFFFFF, 1 << 30, 2 << 30
_OVERREAD = 64  # Bytes that must follow a constant.


class Node(NamedTuple):
    op: str
    name: str
    operands: dict[str, Operand]  # By slot.
    parameters: dict[str, Any]  # What is left out is zero.


class Graph(NamedTuple):
    nodes: list[Node]  # The inputs come first, and each node after those that it uses.
    outputs: list[int]

    def tensors(self) -> list[str]:
        used = (x for node in self.nodes for x in node.operands.values() if isinstance(x, str))
        return list(dict.fromkeys(used))

    def needed(self) -> list[Node]:
        """The nodes that the outputs depend on. The others run only when asked for by name."""
        numbers = set(self.outputs)
        for number in reversed(range(len(self.nodes))):
            if number in numbers:
                numbers.update(x for x in self.nodes[number].operands.values() if type(x) is int)
        return [self.nodes[number] for number in sorted(numbers)]


def slots_of(op: str) -> tuple[str, ...]:
    return _RECURRENT_SLOTS if op == "recurrent" else SLOTS


@cache
def _format(form: str | tuple[str, ...]) -> struct.Struct:
    return struct.Struct("<i" if isinstance(form, tuple) else f"<{form}")


def encode(graph: Graph, numbers: Mapping[str, int]) -> bytes:
    """`numbers` gives each tensor's place in the file.

    Raises struct.error or OverflowError for a parameter that does not fit its 32 bits.
    """
    nodes = graph.nodes
    inputs = sum(node.op == "input" for node in nodes)
    data = bytearray(_HEADER.pack(VERSION, len(nodes), inputs, len(graph.outputs)))
    data += struct.pack(f"<{len(graph.outputs)}I", *graph.outputs)
    start = len(data)
    data += bytes(_NODE_SIZE * len(nodes))
    for number, node in enumerate(nodes):
        slots, words = slots_of(node.op), [_ABSENT] * len(SLOTS)
        for slot, operand in node.operands.items():
            if isinstance(operand, tuple):
                words[slots.index(slot)] = _CONSTANT | len(data) // 4
                data += struct.pack(f"<I{len(operand)}f", len(operand), *operand)
            else:
                word = operand if isinstance(operand, int) else _TENSOR | numbers[operand]
                words[slots.index(slot)] = word
        at, name = start + _NODE_SIZE * number, node.name.encode()
        _NODE_HEAD.pack_into(data, at, _OP_NAMES.index(node.op), len(data), len(name), *words)
        data += name + bytes(4 - len(name) % 4)
        for key, value in node.parameters.items():
            word, form = OPS[node.op][key]
            value = form.index(value) if isinstance(form, tuple) else value
            values = value if isinstance(value, tuple) else (value,)
            _format(form).pack_into(data, at + _NODE_HEAD.size + 4 * word, *values)
    return bytes(data + bytes(_OVERREAD))


def decode(data: bytes, names: Sequence[str] | None = None) -> Graph:
    """For bytes that the runtime has opened. Without `names`, a tensor's name is its number."""
    _, count, _, output_count = _HEADER.unpack_from(data)
    outputs = struct.unpack_from(f"<{output_count}I", data, _HEADER.size)

    def operand(word: int) -> Operand:
        number = word % _TENSOR
        if word < _CONSTANT:
            return word if word < _TENSOR else str(number) if names is None else names[number]
        (length,) = struct.unpack_from("<I", data, 4 * number)
        return struct.unpack_from(f"<{length}f", data, 4 * number + 4)

    nodes = []
    start = _HEADER.size + 4 * output_count
    for at in range(start, start + count * _NODE_SIZE, _NODE_SIZE):
        code, name_at, name_size, *words = _NODE_HEAD.unpack_from(data, at)
        op, parameters = _OP_NAMES[code], {}
        for key, (word, form) in OPS[op].items():
            values = _format(form).unpack_from(data, at + _NODE_HEAD.size + 4 * word)
            if isinstance(form, tuple):
                if not 0 <= values[0] < len(form):
                    raise ValueError(f"there is no {key} {values[0]}")
                values = (form[values[0]],)
            parameters[key] = values if len(values) > 1 else values[0]
        operands = {s: operand(w) for s, w in zip(slots_of(op), words, strict=True) if w != _ABSENT}
        nodes.append(Node(op, data[name_at : name_at + name_size].decode(), operands, parameters))
    return Graph(nodes, list(outputs))


def for_manifest(graph: Graph, names: Mapping[str, str]) -> dict[str, Any]:
    """`names` gives each tensor's name in the file."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return str(value) if isinstance(value, float) and not isfinite(value) else value

    nodes = [
        {
            "name": node.name,
            "op": node.op,
            "operands": {
                slot: names[x] if isinstance(x, str) else plain(x)
                for slot, x in node.operands.items()
            },
            "parameters": {key: plain(value) for key, value in node.parameters.items()},
        }
        for node in graph.nodes
    ]
    return {"version": VERSION, "outputs": graph.outputs, "nodes": nodes}
