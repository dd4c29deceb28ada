"""The layout of Keras 3 and of .keras files: datasets `<object path>/vars/<number>`.

A path is made of attributes' names and, within a list such as `layers`, of class names with a
counter. Neither the weights' names nor the layers' order is stored.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

from ...dtypes import INTEGERS
from ...names import name_problem, natural_key
from ...tensor import Tensor
from ..source import MAX_DEPTH
from .attributes import Groups
from .nodes import Dialect, Node, Weight, family_of, without_counter
from .recognize import Keyed, keys_of, recognize
from .variables import Variable, fewest_arrays, forms_of, variables_of, weights_of

_DATASET = re.compile(r"(?:(.*)[/\\])?vars/(0|[1-9][0-9]*)", re.DOTALL)
_STEP = re.compile(r"[^/\\]+")
_SYNONYMS = {
    "_layer_checkpoint_dependencies": "layers",
    **{f"_{part}_dense": f"{part}_dense" for part in ("query", "key", "value", "output")},
}
_PARTS = {"cell", "forward_layer", "backward_layer", *_SYNONYMS.values()} - {"layers"}


_Seen = dict[tuple[str, str], Node]  # The first layer of each name and class.


class _Object:
    """A layer, a list of layers, an optimizer or a metric."""

    __slots__ = ("arrays", "children", "path")

    def __init__(self, path: str) -> None:
        self.path = path  # As the file spells it. Keras 2 on Windows joins with backslashes.
        self.arrays: Keyed = {}
        self.children: dict[str, _Object] = {}

    def child(self, name: str, path: str) -> "_Object":
        name = _SYNONYMS.get(name, name)
        if name not in self.children:
            self.children[name] = _Object(path)
        return self.children[name]

    def keyed(self, prefix: str = "") -> Keyed:
        """All the arrays in and below this object."""
        arrays = {prefix + key: tensor for key, tensor in self.arrays.items()}
        for name, child in self.children.items():
            arrays |= child.keyed(f"{prefix}{name}/")
        return arrays

    def discard(self, key: str) -> None:
        name, _, rest = key.partition("/")
        if rest:
            self.children[name].discard(rest)
            if not (self.children[name].arrays or self.children[name].children):
                del self.children[name]
        else:
            del self.arrays[name]


class NumberedFile:
    """`files` hold `tensors` between them: there is one, or one for each shard."""

    def __init__(self, files: Sequence[Groups], tensors: Sequence[Tensor]) -> None:
        self._files = files
        self._top = _Object("")
        self.rest: list[Tensor] = []  # What is no weight of any layer.
        holders: dict[str, _Object] = {}
        for tensor in tensors:
            match = _DATASET.fullmatch(tensor.source_name)
            path = (match and match[1]) or ""
            holder = holders.get(path) or holders.setdefault(path, self._object_at(path))
            if match and match[2] not in holder.arrays:
                holder.arrays[match[2]] = tensor
            else:
                self.rest.append(tensor)
        self._set_state_aside(self._top)

    def _object_at(self, path: str) -> _Object:
        found = self._top
        for step in islice(_STEP.finditer(path), MAX_DEPTH):
            found = found.child(step[0], path[: step.end()])
        return found

    def _set_state_aside(self, parent: _Object, in_layers: bool = False) -> None:
        for name, child in list(parent.children.items()):
            if state := None if in_layers else _state_of(name, child):
                self.rest += (tensor._replace(state=state) for tensor in child.keyed().values())
                del parent.children[name]
            else:
                self._set_state_aside(child, name == "layers")

    def attach(self, model: Node, dialect: Dialect) -> list[str]:
        """Give the layers of a config their arrays. Returns the groups that no layer owns."""
        strays: list[str] = []
        self._attach(model, self._top, dialect, strays, {})
        return strays

    def _attach(
        self, node: Node, found: _Object, dialect: Dialect, strays: list[str], seen: _Seen
    ) -> None:
        if node.children is not None:
            groups = found.children.get("layers", _Object("")).children
            places = _places(node.children, groups, dialect, seen)
            for child in node.children:
                held = groups.pop(places.get(child, ""), None)
                original = seen.setdefault((child.name, child.class_name), child)
                if held is None and original is not child and _alike(original, child):
                    _share(original, child)
                else:
                    self._attach(child, held or _Object(""), dialect, strays, seen)
            strays += (stray.path for stray in groups.values())
        elif forms := forms_of(node, dialect):
            _take_variables(node, found, variables_of(forms[0], dialect))
        if found.arrays or found.children:
            rest = self._unconfigured(node.name, "", found, dialect, weightless=False)
            node.weights += rest.as_parts()

    def unconfigured(self, dialect: Dialect) -> Node:
        """The model, as far as the file alone tells."""
        return self._unconfigured("model", "", self._top, dialect, weightless=True)

    def _unconfigured(
        self, name: str, hint: str, found: _Object, dialect: Dialect, weightless: bool
    ) -> Node:
        if family_of(without_counter(hint))[0] == "TimeDistributed" and not found.arrays:
            inner = found.children.get("layer")
            if inner and len(found.children) == 1:
                return self._unconfigured(name, self._name(inner) or "", inner, dialect, False)
        if found is not self._top and found.children.keys() <= _PARTS:
            return recognize(name, hint, found.keyed(), True, dialect)
        own = [Weight(key, None, tensor) for key, tensor in found.arrays.items()]
        model = Node(name, without_counter(hint), weights=own)
        model.children = self._members(found, False, dialect, weightless)
        return model

    def _members(
        self, parent: _Object, in_list: bool, dialect: Dialect, weightless: bool
    ) -> list[Node]:
        nodes = []
        for key in sorted(parent.children, key=natural_key):
            found = parent.children[key]
            name = self._name(found)
            if key == "layers" and not found.arrays:
                if weightless:
                    self._add_weightless(found)
                nodes += self._members(found, True, dialect, weightless)
            elif name is None and not found.arrays and not found.children.keys() <= _PARTS:
                nodes.append(Node(key, children=self._members(found, True, dialect, weightless)))
            else:
                hint = key if in_list else name or ""
                nodes.append(self._unconfigured(name or key, hint, found, dialect, weightless))
        return nodes

    def _add_weightless(self, layers: _Object) -> None:
        """A Flatten has no dataset, but it matters to the layers after it."""
        parent = layers.path[: layers.path.rfind("/") + 1]
        own = layers.path[len(parent) :]
        for file in self._files:
            for name in file.links(layers.path):
                layers.child(name, f"{layers.path}/{name}")
            for link in file.links(parent):
                before, _, name = link.rpartition("\\")
                if before == own:
                    layers.child(name, parent + link)

    def _name(self, found: _Object) -> str | None:
        """An object's own name; empty before Keras 3.6, and None for a list of objects."""
        stated = (file.texts(f"{found.path}/vars", "name") for file in self._files)
        names = ["".join(texts) for texts in stated if texts is not None]
        name = max(names, default=None)
        return name if name is None or not name_problem(name) else ""


