"""Runs the graph in a .bin, with the same C++ code that a device uses."""

from __future__ import annotations

import mmap
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ._core import runtime
from .errors import BinweightsError, OptionError, SourceError, damaged, suggestion
from .files import Inputs, StrPath
from .graph import nodes
from .tensor import Array, Shape

OpenShape: TypeAlias = tuple[int | None, ...]
_Request: TypeAlias = tuple[tuple[Shape, ...], tuple[str, ...]]  # Input shapes, and layers.
_MOST_VALUES = 1 << 29
_SAMPLE_LENGTHS = (32, 64, 128, 256, 512, 1024)


def shape_text(shape: OpenShape) -> str:
    return f"[{', '.join('?' if length is None else str(length) for length in shape)}]"


class Model:
    """A converted model. Its weights are used where they lie, in a mapping of the file.

    With `carry_state`, recurrent layers go on from the last `run`, as stateful ones always do.
    `verify=False` skips the weights' checksums. Threads that share a Model take turns.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        carry_state: bool = False,
        verify: bool = True,
        instruction_set: str = "",
    ) -> None:
        self.path = os.fspath(path)
        self._carry_state = bool(carry_state)
        self._instruction_set = instruction_set
        self._lock = threading.Lock()
        self._last: tuple[_Request, runtime.Plan, bool] | None = None
        self._states: dict[tuple[str, ...], Array] = {}  # By the layers that were asked for.
        try:
            self._file = runtime.File(_map(self.path, verify), verify)
            shapes = self._file.inputs()
        except runtime.Failure as failure:
            raise self._explain(failure) from None
        # Each input's shape, without the batch axis. None is a length that the model leaves open.
        self.inputs: dict[str, OpenShape] = {
            name: tuple(length or None for length in shape) for name, shape in shapes.items()
        }

    @cached_property
    def metadata(self) -> dict[str, str]:
        return self._file.metadata()

    @cached_property
    def labels(self) -> list[str]:
        """The classes' names, or an empty list."""
        text = self.metadata.get("labels")
        return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []

    @cached_property
    def outputs(self) -> list[str]:
        graph = self.graph()
        return [graph.nodes[number].name for number in graph.outputs]

    @cached_property
    def layers(self) -> list[str]:
        """Every name that `run` takes as its `layer`, in the model's order."""
        return [node.name for node in self.graph().nodes if not node.name.endswith(nodes.INNER)]

    def graph(self, tensor_names: Sequence[str] | None = None) -> nodes.Graph:
        try:
            return nodes.decode(self._file.graph(), tensor_names)
        except (ValueError, IndexError):
            raise damaged(self.path, "the graph is invalid") from None

    def run(self, x: Any, layer: str | Sequence[str] | None = None) -> Any:
        """The model's output for `x`, which has a leading batch axis, as float32.

        Several inputs go in a list, or a dict by name, and several outputs come back in a list.
        `layer` asks for that layer's output instead, or for a list of several. The lengths of an
        image or sequence may differ from the stored ones, as far as the layers allow.
        """
        arrays = self._arrays(x)
        layers = () if layer is None else (layer,) if isinstance(layer, str) else tuple(layer)
        if layer is not None and not layers:
            return []
        request = (tuple([array.shape[1:] for array in arrays]), layers)
        with self._lock:
            if self._last is None or self._last[0] != request:
                self._last = None  # Frees the old arena first.
                plan = self._plan(request)
                self._last = (request, plan, self._carry_state or self._file.is_stateful())
            _, plan, remembers = self._last
            state = self._state(layers, len(arrays[0]), plan) if remembers else None
            try:
                outputs = plan.run(arrays, state)
            except runtime.Failure as failure:
                raise self._explain(failure) from None
        return (
            outputs[0] if len(outputs) == 1 and (layer is None or layer == layers[0]) else outputs
        )

    def reset(self) -> None:
        """Start new sequences: forget the state that recurrent layers carry."""
        with self._lock:
            self._states.clear()

    def preprocess(self, images: Any) -> Array:
        """Images, channels last, as float32 less the stored mean pixel if there is one."""
        pixels: Array = np.asarray(images, np.float32)
        text = self.metadata.get("mean_pixel")
        if text is None:
            return pixels
        try:
            mean = np.array([float(part) for part in text.split(",")], np.float32)
        except ValueError:
            mean = np.empty(0, np.float32)
        if mean.shape not in ((1,), pixels.shape[-1:]) or not np.isfinite(mean).all():
            raise OptionError(
                f"{self.path}: the metadata mean_pixel, {text[:100]!r}, must be one number or one "
                f"for each channel, and the images have the shape {list(pixels.shape)}."
            )
        centred: Array = pixels - mean
        return centred

    def arena_size(self, *shapes: Sequence[int]) -> int:
        """The bytes that C++ needs, for the stored input shapes or these, without a batch axis."""
        if shapes and len(shapes) != len(self.inputs):
            raise OptionError(f"{self.path}: give one shape for each of {self._inputs_text()}.")
        return self._plan((tuple(map(tuple, shapes)), ()), allocate=False).arena_size()

    def sample_shapes(self) -> tuple[Shape, ...]:
        """The inputs' shapes in a proof or self-test, with open lengths that the layers accept."""

        def filled(length: int) -> tuple[Shape, ...]:
            return tuple(tuple(n or length for n in shape) for shape in self.inputs.values())

        for shapes in map(filled, _SAMPLE_LENGTHS):
            with suppress(OptionError):
                self.arena_size(*shapes)
                return shapes
        return filled(_SAMPLE_LENGTHS[0])  # Running then names the layer that does not fit.

    def self_test(self) -> float:
        """Run what `--self-test` stored. Returns the error, relative to the largest output."""
        plan = self._plan((self.sample_shapes(), ()))
        try:
            return plan.self_test()
        except runtime.Failure as failure:
            raise self._explain(failure) from None

    def __repr__(self) -> str:
        return f"<Model {self.path!r}: {self._inputs_text()} -> {', '.join(self.outputs)}>"

    def _state(self, layers: tuple[str, ...], batch: int, plan: runtime.Plan) -> Array:
        if layers not in self._states:
            self._states[layers] = np.zeros((batch, plan.state_size()), np.float32)
        if len(self._states[layers]) != batch:
            raise OptionError(
                f"{self.path}: the model carries the state of {len(self._states[layers])} "
                f"sequences, but this batch has {batch}. Call reset() to start new ones."
            )
        return self._states[layers]

    def _inputs_text(self) -> str:
        return ", ".join(f"{name!r} {shape_text(shape)}" for name, shape in self.inputs.items())

    def _arrays(self, x: Any) -> list[Array]:
        if isinstance(x, np.ndarray):
            given = [x]
        elif isinstance(x, Mapping):
            given = [x[name] for name in self.inputs] if x.keys() == self.inputs.keys() else []
        elif isinstance(x, list | tuple) and (len(self.inputs) > 1 or self._is_list_of_one(x)):
            given = list(x)
        else:
            given = [x]
        if len(given) != len(self.inputs):
            raise OptionError(f"{self.path}: give one array for each of {self._inputs_text()}.")
        arrays = []
        for values, (name, shape) in zip(given, self.inputs.items(), strict=True):
            try:
                array = np.asarray(values).astype(np.float32, "C", "same_kind", copy=False)
            except (TypeError, ValueError):
                raise OptionError(
                    f"{self.path}: {name!r} takes an array of real numbers."
                ) from None
            if array.ndim != len(shape) + 1:
                raise OptionError(
                    f"{self.path}: {name!r} takes a batch axis and then {shape_text(shape)}, "
                    f"not {list(array.shape)}. For a single item, pass x[None]."
                )
            arrays.append(array)
            if len(array) != len(arrays[0]):
                raise OptionError(f"{self.path}: the inputs' batch axes differ in length.")
        return arrays

    def _is_list_of_one(self, x: Sequence[Any]) -> bool:
        rank = len(next(iter(self.inputs.values())))
        return len(x) == 1 and getattr(x[0], "ndim", 0) == rank + 1

    def _plan(self, request: _Request, allocate: bool = True) -> runtime.Plan:
        shapes, layers = request
        for name in layers:
            if name not in self.layers:
                raise OptionError(
                    f"{self.path}: no layer is named {name!r}."
                    + (suggestion(str(name), self.layers) or f" The last is {self.outputs[-1]!r}.")
                )
        try:
            lengths = [[min(max(n, 0), _MOST_VALUES + 1) for n in shape] for shape in shapes]
            settings = (self._carry_state, self._instruction_set, allocate)
            return runtime.Plan(self._file, lengths, layers, *settings)
        except runtime.Failure as failure:
            raise self._explain(failure, shapes) from None

    def _explain(self, failure: runtime.Failure, shapes: Sequence[Shape] = ()) -> BinweightsError:
        code, cause, node = failure.args
        layer, path = node.removesuffix(nodes.INNER), self.path
        given = " and ".join(map(shape_text, shapes)) or "the stored shape"
        match code:
            case runtime.NOT_BINWEIGHTS:
                return SourceError(f"{path}: this is not a binweights .bin. Convert it first.")
            case runtime.NEWER_VERSION:
                return SourceError(f"{path}: {cause}. Upgrade the package.")
            case runtime.NO_GRAPH:
                return SourceError(
                    f"{path}: this holds weights but no graph, so it cannot be run. Convert a "
                    "whole Keras or MatConvNet model; the summary says why, if it stores no graph."
                )
            case runtime.BAD_INPUT_SHAPE:
                return OptionError(
                    f"{path}: layer {layer!r} does not fit an input of {given}. "
                    f"The model was made for {self._inputs_text()}."
                )
            case runtime.TOO_LARGE:
                return OptionError(
                    f"{path}: an input of {given} needs over 4 GB of working memory, or over "
                    f"{_MOST_VALUES:,} values in one array. Use a smaller one."
                )
            case runtime.OUT_OF_RANGE:
                return OptionError(
                    f"{path}: the embedding {layer!r} was given a token that it does not have. "
                    "Use the vocabulary that the model was trained with."
                )
            case runtime.NO_SELF_TEST:
                return SourceError(f"{path}: {cause}. Convert with --self-test.")
            case runtime.SELF_TEST_FAILED:
                return BinweightsError(f"{path}: the self-test failed: {cause}.")
        return damaged(path, f"{cause}, at layer {layer!r}" if layer else cause)


def is_planar(shape: OpenShape) -> bool:
    """Whether an image input has its channels first."""
    return len(shape) == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3, None)


def _map(path: str, read_now: bool) -> mmap.mmap | bytes:
    with closing(Inputs()) as inputs:
        file = inputs.open(path)
        return file.map(read_now=read_now) if file.size else b""
