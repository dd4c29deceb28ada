"""What MATLAB's formats share. Each reader builds a tree of values, which `Tree.finish` lists."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import NamedTuple, TypeAlias

from ..dtypes import to_numpy
from ..errors import damaged
from ..files import File
from ..tensor import Shape, Skipped, Tensor, View, column_major
from .source import Source, SourceOptions

MAX_TEXT_BYTES = 16 << 20  # Of one array,
_MAX_TEXT_READ = 64 << 20  # and of all that are read, which only a network's are.
_COMPLEX_PIECE = 1 << 17


class Text(NamedTuple):
    """A character array. `read` gives its characters in column-major order."""

    source_name: str
    rows: int
    read: Callable[[], str]

    def lines(self) -> list[str]:
        text = self.read()
        return [text[row :: self.rows].rstrip(" \0") for row in range(min(self.rows, len(text)))]


Leaf: TypeAlias = Tensor | Text | Skipped
# A struct is a dict. A cell is a list, and so is a struct array unless it has one element.
Value: TypeAlias = "Leaf | list[Value] | dict[str, Value]"
Struct: TypeAlias = "dict[str, Value]"


class Numbers(NamedTuple):
    """Where the real or the imaginary parts of an array lie."""

    file: File
    offset: int
    dtype: str  # As stored, which may be narrower than the array's class.
    big_endian: bool


class Tree:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._variables: Struct = {}
        self._count = self._text_read = 0

    def define(self, name: str, value: Value) -> None:
        self.expect(name, 1, 0)
        if name in self._variables:
            self.source.skip(name, "replaced by a later variable")
        self._variables[name] = value

    def expect(self, name: str, children: int, depth: int) -> None:
        """Check the limits before the children of `name` are read."""
        self._count += children
        self.source.check_count(self._count)
        self.source.check_depth(name, depth)
        self.source.check_length(name)

    def cell(self, name: str, count: int, depth: int, read: Callable[[str], Value]) -> Value:
        """`read` gets the name of each element in turn."""
        self.expect(name, count, depth)
        return [read(f"{name}/{i}") for i in range(count)] or Skipped(name, "empty")

    def struct(
        self, name: str, count: int, fields: list[str], depth: int, read: Callable[[str], Value]
    ) -> Value:
        """`read` gets the name of each field of the first element, then of the second."""
        self.expect(name, max(count, 1) * len(fields), depth)
        if not count or not fields:
            return Skipped(name, "empty")
        self.source.check_length(max(fields, key=len))
        if len(keys := dict.fromkeys(fields)) < len(fields):
            keys = {}
            for field in fields:  # Old releases cut long names short, which can make two alike.
                keys[f"{field}#{len(keys)}" if field in keys else field] = None
        if count == 1:
            return {key: read(f"{name}/{key}") for key in keys}
        return [{key: read(f"{name}/{i}/{key}") for key in keys} for i in range(count)]

    def text(self, name: str, rows: int, size: int, read: Callable[[], str]) -> Value:
        def counted() -> str:
            self._text_read += size
            if self._text_read > _MAX_TEXT_READ:
                raise self.source.too_large(
                    "its network has too many bytes of text", _MAX_TEXT_READ
                )
            return read()

        return Text(name, rows, counted) if size <= MAX_TEXT_BYTES else Skipped(name, "text")

    def numbers(
        self, name: str, dtype: str, shape: Shape, real: Numbers, imaginary: Numbers | None = None
    ) -> Tensor | Skipped:
        """A column-major array of the class `dtype`."""
        if imaginary is not None:
            if dtype not in ("float32", "float64"):
                return Skipped(name, "complex integers")
            dtype = "complex64" if dtype == "float32" else "complex128"
            pieces = _interleaved(real, imaginary, dtype, prod(shape))
            real = Numbers(*self.source.spool.append(pieces, self.source.path), dtype, False)
        if 0 in shape:
            return Tensor(name, name, dtype, shape, ())
        strides = column_major(shape, real.dtype)
        view = View(*real[:3], (0,) * len(shape), shape, strides, real.big_endian)
        return Tensor(name, name, dtype, shape, (view,))

    def finish(self, options: SourceOptions) -> None:
        variables, self._variables = self._variables, {}  # Each text refers back to this tree.
        names = set()
        for leaf in leaves(variables):
            if isinstance(leaf, Tensor):
                if leaf.name in names:
                    raise damaged(self.source.path, f"two of its arrays are called {leaf.name!r}")
                names.add(leaf.name)
                self.source.tensors.append(leaf)  # `expect` has counted it.
            else:
                self.source.skip(
                    leaf.source_name, "text" if isinstance(leaf, Text) else leaf.reason
                )
        self.source.sort()
        if not options.get("verbatim"):
            from .matconvnet import interpret

            interpret(self.source, variables)


def leaves(value: Value | None) -> list[Leaf]:
    return _gather(() if value is None else (value,), [])


def _gather(values: Iterable[Value], found: list[Leaf]) -> list[Leaf]:
    for value in values:
        if isinstance(value, tuple):
            found.append(value)
        else:
            _gather(value.values() if isinstance(value, dict) else value, found)
    return found


def decode_name(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="backslashreplace")


def _interleaved(real: Numbers, imaginary: Numbers, dtype: str, count: int) -> Iterator[bytes]:
    import numpy as np

    for first in range(0, count, _COMPLEX_PIECE):
        values = np.empty(min(_COMPLEX_PIECE, count - first), to_numpy(dtype))
        for part, half in ((real, values.real), (imaginary, values.imag)):
            stored = to_numpy(part.dtype).newbyteorder(">" if part.big_endian else "<")
            data = part.file.read(
                part.offset + first * stored.itemsize, half.size * stored.itemsize
            )
            half[:] = np.frombuffer(data, stored)
        yield values.tobytes()
