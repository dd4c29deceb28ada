"""Finds MatConvNet networks among a file's variables, and names and sorts out their arrays."""

from __future__ import annotations

from collections.abc import Iterable
from math import fsum, prod

from ..engine import Engine
from ..roles import axes_of
from ..steps import reshape
from ..tensor import Shape, Skipped, Tensor
from .matconvnet_graph import RULES, Node, architecture_of, in_order
from .matconvnet_values import Reader, at, elements, text_of, texts_of
from .matlab import Struct, Value, leaves
from .source import Source
from .unique import Names

_DAG_TYPES = {"dagnn.ConvTranspose": "convt", "dagnn.Pooling": "pool", "dagnn.BatchNorm": "bnorm"}
_DAG_TYPES |= {
    f"dagnn.{name}": name.lower()
    for name in ("Conv", "ReLU", "Sigmoid", "LRN", "DropOut", "SoftMax", "Sum", "Concat", "Loss")
}
_ROLES = {
    "conv": {"kernel": "conv_kernel", "bias": "bias"},
    "convt": {"kernel": "conv_transpose_kernel", "bias": "bias"},
    "bnorm": {
        "gamma": "batch_norm_gamma",
        "beta": "batch_norm_beta",
        "moments": "batch_norm_moments",
    },
}
_LAYER_SETTINGS = (
    "pad", "stride", "dilate", "pool", "poolSize", "upsample", "crop", "numGroups", "leak", "param",
    "epsilon", "rate", "dim", "size", "numChannels", "hasBias", "useShortCircuit", "frozen",
    "rememberOutput", "opts",
)  # fmt: skip
_LAYER_STATE = {
    f"{weight}{field}" if weight else field[0].lower() + field[1:]: state
    for weight in ("", "filters", "biases")
    for field, state in (
        ("Momentum", "optimizer state"),
        ("LearningRate", "training setting"),
        ("WeightDecay", "training setting"),
    )
}
_INPUT_SETTINGS = ("imageSize", "keepAspect", "border", "cropSize")
_MAX_MEAN_IMAGE = 1 << 22  # Values.


def interpret(source: Source, variables: Struct) -> None:
    """Leaves a file alone unless it holds a network."""
    structs = {"": variables} | {k: v for k, v in variables.items() if isinstance(v, dict)}
    networks = {name: net for name, net in structs.items() if _is_network(net)}
    if not networks:
        return
    model = _Model(source)
    for name, net in networks.items():
        model.add_network(net, f"{name}/" if name and len(networks) > 1 else "", len(networks) == 1)
    for name in ("stats", "info"):  # These and `state` are what cnn_train saves beside `net`.
        if at(variables, name, "train") is not None:
            model.mark(variables[name], "training statistics")
    if any(at(variables, "state", field) is not None for field in ("solverState", "momentum")):
        model.mark(variables["state"], "optimizer state")
    model.finish()
    source.format += ", MatConvNet " + ("DagNN" if _is_dag(net) else "SimpleNN")


def _is_network(net: Struct) -> bool:
    """Other toolboxes also have `layers` with a `type`."""
    layers = elements(net.get("layers"))
    if not all(at(layer, "type") is not None for layer in layers):
        return False
    return _is_dag(net) or any(
        text_of(at(layer, "type")) in _ROLES and _own_weights(layer) for layer in layers
    )


def _is_dag(net: Struct) -> bool:
    types = (text_of(at(layer, "type")) for layer in elements(net.get("layers")))
    return "params" in net and any(name.startswith("dagnn.") for name in types)


def _own_weights(layer: Value) -> list[Value | None]:
    """Those of a SimpleNN layer."""
    weights = at(layer, "weights")
    if isinstance(weights, list):
        return [*weights]
    if at(layer, "filters") is None:
        return []
    return [weight for field in ("filters", "biases") if (weight := at(layer, field)) is not None]


