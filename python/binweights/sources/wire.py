"""Protobuf's wire format, for messages that are too large to parse whole."""

from collections.abc import Iterator

from .._core import MAX_NAME_SIZE
from ..errors import SourceError, damaged
from ..files import File

_WINDOW_BYTES = 8192
_FIXED_SIZES = {1: 8, 5: 4}  # By wire type.


def nested(number: int) -> int:
    """The tag of a field that holds a message, a string or a packed list."""
    return number << 3 | 2


def varint(data: bytes, position: int) -> tuple[int, int]:
    """The value at `position`, and the position after it. Raises IndexError if it has no end."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise IndexError(position)


def encode_varint(value: int) -> bytes:
    """`value` must not be negative."""
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value)
    return bytes(data)


class Window:
    """Reads the small parts of a file through a buffer, and steps over the large ones."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._start = self._end = 0
        self._data = b""

    def read(self, start: int, end: int) -> bytes:
        if not self._start <= start <= end <= self._end:
            self.file.require(start, end - start, "its content")
            self._move(start, end - start)
        return self._data[start - self._start : end - self._start]

    def text(self, start: int, end: int, most: int = MAX_NAME_SIZE) -> str:
        if end - start > most:
            self.file.require(start, end - start, "a text")
            raise damaged(
                self.file.path,
                f"the text at byte {start:,} has {end - start:,} bytes, and the limit is {most:,}",
            )
        try:
            return self.read(start, end).decode()
        except UnicodeDecodeError:
            raise damaged(self.file.path, f"the text at byte {start:,} is not UTF-8") from None

    def varint(self, position: int) -> tuple[int, int]:
        if not self._start <= position <= self._end - 10:
            self.file.require(position, 1, "a field")
            self._move(position, 0)
        try:
            value, after = varint(self._data, position - self._start)
        except IndexError:
            raise self.malformed(position) from None
        return value, after + self._start

    def fields(self, position: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each field of the message in a range: its tag, a varint or else its start, its end."""
        while position < end:
            at = position - self._start
            pair = self._data[at : at + 2] if at >= 0 else b""
            if len(pair) == 2 and pair.isascii():
                tag, value = pair
                first, after = position + 1, position + 2
            else:
                tag, first = self.varint(position)
                value, after = (0, 0) if tag & 1 else self.varint(first)
            kind = tag & 7
            if kind == 2:
                value, after = after, after + value
            elif kind in _FIXED_SIZES:
                value, after = first, first + _FIXED_SIZES[kind]
            elif kind:
                raise self.malformed(position)
            if after > end or tag < 8:
                self.file.require(position, after - position, "a field")
                raise self.malformed(position)
            position = after
            yield tag, value, after

    def find(self, start: int, end: int) -> dict[int, tuple[int, int]]:
        """The last field with each tag, as `fields` gives it."""
        return {tag: (value, after) for tag, value, after in self.fields(start, end)}

    def malformed(self, position: int) -> SourceError:
        return damaged(self.file.path, f"the field at byte {position:,} is malformed")

    def _move(self, start: int, least: int) -> None:
        self._data = self.file.read(start, max(least, min(_WINDOW_BYTES, self.file.size - start)))
        self._start, self._end = start, start + len(self._data)
