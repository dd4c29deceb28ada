"""Keras's activations, as functions and as layers."""

from typing import Any

from ...architecture import LINEAR, Activation
from .config import ConfigError, is_built_in, parse_node
from .nodes import Dialect, Node
from .settings import Settings

_PLAIN = "relu sigmoid tanh silu selu softplus softsign mish softmax log_softmax"
FUNCTIONS = {
    **{name: Activation(name) for name in _PLAIN.split()},
    "linear": LINEAR,
    "relu6": Activation("clip", 0.0, 6.0),
    "leaky_relu": Activation("leaky_relu", 0.2),
    "elu": Activation("elu", 1.0),
    "swish": Activation("silu"),
    "exponential": Activation("exp"),
}


def function_of(value: Any, dialect: Dialect) -> Activation:
    """The activation that a layer's `activation` setting names."""
    if isinstance(value, dict) and value.get("class_name") != "function":
        layer = parse_node(value, "activation")
        if layer.kind == "activation" and layer.family != "Activation":
            return layer_activation(layer, Settings(layer.config), dialect)
    elif isinstance(value, dict) and is_built_in(value.get("module")):
        value = value.get("config")
    if value == "hard_sigmoid":
        return Activation(value, 1 / 6 if dialect.version >= (3, 0) else 0.2, 0.5)
    # Before Keras had these two, the names were given to users' own functions, which differ.
    if value == "gelu" and dialect.version >= (2, 4):
        return Activation(value)
    if value in ("hard_silu", "hard_swish") and dialect.version >= (3, 0):
        return Activation("hard_silu")
    if isinstance(value, str) and value in FUNCTIONS:
        return FUNCTIONS[value]
    name = value.get("config") if isinstance(value, dict) else value
    raise ConfigError(f"its activation is {name!r:.60}")


def layer_activation(node: Node, settings: Settings, dialect: Dialect) -> Activation:
    if node.family == "Activation":
        return function_of(settings.get("activation"), dialect)
    if node.family == "ELU":
        return Activation("elu", settings.number("alpha"))
    if node.family == "LeakyReLU":
        key = "alpha" if "alpha" in node.config else "negative_slope"
        return Activation("leaky_relu", settings.number(key))
    slope = settings.number("negative_slope", 0.0)
    if settings.number("threshold", 0.0):
        raise settings.refuse("threshold")
    if settings.get("max_value") is None:
        return Activation("leaky_relu", slope) if slope else Activation("relu")
    if slope:
        raise ConfigError("it has both a negative_slope and a max_value")
    return Activation("clip", 0.0, settings.number("max_value"))
