"""Adds nodes to a graph, and fuses each into the one that feeds it where the runtime can.

A fused node is a copy of its producer that does more. The producer stays in the graph, unused,
so that its layer can still be asked for by name.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from ..architecture import Activation, Layer
from ..roles import ROLES, SPATIAL, axes_of, plain_role
from ..tensor import Tensor
from .nodes import INNER, INPUT_SLOTS, MAX_AXES, MAX_WINDOW, OPS, SLOTS, Node, Operand

UNBOUNDED = (-inf, inf)
_IN_ORDER = tuple(range(MAX_AXES))
_SELU = (1.6732632423543772, 1.0507009873554805)


class UnsupportedError(Exception):
    """The runtime cannot run a layer. The argument says why, in a few words."""


def function_of(activation: Activation) -> tuple[str, tuple[float, float]]:
    """The runtime's function, and its two arguments."""
    name, alpha, beta = activation
    if name in ("softmax", "log_softmax"):
        raise UnsupportedError(f"{name} inside a recurrent cell")
    same = {
        "linear": ("affine", (1.0, 0.0)),
        "relu": ("clip", (0.0, inf)),
        "elu": ("elu", (alpha, 1.0)),
        "selu": ("elu", _SELU),
    }
    return same.get(name, (name, (alpha, beta)))


def placed(values: Sequence[int], fill: int = 0, count: int = MAX_AXES) -> tuple[int, ...]:
    """The runtime counts axes from the end, so missing ones go in front."""
    return (fill,) * (count - len(values)) + tuple(values)


