"""Reads fields of a network's structs, any of which may be absent or of another kind."""

from __future__ import annotations

from typing import NamedTuple

from ..engine import Engine
from ..tensor import Tensor
from .matlab import Text, Value

_MAX_SETTING = 16  # Values.


def at(value: Value | None, *fields: str) -> Value | None:
    for field in fields:
        value = value.get(field) if isinstance(value, dict) else None
    return value


def elements(value: Value | None) -> list[Value]:
    """Those of a cell or a struct array."""
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def texts_of(value: Value | None) -> list[str]:
    """The strings in a cell, or the rows of a character array."""
    if isinstance(value, Text):
        return [line.replace("\0", " ") for line in value.lines()]
    return [text_of(item) for item in value] if isinstance(value, list) else []


def text_of(value: Value | None) -> str:
    return " ".join(texts_of(value)) if isinstance(value, Text) else ""


class Reader(NamedTuple):
    engine: Engine

    def numbers(self, value: Value | None) -> tuple[float, ...]:
        """The values of a short real array, or none."""
        if not isinstance(value, Tensor) or value.size > _MAX_SETTING or "complex" in value.dtype:
            return ()
        return tuple(map(float, self.engine.read(value).ravel("F").tolist()))
