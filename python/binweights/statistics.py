"""Statistics and histograms of tensors of any size, from one pass of the engine each."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from . import _core
from .engine import Engine
from .numeric import as_numbers, in_storage_order
from .tensor import Tensor


class Statistics(NamedTuple):
    """The first four are of the finite values, and None if there are none."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: int
    nans: int
    infinities: int


class Histogram(NamedTuple):
    """Counts of the finite values, in bins of equal width. The last includes `high`."""

    low: float
    high: float
    counts: list[int]


def statistics(engine: Engine, tensors: Sequence[Tensor]) -> list[Statistics]:
    """Of the real values if quantised, and of both parts together if complex. Checks the CRCs."""
    numbers = _prepared(tensors)
    rows = engine.reduce(numbers, lambda part, settings: _core.summarize(numbers[part], settings))
    return [
        Statistics(low, high, mean, sqrt(squares / finite), *counts)
        if finite
        else Statistics(None, None, None, None, *counts)
        for finite, low, high, mean, squares, *counts in rows
    ]


def histograms(
    engine: Engine, tensors: Sequence[Tensor], found: Sequence[Statistics], bins: int = 64
) -> list[Histogram]:
    """Over each tensor's range, which `found` gives; that of a constant is widened around it."""
    ranges = []
    for one in found:
        low, high = one.min or 0.0, one.max or 0.0
        margin = 0.0 if low < high else max(0.5, abs(low) * 2**-20)
        ranges.append((low - margin, high + margin))
    numbers = _prepared(tensors)
    counts = engine.reduce(
        numbers, lambda part, how: _core.count_bins(numbers[part], ranges[part], bins, how)
    )
    return [Histogram(*span, row) for span, row in zip(ranges, counts, strict=True)]


def _prepared(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [in_storage_order(as_numbers(tensor)) for tensor in tensors]
