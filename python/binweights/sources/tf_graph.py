"""The constants of a frozen GraphDef, also inside a saved_model.pb that has no variables."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..dtypes import FLOATS
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import Tensor
from ..text import count
from .protos import DecodeError
from .source import Source, SourceOptions
from .tf_roles import is_recurrent, with_role, with_roles
from .tf_schema import MESSAGES, NOT_NUMERIC, dtype_of, shape_of
from .tf_values import Values
from .wire import Window, nested

_BATCH_NORM = dict(enumerate(("gamma", "beta", "mean", "variance"), 1))
# The role of what an operation takes, by the position of the input.
_INPUT_ROLES: dict[str, dict[int, str]] = {
    "Conv2D": {1: "conv_kernel"},
    "Conv3D": {1: "conv_kernel"},
    "DepthwiseConv2dNative": {1: "depthwise_kernel"},
    "Conv2DBackpropInput": {1: "conv_transpose_kernel"},
    "Conv3DBackpropInputV2": {1: "conv_transpose_kernel"},
    "MatMul": {1: "dense_kernel"},
    "BiasAdd": {1: "bias"},
    **{
        f"FusedBatchNorm{version}": {i: f"batch_norm_{name}" for i, name in _BATCH_NORM.items()}
        for version in ("", "V2", "V3")
    },
}
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
# Freezing in TensorFlow 2 names a weight after the operation that reads it.
_FROZEN_NAME = re.compile(r"(.+)/ReadVariableOp(_\d+)?(/resource)?")
_NAME, _OPERATION, _INPUT, _ATTRIBUTE = map(nested, (1, 2, 3, 5))


class _Node(NamedTuple):
    name: str
    operation: str
    inputs: list[str]
    attributes: dict[bytes, tuple[int, int]]  # Where each AttrValue lies.


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = source.format or "TensorFlow graph"
    window = Window(file)
    values = Values(source, fill=True)
    nodes: dict[str, _Node] = {}
    try:
        for node in _nodes(window):
            source.check_count(len(nodes) + 1)
            if nodes.setdefault(node.name, node) is not node:
                raise damaged(file.path, f"two nodes are called {node.name!r}")
            if node.operation == "Const":
                _add_constant(source, window, values, node)
    except DecodeError:
        raise damaged(file.path, "a constant cannot be decoded") from None
    if not options.get("verbatim"):
        source.tensors = _renamed(_with_roles_by_use(window, nodes, source.tensors))
        _check_frozen(source, [n.name for n in nodes.values() if n.operation in _VARIABLES])


def _nodes(window: Window) -> Iterator[_Node]:
    graph = (0, window.file.size)
    if window.read(0, 1) == b"\x08":  # A SavedModel holds MetaGraphs, which each hold a graph.
        for _ in range(2):
            graph = next(_parts(window, graph, 2), (0, 0))
    for span in _parts(window, graph, 1):
        yield _node(window, span, "")
    for library in _parts(window, graph, 2):
        for function in _parts(window, library, 1):
            signature = window.find(*next(_parts(window, function, 1), (0, 0)))
            name = window.text(*signature.get(_NAME, (0, 0)))
            yield from (_node(window, span, f"{name}/") for span in _parts(window, function, 3))


def _parts(window: Window, span: tuple[int, int], number: int) -> Iterator[tuple[int, int]]:
    return ((start, end) for tag, start, end in window.fields(*span) if tag == nested(number))


def _node(window: Window, span: tuple[int, int], prefix: str) -> _Node:
    name = operation = ""
    inputs = []
    attributes = {}
    for tag, start, end in window.fields(*span):
        if tag == _NAME:
            name = window.text(start, end)
        elif tag == _OPERATION:
            operation = window.text(start, end)
        elif tag == _INPUT:
            inputs.append(prefix + window.text(start, end).partition(":")[0])
        elif tag == _ATTRIBUTE and operation in ("", "Const", "MatMul"):
            entry = window.find(start, end)
            attributes[window.read(*entry.get(nested(1), (0, 0)))] = entry.get(nested(2), (0, 0))
    if not (name and operation):
        raise damaged(window.file.path, f"the node at byte {span[0]:,} has no name or operation")
    return _Node(prefix + name, operation, inputs, attributes)


def _add_constant(source: Source, window: Window, values: Values, node: _Node) -> None:
    span = next(_parts(window, node.attributes.get(b"value", (0, 0)), 8), None)
    if span is None:
        raise damaged(window.file.path, f"the constant {node.name!r} has no value")
    fields = window.find(*span)
    code, _ = fields.get(1 << 3, (0, 0))
    if code in NOT_NUMERIC:
        source.skip(node.name, NOT_NUMERIC[code])
        return
    shape = shape_of(MESSAGES["Shape"].FromString(window.read(*fields.get(nested(2), (0, 0)))))
    dtype = dtype_of(window.file.path, node.name, code)
    source.add(values.tensor(window, *span, node.name, dtype, shape))


def _with_roles_by_use(
    window: Window, nodes: dict[str, _Node], tensors: list[Tensor]
) -> list[Tensor]:
    """What the graph does with a constant outranks its name, except in a recurrent cell."""
    uses: dict[str, set[str | None]] = {}
    for node in nodes.values():
        for position, role in _INPUT_ROLES.get(node.operation, {}).items():
            if position < len(node.inputs):
                transposed = window.find(*node.attributes.get(b"transpose_b", (0, 0)))
                doubtful = transposed.get(5 << 3, (0, 0))[0] or (
                    role in ("dense_kernel", "bias") and is_recurrent(node.name.rpartition("/")[0])
                )
                origin = _origin(nodes, node.inputs[position])
                uses.setdefault(origin, set()).add(None if doubtful else role)
    result = []
    for tensor, named in zip(tensors, with_roles(tensors), strict=True):
        roles = uses.get(tensor.name)
        if roles is None or re.match("fused|lstm|gru|rnn|embedding", named.role or ""):
            result.append(named)
        else:
            agreed = len(roles) == 1 and tensor.dtype in FLOATS
            result.append(with_role(tensor, roles.pop() if agreed else None))
    return result


def _origin(nodes: dict[str, _Node], name: str) -> str:
    for _ in range(8):  # Real chains have one or two links. A damaged one may be a circle.
        node = nodes.get(name)
        if node is None or node.operation not in ("Identity", "Enter") or not node.inputs:
            break
        name = node.inputs[0]
    return name


def _renamed(tensors: list[Tensor]) -> list[Tensor]:
    """model/fc/MatMul/ReadVariableOp/resource becomes model/fc/kernel, where that is unique."""

    def readable(tensor: Tensor) -> str:
        match = _FROZEN_NAME.fullmatch(tensor.name)
        if not (match and tensor.role):
            return tensor.name
        word = tensor.role.rpartition("_")[2]
        if word in ("gamma", "beta"):  # The layer reads these itself.
            return f"{match[1]}/{word}"
        layer, slash, _ = match[1].rpartition("/")
        return f"{layer}{slash}{'moving_' * (word in ('mean', 'variance'))}{word}"

    names = [readable(tensor) for tensor in tensors]
    uses = Counter(names)
    return [t._replace(name=n) if uses[n] == 1 else t for t, n in zip(tensors, names, strict=True)]


def _check_frozen(source: Source, variables: list[str]) -> None:
    if not variables:
        return
    found = f"{count(len(variables), 'variable')}, such as {variables[0]!r}, whose values are not"
    if not any(tensor.role for tensor in source.tensors):
        raise SourceError(
            f"{source.path}: this graph is not frozen: it has {found} in it. Give the checkpoint, "
            "or the SavedModel folder with its variables/. --verbatim reads the constants."
        )
    source.notes.append(f"The graph also has {found} in it.")
