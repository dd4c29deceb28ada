"""Octave's text format, which its `save` writes by default, whatever the file is called."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from functools import partial
from math import prod

from .._core.codecs import parse_doubles
from ..dtypes import INTEGERS, ITEM_SIZE
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import Shape, Skipped, Tensor, column_major, stored
from .expansion import Expansion
from .matlab import Struct, Tree, Value, decode_name
from .source import Source, SourceOptions

_BLOCK_BYTES = 256 << 10
_MAX_LINE_BYTES = 1 << 20  # Of a keyword or a number. A row of numbers may be longer.
_KEYWORD = re.compile(rb"[#%] *(\w+):(.*)").fullmatch
_COMMENT = re.compile(rb"[#%]").search
_SEPARATORS = bytes.maketrans(b"(,)\t\r\n", b"      ")
_DTYPES = {"": "float64", "float": "float32", "complex": "complex128", "float complex": "complex64"}
_DTYPES |= {name: name for name in (*INTEGERS, "bool")}
_CODES = {"float64": "d", "float32": "f", "complex128": "d", "complex64": "f", "bool": "B"}
_CODES |= dict(zip(INTEGERS, "bBhHiIqQ", strict=True))
_NUMERIC = re.compile(r"(.*?) ?(diagonal matrix|matrix|scalar|(?<=^bool))").fullmatch


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "Octave text"
    tree = Tree(source)
    parser = _Parser(tree, file)
    while (name := parser.next_name()) is not None:
        tree.define(name, parser.value(name, 0))
    tree.finish(options)


class _Scanner:
    """The file as lines that start with a comment sign, and the data between them."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._block = b""
        self._position = 0  # In the block.
        self._end = 0  # Of the block, in the file.

    def _more(self) -> bool:
        data = self._file.read(self._end, min(_BLOCK_BYTES, self._file.size - self._end))
        self._block, self._position = self._block[self._position :] + data, 0
        self._end += len(data)
        return bool(data)

    def line(self) -> bytes:
        while (end := self._block.find(b"\n", self._position)) < 0:
            if len(self._block) - self._position > _MAX_LINE_BYTES:
                raise damaged(self._file.path, "a line is too long")
            if not self._more():
                raise damaged(self._file.path, "it is cut off")
        line, self._position = self._block[self._position : end], end + 1
        return line.removesuffix(b"\r")

    def data(self) -> Iterator[bytes]:
        """What comes before the next comment sign, in pieces."""
        while not (found := _COMMENT(self._block, self._position)):
            yield self._block[self._position :]
            self._position = len(self._block)
            if not self._more():
                return
        yield self._block[self._position : found.start()]
        self._position = found.start()

    def keyword(self) -> tuple[bytes, bytes] | None:
        """Pass over all else, to the next line such as "# rows: 3"."""
        while True:
            for _ in self.data():
                pass
            if self._position == len(self._block):
                return None
            if found := _KEYWORD(self.line()):
                return found[1], found[2].strip()