class Builder:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.nodes: list[Node] = []
        self.uses: Counter[int] = Counter()  # By layers that follow, and as outputs.
        self.layer = ""  # The name of the layer that is being added.
        self.tensors = tensors

    def add(
        self, op: str, *inputs: int, operands: Mapping[str, Operand] = {}, **parameters: Any
    ) -> int:
        if "clamp" in OPS[op]:
            parameters.setdefault("clamp", UNBOUNDED)
        every = {**dict(zip(SLOTS, inputs, strict=False)), **operands}
        self.nodes.append(Node(op, self.layer + INNER, every, parameters))
        return len(self.nodes) - 1

    def name(self, x: int, name: str) -> int:
        """Name a node of this layer, or else add one that stands for `x`."""
        if self.nodes[x].name != self.layer + INNER:
            x = self.add("reshape", x)
        self.nodes[x] = self.nodes[x]._replace(name=name)
        return x

    def weights(self, layer: Layer, **slots: str) -> dict[str, Operand]:
        """Those of the layer's weights that it has, from the node's slot to the layer's."""
        found = {slot: layer.weights.get(own) for slot, own in slots.items()}
        for slot in ("kernel", "recurrent_kernel"):
            if slot in found and found[slot] is None:
                raise UnsupportedError(f"its {slots[slot]} is missing")
        return {slot: self._in_usual_form(name) for slot, name in found.items() if name}

    def constant(self, values: Operand) -> int:
        if isinstance(values, int):
            return values
        return self.add("constant", operands={"kernel": values})

    def reshape(self, x: int, *shape: int) -> int:
        return self.add("reshape", x, rank=len(shape), shape=(*shape, 0, 0, 0)[:MAX_AXES])

    def permute(self, x: int, order: Sequence[int], flips: int = 0) -> int:
        skipped = MAX_AXES - len(order)
        full = (*range(skipped), *(axis + skipped for axis in order))
        node = self.nodes[x]
        if node.op == "rearrange" and node.parameters.keys() == {"order"}:
            x, full = _first_input(node), tuple(node.parameters["order"][axis] for axis in full)
        if flips:
            return self.add("rearrange", x, order=full, flips=flips)
        return x if full == _IN_ORDER else self.add("rearrange", x, order=full)

    def pad(self, x: int, widths: Sequence[tuple[int, int]], length: Sequence[int] = ()) -> int:
        before, after = (placed(side) for side in zip(*widths, strict=True))
        more: dict[str, Any] = {"length": placed(length)} if length else {}
        return self.add("rearrange", x, order=_IN_ORDER, before=before, after=after, **more)

    def concatenate(self, parts: Sequence[int], axis: int) -> int:
        """`axis` is negative."""
        x = parts[0]
        for at in range(1, len(parts), INPUT_SLOTS - 1):
            x = self.add("concatenate", x, *parts[at : at + INPUT_SLOTS - 1], axis=MAX_AXES + axis)
        return x

    def combine(self, operation: str, a: int, b: int, same_shape: bool = False) -> int:
        if operation == "add" and same_shape:
            for x, other in ((max(a, b), min(a, b)), (min(a, b), max(a, b))):
                if self._can_extend(x, "input_1"):
                    return self._extend(x, {"input_1": other})
        return self.add("elementwise", a, b, operation=operation)

    def apply(self, x: int, function: str, *arguments: float) -> int:
        if function == "clip" and self._can_extend(x):
            return self._extend(x, {}, clamp=arguments)
        return self.add("activation", x, function=function, arguments=arguments or (0.0, 0.0))

    def activate(self, x: int, activation: Activation) -> int:
        if activation.function == "linear":
            return x
        if activation.function in ("softmax", "log_softmax"):
            if self.nodes[x].name == self.layer + INNER:
                self.name(x, f"{self.layer}:logits")
            return self.add("softmax", x, log=int(activation.function == "log_softmax"))
        function, arguments = function_of(activation)
        return self.apply(x, function, *arguments)

    def normalise(self, x: int, operands: dict[str, Operand], **parameters: Any) -> int:
        if self._can_extend(x, "mean", "input_1"):
            return self._extend(x, operands, **parameters)
        return self.add("batch_norm", x, operands=operands, **parameters)

    def absorb_padding(self, x: int, window: dict[str, Any]) -> int:
        """Let a window add the zeros that `x` would. Returns its new input."""
        node = self.nodes[x]
        if (
            window.get("same")
            or node.op != "rearrange"
            or node.parameters.keys() != {"order", "before", "after"}
        ):
            return x
        sides = [node.parameters[side] for side in ("before", "after")]
        if any(side[0] or side[3] or min(side) < 0 for side in sides):
            return x
        wider = {
            key: (window[key][0] + side[1], window[key][1] + side[2])
            for key, side in zip(("before", "after"), sides, strict=True)
        }
        if max(map(max, wider.values())) > MAX_WINDOW:
            return x
        window.update(wider)
        return _first_input(node)

    def _can_extend(self, x: int, *unused: str) -> bool:
        node = self.nodes[x]
        return (
            node.parameters.get("clamp") == UNBOUNDED
            and self.uses[x] <= 1
            and not any(slot in node.operands for slot in unused)
        )

    def _extend(self, x: int, operands: Mapping[str, Operand], **parameters: Any) -> int:
        op, name, old_operands, old_parameters = self.nodes[x]
        if x == len(self.nodes) - 1 and name == self.layer + INNER:
            self.nodes.pop()  # Nothing can ask for it.
        return self.add(op, operands={**old_operands, **operands}, **old_parameters | parameters)

    def _in_usual_form(self, name: str) -> Operand:
        """Theano's kernels stay as they were stored, and are turned on each run."""
        if name not in self.tensors:
            raise UnsupportedError(f"{name!r} is missing")
        tensor = self.tensors[name]
        role, rank = ROLES.get(tensor.role or ""), len(tensor.shape)
        if rank > MAX_AXES:
            raise UnsupportedError(f"{name!r} has {rank} axes")
        if role is None or tensor.role is None:
            return name
        if role.flipped is None:
            raise UnsupportedError("the file does not say if its kernel is flipped; give --role")
        usual = axes_of(plain_role(tensor.role), rank) or ()
        stored = tensor.axes or axes_of(tensor.role, rank) or ()
        if sorted(stored) != sorted(usual) or (stored == usual and not role.flipped):
            return name
        spatial = [MAX_AXES - rank + i for i, axis in enumerate(usual) if axis in SPATIAL[2]]
        flips = sum(1 << axis for axis in spatial) if role.flipped else 0
        return self.permute(self.constant(name), [stored.index(axis) for axis in usual], flips)


def _first_input(node: Node) -> int:
    x = node.operands["input"]
    assert isinstance(x, int)
    return x
