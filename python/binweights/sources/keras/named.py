"""Attaches arrays that come as a list of names for each layer: legacy files and live models."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ...tensor import Tensor
from .nodes import Dialect, Node, Weight, without_counter
from .recognize import Keyed, recognize
from .variables import PROJECTIONS, Variable, fewest_arrays, forms_of, variables_of, weights_of

Path: TypeAlias = tuple[str, ...]

_KERAS_1 = re.compile(
    r"(.+?)_(?:([WUb])(_[icfozrh])?"
    r"|(gamma|beta|running_mean|running_std|alphas|depthwise_kernel|pointwise_kernel))(?:_[0-9]+)?"
)
_MODERN = {
    "W": "kernel",
    "U": "recurrent_kernel",
    "b": "bias",
    "running_mean": "moving_mean",
    "running_std": "moving_variance",  # Despite its name, it holds the variance.
    "alphas": "alpha",
}
_USUAL = {*_MODERN.values(), "gamma", "beta", "embeddings", "depthwise_kernel", "pointwise_kernel"}
_SIDES = ("forward", "backward")


class Array(NamedTuple):
    owner: Path  # The scopes that the variable was made in. They need not match layers' names.
    name: str
    tensor: Tensor


Lists: TypeAlias = list[tuple[str, list[Array]]]


def is_modern(weight_name: str) -> bool:
    """Whether Keras 2 or 3 chose this name: "fc/kernel", where Keras 1 has "fc_W"."""
    return weight_name.removesuffix(":0").rpartition("/")[2] in _USUAL


def array_of(weight_name: str, tensor: Tensor, dialect: Dialect) -> Array:
    *owner, name = weight_name.removesuffix(":0").split("/")
    if dialect.version < (2, 0) and (match := _KERAS_1.fullmatch(name)):
        word = match[2] or match[4]
        return Array((*owner, match[1]), _MODERN.get(word, word) + (match[3] or ""), tensor)
    if name not in _USUAL and without_counter(name) in _USUAL:  # TensorFlow 1 made it unique.
        name = without_counter(name)
    return Array(tuple(owner), name, tensor)


def attach_groups(model: Node, groups: Lists, dialect: Dialect) -> list[str]:
    """Give each group to its layer. Returns the groups that have none, which become new layers."""
    layers = model.children = model.children or []
    filled = [group for group in groups if group[1]]
    by_name = {layer.name: layer for layer in layers}
    owners = [by_name.get(name) for name, _ in filled]
    if None in owners:  # A model that is built again has other numbers in its names.
        counts = [fewest_arrays(layer, dialect) for layer in layers]
        sure = [layer for layer, count in zip(layers, counts, strict=True) if count]
        possible = [layer for layer, count in zip(layers, counts, strict=True) if count != 0]
        owners = [*next((x for x in (sure, possible) if len(x) == len(filled)), owners)]
    strays = []
    given: dict[Node, list[Array]] = {}
    for owner, (name, arrays) in zip(owners, filled, strict=True):
        if owner is None or owner in given:
            strays.append((name, arrays))
        else:
            given[owner] = arrays
    for layer in layers:
        if layer.children is None:
            attach(layer, given.get(layer, []), dialect)
        else:
            _attach_nested(layer, given.get(layer, []), dialect)
    layers += (unconfigured(name, arrays, dialect) for name, arrays in strays)
    return [name for name, _ in strays]


def attach(layer: Node, arrays: list[Array], dialect: Dialect) -> None:
    """Give a layer that is not a model its arrays."""
    weights = _as_variables(layer, arrays, dialect)
    layer.weights = loose_weights(layer.name, arrays, dialect) if weights is None else weights
    if weights is None and forms_of(layer, dialect):
        layer.keep_plain("its arrays are not those of its class")


def _as_variables(layer: Node, arrays: list[Array], dialect: Dialect) -> list[Weight] | None:
    for form in forms_of(layer, dialect):
        variables = variables_of(form, dialect)
        if len(variables) != len(arrays):
            continue
        tensors = [array.tensor for array in arrays]
        if any(variable.owner.endswith(("_dense", "_layer/cell")) for variable in variables):
            keyed = next(iter(_by_layer(arrays).values()))  # Freezing a part moves it to the end.
            if keyed.keys() == {variable.name for variable in variables}:
                tensors = [keyed[variable.name] for variable in variables]
        if all(map(_may_be, arrays, variables)):
            weights = weights_of(variables, tensors)
            if weights is not None:
                return weights
    return None


def _may_be(array: Array, variable: Variable) -> bool:
    """Keras goes by position alone, but a telling name must not say otherwise."""
    names = {array.name, variable.name.rpartition("/")[2]}
    synonyms = ({"kernel", "depthwise_kernel"}, {"kernel", "embeddings"})
    return len(names) == 1 or array.name not in _USUAL or names in synonyms


def _attach_nested(model: Node, arrays: list[Array], dialect: Dialect) -> None:
    """A nested model has one list: all that is trainable, and then all that is not."""
    leaves = [(path, node) for path, node in model.walk() if node.children is None]
    named = _share_by_name(model, leaves, arrays)
    for shares in (named, _share_by_position(model, arrays, dialect)):
        if shares is not None and all(
            _as_variables(leaf, shares.get(leaf, []), dialect) is not None
            for _, leaf in leaves
            if forms_of(leaf, dialect)
        ):
            break
    else:
        shares = named
    for _, leaf in leaves:
        attach(leaf, shares.get(leaf, []), dialect)
    model.weights = loose_weights(model.name, shares.get(model, []), dialect, nested=True)


def _share_by_name(
    model: Node, leaves: list[tuple[str, Node]], arrays: list[Array]
) -> dict[Node, list[Array]]:
    """An array goes to the layer whose path ends as a part of its own does, or else to `model`."""
    endings: dict[Path, Node | None] = {}
    for path, leaf in leaves:
        parts = tuple(path.split("/"))
        for start in range(len(parts) - leaf.name.count("/")):
            endings[parts[start:]] = None if parts[start:] in endings else leaf
    shares: dict[Node, list[Array]] = {}
    for array in arrays:
        owner = array.owner
        spans = (owner[i:j] for i in range(len(owner)) for j in range(len(owner), i, -1))
        shares.setdefault(next(filter(None, map(endings.get, spans)), model), []).append(array)
    return shares


def _share_by_position(
    model: Node, arrays: list[Array], dialect: Dialect
) -> dict[Node, list[Array]] | None:
    def places(parent: Node) -> Iterator[tuple[bool, Node]]:
        for layer in parent.children or ():
            frozen = not layer.config.get("trainable", True)
            yield from ((frozen or last, leaf) for last, leaf in places(layer))
            for form in forms_of(layer, dialect)[:1]:
                yield from ((frozen or not v.trainable, layer) for v in variables_of(form, dialect))

    order = sorted(places(model), key=lambda place: place[0])
    if len(order) != len(arrays):
        return None
    shares: dict[Node, list[Array]] = {}
    for (_, leaf), array in zip(order, arrays, strict=True):
        shares.setdefault(leaf, []).append(array)
    return shares if all(len(_by_layer(share)) == 1 for share in shares.values()) else None


def unconfigured(
    name: str, arrays: list[Array], dialect: Dialect, nested: bool = False, hint: str = ""
) -> Node:
    """What the names and shapes alone tell of a layer, or of a model and the layers in it."""
    layers = _by_layer(arrays)
    if not layers:
        return recognize(name, hint or name, {}, False, dialect)
    model = Node(name, children=[])
    children = []
    for owner, keyed in layers.items():
        if len(layers) == 1 and not (nested and owner):
            return recognize(name, hint or (name, *owner)[-1], keyed, False, dialect)
        inner = "/".join(owner[owner.index(name) + 1 :] if name in owner else owner)
        if inner:
            children.append(recognize(inner, owner[-1], keyed, False, dialect))
        else:
            model.weights += [Weight(key, None, tensor) for key, tensor in keyed.items()]
    model.children = children
    return model


def loose_weights(
    name: str, arrays: list[Array], dialect: Dialect, nested: bool = False
) -> list[Weight]:
    """The arrays of a custom layer. Those of built-in layers inside it get their roles."""
    if not arrays:
        return []
    inside = any(name in array.owner[:-1] for array in arrays)
    return unconfigured(name, arrays, dialect, nested or inside).as_parts()


def _by_layer(arrays: list[Array]) -> dict[Path, Keyed]:
    """Sort arrays by owner. Cells, directions and projections count as parts of their layer."""
    owners: dict[Path, Keyed] = {}
    for owner, name, tensor in arrays:
        keyed = owners.setdefault(owner, {})
        keyed[f"{name}_{len(keyed)}" if name in keyed else name] = tensor
    for parts in (("cell",), _SIDES, tuple(PROJECTIONS.values())):
        if any(owner and _part(owner[-1]) in parts for owner in owners):
            owners = _merged(owners, parts)
    return owners


def _part(scope: str) -> str:
    if scope.startswith(("forward_", "backward_")):
        return scope.partition("_")[0]
    return "cell" if without_counter(scope).endswith("_cell") else scope


def _merged(owners: dict[Path, Keyed], parts: tuple[str, ...]) -> dict[Path, Keyed]:
    """Join the owners that are exactly `parts` of one parent."""
    found: dict[Path, list[str]] = {}
    for owner, keyed in owners.items():
        if owner and (_part(owner[-1]) != "cell" or "recurrent_kernel" in keyed):
            found.setdefault(owner[:-1], []).append(_part(owner[-1]))
    whole = {p for p, names in found.items() if sorted(names) == sorted(parts) and p not in owners}
    merged: dict[Path, Keyed] = {}
    for owner, keyed in owners.items():
        if owner and owner[:-1] in whole:
            prefix = f"{_part(owner[-1])}/" if len(parts) > 1 else ""
            merged.setdefault(owner[:-1], {}).update((prefix + k, t) for k, t in keyed.items())
        else:
            merged[owner] = keyed
    return merged
