"""MATLAB's v5 format, which `save -v6` and `save -v7` write."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import partial
from math import prod
from operator import itemgetter
from typing import NamedTuple

from ..dtypes import ITEM_SIZE
from ..errors import damaged
from ..files import File
from ..tensor import Shape, Skipped, Tensor
from .expansion import Expansion, Place, Store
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
_THREAD_BYTES = 1 << 20  # A compressed variable of this size is worth a thread.


class _Element(NamedTuple):
    kind: int
    offset: int
    size: int


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "MATLAB v5"
    order = "<" if file.read(126, 2) == b"IM" else ">"
    tree = Tree(source)
    walker = _Walker(tree, file, order)
    elements: list[_Element] = []
    for element in walker.elements(_Element(0, 128, file.size - 128)):
        source.check_count(len(elements))
        if element.kind not in (_MATRIX, _COMPRESSED):
            raise damaged(file.path, f"there is no variable at byte {element.offset - 8:,}")
        elements.append(element)
    compressed = [element for element in elements if element.kind == _COMPRESSED]
    places = _inflate_all(source, file, compressed, order) if compressed else {}
    # Many variables may share a file, and so its walker's window.
    files = {inflated.fd: inflated for inflated, _ in sorted(places.values(), key=itemgetter(1))}
    walkers = {fd: _Walker(tree, inflated, order) for fd, inflated in files.items()}
    for element in elements:
        if element.kind == _MATRIX:
            walker.variable(element)
        else:
            inflated, start = places[element]
            walkers[inflated.fd].inflated_variable(start, inflated.size)
    tree.finish(options)


def _inflate_all(
    source: Source, file: File, elements: list[_Element], order: str
) -> dict[_Element, Place]:
    from .inflate import inflate

    source.format = "MATLAB v7"
    expansion = Expansion(source, file.size)

    def pieces(element: _Element) -> Iterator[bytes]:
        """One variable, which must come to the size that its own tag declares."""
        what = f"the variable at byte {element.offset - 8:,}"
        head = b""
        size = declared = 0
        threads = expansion.threads_for(element.size)
        for piece in inflate(file, element.offset, element.size, what, threads):
            size += len(piece)
            if not declared and len(head := head + piece[:8]) >= 8:
                declared = 8 + struct.unpack_from(f"{order}II", head)[1]
                expansion.claim(declared, what)
            if size > declared + 7:
                break
            yield piece
        # Octave declares four bytes too many for a character matrix of three or four.
        if size < 8 or not -4 <= size - declared <= 7:
            raise damaged(file.path, f"{what} does not have the size that it declares")

    def job(element: _Element, store: Store) -> Place:
        return store(pieces(element))

    large = [element for element in elements if element.size >= _THREAD_BYTES]
    places = dict(zip(large, expansion.run([partial(job, e) for e in large]), strict=True))
    return {e: places.get(e) or source.spool.append(pieces(e), file.path) for e in elements}


class _Walker:
    def __init__(self, tree: Tree, file: File, order: str) -> None:
        self._tree = tree
        self._file = file
        self._order = order
        self._tag = struct.Struct(f"{order}II").unpack
        self._read = Window(file).read
        # By an element's size, the last real array in a cell or struct, and all that came before
        # its values. Another with the same bytes there differs only in where its values lie.
        self._known: dict[int, tuple[bytes, Tensor]] = {}

    def elements(self, parent: _Element) -> Iterator[_Element]:
        offset, end = parent.offset, parent.offset + parent.size
        while offset < end:
            kind, size = self._tag(self._read(offset, offset + 8))
            if kind >> 16:  # Up to four bytes share their tag.
                kind, start, size, step = kind & 0xFFFF, offset + 4, kind >> 16, 8
            else:
                start, step = offset + 8, 8 + size + (0 if kind == _COMPRESSED else -size % 8)
            offset += step
            if start + size > end or start + size > offset:
                self._file.require(start, size, "a variable")
                raise damaged(self._file.path, "an element is larger than what holds it")
            yield tuple.__new__(_Element, (kind, start, size))  # Three times as fast.

    def variable(self, element: _Element) -> None:
        if element.size:
            parts = self._parts(element)
            flags, shape, name = self._header(parts)
            if name:
                self._tree.define(name, self._content(name, flags, shape, parts, 0))
            elif _CLASSES.get(flags & 0xFF) != "uint8":  # The private data of objects has none.
                raise damaged(self._file.path, "a variable has no name")

    def inflated_variable(self, start: int, end: int) -> None:
        kind, size = self._tag(self._read(start, start + 8))
        self.variable(_Element(kind, start + 8, min(size, end - start - 8)))

    def _child(self, siblings: Iterator[_Element], depth: int, name: str) -> Value:
        element = self._next(siblings)
        kind, offset, size = element
        if kind == _MATRIX and (known := self._known.get(size)):
            header, like = known
            if self._read(offset, start := offset + len(header)) == header:
                views = (like.views[0]._replace(offset=start),)
                return like._replace(name=name, source_name=name, views=views)
        parts = self._parts(element)
        if size == 0:
            return Tensor(name, name, "float64", (0, 0), ())
        flags, shape, _ = self._header(parts)
        value = self._content(name, flags, shape, parts, depth)
        if isinstance(value, Tensor) and value.views and not flags & _COMPLEX:
            self._known[element.size] = self._read(element.offset, value.views[0].offset), value
        return value

    def _parts(self, element: _Element) -> Iterator[_Element]:
        if element.kind != _MATRIX:
            raise damaged(self._file.path, f"an element of type {element.kind} stands for an array")
        return self.elements(element)

    def _header(self, parts: Iterator[_Element]) -> tuple[int, Shape, str]:
        flags = (self._integers(parts) or (0,))[0]
        shape = () if flags & 0xFF == _OPAQUE else self._integers(parts)
        return flags, shape, decode_name(self._bytes(parts))

    def _content(
        self, name: str, flags: int, shape: Shape, parts: Iterator[_Element], depth: int
    ) -> Value:
        kind, tree = flags & 0xFF, self._tree
        if kind in _NOT_NUMERIC:
            return Skipped(name, _NOT_NUMERIC[kind])
        count = tree.source.check_shape(name, shape)
        child = partial(self._child, parts, depth + 1)
        value: Value
        if kind in _CLASSES:
            dtype = "bool" if flags & _LOGICAL else _CLASSES[kind]
            real = self._numbers(name, shape, parts)
            imaginary = self._numbers(name, shape, parts) if flags & _COMPLEX else None
            value = tree.numbers(name, dtype, shape, real, imaginary)
        elif kind == _CHAR:
            data = next(parts, _Element(0, 0, 0))
            value = tree.text(name, (*shape, 1)[0], data.size, partial(self._characters, data))
        elif kind == _CELL:
            value = tree.cell(name, count, depth, child)
        elif kind in (_STRUCT, _OBJECT):
            if kind == _OBJECT:
                self._bytes(parts)  # Its class name; the rest is a struct.
            width = max((*self._integers(parts), 1))
            block = self._bytes(parts)
            fields = [decode_name(block[i : i + width]) for i in range(0, len(block), width)]
            value = tree.struct(name, count, fields, depth, child)
        else:
            raise damaged(self._file.path, f"{name!r} has the unknown class {kind}")
        if next(parts, None) is not None:
            raise damaged(self._file.path, f"{name!r} holds more than its header says")
        return value

    def _numbers(self, name: str, shape: Shape, parts: Iterator[_Element]) -> Numbers:
        data = next(parts, _Element(2, 0, 0))  # An empty array may have none.
        dtype = _STORAGE.get(data.kind)
        if dtype is None or data.size != prod(shape) * ITEM_SIZE[dtype]:
            raise damaged(self._file.path, f"the data of {name!r} does not fit {list(shape)}")
        return Numbers(self._file, data.offset, dtype, self._order == ">")

    def _characters(self, data: _Element) -> str:
        encoding = _ENCODINGS.get(data.kind, "utf-8").format("le" if self._order == "<" else "be")
        return self._read(data.offset, data.offset + data.size).decode(encoding, "replace")

    def _next(self, parts: Iterator[_Element]) -> _Element:
        element = next(parts, None)
        if element is None:
            raise damaged(self._file.path, "an array lacks one of its parts")
        return element

    def _bytes(self, parts: Iterator[_Element]) -> bytes:
        _, offset, size = self._next(parts)
        if size > _MAX_HEADER_BYTES:
            raise self._tree.source.too_large("an array's header is too long", _MAX_HEADER_BYTES)
        return self._read(offset, offset + size)

    def _integers(self, parts: Iterator[_Element]) -> tuple[int, ...]:
        data = self._bytes(parts)
        return struct.unpack_from(f"{self._order}{len(data) // 4}i", data)
