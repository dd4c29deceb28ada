"""TensorFlow 2's object graph, which gives variables their names, their order and their owners."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..errors import damaged
from ..tensor import Tensor
from .source import Source
from .tf_schema import MESSAGES
from .tf_training import AVERAGE, OPTIMIZER, Averages

_STATE_EDGES = {("keras_api", "metrics"), ("keras_api", "layer_metrics")}
_NO_LAYER = re.compile(r"\b_(functional|operations)/")
_KEY_SYNTAX = re.compile(r"/\.ATTRIBUTES(/VARIABLE_VALUE$)?|\.OPTIMIZER_SLOT/|\.[.S]")


def interpret(source: Source, data: bytes) -> Averages:
    """Name, order and mark the source's tensors."""
    graph = _Graph(source, MESSAGES["ObjectGraph"].FromString(data).nodes)
    source.sort()
    tensors = {tensor.source_name: tensor for tensor in source.tensors}
    keys = {node: key for node, (key, _) in graph.variables.items() if key in tensors}
    averages = [
        (keys[weight], keys[average])
        for weight, average in graph.averages()
        if weight in keys and average in keys
        if tensors[keys[weight]].shape == tensors[keys[average]].shape
    ]
    states = graph.states()
    averaged = {average for _, average in averages}
    uses = Counter(graph.variables[node][1] for node in keys)
    named = []
    paths = {}
    for node in (*graph.model_order(), *keys):
        if node in keys and (tensor := tensors.pop(keys[node], None)):
            state = states.get(node)
            state = AVERAGE if state and tensor.source_name in averaged else state
            full_name = graph.variables[node][1]
            path = graph.path(node) or _readable(tensor.source_name)
            name = full_name if uses[full_name] == 1 and _says_more(full_name, path) else path
            named.append(tensor._replace(name=name, state=state))
            if not state:
                paths[name] = path
    if prefix := _model_prefix(paths):
        named = [t._replace(name=t.name.removeprefix(prefix)) for t in named]
    named += (tensor._replace(name=_readable(key)) for key, tensor in tensors.items())
    source.tensors = _unique(named)
    return averages


def _model_prefix(paths: dict[str, str]) -> str:
    """The name that a lone Sequential model put before its weights', as its Keras file does not.

    `paths` has the way to each weight, by its name.
    """
    firsts = {name.partition("/")[0] for name in paths if name.count("/") > 1}
    models = {path.partition("_functional/")[0] for path in paths.values()}
    if len(models) == 1:
        # A name has a part for each step from the model down, and then one for the model itself.
        found = {
            name.partition("/")[0]
            for name, path in paths.items()
            if (below := path.partition("_functional/")[2])
            and name.count("/") == _NO_LAYER.sub("", below).count("/") + 1
        }
    else:  # An export lists the variables with no layers between, so only a default name tells.
        found = {first for first in firsts if re.fullmatch(r"sequential(_\d+)?", first)}
        found = found if all(name.partition("/")[0] in found for name in paths) else set()
    if len(found) != 1:
        return ""
    prefix = f"{found.pop()}/"
    return prefix if len({name.removeprefix(prefix) for name in paths}) == len(paths) else ""


def _says_more(full_name: str, path: str) -> bool:
    """Whether a variable's own name is better than the path to it, such as variables/3."""
    if re.fullmatch(r"(Variable(_\d+)?)?", full_name):
        return False
    return "/" in full_name or path.rpartition("/")[2].isdigit()


def _readable(key: str) -> str:
    return _KEY_SYNTAX.sub(lambda match: {"..": ".", ".S": "/"}.get(match[0], ""), key)


def _unique(tensors: list[Tensor]) -> list[Tensor]:
    """Those that share a name go by their keys. Weights have the first claim."""
    keys = {tensor.source_name for tensor in tensors}
    weights = Counter(tensor.name for tensor in tensors if not tensor.state)
    every = Counter(tensor.name for tensor in tensors)
    return [
        t._replace(name=t.source_name)
        if (every if t.state else weights)[t.name] > 1 or t.name in keys
        else t
        for t in tensors
    ]


