"""Compares the runtime with Keras layer by layer, and makes the self-test that a device runs."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ..atomic import Outputs
from ..engine import Engine
from ..errors import BinweightsError, OptionError
from ..files import StrPath
from ..model import Model
from ..sources import Source, open_source
from ..targets import Job
from ..targets.bin import Writer
from ..tensor import Array, Tensor, stored
from ..wording import columns
from . import reference

TOLERANCE = 1e-4
_STEADY = 1e-5
_LARGEST_STORED_ERROR = 0.3  # A self-test that allowed more could hardly fail.
# Rounded weights or arithmetic move every output. These bounds still catch a wrong layer.
_ROUNDED_TOLERANCES = {"float16": 1e-2, "bfloat16": 1e-1, "int8": 1e-1}


class LayerError(NamedTuple):
    layer: str
    error: float  # The largest difference, over the largest magnitude that Keras gives.
    tolerance: float


class Proof(NamedTuple):
    layers: list[LayerError]
    inputs: list[Array]
    outputs: list[Array]  # Keras's.
    sensitivity: float  # The error that a change in the input's last bits makes.

    @property
    def first_to_diverge(self) -> LayerError | None:
        return next((row for row in self.layers if not row.error <= row.tolerance), None)

    @property
    def ok(self) -> bool:
        return self.first_to_diverge is None

    def __str__(self) -> str:
        rows = [(row.layer, f"{row.error:.1e}", f"{row.tolerance:.0e}") for row in self.layers]
        if (first := self.first_to_diverge) is None:
            verdict = f"All {len(rows):,} layers agree with Keras."
        else:
            verdict = f"The first layer to diverge from Keras is {first.layer!r}."
            if self.sensitivity > _STEADY:
                verdict += (
                    " Rounding alone may be the cause: changing the input's last bits changes "
                    f"this model's values by {self.sensitivity:.1e}."
                )
        return f"{columns([('layer', 'error', 'allowed'), *rows])}\n{verdict}"


def compare_with_keras(path: StrPath, against: Any, config: StrPath | None = None) -> Proof:
    """Run the .bin and its Keras source on the same seeded random input."""
    model = Model(path)
    with open_source(path, {}) as converted:
        tolerance = _tolerance(converted.tensors)
    with open_source(against, {"config": config}) as source:
        return _compare(model, source, reference.load(source, against, config), tolerance)


def store_self_test(
    source: Source, src: Any, config: StrPath | None, planned: list[Tensor], target: Writer
) -> None:
    """Add an input and Keras's output to `target`, which already has the graph.

    A trial conversion is run first, so that no test is stored which this machine would fail.
    """
    keras_model = reference.load(source, src, config)
    exact = _tolerance(planned) == TOLERANCE
    with tempfile.TemporaryDirectory() as folder, Outputs(source.inputs) as outputs:
        path, trial = os.path.join(folder, "trial.bin"), Writer({})
        trial.attachments = dict(target.attachments)
        trial.write(Job(path, source, iter([planned]), list, Engine(source.path), outputs))
        model = Model(path)
    proof = _compare(model, source, keras_model, TOLERANCE if exact else inf)
    if first := proof.first_to_diverge:
        raise BinweightsError(
            f"{source.path}: no self-test can be stored, since the runtime differs from Keras by "
            f"{first.error:.1e} at {first.layer!r}. Convert without --self-test, and see "
            "`binweights verify --run`."
        )
    # The stored test is the batch's first member.
    inputs, expected = ([x[:1] for x in arrays] for arrays in (proof.inputs, proof.outputs))
    model.reset()
    error = max(map(_error, model.run(inputs, model.outputs), expected))
    if error > _LARGEST_STORED_ERROR:
        raise BinweightsError(
            f"{source.path}: no self-test can be stored, since the rounded weights change the "
            f"output by {error:.0%} of its largest value. Choose a finer --dtype or --quantize."
        )
    tolerance = float(f"{TOLERANCE + 1.5 * error:.2g}")
    values = np.concatenate([[tolerance], *(x.ravel() for x in (*inputs, *expected))], dtype="<f4")
    target.attachments["self_test"] = stored("self_test", "float32", values.shape, values)
    source.notes.append(
        f"Stored a self-test. This machine differs from Keras by {error:.1e} of the largest "
        f"output; a device may differ by {tolerance:.1e}."
    )


def _tolerance(tensors: Iterable[Tensor]) -> float:
    return max(_ROUNDED_TOLERANCES.get(tensor.dtype, TOLERANCE) for tensor in tensors)


def _error(found: Array, expected: Array) -> float:
    if found.shape != expected.shape:
        return inf
    with np.errstate(all="ignore"):
        error = float(np.abs(found - expected).max()) / max(float(np.abs(expected).max()), 2**-126)
    return error if error == error else inf


def _steadiest(
    model: Model, candidates: Iterable[dict[str, Array]]
) -> tuple[dict[str, Array], float]:
    """The first input whose rounding the model does not blow up, or else the best.

    A trained recurrent layer can be chaotic on noise, and then no two programs agree on it.
    """
    softmaxes = {node.name for node in model.graph().nodes if node.op == "softmax"}
    layers = [name for name in model.layers if name not in softmaxes]

    def run(inputs: Mapping[str, Array], factor: float) -> Any:
        found = model.run([x * factor for x in inputs.values()], layers)
        model.reset()
        return found

    tried = []
    for inputs in candidates:
        tried.append((inputs, max(map(_error, run(inputs, 1 + 2**-22), run(inputs, 1)))))
        if tried[-1][1] <= _STEADY:
            break
    return min(tried, key=lambda pair: pair[1])


def _compare(model: Model, source: Source, keras_model: Any, tolerance: float) -> Proof:
    assert source.architecture
    names = [name for name, _ in source.architecture.inputs]
    if len(names) != len(model.inputs):
        raise OptionError(f"{model.path}: its inputs are not those of {source.path}.")
    shapes = dict(zip(names, model.sample_shapes(), strict=True))
    for dtype in reference.compute_dtypes(keras_model):
        tolerance = max(tolerance, _ROUNDED_TOLERANCES.get(dtype, TOLERANCE))
    batch = reference.batch_size(keras_model)
    inputs, sensitivity = _steadiest(
        model, reference.random_inputs(source.architecture, shapes, batch)
    )
    calls = reference.record(source, keras_model, inputs)
    arrays = list(inputs.values())
    found = dict(zip(model.layers, model.run(arrays, model.layers), strict=True))
    # The outputs come from a run of their own, planned as a device would plan it.
    found |= zip(model.outputs, model.run(arrays, model.outputs), strict=True)

    graph = model.graph()
    rows, expected = [], {}
    for node in graph.nodes:
        candidates = _candidates(calls, node.name) if node.name in found else []
        if node.op == "input" or not (candidates or node.name in model.outputs):
            continue
        # Keras may make the calls of a shared layer in another order.
        errors = [_error(found[node.name], candidate) for candidate in candidates]
        if candidates:
            expected[node.name] = candidates[errors.index(min(errors))]
        allowed = tolerance
        if node.op == "softmax" and isinstance(before := node.operands["input"], int):
            # It turns an error in proportion to the logits into an absolute one.
            allowed *= max(1.0, float(np.abs(found.get(graph.nodes[before].name, 0)).max()))
        rows.append(LayerError(node.name, min(errors, default=inf), allowed))
    outputs = [(expected | inputs).get(name, np.empty(0)) for name in model.outputs]
    return Proof(rows, arrays, outputs, sensitivity)


def _candidates(calls: Mapping[str, list[list[Array]]], name: str) -> list[Array]:
    """What Keras gave for a name such as "fc", "fc@2" (a second call) or "lstm:1" (a state)."""
    match = re.fullmatch(r"(.*?)(?:@\d+)?(?::(\d+))?", name, re.DOTALL)
    assert match
    layer, index = (name, 0) if name in calls else (match[1], int(match[2] or 0))
    return [outputs[index] for outputs in calls.get(layer, ()) if index < len(outputs)]
