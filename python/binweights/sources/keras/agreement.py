"""Checks that a layer's arrays have the shapes that its settings and inputs call for."""

from collections.abc import Sequence

from ...architecture import ActivationShape, Layer
from ...roles import SPATIAL
from ...tensor import Shape
from .nodes import Dialect, Node
from .variables import Lengths, fits, forms_of, variables_of


def arrays_agree(
    node: Node, layer: Layer, given: Sequence[ActivationShape | None], dialect: Dialect
) -> bool:
    """The layer must fit the shapes `given` to it, in which anything may be unknown."""
    tensors = {weight.slot: weight.tensor for weight in node.weights if weight.slot}
    if not tensors:
        return True
    if layer.kind in ("batch_norm", "layer_norm", "standardize", "prelu"):
        return _covers(layer, next(iter(tensors.values())).shape, given[0])
    known = _lengths(layer, given)
    for form in forms_of(node, dialect):
        variables = variables_of(form, dialect)
        if [variable.slot for variable in variables] == list(tensors):
            stored = tuple(tensor.grid or tensor.shape for tensor in tensors.values())
            axes = tuple(filter(None, variables[0].axes or ()))
            if axes in ((), next(iter(tensors.values())).axes):
                return fits(variables, stored, tuple(known.items()))
    return False


def _lengths(layer: Layer, given: Sequence[ActivationShape | None]) -> Lengths:
    known = dict(layer.settings)
    if size := known.get("kernel_size"):
        known.update(zip(SPATIAL[len(size)], size, strict=True))
    widths = [shape[0 if known.get("channels_first") else -1] if shape else None for shape in given]
    known["in"] = widths[0] and widths[0] // known.get("groups", 1)
    if layer.kind == "attention":
        known.update(zip(("query_in", "value_in", "key_in"), widths, strict=True))
        known["features"] = known["features"] or widths[0]
    return known


def _covers(layer: Layer, found: Shape, shape: ActivationShape | None) -> bool:
    """Whether a normalisation's or a PReLU's arrays fit the axes that they apply to."""
    if shape is None:
        return True
    if layer.kind == "prelu":
        wanted = shape
    elif layer.kind == "standardize":
        wanted = shape[-1:] if found else ()
    else:
        axes = layer.settings.get("axes") or (layer.settings["axis"],)
        wanted = tuple(shape[axis] for axis in axes)
    return len(found) == len(wanted) and all(
        length in (None, stored) or (stored == 1 and layer.kind == "prelu")
        for stored, length in zip(found, wanted, strict=True)
    )
