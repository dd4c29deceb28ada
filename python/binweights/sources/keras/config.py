"""Reads the JSON that describes a model into nodes. Nothing that it names is imported or run."""

import json
import re
from typing import Any

from ..._core import MAX_NAME_SIZE
from ...names import name_problem
from ..source import MAX_DEPTH
from .nodes import Node, family_of

MAX_CONFIG_BYTES = 128 << 20

_BUILT_IN = re.compile(r"(keras|tf_keras|tensorflow)(\.|$)")
_VERSION = re.compile(r"([0-9]{1,4})\.([0-9]{1,4})")
_KERAS_1_KEYS = {
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "dim_ordering": "data_format",
    "pool_length": "pool_size",
    "length": "size",
    "bias": "use_bias",
    "inner_activation": "recurrent_activation",
}
_KERAS_1_SIZES = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_KERAS_1_ORDERS = {"tf": "channels_last", "th": "channels_first"}


class ConfigError(Exception):
    """A config, or one layer of it, cannot be understood. The text is a clause that says why."""


def load_json(text: str | bytes) -> dict[str, Any]:
    try:
        document = json.loads(text, object_pairs_hook=_unwrapped)
        if isinstance(document, str):  # From json.dump(model.to_json(), file).
            document = json.loads(document, object_pairs_hook=_unwrapped)
    except ValueError as error:
        raise ConfigError(f"it is not JSON ({error})") from None
    except RecursionError:
        raise ConfigError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ConfigError("it is not a JSON object")
    return document


def _unwrapped(pairs: list[tuple[str, Any]]) -> Any:
    """Tuples, shapes and constant tensors become plain lists."""
    item = dict(pairs)
    if len(item) < len(pairs):
        raise ConfigError("it gives a key twice in one object")
    if item.get("type") == "ndarray":
        return item.get("value")
    if item.get("class_name") not in ("__tuple__", "TensorShape", "__tensor__", "__numpy__"):
        return item
    content = item.get("items", item.get("config"))
    return content.get("value") if isinstance(content, dict) else content


def parse_version(text: object) -> tuple[int, int] | None:
    match = _VERSION.match(text) if isinstance(text, str) else None
    return (int(match[1]), int(match[2])) if match else None


def version_of(model: Node) -> tuple[int, int]:
    """The Keras that wrote a config. Keras 3 does not say, but has its own way with inputs."""
    if stated := parse_version(model.entry.get("keras_version")):
        return stated
    for _, node in model.walk():
        if "batch_shape" in node.config or isinstance(node.config.get("dtype"), dict):
            return (3, 0) if "batch_shape" in node.config else (2, 4)
        if "batch_input_shape" in node.config:
            return (2, 4)
    return (3, 0) if "trainable" in model.config and "dtype" in model.config else (2, 4)


def parse_model(document: dict[str, Any]) -> Node:
    """The model's node. It has no `children` if it is a subclass, whose layers are in its code."""
    if "class_name" not in document and "layers" in document:  # From model.get_config().
        class_name = "Functional" if "input_layers" in document else "Sequential"
        document = {"class_name": class_name, "config": document}
    model = parse_node(document, "model")
    for path, _ in model.walk():
        if len(path) > MAX_NAME_SIZE or path.count("/") > MAX_DEPTH:
            raise ConfigError(f"the name of the layer {path[:60]!r}... is too long")
    return model


def parse_node(entry: object, default_name: str, depth: int = 0) -> Node:
    if depth > MAX_DEPTH:
        raise ConfigError(f"its models are nested more than {MAX_DEPTH} deep")
    if not isinstance(entry, dict) or not isinstance(entry.get("class_name"), str):
        raise ConfigError("it does not describe a model of Keras 1, 2 or 3")
    class_name, config = entry["class_name"], entry.get("config", {})
    if isinstance(config, list):  # A Sequential, before Keras 2.2.3.
        config = {"layers": config}
    if not isinstance(config, dict):
        raise ConfigError(f"a {class_name!r:.80} has no settings")
    name = entry.get("name", config.get("name", default_name))
    if not isinstance(name, str) or name_problem(name):
        raise ConfigError(f"a layer has the name {name!r:.80}")
    node = Node(name, class_name, config=config, entry=entry)
    layers = config.get("layers")
    if isinstance(layers, list) and (class_name == "Sequential" or "input_layers" in config):
        node.children = [parse_node(x, f"layer_{i}", depth + 1) for i, x in enumerate(layers)]
    elif "module" not in entry or is_built_in(entry["module"]):
        node.family, node.rank = family_of(class_name)
        _normalize(node, depth)
    return node


def is_built_in(module: object) -> bool:
    return isinstance(module, str) and _BUILT_IN.match(module) is not None


def _normalize(node: Node, depth: int) -> None:
    """Bring the several ways to say one thing to one."""
    config = node.config
    if node.family in ("Bidirectional", "TimeDistributed") and "layer" in config:
        node.inner = parse_node(config["layer"], node.name, depth + 1)
    elif node.family == "RNN" and isinstance(config.get("cell"), dict):
        cell = parse_node(config["cell"], node.name, depth + 1)
        family = cell.class_name.removesuffix("Cell")
        if family in ("SimpleRNN", "LSTM", "GRU") and is_built_in(
            cell.entry.get("module", "keras")
        ):
            node.family, node.config = family, cell.config | config
            del node.config["cell"]
    elif node.family:
        for old in _KERAS_1_KEYS.keys() & config.keys():
            config[_KERAS_1_KEYS[old]] = config.pop(old)
        if sizes := [config.pop(key) for key in _KERAS_1_SIZES if key in config]:
            config["kernel_size"] = sizes
        if "output_dim" in config and node.family != "Embedding":
            config["units"] = config.pop("output_dim")
        if config.get("data_format") in ("tf", "th"):
            config["data_format"] = _KERAS_1_ORDERS[config["data_format"]]
