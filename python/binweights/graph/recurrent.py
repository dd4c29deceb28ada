"""Recurrent layers as nodes: one for each direction."""

from __future__ import annotations

from ..architecture import CELL_SLOTS, LINEAR, Layer
from ..roles import GATES
from .builder import Builder, UnsupportedError, function_of
from .layers import Flow, mask_of, merge
from .nodes import Operand


def recurrent(b: Builder, layer: Layer, given: list[Flow]) -> list[int]:
    """A node for each of the layer's outputs."""
    settings, joined = layer.settings, layer.settings["bidirectional"]
    count = 2 if layer.kind == "lstm" else 1
    first = [flow.node for flow in given[1:]]
    if first and len(first) != count * (2 if joined else 1):
        raise UnsupportedError("only some of its initial states")
    direction = "backward" if settings["go_backwards"] else "forward"
    forward, *states = _direction(b, layer, given[0], first[:count], "", direction)
    if not joined:
        return [forward, *states]
    backward, *more = _direction(
        b, layer, given[0], first[count:], "backward_", "backward_in_order"
    )
    both = [forward, backward]
    if joined != "separate":
        both = [b.concatenate(both, -1) if joined == "concatenate" else merge(b, joined, both)]
    return [*both, *states, *more]


def _direction(
    b: Builder, layer: Layer, flow: Flow, first: list[int], prefix: str, direction: str
) -> list[int]:
    settings = layer.settings
    operands = _weights(b, layer, prefix) | dict(zip("hc", first, strict=False))
    if layer.skips_masked and (mask := mask_of(flow)) is not None:
        operands["mask"] = mask
    function, arguments = function_of(settings["activation"])
    gate_function, gate_arguments = function_of(settings.get("recurrent_activation", LINEAR))
    x = b.add(
        "recurrent",
        flow.node,
        operands=operands,
        cell="gru_reset_after" if settings.get("reset_after") else layer.kind,
        direction=direction,
        sequences=int(settings["return_sequences"]),
        with_state=int(settings["return_state"]),
        stateful=int(settings["stateful"]),
        zero_masked=int(settings["zero_masked"]),
        function=function,
        arguments=arguments,
        gate_function=gate_function,
        gate_arguments=gate_arguments,
    )
    if not settings["return_state"]:
        return [x]
    count = 2 if layer.kind == "lstm" else 1
    states = [b.reshape(b.pad(x, [(-row, 0), (0, 0)], (1, 0)), -1) for row in range(count)]
    output = b.pad(x, [(-count, 0), (0, 0)])
    return [output if settings["return_sequences"] else b.reshape(output, -1), *states]


def _weights(b: Builder, layer: Layer, prefix: str) -> dict[str, Operand]:
    gates = GATES[layer.kind]
    if f"{prefix}kernel_{gates[0]}" not in layer.weights:
        return b.weights(layer, **{slot: prefix + slot for slot in CELL_SLOTS})
    # Keras 1 keeps an array for each gate. They stay so in the file, and are joined on each run.
    parts = [b.weights(layer, **{s: f"{prefix}{s}_{gate}" for s in CELL_SLOTS}) for gate in gates]
    return {
        slot: b.concatenate([b.constant(part[slot]) for part in parts], -1)
        for slot in CELL_SLOTS
        if all(slot in part for part in parts)
    }
