"""Turns an architecture into the runtime's graph, or says all that stands in the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ..architecture import RECURRENT_KINDS, Architecture, Layer, Port
from ..folding import FOLDED
from ..shapes import infer_shapes
from ..tensor import Tensor
from ..text import count, printable
from .builder import Builder, UnsupportedError
from .layers import RULES, UNCLEAR_MASK, Flow
from .nodes import INNER, MAX_AXES, MAX_NODES, Graph
from .recurrent import recurrent

# Keras hands a mask on through these. The others drop it.
_KEEPS_MASK = (
    "identity", "dense", "activation", "softmax", "prelu", "batch_norm", "layer_norm",
    "elementwise", "concatenate", "rescale", "standardize",
)  # fmt: skip


class NoGraphError(Exception):
    """The argument says why, as a clause."""


def port_name(port: Port) -> str:
    return f"{port[0]}:{port[1]}" if port[1] else port[0]


def lower(architecture: Architecture, tensors: Mapping[str, Tensor]) -> Graph:
    """`tensors` are the weights by the names that the layers use."""
    if not architecture.outputs:
        raise NoGraphError(
            "the file does not say how its layers connect. Give --config, or save the whole model"
        )
    problems: list[str] = []
    layers = _needed(architecture, infer_shapes(architecture.layers, problems=problems))
    b = Builder(tensors)
    consumers = Counter((*architecture.outputs, *(p for layer in layers for p in layer.inputs)))
    folded = {layer.inputs[0] for layer in layers if layer.source_kind == FOLDED}
    flows: dict[Port, Flow] = {}
    named: dict[Port, int] = {}
    refused: dict[str, list[str]] = {}
    for layer in layers:
        b.layer = layer.name
        start = len(b.nodes)
        try:
            outputs = _add(b, layer, flows)
        except UnsupportedError as error:
            why = f"{layer.source_kind} ({error})" if str(error) else layer.source_kind
            refused.setdefault(printable(why), []).append(layer.name)
            # A stand-in lets the layers after it be judged too.
            outputs = [Flow(b.add("constant"), shape) for shape in layer.shapes or ()]
        for index, flow in enumerate(outputs):
            port = (layer.name, index)
            flows[port] = flow
            b.uses[flow.node] += consumers[port] - (flow.node < start)
            named[port] = b.name(flow.node, port_name(port) + (INNER if port in folded else ""))

    if refused:
        lines = (f"\n  {why}: {', '.join(map(repr, names))}" for why, names in refused.items())
        total = count(sum(map(len, refused.values())), "layer")
        raise NoGraphError(f"the runtime cannot run {total}:{''.join(lines)}")
    if not all(port in named for port in architecture.outputs) or not architecture.inputs:
        raise NoGraphError("; ".join(problems) or "the shapes of its layers are not known")
    if len(b.nodes) > MAX_NODES:
        raise NoGraphError(f"it would have {len(b.nodes):,} nodes, and the limit is {MAX_NODES:,}")
    return Graph(b.nodes, [named[port] for port in architecture.outputs])


def _needed(architecture: Architecture, layers: list[Layer]) -> list[Layer]:
    """The inputs in their order, then the layers that the outputs depend on."""
    inputs = [name for name, _ in architecture.inputs]
    names = {name for name, _ in architecture.outputs}
    for layer in reversed(layers):
        if layer.name in names:
            names.update(name for name, _ in layer.inputs)
    by_name = {layer.name: layer for layer in layers}
    rest = (layer for layer in layers if layer.name in names and layer.kind != "input")
    return [*(by_name[name] for name in dict.fromkeys(inputs)), *rest]


def _add(b: Builder, layer: Layer, flows: Mapping[Port, Flow]) -> list[Flow]:
    """The layer's outputs. None at all if an earlier layer's shape is not known."""
    if layer.kind not in (*RULES, *RECURRENT_KINDS, "input"):
        raise UnsupportedError(layer.settings.get("reason", ""))
    if layer.kind == "input" and layer.shapes is None:
        raise UnsupportedError("its shape is not stored")
    if layer.shapes is None or not all(port in flows for port in layer.inputs):
        return []
    for shape in layer.shapes:
        if not 1 <= len(shape) <= MAX_AXES:
            raise UnsupportedError(f"{len(shape)} axes besides the batch")
    given = [flows[port] for port in layer.inputs]
    if layer.mask is not None and given:
        tokens, mask = flows.get(layer.mask), UNCLEAR_MASK
        if tokens and (len(tokens.shape), len(given[0].shape)) == (1, 2):
            mask = tokens.node
        given[0] = given[0]._replace(mask=mask)
    if layer.kind == "input":
        lengths = (*(length or 0 for length in layer.shapes[0]), 0, 0, 0)[:MAX_AXES]
        nodes = [b.add("input", rank=len(layer.shapes[0]), shape=lengths)]
    elif layer.kind in RECURRENT_KINDS:
        nodes = recurrent(b, layer, given)
    else:
        nodes = [RULES[layer.kind](b, layer, given)]
    return [
        Flow(node, shape, _mask_after(layer, given, len(shape)))
        for node, shape in zip(nodes, layer.shapes, strict=True)
    ]


def _mask_after(layer: Layer, given: list[Flow], rank: int) -> int | None:
    if layer.kind == "embedding" and layer.settings["mask_zero"]:
        return given[0].node if rank == 2 else UNCLEAR_MASK
    if layer.kind in RECURRENT_KINDS:
        masks = {given[0].mask if rank == 2 else None}
    else:
        masks = {flow.mask for flow in given} if layer.kind in _KEEPS_MASK else {None}
    if masks == {None} or layer.drops_mask:
        return None
    along_time = layer.kind == "concatenate" and layer.settings["axis"] % rank != rank - 1
    is_unclear = along_time or len(masks) > 1 or layer.drops_mask is None
    return UNCLEAR_MASK if is_unclear else masks.pop()