class _Model:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._reader = Reader(Engine(source.path))
        self._rest = {tensor.source_name: tensor for tensor in source.tensors}
        self._weights: dict[str, Tensor] = {}  # By source name, in model order.
        self._names = Names("_", self._rest)

    def add_network(self, net: Struct, prefix: str, alone: bool) -> None:
        layers = [layer for layer in elements(net["layers"]) if isinstance(layer, dict)]
        names = Names("_")
        nodes = self._dag(net, layers, names) if _is_dag(net) else self._chain(layers, names)
        ordered = in_order(nodes)
        nodes = [self._with_weights(node, prefix) for node in ordered or nodes]
        for node in nodes:
            self._mark_training(node.fields)
            self._leave_out([node.fields.get("precious")], "layer setting")
            if node.kind in ("loss", "softmaxloss"):
                self.mark(node.fields, "training setting")
            elif node.kind in RULES:
                self._leave_out([node.fields.get(f) for f in _LAYER_SETTINGS], "layer setting")
        meta = net["meta"] if isinstance(net.get("meta"), dict) else net
        for field in ("trainOpts", "augmentation"):
            self.mark(at(meta, field), "training setting")
        if not alone:
            return
        size = self._describe_data(meta)
        if ordered:
            self._source.architecture = architecture_of(nodes, size, names, self._reader)
        else:
            self._source.notes.append("The layers feed each other in a circle, so have no graph.")

    def mark(self, value: Value | None, state: str) -> None:
        for leaf in leaves(value):
            if tensor := self._rest.get(leaf.source_name):
                self._rest[leaf.source_name] = tensor._replace(state=state)

    def finish(self) -> None:
        self._leave_out([t for t in self._rest.values() if not t.size and not t.state], "empty")
        self._source.tensors = [*self._weights.values(), *self._rest.values()]

    def _chain(self, layers: list[Struct], names: Names) -> list[Node]:
        nodes = []
        for i, layer in enumerate(layers):
            called = text_of(layer["type"])
            # SimpleNN has no such layers, so these are someone's own.
            kind = "unknown" if called in ("sum", "concat") else called
            name = names.claim(text_of(layer.get("name")) or f"layer{i + 1}")
            inputs, outputs = [f"x{i}" if i else "input"], [f"x{i + 1}"]
            weights = {f"weight{n}": weight for n, weight in enumerate(_own_weights(layer))}
            nodes.append(Node(name, kind, called, layer, inputs, outputs, weights))
        return nodes

    def _dag(self, net: Struct, layers: list[Struct], names: Names) -> list[Node]:
        params = {text_of(at(p, "name")): at(p, "value") for p in elements(net["params"])}
        for param in elements(net["params"]):
            self._mark_training(param)
        self._leave_out([at(var, "precious") for var in elements(net.get("vars"))], "layer setting")
        nodes = []
        for i, layer in enumerate(layers):
            called = text_of(layer["type"])
            block = layer.get("block")
            fields = block if isinstance(block, dict) else {}
            # A class derived from dagnn.Loss has its field.
            kind = "loss" if "loss" in fields else _DAG_TYPES.get(called, "unknown")
            name = names.claim(text_of(layer.get("name")) or f"layer{i + 1}")
            inputs, outputs = texts_of(layer.get("inputs")), texts_of(layer.get("outputs"))
            weights = {param: params.get(param) for param in texts_of(layer.get("params"))}
            nodes.append(Node(name, kind, called, fields, inputs, outputs, weights))
        return nodes

    def _with_weights(self, node: Node, prefix: str) -> Node:
        """The node with its arrays named, and under their slots where they have roles."""
        roles = iter(_ROLES.get(node.kind, {}).items())
        weights: dict[str, Value | None] = {}
        for own_name, value in node.weights.items():
            slot, role = next(roles, (own_name, None))
            if not isinstance(value, Tensor):
                weights[own_name] = None
            elif value.size:
                if value.source_name not in self._weights:
                    self._rest.pop(value.source_name, None)
                    name = self._names.claim(f"{prefix}{node.name}/{slot}")
                    self._weights[value.source_name] = _in_role(value, role)._replace(name=name)
                tensor = self._weights[value.source_name]
                weights[slot if tensor.role == role else own_name] = tensor
        return node._replace(weights=weights)

    def _describe_data(self, meta: Value) -> tuple[float, ...]:
        """Carry the labels and the mean over, and return the input's size if it is given."""
        classes = at(meta, "classes")
        choices = (at(classes, "description"), at(classes, "name"), classes)
        labels = next(filter(any, map(texts_of, choices)), None)
        if labels:
            self._source.metadata["labels"] = "\n".join(" ".join(t.split()) for t in labels)
        normalization = at(meta, "normalization")
        if isinstance(mean := at(normalization, "averageImage"), Tensor):
            self._describe_mean(mean)
        inputs = elements(at(meta, "inputs"))
        sizes = [at(normalization, "imageSize"), at(meta, "inputSize")]
        sizes += [at(item, "size") for item in inputs]
        self._leave_out([*sizes, *(at(normalization, f) for f in _INPUT_SETTINGS)], "input setting")
        return next((size for size in map(self._reader.numbers, sizes) if len(size) >= 2), ())

    def _describe_mean(self, mean: Tensor) -> None:
        import numpy as np

        if not 0 < mean.size <= _MAX_MEAN_IMAGE or mean.dtype.startswith(("complex", "bool")):
            return
        is_pixel = mean.size <= 4 and mean.size in mean.shape
        channels = mean.size if is_pixel else prod(mean.shape[2:])
        planes = self._reader.engine.read(mean).reshape(-1, channels).T
        if not (np.abs(planes) < 1e30).all():
            return
        if (planes == planes[:, :1]).all():
            pixel = [str(value) for value in planes[:, 0]]
            self._leave_out([mean], "kept as metadata")
        else:
            pixel = [f"{fsum(plane) / len(plane):.9g}" for plane in planes]
            name = self._names.claim("average_image")
            self._rest[mean.source_name] = mean._replace(name=name)
            self._source.notes.append(
                f"The mean image varies, so it is kept as {name!r}; mean_pixel is its average."
            )
        self._source.metadata["mean_pixel"] = ",".join(pixel)

    def _mark_training(self, struct: Value) -> None:
        for field, state in _LAYER_STATE.items():
            self.mark(at(struct, field), state)

    def _leave_out(self, values: Iterable[Value | None], reason: str) -> None:
        for value in values:
            for leaf in leaves(value):
                if self._rest.pop(leaf.source_name, None):
                    self._source.skipped.append(Skipped(leaf.source_name, reason))


def _in_role(tensor: Tensor, role: str | None) -> Tensor:
    """The tensor in the shape of its role, or as it is if it cannot have that."""
    shape: Shape = tensor.shape
    if role is None or tensor.dtype not in ("float32", "float64"):
        return tensor
    if role.endswith("kernel"):
        shape += (1,) * (4 - len(shape))  # MATLAB drops trailing axes of length 1.
        fits = len(shape) == 4
    elif role == "batch_norm_moments":
        fits = len(shape) == 2 and shape[1] == 2
    else:
        shape, fits = (tensor.size,), tensor.size in shape
    return reshape(tensor, shape, axes_of(role, len(shape)))._replace(role=role) if fits else tensor
