"""How a functional model's config connects its layers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...architecture import ActivationShape
from .config import ConfigError
from .nodes import Node

_MAX_LENGTH = 1 << 40


class Reference(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int
    shape: ActivationShape | None = None


class Call(NamedTuple):
    """Arguments as the layer got them, with a Reference for each tensor."""

    args: list[Any]
    kwargs: dict[str, Any]


def shape_of(batch_shape: object) -> ActivationShape | None:
    """A shape from a config, without its batch axis. None if it is not one shape."""
    if not isinstance(batch_shape, list) or not batch_shape:
        return None
    valid = all(n is None or (type(n) is int and 0 < n < _MAX_LENGTH) for n in batch_shape)
    return tuple(batch_shape[1:]) if valid else None


def calls_of(node: Node) -> list[Call]:
    inbound = node.entry.get("inbound_nodes", [])
    if not isinstance(inbound, list):
        raise ConfigError(f"the inputs of {node.name!r} are not a list")
    calls = []
    for call in inbound:
        if isinstance(call, dict) and "args" in call:  # Keras 3.
            args, kwargs = resolved(call["args"]), resolved(call.get("kwargs", {}))
        else:  # The tensors of the first argument, each with a copy of the keywords.
            keywords: list[Any] = []
            first = resolved(call, keywords)
            args = first if isinstance(first, list) and len(first) == 1 else [first]
            kwargs = resolved(keywords[0]) if keywords else {}
        if not isinstance(args, list) or not isinstance(kwargs, dict):
            raise ConfigError(f"a call of {node.name!r} has no list of arguments")
        calls.append(Call(args, kwargs))
    return calls


def resolved(item: Any, keywords: list[Any] | None = None) -> Any:
    """`item` with References in place of the lists and objects that stand for tensors."""
    if isinstance(item, dict):
        if item.get("class_name") != "__keras_tensor__":
            return {key: resolved(value, keywords) for key, value in item.items()}
        config = item.get("config")
        reference = resolved(config.get("keras_history")) if isinstance(config, dict) else None
        if not isinstance(reference, Reference) or not isinstance(config, dict):
            raise ConfigError("a tensor does not say which layer made it")
        return reference._replace(shape=shape_of(config.get("shape")))
    if not isinstance(item, list):
        return item
    if len(item) in (3, 4) and isinstance(item[0], str) and type(item[1]) is int:
        if keywords is not None:
            keywords += item[3:]
        if item[0] == "_CONSTANT_VALUE":
            return item[2]
        if type(item[2]) is int and item[2] >= 0:
            return Reference(*item[:3])
    return [resolved(part, keywords) for part in item]


def references(item: Any) -> Iterator[Reference]:
    """In the order in which Keras flattens a structure."""
    if isinstance(item, Reference):
        yield item
    elif isinstance(item, dict):
        for key in sorted(item):
            yield from references(item[key])
    elif isinstance(item, list | tuple):
        for part in item:
            yield from references(part)
