"""Comparing tensors by name and value, in the engine's fixed memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import inf, nan
from numbers import Real
from typing import Any, NamedTuple

from . import _core, collector, grids
from .engine import Engine, Settings
from .errors import OptionError
from .files import StrPath
from .numeric import as_numbers, in_storage_order
from .sources import SourceOptions, open_source
from .tensor import Shape, Tensor
from .text import count, lines
from .weights import by_name
from .wording import columns

_MOST_LINES = 40  # Of each list in the summary.


class Difference(NamedTuple):
    """Of two tensors of one shape. The errors are NaN if any pair of values is invalid."""

    name: str
    dtypes: tuple[str, str]  # For a quantised tensor, its scheme.
    size: int
    beyond: int  # Pairs of values that differ by more than the tolerance.
    invalid: int  # Pairs with a NaN, or with an infinity that is not in both.
    largest_error: float  # Of |a - b|.
    largest_relative_error: float  # Of |a - b| / max(|a|, |b|).
    mean_relative_error: float  # Over the pairs that are not both zero.

    @property
    def ok(self) -> bool:
        return not (self.beyond or self.invalid)


class Mismatch(NamedTuple):
    """Two tensors that cannot be compared: their shapes differ, or just one is complex."""

    name: str
    dtypes: tuple[str, str]
    shapes: tuple[Shape, Shape]


class Comparison(NamedTuple):
    """The result of `diff`. str() gives what the command prints."""

    a: str
    b: str
    only_in_a: list[str]
    only_in_b: list[str]
    mismatches: list[Mismatch]
    tensors: list[Difference]  # Worst first.

    @property
    def ok(self) -> bool:
        """Whether both have the same names and shapes, and all values agree."""
        unpaired = self.only_in_a or self.only_in_b or self.mismatches
        return not unpaired and all(tensor.ok for tensor in self.tensors)

    def __bool__(self) -> bool:
        raise TypeError("`if diff(a, b)` could mean either. Test `.ok`.")

    def __str__(self) -> str:
        return lines(*self._unpaired(), *self._errors(), self._verdict())

    def __repr__(self) -> str:
        return f"<Comparison: {self._verdict()}>"

    def _unpaired(self) -> Iterator[str]:
        for path, names in ((self.a, self.only_in_a), (self.b, self.only_in_b)):
            if names:
                yield f"Only in {path}:"
                yield columns([(name,) for name in names], _MOST_LINES)
        if self.mismatches:
            yield "Shapes or kinds differ:"
            rows = [
                (name, *(f"{dtype} {list(s)}" for dtype, s in zip(dtypes, shapes, strict=True)))
                for name, dtypes, shapes in self.mismatches
            ]
            yield columns([("name", self.a, self.b), *rows], _MOST_LINES)

    def _errors(self) -> Iterator[str]:
        rows = [
            (
                t.name,
                " / ".join(dict.fromkeys(t.dtypes)),
                f"{t.largest_error:.3g}",
                f"{t.largest_relative_error:.3g}",
                f"{t.mean_relative_error:.3g}",
                f"{t.beyond + t.invalid:,} of {t.size:,}"
                + (f" ({t.invalid:,} NaN or infinite)" if t.invalid else ""),
            )
            for t in self.tensors
            if t.largest_error != 0
        ]
        if rows:
            yield "Errors, worst first:"
            head = ("name", "dtype", "largest", "largest relative", "mean relative", "differ")
            yield columns([head, *rows], _MOST_LINES)

    def _verdict(self) -> str:
        both = f"{self.a} and {self.b}"
        if self.ok:
            exact = all(tensor.largest_error == 0 for tensor in self.tensors)
            how = "are equal" if exact else "agree within the tolerance"
            return f"{both} {how}: {count(len(self.tensors), 'tensor')}."
        unpaired = len(self.only_in_a) + len(self.only_in_b) + len(self.mismatches)
        differing = unpaired + sum(not tensor.ok for tensor in self.tensors)
        return f"{both} differ in {differing:,} of {count(unpaired + len(self.tensors), 'tensor')}."


def diff(
    a: StrPath | Any,
    b: StrPath | Any,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    verbatim: bool = False,
    keep_training_state: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Compare any two sources by name and value, whatever their dtypes.

    Values agree where |a - b| <= atol + rtol * |b|. NaN agrees with nothing.
    """
    rtol, atol = _tolerance("rtol", rtol), _tolerance("atol", atol)
    options = SourceOptions(verbatim=verbatim, keep_training_state=keep_training_state)
    with collector.for_sources(a, b):
        return _diff(a, b, options, rtol, atol, Settings(progress=progress))


