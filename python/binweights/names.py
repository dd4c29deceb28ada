"""Tensor names: globs over them, their natural order, and what a name may contain."""

import re
from collections.abc import Collection
from fnmatch import translate

from ._core import MAX_NAME_SIZE
from ._core import natural_key as natural_key
from .errors import suggestion

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Glob:
    """A pattern from an option. `*` also matches `/`, and a name always matches itself."""

    def __init__(self, option: str, pattern: str) -> None:
        self.option = option
        self.pattern = pattern
        self.used = False
        self._match = re.compile(translate(pattern)).match

    def matches(self, name: str) -> bool:
        found = name == self.pattern or self._match(name) is not None
        self.used |= found
        return found

    def unused(self, names: Collection[str]) -> str:
        folder = f"{self.pattern.rstrip('/')}/"
        if any(name.startswith(folder) for name in names):
            hint = f" Did you mean {folder + '*'!r}?"
        else:
            hint = suggestion(self.pattern, names) or " `binweights inspect` lists the names."
        return f"{self.option} {self.pattern!r} matches no tensor.{hint}"


def text_problem(text: str) -> str | None:
    """Why `text` cannot be stored, if it cannot."""
    return "contains a NUL or is not valid UTF-8" if _NOT_TEXT.search(text) else None


def name_problem(name: str) -> str | None:
    if not name:
        return "is empty"
    if len(name) > MAX_NAME_SIZE // 4 and len(name.encode(errors="replace")) > MAX_NAME_SIZE:
        return f"is longer than {MAX_NAME_SIZE} bytes"
    return text_problem(name)


def are_plainly_sound(names: list[str]) -> bool:
    """True only if no name has a problem. It is much faster than asking about each."""
    text = "".join(names)
    is_short = max(map(len, names), default=0) <= MAX_NAME_SIZE // 4
    return all(names) and is_short and text.isascii() and "\0" not in text
