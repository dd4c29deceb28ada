"""Flattens a model's nodes into an Architecture: one Layer for each call, in running order."""

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

from ...architecture import ActivationShape, Architecture, Layer, Port
from ...shapes import MisfitError, output_shapes
from ..unique import Names
from .agreement import arrays_agree
from .calls import Call, Reference, calls_of, references, resolved, shape_of
from .config import ConfigError
from .layers import translate
from .nodes import Dialect, Node
from .operations import operation_of, translate_operation
from .variables import RECURRENT

MAX_LAYERS = 200_000  # Calls of layers, once nested models are expanded.

Key: TypeAlias = tuple[str, int]  # A layer of one model, and which of its calls.
Result: TypeAlias = str | list[Port]  # The name of a Layer, or the outputs of a model.
Slots: TypeAlias = Callable[[Node, bool], dict[str, str]]


def unconnected(model: Node, slots: Slots) -> Architecture:
    """The layers, for a file that does not say how they connect."""
    names, layers = Names("@"), []
    for path, node in model.walk():
        if node.children is None or node.weights:
            kind = "unknown" if node.problem or node.children is not None else node.kind
            settings = {"reason": "the file does not describe it"} if kind == "unknown" else {}
            weights = slots(node, kind != "unknown")
            layers.append(
                Layer(names.claim(path), kind, settings, (), weights, None, node.class_name)
            )
    return Architecture(layers, (), ())


