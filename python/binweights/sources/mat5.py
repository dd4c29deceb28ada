"""MATLAB's v5 format, which `save -v6` and `save -v7` write."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple

from ..dtypes import ITEM_SIZE
from ..errors import damaged
from ..files import File
from ..tensor import Shape, Skipped, Tensor
from .matlab import Numbers, Tree, Value, decode_name
from .source import Source, SourceOptions
from .wire import Window

_MATRIX, _COMPRESSED = 14, 15
_CELL, _STRUCT, _OBJECT, _CHAR, _OPAQUE = 1, 2, 3, 4, 17
_LOGICAL, _COMPLEX = 0x200, 0x800
# fmt: off
_STORAGE = {1: "int8", 2: "uint8", 3: "int16", 4: "uint16", 5: "int32", 6: "uint32",
            7: "float32", 9: "float64", 12: "int64", 13: "uint64"}
_CLASSES = {6: "float64", 7: "float32", 8: "int8", 9: "uint8", 10: "int16", 11: "uint16",
            12: "int32", 13: "uint32", 14: "int64", 15: "uint64"}
# fmt: on
_ENCODINGS = {1: "latin-1", 2: "latin-1", 4: "utf-16-{}", 17: "utf-16-{}", 18: "utf-32-{}"}
_NOT_NUMERIC = {5: "sparse matrix", 16: "function", _OPAQUE: "object"}
_MAX_HEADER_BYTES = 1 << 20  # Of a name, a list of dimensions or a list of fields.
_USUAL_HEADER_BYTES = 160  # Enough for eight axes and MATLAB's longest name.
_USUAL_TAGS = [6, 8, 5]  # The type and size of an array's flags, and the type of its shape.
_SHORT_NAMES = {length << 16 | 1 for length in range(1, 5)}  # Tags that hold the name too.
_MOST_PATTERNS = 4096
_MOST_PATTERN_BYTES = 4096
_UNUSUAL = None, "", 0

_Form = tuple[bytes, int]  # An array's bytes before its name, and how many come after that.
_Make = Callable[[str, int, int, int], Value]  # From a name, a body's start and end, and a depth.
# All that came before an array's body. Another with the same bytes and size is made the same way.
_Pattern = tuple[bytes, _Make]


class _Element(NamedTuple):
    kind: int
    offset: int
    size: int
    tag: int  # Where that is.


_NOTHING = _Element(2, 0, 0, 0)


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "MATLAB v5"
    order = "<" if file.read(126, 2) == b"IM" else ">"
    tree = Tree(source)
    walker = _Walker(tree, file, order)
    elements: list[_Element] = []
    for element in walker.elements(128, file.size):
        if element.kind not in (_MATRIX, _COMPRESSED):
            raise damaged(file.path, f"there is no variable at byte {element.tag:,}")
        elements.append(element)
        source.check_count(len(elements))
    places = {}
    if streams := {offset: size for kind, offset, size, _ in elements if kind == _COMPRESSED}:
        from .mat5_inflate import inflate_variables

        source.format = "MATLAB v7"
        places = inflate_variables(source, file, streams, order)
    # Many variables may share a file, and so its walker's window. Its last size counts.
    files = {inflated.fd: inflated for inflated in sorted({place[0] for place in places.values()})}
    walkers = {fd: _Walker(tree, inflated, order) for fd, inflated in files.items()}
    for kind, offset, size, _ in elements:
        if kind == _MATRIX:
            walker.variable(kind, offset, size)
        else:
            inflated, start, end = places[offset]
            walkers[inflated.fd].inflated_variable(start, end)
    for finished in (walker, *walkers.values()):
        finished.forget()
    tree.finish(options)


def _moved(like: Tensor, name: str, body: int, *_: int) -> Tensor:
    views = (like.views[0]._replace(offset=body),) if like.views else ()
    return like._replace(name=name, source_name=name, views=views)


class _Walker:
    def __init__(self, tree: Tree, file: File, order: str) -> None:
        self._tree = tree
        self._file = file
        self._order = order
        self._tag = struct.Struct(f"{order}II").unpack_from
        self._first_tags = struct.Struct(f"{order}II8xII").unpack_from
        self._read = Window(file).read
        self._children: dict[int, _Pattern] = {}  # By size.
        self._variables: dict[_Form | None, _Pattern] = {}  # From where the name ends.

    def elements(self, offset: int, end: int) -> Iterator[_Element]:
        while (tag := offset) < end:
            kind, size = self._tag(self._read(offset, offset + 8))
            if kind >> 16:  # Up to four bytes share their tag.
                kind, start, size, step = kind & 0xFFFF, offset + 4, kind >> 16, 8
            else:
                start, step = offset + 8, 8 + size + (0 if kind == _COMPRESSED else -size % 8)
            offset += step
            if start + size > end or start + size > offset:
                self._file.require(start, size, "a variable")
                raise damaged(self._file.path, "an element is larger than what holds it")
            yield tuple.__new__(_Element, (kind, start, size, tag))  # Three times as fast.

    def variable(self, kind: int, offset: int, size: int) -> None:
        if size == 0:
            return
        end = offset + size
        head = self._read(offset, min(end, offset + _USUAL_HEADER_BYTES))
        form, name, after = self._split(head, size) if kind == _MATRIX else _UNUSUAL
        if name and (known := self._variables.get(form)) and head.startswith(known[0], after):
            self._tree.define(name, known[1](name, offset + after + len(known[0]), end, 0))
            return
        parts = self._parts(kind, offset, end)
        flags, shape, name = self._header(parts)
        if name:
            make, body = self._maker(name, flags, shape, parts)
            if form:
                self._remember(self._variables, form, make, offset + after, body)
            self._tree.define(name, make(name, body or end, end, 0))
        elif _CLASSES.get(flags & 0xFF) != "uint8":  # The private data of objects has none.
            raise damaged(self._file.path, "a variable has no name")

    def inflated_variable(self, start: int, end: int) -> None:
        kind, size = self._tag(self._read(start, start + 8))
        self.variable(kind, start + 8, min(size, end - start - 8))

    def forget(self) -> None:
        """Patterns refer to the walker, so they would keep the tree until cycles are collected."""
        self._children.clear()
        self._variables.clear()

    def _split(self, head: bytes, size: int) -> tuple[_Form | None, str, int]:
        """The form and name of an array that starts in the usual way, and where its name ends."""
        try:
            *usual, shape_size = self._first_tags(head)
            kind, length = self._tag(head, at := 24 + (shape_size + 7 & ~7))
        except struct.error:
            return _UNUSUAL
        if usual != _USUAL_TAGS:
            return _UNUSUAL
        if kind in _SHORT_NAMES:
            first, after, length = at + 4, at + 8, kind >> 16
        elif kind == 1:
            first, after = at + 8, at + 8 + (length + 7 & ~7)
        else:
            return _UNUSUAL
        return (head[:at], size - after), decode_name(head[first : first + length]), after

    def _child(self, siblings: Iterator[_Element], depth: int, name: str) -> Value:
        kind, offset, size, _ = self._next(siblings)
        if kind == _MATRIX and (known := self._children.get(size)):
            head, make = known
            if self._read(offset, body := offset + len(head)) == head:
                return make(name, body, offset + size, depth)
        parts = self._parts(kind, offset, end := offset + size)
        if size == 0:
            return Tensor(name, name, "float64", (0, 0), ())
        make, body = self._maker(name, *self._header(parts)[:2], parts)
        self._remember(self._children, size, make, offset, body)
        return make(name, body or end, end, depth)

    def _remember(
        self, patterns: dict[Any, _Pattern], key: object, make: _Make, start: int, body: int
    ) -> None:
        if start < body <= start + _MOST_PATTERN_BYTES:
            if len(patterns) == _MOST_PATTERNS:
                patterns.clear()
            patterns[key] = self._read(start, body), make

    def _parts(self, kind: int, offset: int, end: int) -> Iterator[_Element]:
        if kind != _MATRIX:
            raise damaged(self._file.path, f"an element of type {kind} stands for an array")
        return self.elements(offset, end)

    def _header(self, parts: Iterator[_Element]) -> tuple[int, Shape, str]:
        flags = (self._integers(parts) or (0,))[0]
        shape = () if flags & 0xFF == _OPAQUE else self._integers(parts)
        return flags, shape, decode_name(self._bytes(parts))

    def _maker(
        self, name: str, flags: int, shape: Shape, parts: Iterator[_Element]
    ) -> tuple[_Make, int]:
        """How to make an array's value, and where its body starts; 0 if that sets no pattern."""
        kind, tree = flags & 0xFF, self._tree
        if kind in _NOT_NUMERIC:
            return lambda name, *_: Skipped(name, _NOT_NUMERIC[kind]), 0
        count = tree.source.check_shape(name, shape)
        if kind in (_CELL, _STRUCT, _OBJECT):
            if kind == _OBJECT:
                self._bytes(parts)  # Its class name; the rest is a struct.
            fields = None if kind == _CELL else self._fields(parts)
            return partial(self._container, count, fields), next(parts, _NOTHING).tag
        make: _Make
        if kind in _CLASSES:
            dtype = "bool" if flags & _LOGICAL else _CLASSES[kind]
            real = self._numbers(name, shape, parts)
            imaginary = self._numbers(name, shape, parts) if flags & _COMPLEX else None
            value = tree.numbers(name, dtype, shape, real, imaginary)
            if isinstance(value, Tensor) and not imaginary:
                make, body = partial(_moved, value), real.offset
            else:
                make, body = lambda *_: value, 0
        elif kind == _CHAR:
            data = next(parts, _NOTHING)
            make, body = partial(self._text, (*shape, 1)[0], data.kind, data.size), data.offset
        else:
            raise damaged(self._file.path, f"{name!r} has the unknown class {kind}")
        self._expect_end(name, parts)
        return make, body

    def _fields(self, parts: Iterator[_Element]) -> list[str]:
        width = max((*self._integers(parts), 1))
        block = self._bytes(parts)
        return [decode_name(block[i : i + width]) for i in range(0, len(block), width)]

    def _container(
        self, count: int, fields: list[str] | None, name: str, body: int, end: int, depth: int
    ) -> Value:
        """A struct, or a cell if `fields` is None."""
        child = partial(self._child, children := self.elements(body, end), depth + 1)
        if fields is None:
            value = self._tree.cell(name, count, depth, child)
        else:
            value = self._tree.struct(name, count, fields, depth, child)
        self._expect_end(name, children)
        return value

    def _expect_end(self, name: str, parts: Iterator[_Element]) -> None:
        if next(parts, None) is not None:
            raise damaged(self._file.path, f"{name!r} holds more than its header says")

    def _text(self, rows: int, kind: int, size: int, name: str, body: int, *_: int) -> Value:
        return self._tree.text(name, rows, size, partial(self._characters, kind, body, size))

    def _numbers(self, name: str, shape: Shape, parts: Iterator[_Element]) -> Numbers:
        data = next(parts, _NOTHING)  # An empty array may have none.
        dtype = _STORAGE.get(data.kind)
        if dtype is None or data.size != prod(shape) * ITEM_SIZE[dtype]:
            raise damaged(self._file.path, f"the data of {name!r} does not fit {list(shape)}")
        return Numbers(self._file, data.offset, dtype, self._order == ">")

    def _characters(self, kind: int, offset: int, size: int) -> str:
        encoding = _ENCODINGS.get(kind, "utf-8").format("le" if self._order == "<" else "be")
        return self._read(offset, offset + size).decode(encoding, "replace")

    def _next(self, parts: Iterator[_Element]) -> _Element:
        element = next(parts, None)
        if element is None:
            raise damaged(self._file.path, "an array lacks one of its parts")
        return element

    def _bytes(self, parts: Iterator[_Element]) -> bytes:
        _, offset, size, _ = self._next(parts)
        if size > _MAX_HEADER_BYTES:
            raise self._tree.source.too_large("an array's header is too long", _MAX_HEADER_BYTES)
        return self._read(offset, offset + size)

    def _integers(self, parts: Iterator[_Element]) -> tuple[int, ...]:
        data = self._bytes(parts)
        return struct.unpack_from(f"{self._order}{len(data) // 4}i", data)
