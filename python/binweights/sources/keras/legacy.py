"""The HDF5 layout of Keras 0, 1 and 2, in which attributes list the layers and their weights."""

import numpy as np

from ...errors import damaged
from ...names import name_problem
from ...tensor import Tensor
from ..hdf5 import member
from ..hdf5_file import Root
from ..source import Source
from .attributes import Groups, normalized
from .config import parse_version
from .named import Array, Lists, array_of, is_modern
from .nodes import Dialect

_OWN_WEIGHTS = "top_level_model_weights"


class LegacyFile:
    def __init__(self, source: Source, root: Root, prefix: str) -> None:
        """`prefix` is the path of the group that holds the layers."""
        group = root[prefix or "/"]
        self._source = source
        self._prefix = prefix
        self._group = group
        self._groups = Groups(root, source.tensors)
        self._tensors = {tensor.source_name: tensor for tensor in source.tensors}
        self._skipped = {skipped.source_name for skipped in source.skipped}
        if "nb_layers" in group.attrs:
            lists = self._numbered_lists()
        else:
            lists = [(name, self._weights(name)) for name in self._names("", "layer_names")]
        own = self._weights(_OWN_WEIGHTS) if member(group, _OWN_WEIGHTS) is not None else []

        marks = {
            key: self._groups.text(prefix, key) or self._groups.text("", key)
            for key in ("keras_version", "backend")
        }
        names = [name for _, weights in lists for name, _ in weights]
        modern = any(is_modern(name) for name in names)
        version = parse_version(marks["keras_version"]) or (2 if modern else 1, 0)
        flipped: bool | None = marks["backend"] == "theano"
        # Only TensorFlow ends the name of a variable with ":0".
        if not marks["backend"] and version < (3, 0) and not any(n.endswith(":0") for n in names):
            flipped = None
        self.dialect = Dialect(version, flipped)
        self.groups: Lists = [(name, self._arrays(weights)) for name, weights in lists]
        self.own = self._arrays(own)
        self.config = self._groups.text("", "model_config")

    def rest(self) -> list[Tensor]:
        """The datasets that no layer lists. Only a whole model has an optimizer beside it."""
        return [
            tensor._replace(state="optimizer state")
            if self._prefix and name.startswith("optimizer_weights/")
            else tensor
            for name, tensor in self._tensors.items()
        ]

    def _arrays(self, weights: list[tuple[str, Tensor]]) -> list[Array]:
        return [array_of(name, tensor, self.dialect) for name, tensor in weights]

    def _numbered_lists(self) -> list[tuple[str, list[tuple[str, Tensor]]]]:
        lists = []
        for index in range(self._number("", "nb_layers")):
            layer = f"layer_{index}"
            names = (f"param_{n}" for n in range(self._number(layer, "nb_params")))
            lists.append((layer, [x for name in names for x in self._take(layer, name)]))
        return lists

    def _number(self, layer: str, key: str) -> int:
        group = member(self._group, layer)
        value = None if group is None else group.attrs.get(key)
        if not isinstance(value, np.integer) or value < 0:
            raise damaged(self._source.path, f"{layer or 'its root'} has no valid {key}")
        self._source.check_count(int(value))
        return int(value)

    def _weights(self, layer: str) -> list[tuple[str, Tensor]]:
        names = self._names(layer, "weight_names")
        return [found for name in names for found in self._take(layer, name)]

    def _take(self, layer: str, name: str) -> list[tuple[str, Tensor]]:
        path = normalized(f"{self._prefix}{layer}/{name}")
        if path in self._tensors:
            return [(normalized(name), self._tensors.pop(path))]
        if path in self._skipped:  # Such as a vocabulary. The summary counts it.
            return []
        raise damaged(self._source.path, f"the weight {path!r} is listed, but is not there")

    def _names(self, layer: str, key: str) -> list[str]:
        names = self._groups.texts(self._prefix + layer, key)
        if names is None:
            raise damaged(self._source.path, f"the layer {layer!r} is listed, but is not there")
        if any(map(name_problem, names)):
            raise damaged(self._source.path, f"{key} of {layer!r} is not a list of names")
        return names