class Graph:
    """`slots(node, known)` gives a node's tensors by slot, or else by their own names."""

    def __init__(self, dialect: Dialect, slots: Slots) -> None:
        self._dialect = dialect
        self._slots = slots
        self._names = Names("@")
        self._layers: dict[str, Layer] = {}
        self._inputs: list[Port] = []
        self._unused: set[str] = set()  # Unknown layers whose output no layer has taken yet.
        self._steps = 0

    def build(self, model: Node) -> Architecture:
        """Raises ConfigError if the connections make no sense."""
        outputs = self._model(model, "", None)
        if not outputs:
            raise ConfigError("the model has no outputs")
        return Architecture(list(self._layers.values()), tuple(self._inputs), tuple(outputs))

    def _model(self, model: Node, prefix: str, inputs: list[Port] | None) -> list[Port]:
        if "input_layers" in model.config:
            return self._functional(model, prefix, inputs)
        layers = model.children or []
        if inputs is None:
            inputs = [self._input(layers[0] if layers else model, model)]
        for node in layers:
            if node.family != "InputLayer":
                ports = {Reference("", 0, i): port for i, port in enumerate(inputs)}
                result = self._call(node, prefix, Call([*ports], {}), ports, alone=True)
                inputs = [(result, 0)] if isinstance(result, str) else result
        return inputs

    def _input(self, first: Node, model: Node) -> Port:
        """From an InputLayer, or from whichever layer comes first in a Sequential."""
        name = first.name if first.family == "InputLayer" else f"{first.name}_input"
        while first.children:  # A model as the first layer brings its own input.
            first = first.children[0]
        stated = [first.config.get("batch_shape"), first.config.get("batch_input_shape")]
        stated += [model.config.get("build_input_shape"), _built_for(model)]
        shape = next((x for x in map(shape_of, stated) if x is not None), None)
        dtype = first.config.get("input_dtype", first.config.get("dtype"))
        settings = {"shape": shape, "dtype": dtype if isinstance(dtype, str) else "float32"}
        name = self._names.claim(name)
        shapes = None if shape is None else (shape,)
        self._layers[name] = Layer(name, "input", settings, (), {}, shapes, "InputLayer")
        self._inputs.append((name, 0))
        return name, 0

    def _functional(self, model: Node, prefix: str, inputs: list[Port] | None) -> list[Port]:
        plan = _Plan(model)
        if inputs is None:
            inputs = [self._input(plan.nodes[name], model) for name in plan.inputs]
        if len(inputs) != len(plan.inputs):
            raise ConfigError(f"{model.name!r} gets {len(inputs)} of its {len(plan.inputs)} inputs")
        results: dict[Key, Result] = {
            (name, 0): [port] for name, port in zip(plan.inputs, inputs, strict=True)
        }

        def port_of(reference: Reference) -> Port:
            result = results[plan.key(reference)]
            if isinstance(result, str):
                return result, reference.output
            if reference.output >= len(result):
                raise ConfigError(f"{reference.layer!r} has no output {reference.output}")
            return result[reference.output]

        for key in plan.order():
            node, call = plan.nodes[key[0]], plan.calls[key]
            ports = {reference: port_of(reference) for reference in references(call)}
            results[key] = self._call(node, prefix, call, ports, (key[0], 1) not in plan.calls)
        for key, tokens in plan.tokens.items():
            if isinstance(name := results[key], str):
                layer = self._layers[name]
                self._layers[name] = layer._replace(mask=port_of(tokens), skips_masked=True)
        return [port_of(reference) for reference in plan.outputs]

    def _call(
        self, node: Node, prefix: str, call: Call, ports: dict[Reference, Port], alone: bool
    ) -> Result:
        self._steps += 1
        if self._steps > MAX_LAYERS:
            raise ConfigError(f"it calls more than {MAX_LAYERS:,} layers")
        for reference, port in ports.items():
            built = shape_of(_built_for(node)) if alone and len(ports) == 1 else None
            self._learn(port, built if reference.shape is None else reference.shape)
        if node.children is not None:
            if any(call.kwargs.values()):
                raise ConfigError(f"the model {node.name!r} is called with {sorted(call.kwargs)}")
            inputs = [ports[reference] for reference in _model_arguments(node, call)]
            return self._model(node, f"{prefix}{node.name}/", inputs)
        name = self._names.claim(prefix + node.name)
        try:
            layer = self._known(name, node, call, ports)
        except (ConfigError, MisfitError) as error:
            settings, weights = {"reason": str(error)}, self._slots(node, False)
            every = tuple(ports[reference] for reference in references(call))
            layer = Layer(name, "unknown", settings, every, weights, None, node.class_name)
            self._unused.add(name)
        self._layers[name] = layer
        return name

    def _learn(self, port: Port, shape: ActivationShape | None) -> None:
        """Newer configs record shapes, which tell what came out of an unknown layer."""
        if port[1] == 0 and port[0] in self._unused:
            self._unused.remove(port[0])
            if shape is not None:
                self._layers[port[0]] = self._layers[port[0]]._replace(shapes=(shape,))

    def _shape(self, port: Port) -> ActivationShape | None:
        shapes = self._layers[port[0]].shapes or ()
        return shapes[port[1]] if port[1] < len(shapes) else None

    def _known(self, name: str, node: Node, call: Call, ports: dict[Reference, Port]) -> Layer:
        if node.problem:
            raise ConfigError(node.problem)
        first = self._shape(next(iter(ports.values()))) if ports else None
        operation = operation_of(node)
        if node.family and len(call.args) == 1 and node.kind == "elementwise":
            operation = None
        if node.family and node.kind != "elementwise":
            operation = None
        if operation:
            kind, settings, used = translate_operation(node, operation, call)
        else:
            kind, settings, used = translate(node, call, first, self._dialect)
        inputs = tuple(ports[reference] for reference in used)
        given = [self._shape(port) for port in inputs]
        layer = Layer(name, kind, settings, inputs, self._slots(node, True), None, node.class_name)
        shapes = output_shapes(layer, given)
        if operation and len({len(shape) for shape in given if shape is not None}) > 1:
            raise ConfigError("it broadcasts along the batch")
        if kind == "rescale" and first is not None:
            lengths = {len(constant) for constant in settings.values()} - {1}
            if lengths - {first[-1] if first else 1}:
                raise ConfigError("its constants do not run along the last axis")
        if not arrays_agree(node, layer, given, self._dialect):
            found = ", ".join(str(list(weight.tensor.shape)) for weight in node.weights)
            node.keep_plain(f"its arrays, {found}, do not have the shapes that the config implies")
            raise ConfigError(node.problem)
        if operation:
            return layer._replace(shapes=shapes, drops_mask=True)
        is_keras_3 = self._dialect.version >= (3, 0)
        if is_keras_3 and _casts_to_integers(node):
            raise ConfigError("it computes in integers")
        if kind == "elementwise":
            skips = is_keras_3 and node.family in ("Multiply", "Maximum", "Minimum")
        else:  # Keras 3 passes an input's mask only to a call that has no other tensors.
            skips = not is_keras_3 or len(inputs) == 1
        return layer._replace(shapes=shapes, drops_mask=self._drops_mask(node), skips_masked=skips)

    def _drops_mask(self, node: Node) -> bool | None:
        if node.family in ("Identity", "Normalization", "Rescaling"):
            return self._dialect.version < (3, 0)
        if not node.inner and node.family not in RECURRENT:
            return False
        return None if self._dialect.version == (3, 0) else self._dialect.version >= (3, 16)