class _Parser:
    def __init__(self, tree: Tree, file: File) -> None:
        self._tree = tree
        self._path = file.path
        self._scanner = _Scanner(file)
        self._expansion = Expansion(tree.source, file.size)
        self._waiting: tuple[bytes, bytes] | None = None  # A keyword that was read too early.

    def next_name(self) -> str | None:
        while keyword := self._keyword():
            if keyword[0] == b"name":
                return decode_name(keyword[1])
            if keyword[0] == b"type":
                raise damaged(self._path, "a variable has no name")
        return None

    def value(self, name: str, depth: int) -> Value:
        kind = decode_name(self._field(name, b"type")[1]).removeprefix("global ")
        kind = kind.removeprefix("null_")
        if (numeric := _NUMERIC(kind)) and numeric[1] in _DTYPES:
            return self._numeric(name, _DTYPES[numeric[1]], numeric[2])
        if kind in ("string", "sq_string"):
            return self._string(name)
        if kind == "cell":
            count = prod(self._shape(name)[0])
            return self._tree.cell(name, count, depth, partial(self._element, depth))
        if kind in ("scalar struct", "struct"):
            return self._struct(name, kind == "struct", depth)
        if kind in ("range", "double_range"):
            return self._range(name)
        while (keyword := self._keyword()) and keyword[0] != b"name":
            if keyword[0] == b"length":  # Functions and objects hold variables of their own.
                count = self._whole(name, keyword[1])
                self._tree.cell(name, count, depth, partial(self._element, depth))
        self._waiting = keyword
        return Skipped(name, kind[:40])

    def _element(self, depth: int, name: str) -> Value:
        self._field(name, b"name")
        return self.value(name, depth + 1)

    def _struct(self, name: str, is_array: bool, depth: int) -> Value:
        count = prod(self._shape(name)[0])
        length = self._number(name, b"length")
        self._tree.expect(name, length, depth)
        rows: dict[int, Struct] = {}
        for _ in range(length):
            field = decode_name(self._field(name, b"name")[1])
            self._tree.source.check_length(field)
            if field in rows.get(0, ()):
                raise damaged(self._path, f"{name!r} has the field {field!r} twice")
            if is_array:  # Each field is a cell, with a value for each element.
                self._field(name, b"type")
                if prod(self._shape(name)[0]) != count:
                    raise self._misfit(name)
                self._tree.expect(name, count, depth)
            for i in range(count if is_array else 1):
                path = f"{name}/{field}" if count == 1 else f"{name}/{i}/{field}"
                value = self._element(depth, path) if is_array else self.value(path, depth + 1)
                rows.setdefault(i, {})[field] = value
        return rows[0] if len(rows) == 1 else [*rows.values()] or Skipped(name, "empty")

    def _string(self, name: str) -> Value:
        key, number = self._field(name, b"elements", b"ndims", b"length")
        if key == b"ndims":
            self._characters(prod(self._dimensions(name, number)))
            return Skipped(name, "text")
        if key == b"length":
            rows = [self._characters(self._whole(name, number))]
        else:
            count = self._whole(name, number)
            rows = [self._characters(self._number(name, b"length")) for _ in range(count)]
        if len(rows) != 1:
            return Skipped(name, "text")
        return self._tree.text(name, 1, len(rows[0]), partial(rows[0].decode, errors="replace"))

    def _characters(self, length: int) -> bytes:
        lines = []
        while length > 0:
            lines.append(self._scanner.line())
            length -= len(lines[-1]) + 1
        return b"\n".join(lines)

    def _numeric(self, name: str, dtype: str, form: str) -> Tensor:
        shape, by_rows = self._shape(name) if form.endswith("matrix") else ((1, 1), True)
        if form == "diagonal matrix":
            if len(shape) != 2:
                raise self._misfit(name)
            self._expansion.claim(prod(shape) * ITEM_SIZE[dtype], repr(name))
            diagonal = b"".join(self._parsed(name, dtype, min(shape)))
            pieces = _spread(diagonal, ITEM_SIZE[dtype], *shape)
        else:
            pieces = self._parsed(name, dtype, prod(shape))
        file, offset = self._tree.source.spool.append(pieces, self._path)
        if 0 in shape:
            return Tensor(name, name, dtype, shape, ())
        return stored(
            name, dtype, shape, file, offset, None if by_rows else column_major(shape, dtype)
        )

    def _range(self, name: str) -> Value:
        """Only one of whole numbers, as the last value of any other depends on Octave's release."""
        header = self._scanner.line()
        words = self._scanner.line().split()
        if b"limit" not in header or not re.fullmatch(
            rb"(-?\d{1,15} ){3}", b" ".join([*words, b""])
        ):
            return Skipped(name, "range")
        first, last, step = map(int, words)
        values = range(first, last + (1 if step > 0 else -1), step) if step else range(0)
        self._expansion.claim(8 * len(values), repr(name))
        blocks = range(0, len(values), _BLOCK_BYTES)
        pieces = (array("d", values[i : i + _BLOCK_BYTES]) for i in blocks)
        if not values:
            return Tensor(name, name, "float64", (1, 0), ())
        file, offset = self._tree.source.spool.append(pieces, self._path)
        return stored(name, "float64", (1, len(values)), file, offset)

    def _parsed(self, name: str, dtype: str, count: int) -> Iterator[bytes]:
        """Exactly `count` values, from the data that comes next."""
        code, left, rest = _CODES[dtype], count * ITEM_SIZE[dtype], b""
        for piece in self._scanner.data():
            text, _, rest = (rest + piece.translate(_SEPARATORS)).rpartition(b" ")
            try:
                values = _values(text, code)
            except (ValueError, OverflowError):
                raise damaged(self._path, f"{name!r} holds something other than {dtype}") from None
            left -= len(values)
            if (
                left < 0
                or len(rest) > _MAX_LINE_BYTES
                or (dtype == "bool" and values.strip(b"\0\1"))
            ):
                raise self._misfit(name)
            yield values
        if rest:
            raise damaged(self._path, f"{name!r} is cut off, or lacks its last line break")
        if left:
            raise self._misfit(name)

    def _shape(self, name: str) -> tuple[Shape, bool]:
        """The shape, and whether the values come row by row."""
        key, number = self._field(name, b"ndims", b"rows")
        if key == b"ndims":
            return self._dimensions(name, number), False
        shape = self._whole(name, number), self._number(name, b"columns")
        self._tree.source.check_shape(name, shape)
        return shape, True

    def _dimensions(self, name: str, rank: bytes) -> Shape:
        shape = tuple(self._whole(name, word) for word in self._scanner.line().split())
        if len(shape) != self._whole(name, rank):
            raise self._misfit(name)
        self._tree.source.check_shape(name, shape)
        return shape

    def _keyword(self) -> tuple[bytes, bytes] | None:
        waiting, self._waiting = self._waiting, None
        return waiting or self._scanner.keyword()

    def _field(self, name: str, *keys: bytes) -> tuple[bytes, bytes]:
        keyword = self._keyword()
        if keyword is None or keyword[0] not in keys:
            raise damaged(self._path, f"{name!r} lacks its line '# {keys[0].decode()}:'")
        return keyword

    def _number(self, name: str, key: bytes) -> int:
        return self._whole(name, self._field(name, key)[1])

    def _whole(self, name: str, word: bytes) -> int:
        if not word.isdigit() or len(word) > 18:
            raise self._misfit(name)
        return int(word)

    def _misfit(self, name: str) -> SourceError:
        return damaged(self._path, f"the data of {name!r} does not fit its header")


def _spread(diagonal: bytes, width: int, rows: int, columns: int) -> Iterator[bytes]:
    """A diagonal matrix in full."""
    for row, start in enumerate(range(0, len(diagonal), width)):
        yield diagonal[start : start + width]
        last = start + width == len(diagonal)
        zeros = width * (rows * columns - row * (columns + 1) - 1 if last else columns)
        yield from (bytes(min(_BLOCK_BYTES, left)) for left in range(zeros, 0, -_BLOCK_BYTES))


def _values(text: bytes, code: str) -> bytes:
    if code not in "df":
        return array(code, map(int, text.split())).tobytes()
    doubles = parse_doubles(text.replace(b"NA", b"nan"))
    return doubles if code == "d" else array("f", memoryview(doubles).cast("d")).tobytes()