def _state_of(attribute: str, found: _Object) -> str | None:
    """Keras reserves `metrics`, and an optimizer starts with its step count."""
    if attribute in ("metrics", "_metrics") and not found.arrays:
        return "metric state"
    step = found.arrays.get("0")
    if "optimizer" in attribute and step and step.shape == () and step.dtype in INTEGERS:
        return "optimizer state"
    return None


def _places(
    layers: list[Node], groups: dict[str, _Object], dialect: Dialect, seen: _Seen
) -> dict[Node, str]:
    """The group of each layer of one model.

    A layer that models share is saved in the first only. Keras 3 then leaves a gap in the numbers,
    but Keras 2 closes it, so that a layer's arrays could be taken for its neighbour's.
    """
    classes: dict[str, list[Node]] = {}
    for layer in layers:
        classes.setdefault(_snake_case(layer.class_name), []).append(layer)
    places: dict[Node, str] = {}
    for stem, nodes in classes.items():
        names = [f"{stem}_{number}" if number else stem for number in range(len(nodes))]
        present = sum(name in groups for name in names)
        if present < len(nodes) and dialect.version < (3, 0):
            again = {node for node in nodes if (node.name, node.class_name) in seen}
            again = {node for node in again if "shared_object_id" in node.entry} or again
            nodes = [node for node in nodes if node not in again]
            if present < sum(bool(fewest_arrays(node, dialect)) for node in nodes):
                continue
        places.update(zip(nodes, names, strict=False))
    return places


def _alike(original: Node, node: Node) -> bool:
    """Layers of different models may have one name and yet be different layers."""
    ours, theirs = original.children or (), node.children or ()
    same = (original.name, original.class_name, len(ours)) == (
        node.name,
        node.class_name,
        len(theirs),
    )
    return same and all(map(_alike, ours, theirs))


def _share(original: Node, node: Node) -> None:
    """Only the arrays. A namesake that has none keeps its own settings and connections."""
    node.weights, node.problem = original.weights, original.problem
    for pair in zip(original.children or (), node.children or (), strict=True):
        _share(*pair)


def _take_variables(node: Node, found: _Object, variables: tuple[Variable, ...]) -> None:
    arrays, keys = found.keyed(), keys_of(variables, numbered=True)
    owners = {variable.owner for variable in variables}
    weights = None
    if {key for key in arrays if key.rpartition("/")[0] in owners} == set(keys):
        weights = weights_of(variables, [arrays[key] for key in keys])
    if weights is None:
        node.problem = "its arrays are not those of its class"
        return
    node.weights = weights
    for key in keys:
        found.discard(key)


@lru_cache(maxsize=1024)
def _snake_case(class_name: str) -> str:
    name = re.sub(r"\W", "", class_name.rpartition(">")[2])
    return re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