def _diff(
    a: Any, b: Any, options: SourceOptions, rtol: float, atol: float, settings: Settings
) -> Comparison:
    with (
        open_source(a, options, values_only=True) as first,
        open_source(b, options, values_only=True) as second,
    ):
        left, right = by_name(first), by_name(second)
        pairs, mismatches = [], []
        for name, x in left.items():
            if (y := right.get(name)) is None:
                continue
            if x.shape == y.shape and ("complex" in x.dtype) == ("complex" in y.dtype):
                pairs.append((x, y))
            else:
                mismatches.append(Mismatch(name, (_kind(x), _kind(y)), (x.shape, y.shape)))
        engine = Engine(f"{first.path} or {second.path}", settings)
        found = compare(engine, pairs, rtol, atol)
        first.inputs.check_unchanged()
        second.inputs.check_unchanged()
    return Comparison(
        first.path,
        second.path,
        [name for name in left if name not in right],
        [name for name in right if name not in left],
        mismatches,
        sorted(found, key=_badness, reverse=True),
    )


def mean_relative_error(a: Any, b: Any) -> float:
    """The mean of |a - b| / max(|a|, |b|) over the elements that are not zero in both arrays.

    It is NaN if either holds a NaN, or an infinity that the other does not.
    """
    import numpy as np

    arrays = (np.asarray(x) if isinstance(x, Sequence | Real) else x for x in (a, b))
    result = diff(*({"array": array} for array in arrays))
    if not result.tensors:
        found = [f"{d} {list(s)}" for m in result.mismatches for d, s in zip(*m[1:], strict=True)]
        raise OptionError(
            f"cannot compare {' with '.join(found) or 'these'}. Give two arrays of one shape."
        )
    return result.tensors[0].mean_relative_error


def compare(
    engine: Engine, pairs: Sequence[tuple[Tensor, Tensor]], rtol: float = 0.0, atol: float = 0.0
) -> list[Difference]:
    """The difference within each pair of tensors of one shape, by their real values."""
    numbers = [tensor for pair in pairs for tensor in _side_by_side(*pair)]
    rows = engine.reduce(numbers, lambda part, how: _core.compare(numbers[part], rtol, atol, how))
    found = []
    for (x, y), walked, row in zip(pairs, numbers[::2], rows, strict=True):
        beyond, invalid, counted, largest, relative, total = row
        errors = (nan, nan, nan) if invalid else (largest, relative, total / max(counted, 1))
        found.append(
            Difference(x.name, (_kind(x), _kind(y)), walked.size, beyond, invalid, *errors)
        )
    return found


def _side_by_side(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    x, y = grids.plain(as_numbers(x)), grids.plain(as_numbers(y))
    if {x.dtype, y.dtype} == {"float32", "float64"}:
        x, y = (t._replace(dtype="float64", source_dtype=t.source_dtype or t.dtype) for t in (x, y))
    return in_storage_order(x), in_storage_order(y, x)


def _kind(tensor: Tensor) -> str:
    if tensor.quantization is None:
        return tensor.dtype
    scheme = tensor.quantization.scheme
    return f"scaled {scheme}" if scheme.startswith("int") else scheme


def _badness(found: Difference) -> tuple[bool, int, float]:
    return not found.ok, found.invalid, 0.0 if found.invalid else found.mean_relative_error


def _tolerance(option: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < inf:
        raise OptionError(f"--{option} must be a number from 0 up, such as 1e-3, not {value!r}.")
    return float(value)
