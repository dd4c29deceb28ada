"""MATLAB's v5 format, which `save -v6` and `save -v7` write."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import NamedTuple

from ..dtypes import ITEM_SIZE, to_numpy
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import Array, Shape, Tensor, View, column_major
from .source import Source, SourceOptions

_MATRIX, _COMPRESSED = 14, 15
_CELL, _STRUCT, _OBJECT, _OPAQUE = 1, 2, 3, 17
_LOGICAL, _COMPLEX = 0x200, 0x800
# fmt: off
_STORAGE = {1: "int8", 2: "uint8", 3: "int16", 4: "uint16", 5: "int32", 6: "uint32",
            7: "float32", 9: "float64", 12: "int64", 13: "uint64"}
_CLASSES = {6: "float64", 7: "float32", 8: "int8", 9: "uint8", 10: "int16", 11: "uint16",
            12: "int32", 13: "uint32", 14: "int64", 15: "uint64"}
# fmt: on
_NOT_NUMERIC = {4: "text", 5: "sparse matrix", 16: "function", _OPAQUE: "object"}
_MAX_HEADER_BYTES = 1 << 20  # Of a name, a list of dimensions or a list of fields.
_COMPLEX_PIECE = 1 << 17


class _Element(NamedTuple):
    kind: int
    offset: int
    size: int


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "MATLAB v5"
    order = "<" if file.read(126, 2) == b"IM" else ">"
    walker = _Walker(source, file, order)
    for element in walker.elements(_Element(0, 128, file.size - 128)):
        if element.kind == _COMPRESSED:
            inflated, start = source.spool.append(_inflate(file, element, order), file.path)
            inner = _Walker(source, inflated, order)
            inner.matrix(next(inner.elements(_Element(0, start, inflated.size - start))), None, 0)
        else:
            walker.matrix(element, None, 0)
    source.sort()


def _inflate(file: File, element: _Element, order: str) -> Iterator[bytes]:
    """One variable, which must come to exactly the size that its own tag declares."""
    from .inflate import inflate

    what = f"the variable at byte {element.offset - 8:,}"
    head = b""
    size = declared = 0
    for piece in inflate(file, element.offset, element.size, what):
        size += len(piece)
        head += piece[: 8 - len(head)]
        declared = 8 + (struct.unpack(f"{order}II", head)[1] if len(head) == 8 else 0)
        if size > declared + 7:
            break
        yield piece
    if not 8 <= declared <= size <= declared + 7:
        raise damaged(file.path, f"{what} does not have the size that it declares")


class _Walker:
    def __init__(self, source: Source, file: File, order: str) -> None:
        self._source = source
        self._file = file
        self._order = order
        self._tag = struct.Struct(f"{order}II").unpack

    def elements(self, parent: _Element) -> Iterator[_Element]:
        offset, end = parent.offset, parent.offset + parent.size
        while offset < end:
            kind, size = self._tag(self._file.read(offset, 8, "an element"))
            if kind >> 16:  # Up to four bytes share their tag.
                element, step = _Element(kind & 0xFFFF, offset + 4, kind >> 16), 8
            else:
                element = _Element(kind, offset + 8, size)
                step = 8 + size + (0 if kind == _COMPRESSED else -size % 8)
            self._file.require(element.offset, element.size, "a variable")
            if element.offset + element.size > min(end, offset + step):
                raise damaged(self._file.path, "an element is larger than what holds it")
            yield element
            offset += step

    def matrix(self, element: _Element, name: str | None, depth: int) -> None:
        """Describe an array and all within it. A top-level one, with no `name`, names itself."""
        if element.kind != _MATRIX:
            raise damaged(self._file.path, f"an element of type {element.kind} stands for an array")
        if element.size == 0:
            if name is not None:
                self._source.add(Tensor(name, name, "float64", (0, 0), ()))
            return
        parts = self.elements(element)
        flags = (self._integers(parts, "I") or (0,))[0]
        kind = flags & 0xFF
        shape = () if kind == _OPAQUE else self._integers(parts, "i")
        own_name = self._bytes(parts).decode(errors="backslashreplace")
        if name is None and not own_name:
            return  # The private data of objects and function handles.
        name = own_name if name is None else name
        self._source.check_depth(name, depth)
        if kind in _NOT_NUMERIC:
            self._source.skip(name, _NOT_NUMERIC[kind])
        elif kind in _CLASSES:
            self._source.add(self._numbers(name, flags, shape, parts))
        elif kind in (_CELL, _STRUCT, _OBJECT):
            children = self._children(name, kind, self._source.check_shape(name, shape), parts)
            for child in children:
                self.matrix(self._next(parts), child, depth + 1)
            if not children:
                self._source.skip(name, "empty")
        else:
            raise damaged(self._file.path, f"{name!r} has the unknown class {kind}")

    def _children(self, name: str, kind: int, count: int, parts: Iterator[_Element]) -> list[str]:
        if kind == _CELL:
            self._source.check_count(count)
            return [f"{name}/{i}" for i in range(count)]
        if kind == _OBJECT:
            self._bytes(parts)  # Its class name; the rest is a struct.
        width = max((*self._integers(parts, "i"), 1))
        block = self._bytes(parts)
        fields = [
            block[i : i + width].partition(b"\0")[0].decode(errors="backslashreplace")
            for i in range(0, len(block), width)
        ]
        self._source.check_count(count * len(fields))
        if count == 1 or not fields:
            return [f"{name}/{field}" for field in fields]
        return [f"{name}/{i}/{field}" for i in range(count) for field in fields]

    def _numbers(self, name: str, flags: int, shape: Shape, parts: Iterator[_Element]) -> Tensor:
        dtype = "bool" if flags & _LOGICAL else _CLASSES[flags & 0xFF]
        if self._source.check_shape(name, shape) == 0 and not flags & _COMPLEX:
            return Tensor(name, name, dtype, shape, ())
        real = self._view(name, shape, self._next(parts))
        if not flags & _COMPLEX:
            return Tensor(name, name, dtype, shape, (real,))
        if dtype in ("int64", "uint64"):
            raise SourceError(
                f"{self._file.path}: no dtype holds the complex {dtype} values of {name!r}. "
                "Save its real and imaginary parts separately."
            )
        imaginary = self._view(name, shape, self._next(parts))
        dtype = "complex64" if dtype == "float32" else "complex128"
        count = prod(shape)
        join = partial(self._interleave, real, imaginary, dtype)
        pieces = (join(i, min(_COMPLEX_PIECE, count - i)) for i in range(0, count, _COMPLEX_PIECE))
        file, offset = self._source.spool.append((p.data for p in pieces), self._file.path)
        view = View(file, offset, dtype, real.start, shape, column_major(shape, dtype))
        return Tensor(name, name, dtype, shape, (view,))

    def _interleave(self, real: View, imaginary: View, dtype: str, first: int, count: int) -> Array:
        import numpy as np

        values = np.empty(count, to_numpy(dtype))
        for view, half in ((real, values.real), (imaginary, values.imag)):
            stored = to_numpy(view.dtype).newbyteorder(">" if view.big_endian else "<")
            data = self._file.read(view.offset + first * stored.itemsize, count * stored.itemsize)
            half[:] = np.frombuffer(data, stored)
        return values.view(np.uint8)

    def _view(self, name: str, shape: Shape, data: _Element) -> View:
        dtype = _STORAGE.get(data.kind)
        if dtype is None or data.size != prod(shape) * ITEM_SIZE[dtype]:
            raise damaged(self._file.path, f"the data of {name!r} does not fit {list(shape)}")
        strides = column_major(shape, dtype)
        start = (0,) * len(shape)
        return View(self._file, data.offset, dtype, start, shape, strides, self._order == ">")

    def _next(self, parts: Iterator[_Element]) -> _Element:
        element = next(parts, None)
        if element is None:
            raise damaged(self._file.path, "an array lacks one of its parts")
        return element

    def _bytes(self, parts: Iterator[_Element]) -> bytes:
        element = self._next(parts)
        if element.size > _MAX_HEADER_BYTES:
            raise self._source.too_large("an array's header has too many bytes", _MAX_HEADER_BYTES)
        return self._file.read(element.offset, element.size)

    def _integers(self, parts: Iterator[_Element], code: str) -> tuple[int, ...]:
        data = self._bytes(parts)
        return struct.unpack_from(f"{self._order}{len(data) // 4}{code}", data)