class _Graph:
    def __init__(self, source: Source, nodes: Any) -> None:
        source.check_count(len(nodes))
        self._source = source
        self._children = [{c.name.decode(): c.node for c in node.children} for node in nodes]
        self._slots = {number: node.slots for number, node in enumerate(nodes) if node.slots}
        self.variables = {  # The key and the name of each.
            number: (attribute.key.decode(), attribute.full_name.decode())
            for number, node in enumerate(nodes)
            for attribute in node.attributes
            if attribute.key.endswith(b"/VARIABLE_VALUE")
        }
        targets = [node for children in self._children for node in children.values()]
        if not nodes or not all(0 <= node < len(nodes) for node in targets):
            raise damaged(source.path, "its object graph refers to objects that it lacks")
        self._optimizers = {n for n in range(1, len(nodes)) if self._is_optimizer(n)}
        self._parents = self._find_model()

    def _is_optimizer(self, node: int) -> bool:
        children = self._children[node]
        if node in self._slots:
            return True
        if "_variables" in children:
            return "_iterations" in children or "iterations" in children
        # One without slots, such as plain SGD, has nothing but its hyperparameters.
        return {"iter", "decay", "learning_rate"} <= children.keys() and all(
            child in self.variables for child in children.values()
        )

    def _model_edges(self, node: int, reached_as: str) -> Iterator[tuple[str, int]]:
        for name, child in self._children[node].items():
            if node in self._optimizers:
                if name == "_trainable_variables":  # Keras 3 lists the model's weights here.
                    yield name, child
            elif (reached_as, name) not in _STATE_EDGES and (node, name) != (0, "save_counter"):
                yield name, child

    def _find_model(self) -> dict[int, tuple[int, str]]:
        """The last step of the shortest way to each object that is not training state."""
        parents = {0: (0, "")}
        queue, optimizers = [0], list[int]()
        while queue:
            for node in queue:
                for name, child in self._model_edges(node, parents[node][1]):
                    if child not in parents:
                        parents[child] = (node, name)
                        (optimizers if child in self._optimizers else queue).append(child)
            queue, optimizers = optimizers, []  # A way through an optimizer is the last resort.
        return parents

    def model_order(self) -> list[int]:
        """Depth first, as layers and their weights were added."""
        below: dict[int, list[int]] = {}
        for node, (parent, _) in self._parents.items():
            below.setdefault(parent, []).append(node)
        order, stack = [], below[0][:0:-1]
        while stack:
            order.append(stack.pop())
            stack += reversed(below.get(order[-1], ()))
        return order

    def path(self, node: int) -> str:
        names: list[str] = []
        while node and node in self._parents:
            node, name = self._parents[node]
            names.append(name)
            self._source.check_depth(names[0], len(names))
        path = "/".join(reversed(names))
        self._source.check_length(path)
        return path

    def states(self) -> dict[int, str]:
        """What each object is, among those that only training reaches."""
        states = {slot.node: OPTIMIZER for slots in self._slots.values() for slot in slots}
        stack = [(node, OPTIMIZER) for node in sorted(self._optimizers)]
        for node, (_, reached_as) in self._parents.items():
            edges = self._children[node].items()
            stack += ((n, "metric") for name, n in edges if (reached_as, name) in _STATE_EDGES)
        if "save_counter" in self._children[0]:
            stack.append((self._children[0]["save_counter"], "save counter"))
        while stack:
            node, state = stack.pop()
            if node not in states:
                states[node] = state
                stack += ((child, state) for child in self._children[node].values())
        return {node: state for node, state in states.items() if node not in self._parents}

    def averages(self) -> Iterator[tuple[int, int]]:
        """Each variable that an optimizer keeps a moving average of, with that average."""
        for slots in self._slots.values():
            yield from ((slot.variable, slot.node) for slot in slots if slot.name == b"average")
        by_name: dict[str, list[int]] = {}
        for node in self.variables.keys() & self._parents.keys():
            by_name.setdefault(self.variables[node][1], []).append(node)
        for optimizer in sorted(self._optimizers):
            averages = self._listed(optimizer, "_model_variables_moving_average")
            weights = self._listed(optimizer, "_trainable_variables")
            for position, average in averages.items():
                if position in weights:
                    yield weights[position], average
                elif average in self.variables:  # Keras 2 only names it: Adam/average/fc/kernel.
                    owner = self.variables[average][1].partition("average/")[2]
                    if len(by_name.get(owner, ())) == 1:
                        yield by_name[owner][0], average

    def _listed(self, node: int, name: str) -> dict[str, int]:
        children = self._children[node]
        return self._children[children[name]] if name in children else {}
