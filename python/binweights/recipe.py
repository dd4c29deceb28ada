"""Turns a source's descriptions into a plan, without touching values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import index
from typing import TYPE_CHECKING, Any, TypedDict

from . import options as check
from . import steps
from .dtypes import CASTABLE, FLOATS
from .errors import OptionError, listed
from .names import Glob, name_problem
from .sources import Source
from .tensor import Skipped, Tensor

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class RecipeOptions(TypedDict, total=False):
    dtype: DTypeLike | None
    transpose: Mapping[str, Sequence[int]] | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None


class Planner:
    """Applies the options to one source's tensors, which may arrive in several batches."""

    def __init__(self, options: RecipeOptions) -> None:
        self.skipped: list[Skipped] = []
        self._dtype = _dtype_name(options.get("dtype"))
        self._include = _globs("include", options.get("include"))
        self._exclude = _globs("exclude", options.get("exclude"))
        self._transposes = [
            (Glob("--transpose", pattern), _axis_order(pattern, order))
            for pattern, order in check.mapping("transpose", options.get("transpose")).items()
        ]
        self._offered: list[str] = []
        self._names: set[str] = set()
        self._problems: list[str] = []

    def plan(self, source: Source, tensors: Iterable[Tensor], last: bool = True) -> list[Tensor]:
        """The tensors to write. Raises one error for all that is wrong so far."""
        planned = []
        for tensor in tensors:
            self._offered.append(tensor.name)
            reason = self._reason_to_skip(tensor)
            if reason is None:
                planned.append(self._transform(tensor))
                self._claim(tensor.name)
            else:
                self.skipped.append(Skipped(tensor.source_name, reason))
        if last:
            globs = [*self._include, *self._exclude, *(glob for glob, _ in self._transposes)]
            self._problems += [glob.unused(self._offered) for glob in globs if not glob.used]
            if not self._names and not self._problems:
                self._problems.append(_nothing_to_write([*source.skipped, *self.skipped]))
        if self._problems:
            raise OptionError(listed(source.path, self._problems))
        return planned

    def _reason_to_skip(self, tensor: Tensor) -> str | None:
        if not (self._include or self._exclude or tensor.state):
            return None
        # Every glob is tried, so that each one that matches counts as used.
        included = sum(glob.matches(tensor.name) for glob in self._include)
        excluded = sum(glob.matches(tensor.name) for glob in self._exclude)
        if tensor.state:
            return tensor.state
        if excluded:
            return "excluded"
        return "not included" if self._include and not included else None

    def _transform(self, tensor: Tensor) -> Tensor:
        if self._transposes:
            tensor = self._transpose(tensor)
        if self._dtype and tensor.dtype in (FLOATS if self._dtype in FLOATS else CASTABLE):
            tensor = steps.cast(tensor, self._dtype)
        return tensor

    def _transpose(self, tensor: Tensor) -> Tensor:
        found = {order: glob for glob, order in self._transposes if glob.matches(tensor.name)}
        if len(found) > 1:
            patterns = " and ".join(repr(glob.pattern) for glob in found.values())
            self._problems.append(
                f"--transpose {patterns} give {tensor.name!r} different orders. Narrow one of them."
            )
        elif found:
            order, glob = found.popitem()
            if len(order) == len(tensor.shape):
                return steps.transpose(tensor, order)
            self._problems.append(
                f"--transpose {glob.pattern!r} has {len(order)} axes, but {tensor.name!r} has "
                f"shape {list(tensor.shape)}. Narrow the pattern, or list every axis."
            )
        return tensor

    def _claim(self, name: str) -> None:
        problem = "is used twice" if name in self._names else name_problem(name)
        if problem:
            self._problems.append(f"the name {name[:200]!r} {problem}. Rename or exclude it.")
        self._names.add(name)


def _nothing_to_write(skipped: list[Skipped]) -> str:
    if not skipped:
        return "there is no tensor to write. Check that this is the file with the weights."
    reasons = ", ".join(list(dict.fromkeys(item.reason for item in skipped))[:5])
    return (
        f"there is no tensor to write; all was left out ({reasons}). "
        "`binweights inspect` shows what the source holds."
    )


def _globs(option: str, value: object) -> list[Glob]:
    return [Glob(check.flag(option), pattern) for pattern in check.strings(option, value)]


def _dtype_name(dtype: Any) -> str | None:
    if dtype is None:
        return None
    if not isinstance(dtype, str):
        import numpy as np

        with suppress(TypeError):
            dtype = np.dtype(getattr(dtype, "as_numpy_dtype", dtype)).name
    return check.choice("dtype", dtype, CASTABLE)


def _axis_order(pattern: str, value: Any) -> tuple[int, ...]:
    with suppress(TypeError):
        order = tuple(axis + len(value) if axis < 0 else axis for axis in map(index, value))
        if sorted(order) == list(range(len(order))):
            return order
    raise OptionError(
        f"--transpose {pattern!r}: {value!r} is not an order of axes. "
        "List each axis once, counting from 0, as in 3,2,0,1."
    )