def _casts_to_integers(node: Node) -> bool:
    """Keras 3 casts a layer's input to its dtype. An embedding takes integers anyway."""
    policy = node.config.get("dtype")
    if isinstance(policy, dict) and isinstance(policy.get("config"), dict):
        policy = policy["config"].get("name")
    return node.kind != "embedding" and re.fullmatch(r"u?int\d+|bool", str(policy)) is not None


def _built_for(node: Node) -> object:
    build = node.entry.get("build_config")
    return build.get("input_shape") if isinstance(build, dict) else None


def _model_arguments(model: Node, call: Call) -> Iterator[Reference]:
    """A model whose inputs are a list also takes a dict of them, by name."""
    wanted = model.config.get("input_layers")
    if call.args and isinstance(call.args[0], dict) and isinstance(wanted, list):
        return references([call.args[0].get(x.layer) for x in references(resolved(wanted))])
    return references(call.args)


class _Plan:
    """The calls within one functional model."""

    def __init__(self, model: Node) -> None:
        self.nodes = {node.name: node for node in model.children or ()}
        self.inputs = [x.layer for x in references(resolved(model.config["input_layers"]))]
        self.outputs = [*references(resolved(model.config.get("output_layers")))]
        self.calls = {
            (name, index): call
            for name, node in self.nodes.items()
            for index, call in enumerate(calls_of(node))
        }
        starts = {name for name, node in self.nodes.items() if node.family == "InputLayer"}
        if len(self.nodes) != len(model.children or ()) or not starts.issuperset(self.inputs):
            raise ConfigError(f"the layers of {model.name!r} do not have distinct, known names")
        # Keras versions differ in whether a nested model's calls count from 0 or from 1, but
        # every call in a config is used, so their order is enough.
        used: dict[str, set[int]] = {}
        for reference in references([list(self.calls.values()), self.outputs]):
            used.setdefault(reference.layer, set()).add(reference.call)
        self._keys = {(name, 0): (name, 0) for name in self.inputs}
        for name, numbers in used.items():
            single = (name, 1) not in self.calls
            if (name, 0 if single else len(numbers) - 1) in self.calls and (
                single or (name, len(numbers)) not in self.calls
            ):
                for index, number in enumerate(sorted(numbers)):
                    self._keys[name, number] = (name, 0 if single else index)
        self.tokens: dict[Key, Reference] = {}  # Those whose zeros are a call's mask.
        self._masks = self._drop_implied_masks()

    def key(self, reference: Reference) -> Key:
        if reference[:2] not in self._keys:
            raise ConfigError(f"there is no call {reference.call} of a layer {reference.layer!r}")
        return self._keys[reference[:2]]

    def _drop_implied_masks(self) -> set[Key]:
        """Keras 3 spells out an Embedding's mask_zero as `x != 0`, passed to each later layer."""
        masked = [
            [*references(call.args)]
            for (name, _), call in self.calls.items()
            if self.nodes[name].family == "Embedding" and self.nodes[name].config.get("mask_zero")
        ]
        masks = {
            key
            for key, call in self.calls.items()
            if self.nodes[key[0]].class_name == "NotEqual"
            and call.args[1:] == [0]
            and call.args[:1] in masked
        }
        for key, call in self.calls.items() if masks else ():
            mask = call.kwargs.get("mask")
            if isinstance(mask, Reference) and self.key(mask) in masks:
                del call.kwargs["mask"]
                if key not in masks:
                    self.tokens[key] = self.calls[self.key(mask)].args[0]
        return masks

    def order(self) -> Iterator[Key]:
        """Each call after those that feed it, and otherwise in the config's order."""
        done = {(name, 0) for name in self.inputs}
        started: set[Key] = set()
        wanted = [key for key in self.calls if key not in self._masks]
        stack = [*wanted, *map(self.key, self.outputs)][::-1]
        while stack:
            key = stack[-1]
            if key in done:
                stack.pop()
            elif waiting := [
                k for k in map(self.key, references(self.calls[key])) if k not in done
            ]:
                if key in started:
                    raise ConfigError(f"{key[0]!r} depends on its own output")
                started.add(key)
                stack += reversed(waiting)
            else:
                done.add(key)
                yield stack.pop()
