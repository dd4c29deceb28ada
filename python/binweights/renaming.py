"""The final names of tensors: from a layout, from rules and from a map, the last winning."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fnmatch import translate
from functools import cache
from typing import NamedTuple

from .errors import suggestion
from .tensor import Tensor
from .wording import some

_STARS = re.compile(r"\*+(?![^\[]*\])")  # Outside brackets.


class Placed(NamedTuple):
    """A tensor of the output, under the name that its layout gave it, if it has one."""

    tensor: Tensor
    origins: tuple[str, ...]  # The names of the source's tensors that it is made of.
    layer: str
    parameter: str = ""  # The end of its name, if a layout gave it that.

    @property
    def is_added(self) -> bool:
        """Whether it holds none of the source's values, and only goes with its origin."""
        return not self.tensor.source_name

    @property
    def names(self) -> tuple[str, ...]:
        """All that it answers to."""
        return (self.tensor.name, *self.origins)


def fill_stars(template: str, pattern: str, names: Sequence[str]) -> str:
    """The template, with what the pattern's stars stand for in the first name that it matches."""
    found = next(filter(None, map(_capturing(pattern).fullmatch, names)), None)
    parts = iter(found.groups() if found else ())
    return re.sub(r"\*", lambda _: next(parts, "*"), template)


@cache
def _capturing(pattern: str) -> re.Pattern[str]:
    first, *rest = (translate(piece)[:-2] for piece in _STARS.split(pattern))
    # As in fnmatch, an inner star never gives back what it took, so matching stays fast.
    inner = "".join(f"(?>(.*?){piece})" for piece in rest[:-1])
    return re.compile(first + inner + (f"(.*){rest[-1]}" if rest else ""), re.DOTALL)


class Renamer:
    """Applies a map whose keys are names in the source, names in the layout, or layers."""

    def __init__(self, names: Mapping[str, str], problems: list[str]) -> None:
        self._map = names
        self._problems = problems
        self._used: set[str] = set()

    def rename(
        self, group: Sequence[Placed], ruled: Sequence[tuple[str, bool] | None]
    ) -> list[str]:
        """The names of the tensors that are made of the same tensors of the source.

        `ruled` has for each the name that a rule gives it, and whether by its own name.
        """
        lead = next((item for item in group if not item.is_added), group[0])
        shared = self._mapped(lead.origins)
        rule = next(rule for item, rule in zip(group, ruled, strict=True) if item is lead)
        if shared is None and rule and not rule[1]:
            shared = rule[0]
        names = []
        for item, rule in zip(group, ruled, strict=True):
            name = self._mapped((item.tensor.name,))
            layer = item.parameter and self._mapped((item.layer, item.layer.replace("/", ".")))
            if name is None and shared is not None:
                name = shared if item is lead else _sibling(shared, lead.parameter, item.parameter)
                if name is None and not item.is_added:
                    self._problems.append(
                        f"{lead.origins[0]!r} becomes {some([i.tensor.name for i in group], 9)}, "
                        "so one new name is not enough. Rename these, or their layer."
                    )
                    shared = None
            if name is None and isinstance(layer, str) and item.parameter:
                name = f"{layer}.{item.parameter}" if layer else item.parameter
            if name is None:
                name = rule[0] if rule and rule[1] else item.tensor.name
            names.append(name)
        return names

    def _mapped(self, keys: Sequence[str]) -> str | None:
        found = {self._map[key]: key for key in keys if key in self._map}
        self._used.update(key for key in keys if key in self._map)
        if len(found) > 1:
            self._problems.append(
                f"--map gives {some(list(found.values()), 9)} different names, "
                "but they become one. Map one of them."
            )
        return next(iter(found), None)

    def check_used(self, offered: Sequence[str]) -> None:
        """`offered` has all the source's names, since a map may cover tensors that are left out."""
        unused = self._map.keys() - self._used - set(offered) if self._map else ()
        for number, key in enumerate(key for key in self._map if key in unused):
            hint = suggestion(key, offered) if number < 20 else ""
            if number < 20 and any(name.startswith(f"{key}/") for name in offered):
                hint = " A whole layer can be mapped only if --layout names its weights."
            self._problems.append(f"--map: {key!r} is no tensor.{hint}")


def _sibling(name: str, parameter: str, other: str) -> str | None:
    """If "bias_ih_l0" is now "rnn.bias_ih_l1", then "bias_hh_l0" is "rnn.bias_hh_l1"."""
    before, found, after = name.rpartition(parameter.partition("_l0")[0])
    return before + other.partition("_l0")[0] + after if found else None
