"""Arithmetic that a model does on tensors directly: `x * 0.5`, `tf.nn.relu(x)`, `ops.tanh(x)`."""

from typing import Any

from ...architecture import Activation
from .activations import FUNCTIONS
from .calls import Call, Reference, references
from .config import ConfigError, is_built_in
from .nodes import Node
from .settings import Settings, numbers

Translation = tuple[str, dict[str, Any], list[Reference]]  # A kind, its settings and its inputs.

_BINARY = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    "addv2": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "truedivide": "divide",
    "realdiv": "divide",
}
_UNARY = {
    **{name: FUNCTIONS[name] for name in ("relu", "relu6", "sigmoid", "tanh", "silu", "softplus")},
    "exp": Activation("exp"),
}
_OPERANDS = ("x", "y", "x1", "x2", "features", "values", "axis")  # As keywords, in their order.


def operation_of(node: Node) -> str | None:
    """The name of the function that a node stands for, if it is not a layer."""
    name = None
    if node.class_name == "TFOpLambda":
        name = node.config.get("function")
    elif node.class_name == "TensorFlowOpLayer" and isinstance(node.config.get("node_def"), dict):
        name = node.config["node_def"].get("op")
    elif node.config.keys() <= {"name"} and is_built_in(node.entry.get("module", "keras")):
        name = node.class_name  # Keras 3 has both a layer and an operation called Add.
    return name.rpartition(".")[2].lower() if isinstance(name, str) else None


def translate_operation(node: Node, name: str, call: Call) -> Translation:
    operands = call.args + [call.kwargs[key] for key in _OPERANDS if key in call.kwargs]
    if node.class_name == "TensorFlowOpLayer":
        operands = _with_constants(node, [*references(call.args)])
    if any(v is not None for key, v in call.kwargs.items() if key not in (*_OPERANDS, "name")):
        raise ConfigError(f"it is {name!r:.60} with further arguments")
    tensors = [*references(operands)]
    if name in _UNARY and operands == tensors and len(tensors) == 1:
        return "activation", {"activation": _UNARY[name]}, tensors
    if name == "concat" and len(operands) == 2 and operands[0] == tensors:
        return "concatenate", {"axis": Settings({"axis": operands[1]}).axes("axis", 1)[0]}, tensors
    if name in _BINARY and len(operands) == 2:
        if operands == tensors:
            return "elementwise", {"operation": _BINARY[name]}, tensors
        tensor_first = isinstance(operands[0], Reference)
        constant = numbers(operands[tensor_first])
        if constant and isinstance(operands[not tensor_first], Reference):
            return "rescale", _as_rescale(_BINARY[name], constant, tensor_first), tensors
    raise ConfigError(f"it is the operation {name!r:.60}")


def _with_constants(node: Node, operands: list[Any]) -> list[Any]:
    constants = node.config.get("constants")
    for place in ("0", "1"):
        if isinstance(constants, dict) and place in constants:
            operands.insert(int(place), constants[place])
    return operands


def _as_rescale(operation: str, constant: tuple[float, ...], tensor_first: bool) -> dict[str, Any]:
    scale, offset = (1.0,), (0.0,)
    if operation == "add":
        return {"scale": scale, "offset": constant}
    if operation == "multiply":
        return {"scale": constant, "offset": offset}
    if operation == "subtract" and tensor_first:
        return {"scale": scale, "offset": tuple(-x for x in constant)}
    if operation == "subtract":
        return {"scale": (-1.0,), "offset": constant}
    if operation == "divide" and tensor_first and all(abs(x) > 1e-38 for x in constant):
        return {"scale": tuple(1 / x for x in constant), "offset": offset}
    raise ConfigError(f"it is {operation!r} of a tensor and a constant")
