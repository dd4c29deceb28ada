"""What `inspect` says about a graph."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import OptionError
from ..model import Model, OpenShape, shape_text
from .nodes import OPS


class Summary(NamedTuple):
    inputs: dict[str, OpenShape]
    outputs: list[str]
    operators: list[str]  # As C++ names them in binweights::runtime.
    arena_bytes: int | None  # None unless the stored input shapes give one.

    def __str__(self) -> str:
        inputs = ", ".join(f"{name} {shape_text(shape)}" for name, shape in self.inputs.items())
        arena = "depends on the input's shape"
        return (
            f"Graph: {inputs} -> {', '.join(self.outputs)}\n"
            f"Operators: {', '.join(self.operators)}\n"
            f"Arena: {arena if self.arena_bytes is None else f'{self.arena_bytes:,} bytes'}"
        )


def summarise(path: str) -> Summary:
    model = Model(path, verify=False)
    used = {node.op for node in model.graph().needed()} - {"input"}
    operators = ["k" + op.title().replace("_", "") for op in OPS if op in used]
    try:
        arena = model.arena_size()
    except OptionError:  # A length is open, or only a smaller input would fit in an arena.
        arena = None
    return Summary(model.inputs, model.outputs, operators, arena)
