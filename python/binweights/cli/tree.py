"""Tensors as the rows of a tree, which folds what it must to stay readable."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice

from ..tensor import Tensor
from ..text import count, human_size

Row = tuple[str, ...]

_MAX_UNFOLDED = 500  # Tensors.
_MAX_FOLDED_ROWS = 200
_MAX_LEVELS = 12
_NUMBER = re.compile(r"[0-9]+")


class _Group:
    """The tensors whose names start alike. Its items are tensors and groups of two or more."""

    def __init__(
        self, tensors: Sequence[Tensor], mark: str, start: int = 0, level: int = 0
    ) -> None:
        self.tensors = tensors
        first, last = min(t.name for t in tensors), max(t.name for t in tensors)
        while level and (end := first.find(mark, start) + 1) and last.startswith(first[:end]):
            start = end
        self.name = first[:start]
        parts: dict[str, list[Tensor]] = {}
        for tensor in tensors:
            end = tensor.name.find(mark, start) + 1 if level < _MAX_LEVELS else 0
            parts.setdefault(tensor.name[:end] or f"{tensor.name}\0", []).append(tensor)
        self.items = [
            item
            for key, part in parts.items()
            for item in (
                [_Group(part, mark, len(key), level + 1)] if part[1:] and key[-1] != "\0" else part
            )
        ]


def rows(
    tensors: Sequence[Tensor], cells: Callable[[Tensor], Row], fold: bool
) -> tuple[list[Row], bool]:
    """Rows that start with a name, dtype, shape and size; and whether they were folded."""
    root = _Group(tensors, "/" if any("/" in tensor.name for tensor in tensors) else ".")
    if not fold or len(tensors) <= _MAX_UNFOLDED:
        return list(_rows(root, cells, "", 0)), False
    for most in (100, 50, 20, 10, 5, 3, 2, 1):
        found = list(islice(_rows(root, cells, "", most), _MAX_FOLDED_ROWS + 1))
        if len(found) <= _MAX_FOLDED_ROWS:
            break
    return found, True


def _rows(group: _Group, cells: Callable[[Tensor], Row], indent: str, most: int) -> Iterator[Row]:
    """With `most`, a group shows that many items, and only the first of each run of like ones."""
    runs = [[item] for item in group.items]
    if most:
        runs = [list(run) for _, run in groupby(group.items, _pattern)]
    for number, run in enumerate(runs):
        if most and number == most:
            yield _folded(indent, [item for rest in runs[most:] for item in rest], "more")
            return
        for item in run if len(run) < 3 else run[:1]:
            name = indent + item.name
            if isinstance(item, Tensor):
                yield (name, item.dtype, str(list(item.shape)), _size([item]), *cells(item))
            else:
                yield (name, "", count(len(item.tensors), "tensor"), _size(item.tensors))
                yield from _rows(item, cells, indent + "  ", most)
        if len(run) >= 3:
            yield _folded(indent, run[1:], "more like it")


def _tensors(item: Tensor | _Group) -> Sequence[Tensor]:
    return [item] if isinstance(item, Tensor) else item.tensors


def _pattern(item: Tensor | _Group) -> object:
    return [(_NUMBER.sub("", t.name), t.dtype, t.shape, t.role) for t in _tensors(item)]


def _folded(indent: str, items: list[Tensor | _Group], what: str) -> Row:
    tensors = [tensor for item in items for tensor in _tensors(item)]
    label = f"{indent}... {len(items):,} {what}, to {items[-1].name}"
    return (label, "", count(len(tensors), "tensor"), _size(tensors))


def _size(tensors: Sequence[Tensor]) -> str:
    return human_size(sum(tensor.nbytes for tensor in tensors))
