"""Comparing tensors by value."""

from __future__ import annotations

from typing import Any


def mean_relative_error(a: Any, b: Any) -> float:
    """The mean of |a - b| / max(|a|, |b|) over the elements that are not zero in both.

    It is NaN if either array holds a NaN, or an infinity that the other does not.
    """
    import numpy as np

    x, y = np.asarray(a, np.float64), np.asarray(b, np.float64)
    counted = (x != 0) | (y != 0)
    with np.errstate(invalid="ignore"):
        terms = np.where(x == y, 0, abs(x - y) / np.maximum(abs(x), abs(y)))
    return float(terms[counted].mean()) if counted.any() else 0.0
