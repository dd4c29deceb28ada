"""The layout of Keras 3 and of .keras files: datasets `<object path>/vars/<number>`.

A path is made of attributes' names and, within a list such as `layers`, of class names with a
counter. Neither the weights' names nor the layers' order is stored.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

import h5py

from ...dtypes import INTEGERS
from ...names import natural_key
from ...tensor import Tensor
from ..hdf5 import member
from .legacy import text_of
from .nodes import Dialect, Node, Weight, family_of, without_counter
from .recognize import Keyed, keys_of, recognize
from .variables import forms_of, variables_of, weights_of

_DATASET = re.compile(r"(?:(.*)[/\\])?vars/(0|[1-9][0-9]*)", re.DOTALL)
_SYNONYMS = {
    "_layer_checkpoint_dependencies": "layers",
    **{f"_{part}_dense": f"{part}_dense" for part in ("query", "key", "value", "output")},
}
_PARTS = {"cell", "forward_layer", "backward_layer", *_SYNONYMS.values()} - {"layers"}


def is_numbered(root: h5py.Group, tensors: Sequence[Tensor]) -> bool:
    """Keras gives the model a `vars` group, empty or not, and puts every dataset in one."""
    return bool(tensors) and (
        all(_DATASET.fullmatch(tensor.source_name) for tensor in tensors)
        and any(member(root, name) is not None for name in ("vars", "layers"))
    )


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
    """`roots` are the HDF5 files that hold `tensors`: one, or the shards."""

    def __init__(self, roots: Sequence[h5py.Group], tensors: Sequence[Tensor], depth: int) -> None:
        self._roots = roots
        self._top = _Object("")
        self.rest: list[Tensor] = []  # What is no weight of any layer.
        for tensor in tensors:
            match = _DATASET.fullmatch(tensor.source_name)
            steps = list(re.finditer(r"[^/\\]+", match[1] or "")) if match else []
            holder = self._top
            for step in steps[:depth]:
                holder = holder.child(step[0], tensor.source_name[: step.end()])
            if match and len(steps) <= depth and match[2] not in holder.arrays:
                holder.arrays[match[2]] = tensor
            else:
                self.rest.append(tensor)
        self._set_state_aside(self._top)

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
        self, node: Node, found: _Object, dialect: Dialect, strays: list[str], seen: dict[str, Node]
    ) -> None:
        if node.children is not None:
            layers = found.children.get("layers", _Object("")).children
            counts: dict[str, int] = {}
            for child in node.children:
                group = _snake_case(child.class_name)
                number = counts[group] = counts.get(group, -1) + 1
                held = layers.pop(f"{group}_{number}" if number else group, _Object(""))
                self._attach(child, held, dialect, strays, seen)
            strays += (stray.path for stray in layers.values())
        elif not (found.arrays or found.children) and _is_same(node, seen.get(node.name)):
            node.weights = seen[node.name].weights  # Two models share it, and it is saved once.
            node.problem = seen[node.name].problem
            return
        elif forms := forms_of(node, dialect):
            variables, arrays = variables_of(forms[0], dialect), found.keyed()
            keys = keys_of(variables, numbered=True)
            owners = {key.rpartition("/")[0] for key in keys}
            weights = None
            if {key for key in arrays if key.rpartition("/")[0] in owners} == set(keys):
                weights = weights_of(variables, [arrays[key] for key in keys])
            if weights is None:
                node.problem = "its arrays are not those of its class"
            else:
                node.weights = weights
                for key in keys:
                    found.discard(key)
        seen[node.name] = node
        if found.arrays or found.children:
            rest = self._unconfigured(node.name, "", found, dialect, weightless=False)
            inner = ((f"{path}/", child) for path, child in rest.walk())
            for prefix, holder in (("", rest), *inner):
                node.weights += (Weight(prefix + w.name, None, w.tensor) for w in holder.weights)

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
        for root in self._roots:
            for path, prefix in ((f"{layers.path}/", ""), (parent, layers.path[len(parent) :])):
                group = member(root, path)
                for link in group if isinstance(group, h5py.Group) else ():
                    before, _, name = (text_of(link) or "").rpartition("\\")
                    if before == prefix and (before or path != parent):
                        layers.child(name, f"{path}{link}")

    def _name(self, found: _Object) -> str | None:
        """An object's own name; empty before Keras 3.6, and None for a list of objects."""
        groups = (member(root, f"{found.path}/vars") for root in self._roots)
        names = [text_of(group.attrs.get("name")) or "" for group in groups if group is not None]
        return max(names, default=None)


def _state_of(attribute: str, found: _Object) -> str | None:
    """Keras reserves `metrics`, and an optimizer starts with its step count."""
    if attribute in ("metrics", "_metrics") and not found.arrays:
        return "metric state"
    step = found.arrays.get("0")
    if "optimizer" in attribute and step and step.shape == () and step.dtype in INTEGERS:
        return "optimizer state"
    return None


def _is_same(node: Node, other: Node | None) -> bool:
    return other is not None and (node.class_name, node.config) == (other.class_name, other.config)


@lru_cache(maxsize=1024)
def _snake_case(class_name: str) -> str:
    name = re.sub(r"\W", "", class_name.rpartition(">")[2])
    return re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
