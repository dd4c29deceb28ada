"""Turns a model's nodes into a source's named tensors and architecture."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...errors import OptionError, listed
from ...tensor import Tensor
from ..source import Source, SourceOptions
from ..unique import Names
from .config import MAX_CONFIG_BYTES, ConfigError, load_json, parse_model
from .graph import Graph, unconnected
from .nodes import Dialect, Node
from .variables import has_further_variables

_HOW_TO_SAVE = "Give the text of model.to_json() for the model that these weights belong to."


class Config(NamedTuple):
    model: Node
    path: str | None = None  # Of the user's file. Unlike a model's own config, it has to fit.


def choose_config(source: Source, own: str | bytes | None, options: SourceOptions) -> Config | None:
    """The user's config, or else the file's own, if it lists the layers."""
    if (path := options.get("config")) is not None:
        file = source.inputs.open(path)
        try:
            if file.size > MAX_CONFIG_BYTES:
                raise ConfigError(f"it is larger than {MAX_CONFIG_BYTES:,} bytes")
            model = parse_model(load_json(file.head(file.size)))
            if model.children is None:
                raise ConfigError("it lists no layers, as only Sequential and functional models do")
        except ConfigError as error:
            raise OptionError(f"--config {file.path}: {error}. {_HOW_TO_SAVE}") from None
        return Config(model, file.path)
    try:
        found = parse_model(load_json(own)) if own else None
    except ConfigError as error:
        source.notes.append(f"The model's config is not used: {error}.")
        return None
    return Config(found) if found and found.children is not None else None


def describe(
    source: Source,
    model: Node,
    dialect: Dialect,
    config: Config | None,
    strays: Sequence[str] = (),
    rest: Iterable[Tensor] = (),
) -> None:
    """`strays` names what holds weights but is not in the config; `rest` belongs to no layer."""
    nodes = [*((f"{path}/", node) for path, node in model.walk()), ("", model)]
    unique = Names("_")
    names: dict[str, str] = {}  # By source name, since layers may share a tensor.
    for prefix, node in nodes:
        for weight in node.weights:
            if weight.tensor.source_name not in names:
                names[weight.tensor.source_name] = unique.claim(prefix + weight.name)

    def slots(node: Node, known: bool) -> dict[str, str]:
        keys = ((w.slot if known else w.name, w.tensor.source_name) for w in node.weights)
        return {key: names[source_name] for key, source_name in keys if key}

    problems = [f"{name!r} holds weights, but the config has no such layer." for name in strays]
    if config and not strays:
        try:
            source.architecture = Graph(dialect, slots).build(model)
        except ConfigError as error:
            problems.append(f"its layers cannot be connected: {error}.")
        except RecursionError:
            problems.append("its layers' arguments are nested too deeply.")
    source.architecture = source.architecture or unconnected(model, slots)
    problems += (
        f"layer {path[:-1]!r}: {node.problem}."
        for path, node in nodes
        if node.problem and not has_further_variables(node)
    )
    if problems and config and config.path:
        subject = f"--config {config.path} does not fit {source.path}"
        raise OptionError(f"{listed(subject, problems)} {_HOW_TO_SAVE}")
    if problems:
        more = f" There are {len(problems) - 1:,} more such problems." * (len(problems) > 1)
        source.notes.append(
            f"The model's config does not fit its weights, which are all kept: {problems[0]}{more}"
        )

    tensors = {w.tensor.source_name: w.tensor for _, node in nodes for w in node.weights}
    source.tensors = [tensor._replace(name=names[key]) for key, tensor in tensors.items()]
    if not config and any(len(t.shape) > 1 and not t.role for t in source.tensors):
        source.notes.append(
            "The file does not say what all of its weights are for. "
            "--config with the text of model.to_json() would."
        )
    source.tensors += (tensor._replace(name=unique.claim(tensor.name)) for tensor in rest)
