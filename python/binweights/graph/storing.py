"""Stores the graph beside the tensors that a conversion writes, if the runtime can use them."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..sources import Source
from ..tensor import Tensor, stored
from ..wording import some
from .lowering import NoGraphError, lower
from .nodes import Graph, encode, for_manifest

if TYPE_CHECKING:
    from ..targets.bin import Writer

_DTYPES = ("float32", "float16", "bfloat16")
_ENCODING_STEPS = ("cast", "quantize", "dequantize")  # These move no value.


def store_graph(
    source: Source, planned: Sequence[Tensor], final_names: Mapping[str, str], target: Writer
) -> str | None:
    """Returns why there can be no graph, if there cannot.

    `final_names` leads from the source's names to those of the tensors that are written whole.
    """
    numbers = {tensor.name: number for number, tensor in enumerate(planned)}
    kept = {
        t.name: planned[numbers[final_names[t.name]]]
        for t in source.tensors
        if final_names.get(t.name) in numbers
    }
    originals = {tensor.name: tensor for tensor in source.tensors}
    kept = {name: t for name, t in kept.items() if _moves(t) == _moves(originals[name])}
    try:
        # The planned tensors carry the roles that the user gave.
        graph = _graph_of(source, originals | kept)
        _check_weights(graph.tensors(), kept)
        data = encode(graph, {name: numbers[tensor.name] for name, tensor in kept.items()})
    except NoGraphError as error:
        return str(error)
    except (struct.error, OverflowError, UnicodeError):
        return "a layer has a setting or a name that is out of range"
    target.attachments["graph"] = stored("graph", "uint32", (len(data) // 4,), data)
    target.manifest["graph"] = for_manifest(graph, final_names)
    return None


def _graph_of(source: Source, tensors: Mapping[str, Tensor]) -> Graph:
    if source.architecture is not None:
        return lower(source.architecture, tensors)
    from ..model import Model

    return Model(source.path, verify=False).graph([tensor.name for tensor in source.tensors])


def _moves(tensor: Tensor) -> list[dict[str, Any]]:
    return [step for step in tensor.steps if step["op"] not in _ENCODING_STEPS]


def _check_weights(names: Sequence[str], kept: Mapping[str, Tensor]) -> None:
    if lost := [name for name in names if name not in kept]:
        raise NoGraphError(
            f"the runtime needs each weight in its original layout, and this conversion changes or "
            f"leaves out {some(lost)}"
        )
    if odd := [name for name in names if not _is_readable(kept[name])]:
        dtypes = " and ".join(dict.fromkeys(kept[name].dtype for name in odd))
        raise NoGraphError(
            f"the runtime cannot read {some(odd)} as {dtypes}. "
            f"Use --dtype {', '.join(_DTYPES)}, or --quantize int8"
        )


def _is_readable(tensor: Tensor) -> bool:
    if tensor.dtype != "int8" or tensor.quantization is None:
        return tensor.dtype in _DTYPES
    axes = tensor.quantization.axes
    between = range(min(axes, default=0), max(axes, default=0))
    return all(axis in axes or tensor.shape[axis] == 1 for axis in between)
