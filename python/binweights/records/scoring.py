"""A classifier's accuracy on the Examples in TFRecord files."""

from __future__ import annotations

import os
from contextlib import closing
from math import isqrt, prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core import records as core
from ..errors import OptionError, SourceError
from ..files import Inputs
from ..model import is_planar, shape_text
from ..tensor import Array, Shape
from ..text import count
from .packing import class_file_of
from .reading import Sequence, batches, read
from .streams import Paths, compression_of, expand

if TYPE_CHECKING:
    from ..model import Model, OpenShape

_BATCH_VALUES = 1 << 18


class Score(NamedTuple):
    records: int
    correct: int
    in_top_5: int | None  # None with five classes or fewer.

    @property
    def accuracy(self) -> float:
        return self.correct / self.records

    def __str__(self) -> str:
        text = (
            f"Accuracy: {self.accuracy:.2%} ({self.correct:,} of {count(self.records, 'record')})"
        )
        return (
            text if self.in_top_5 is None else f"{text}; top 5: {self.in_top_5 / self.records:.2%}"
        )


def is_records(path: str) -> bool:
    """Whether this file, or a glob's first match, is framed or compressed as records."""
    with closing(Inputs()) as inputs:
        file = inputs.open(expand(path)[0])
        return core.starts_with_record(file.head(12)) or compression_of(file) is not None


def score(model: Model, paths: Paths) -> Score:
    """Run `model` on each record, and compare its top class with the record's label."""
    files = expand(paths)
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise OptionError(
            f"{model.path}: only a model with one input and one output can be scored. "
            "Feed records.batches to Model.run instead."
        )
    first = next(read(files), None)
    if first is None:
        raise SourceError(f"{files[0]}: there is no record to score. Check that this is the file.")
    (wanted,) = model.inputs.values()
    label = _label_feature(files[0], first)
    name, dtype, shape = _input_feature(files[0], first, label, wanted)
    # Floats are taken to be ready for the model. Whole numbers are pixels, as an image has them.
    is_pixels = dtype != "float32"
    turn = is_pixels and is_planar(wanted)
    features = {name: (dtype, (*shape[1:], shape[0]) if turn else shape), label: ("int64", ())}
    classes = _class_numbers(files[0], model.labels)
    records = correct = in_top_5 = choices = 0
    for batch in batches(files, features, max(_BATCH_VALUES // prod(shape), 1)):
        x = model.preprocess(batch[name]) if is_pixels else batch[name]
        scores = _class_scores(model, model.run(x.transpose(0, 3, 1, 2) if turn else x))
        choices = scores.shape[1]
        labels = batch[label]
        known = choices if classes is None else len(classes)
        if len(wrong := np.flatnonzero((labels < 0) | (labels >= known))):
            raise SourceError(
                f"{' '.join(files[:3])}: record {records + wrong[0]:,} has the label "
                f"{labels[wrong[0]]}, but the classes are 0 to {known - 1}. Renumber the labels."
            )
        labels = labels if classes is None else classes[labels]
        ranking = np.argsort(-scores, kind="stable")[:, :5]
        hits = (ranking == labels[:, None]) & ~np.isnan(scores).any(1, keepdims=True)
        records += len(labels)
        correct += int(hits[:, 0].sum())
        in_top_5 += int(hits.sum())
    return Score(records, correct, in_top_5 if choices > 5 else None)


def _label_feature(path: str, example: dict[str, Any]) -> str:
    found = [n for n, v in example.items() if getattr(v, "dtype", "") == "int64" and len(v) == 1]
    named = [name for name in found if name.rpartition("/")[2] == "label"]
    if len(named or found) != 1:
        raise SourceError(
            f"{path}: cannot tell which of {sorted(example)[:20]} is the label. "
            "Store it as one integer named 'label'."
        )
    return (named or found)[0]


def _input_feature(
    path: str, example: dict[str, Any], label: str, wanted: OpenShape
) -> tuple[str, str, Shape]:
    """The name, dtype and shape of the one feature that has as many values as the model takes."""
    found, sizes = [], []
    for name, value in example.items():
        if name == label or isinstance(value, Sequence):
            continue
        if isinstance(value, list):
            size = sum(map(len, value))
            sizes.append(f"{name!r} has {count(size, 'byte')}")
            # Only a fixed shape can tell raw floats from four times as many pixels.
            as_floats = size // 4 if size % 4 == 0 and all(wanted) else 0
            readings = [("uint8", size), ("float32", as_floats)]
        else:
            sizes.append(f"{name!r} has {count(len(value), 'value')}")
            readings = [(value.dtype.name, len(value))]
        found += [(name, dtype, s) for dtype, size in readings if (s := _fitted(wanted, size))]
    if len(found) != 1:
        raise SourceError(
            f"{path}: {'several features fit' if found else 'no feature fits'} the model's input, "
            f"{shape_text(wanted)}: {', '.join(sizes[:20]) or 'there is only the label'}. "
            "Store one input of that size, as `binweights records pack --size` does."
        )
    return found[0]


def _fitted(wanted: OpenShape, size: int) -> Shape | None:
    """The shape of `size` values. An image whose sides are both open must be square."""
    rest = size // prod(length or 1 for length in wanted)
    open_length = isqrt(rest) if wanted.count(None) == 2 else rest
    shape = tuple(length or open_length for length in wanted)
    return shape if 0 < size == prod(shape) else None


def _class_scores(model: Model, output: Array) -> Array:
    if output[0].size != output.shape[-1]:
        raise OptionError(
            f"{model.path}: its output, {list(output.shape[1:])}, is not one score for each class, "
            "so there is no accuracy. Feed records.batches to Model.run instead."
        )
    scores = output.reshape(len(output), -1)
    if scores.shape[1] > 1:
        return scores
    # One score decides between two classes, at 0.5 for a probability and at 0 for a logit.
    graph = model.graph()
    is_probability = "sigmoid" in str(graph.nodes[graph.outputs[0]].parameters)
    return np.hstack([np.full_like(scores, 0.5 if is_probability else 0), scores])


def _class_numbers(path: str, labels: list[str]) -> Array | None:
    """The model's number for each class in the list beside `path`, if it knows them all."""
    if not labels or not os.path.isfile(class_file_of(path)):
        return None
    with closing(Inputs()) as inputs:
        text = inputs.open(class_file_of(path)).head(1 << 24).decode("utf-8-sig", "replace")
    names = text.strip("\r\n").splitlines()
    numbers = {label: number for number, label in enumerate(labels)}
    return np.array([numbers[n] for n in names]) if names and set(names) <= set(numbers) else None
