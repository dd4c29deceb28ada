"""A Keras model in memory, described as its saved file would be."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

from ...errors import SourceError
from ...tensor import Tensor
from ..memory import variable_name
from ..source import Source
from ..unique import Names
from .config import ConfigError, is_built_in, load_json, parse_model, parse_version
from .describe import Config, describe
from .named import Array, array_of, attach, loose_weights, unconfigured
from .nodes import Dialect, Node, family_of

# Describes a variable under a name.
Describer = Callable[[str, Any], Tensor]


def read_model(source: Source, model: Any, describe_variable: Describer) -> None:
    """`model` may also be a single layer."""
    if not getattr(model, "built", True):
        raise SourceError("the model has no weights yet. Build it, or call it on an input, first.")
    source.format = "Keras model"
    config = _config_of(model)
    top = config.model if config else Node(model.name, children=[])
    reader = _Reader(_dialect_of(model), describe_variable)
    if hasattr(model, "layers"):
        reader.fill(top, model, "")
    else:
        top.children = [reader.leaf(None, model, "")]
    describe(source, top, reader.dialect, config)


def _config_of(model: Any) -> Config | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            text = model.to_json()
    except Exception:  # A custom layer's get_config may raise anything. The weights still serve.
        return None
    try:
        top = parse_model(load_json(text))
    except ConfigError:
        return None
    return None if top.children is None else Config(top)


def _dialect_of(model: Any) -> Dialect:
    for base in type(model).__mro__:
        if is_built_in(base.__module__):
            package = sys.modules[base.__module__.partition(".")[0]]
            return Dialect(parse_version(getattr(package, "__version__", None)) or (2, 4))
    return Dialect((2, 4))


class _Reader:
    def __init__(self, dialect: Dialect, describe_variable: Describer) -> None:
        self.dialect = dialect
        self._describe = describe_variable
        self._tensors: dict[int, Tensor] = {}
        self._names = Names("_")

    def fill(self, node: Node, model: Any, prefix: str) -> None:
        """Give `node` the weights of `model`, and a child for each layer that it lacks."""
        children = node.children = node.children or []
        known = {child.name: child for child in children}
        for layer in model.layers:
            child = known.get(layer.name)
            if hasattr(layer, "layers") and (child is None or child.children is not None):
                child = child or Node(layer.name)
                self.fill(child, layer, f"{prefix}{layer.name}/")
            else:
                child = self.leaf(child, layer, prefix)
            if layer.name not in known:
                children.append(child)
        own = [variable for variable in model.weights if id(variable) not in self._tensors]
        arrays = [self._array(variable, model, prefix) for variable in own]
        node.weights = loose_weights(model.name, arrays, self.dialect)

    def leaf(self, node: Node | None, layer: Any, prefix: str) -> Node:
        arrays = [self._array(v, layer, f"{prefix}{layer.name}/") for v in layer.weights]
        if node:
            attach(node, arrays, self.dialect)
            return node
        class_name = type(layer).__name__
        if is_built_in(type(layer).__module__) and family_of(class_name)[0]:
            return unconfigured(layer.name, arrays, self.dialect, hint=class_name)
        return Node(layer.name, class_name, weights=loose_weights(layer.name, arrays, self.dialect))

    def _array(self, variable: Any, layer: Any, prefix: str) -> Array:
        path = variable_name(variable)
        if id(variable) not in self._tensors:
            _, found, inner = f"/{path}".rpartition(f"/{layer.name}/")
            name = self._names.claim(prefix + (inner if found else inner.rpartition("/")[2]))
            self._tensors[id(variable)] = self._describe(name, variable)
        return array_of(path, self._tensors[id(variable)], self.dialect)
