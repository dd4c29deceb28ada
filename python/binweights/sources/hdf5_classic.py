"""A shortcut through HDF5's original structures, which h5py and Keras write by default.

Asking the library about an object costs ten times as much as reading its header. Only the usual
forms are read here. All others, and most damage, are left for the library to judge.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import accumulate
from struct import Struct
from struct import error as StructError
from typing import NamedTuple

from ..errors import SourceError, damaged
from ..files import File
from .hdf5_file import Hdf5File, Link, is_name
from .hdf5_heap import HEAP_SIGNATURE, heap_objects

_SPACE, _LINK_INFO, _TYPE, _EXTERNAL, _LAYOUT, _FILTERS, _MORE, _TABLE = 1, 2, 3, 7, 8, 11, 16, 17
_ATTRIBUTE = 12
_SHARED = 2  # A flag of a message.
_SOFT_LINK = 2
_MAX_BYTES = 32 << 20  # Of a group's names, or of an object's header.
_MAX_LEVEL = 8
_BLOCK_BYTES = 8192
_MAX_HEAP_BYTES = 1 << 17  # A larger heap holds a config, and is not worth keeping.

_HEADER = Struct("<BxHxxxxI").unpack_from  # Version, messages, bytes.
_MESSAGE = Struct("<HH").unpack_from  # Type, bytes.
_PAIR = Struct("<8xQQ").unpack_from  # The body of a message that holds two numbers.
_STORAGE = Struct("<8x2sQQ").unpack_from  # Version and class, address, bytes.
_HEAP = Struct("<5s3xQ8xQ").unpack  # Signature and version, bytes, address.
_NODE = Struct("<5sBH").unpack  # Signature and kind, level, entries.
_CHILDREN = Struct("<8xQ").iter_unpack
_ENTRIES = Struct("<QQI20x").iter_unpack  # Name, address, kind.
_ATTRIBUTE_HEAD = Struct("<4xB3xBxHHH").unpack_from  # Flags, version, bytes of name, type, space.
_STRING_TYPE = Struct("<BBxxI").unpack_from  # Version and class, flags, bytes.
_SHAPE = Struct("<BB6x").unpack_from  # Version, rank.
_LENGTH = Struct("<8xQ").unpack_from
_STRINGS = Struct("<IQI").iter_unpack  # Bytes, heap, number.
_FIXED, _VARIABLE = 0x13, 0x19


class Contiguous(NamedTuple):
    """A dataset in one piece. Those with the same `form` have the same type and shape."""

    form: bytes
    offset: int
    size: int


class _UnusualError(Exception):
    pass


class _TooLongError(Exception):
    pass


_FAILURES = (_UnusualError, SourceError, StructError, KeyError, ValueError)


class Shortcut:
    def __init__(self, hdf5: Hdf5File) -> None:
        self._file = hdf5.file
        self._base = hdf5.base
        self._block, self._block_start = b"", 0
        self._heap = lru_cache(maxsize=8)(partial(_heap, self._file))
        self._usable = hdf5.root.id.get_create_plist().get_sizes() == (8, 8)

    def look(self, address: int) -> list[Link] | Contiguous | None:
        """A group's links in the order of their names, a dataset, or None for anything else."""
        if not self._usable:
            return None
        try:
            messages = dict(reversed(self._messages(address)))
            if _TABLE in messages and _LINK_INFO not in messages:
                return self._links(*_PAIR(messages[_TABLE]))
            kind, start, size = _STORAGE(messages[_LAYOUT])
            if kind == b"\3\1" and _EXTERNAL not in messages and _FILTERS not in messages:
                return Contiguous(messages[_TYPE] + messages[_SPACE], self._base + start, size)
        except _FAILURES:
            pass
        return None

    def strings(self, address: int, name: bytes) -> list[bytes] | None:
        """The strings in an object's attribute, or None for anything else, its absence too."""
        if not self._usable:
            return None
        try:
            for kind, message in self._messages(address):
                if kind != _ATTRIBUTE:
                    continue
                flags, version, *sizes = _ATTRIBUTE_HEAD(message)
                if flags & _SHARED or version != 1:
                    break
                if message[16 : 16 + sizes[0]] == name + b"\0":
                    _, *starts = accumulate(((size + 7) & ~7 for size in sizes), initial=16)
                    return self._strings(message, *starts)
        except _TooLongError:  # The library would take that much memory before it looked.
            raise damaged(self._file.path, "an attribute's text is longer than the file") from None
        except _FAILURES:
            pass
        return None

    def _strings(self, message: bytes, type_at: int, space_at: int, data_at: int) -> list[bytes]:
        kind, flags, width = _STRING_TYPE(message, type_at)
        version, rank = _SHAPE(message, space_at)
        size = width * (_LENGTH(message, space_at)[0] if rank else 1)
        data = message[data_at : data_at + size]
        if version != 1 or rank > 1 or len(data) != size or width == 0:
            raise _UnusualError
        if kind == _FIXED or size == 0:
            return [data[i : i + width].rstrip(b"\0") for i in range(0, size, width)]
        if (kind, flags & 15, width) != (_VARIABLE, 1, 16):
            raise _UnusualError
        places = list(_STRINGS(data))
        if sum(place[0] for place in places) > self._file.size:
            raise _TooLongError
        texts = []
        for length, heap, number in places:
            text = self._heap(self._base + heap)[number]
            if len(text) != length or 0 in text:
                raise _UnusualError
            texts.append(text)
        return texts

    def _read(self, address: int, size: int) -> bytes:
        """A group's header, tree and names lie close together, so a read takes a block."""
        start = address - self._block_start
        if start < 0 or start + size > len(self._block):
            if size > _MAX_BYTES:
                raise _UnusualError
            offset = self._base + address
            ahead = max(size, min(_BLOCK_BYTES, self._file.size - offset))
            self._block, self._block_start, start = self._file.read(offset, ahead), address, 0
        return self._block[start : start + size]

    def _messages(self, address: int) -> list[tuple[int, bytes]]:
        version, count, size = _HEADER(self._read(address, 16))
        if version != 1:
            raise _UnusualError
        messages = []
        blocks = [(address + 16, size)]
        for start, size in blocks:
            block, position = self._read(start, size), 0
            while position < size:
                kind, length = _MESSAGE(block, position)
                message = block[position : (position := position + 8 + length)]
                count -= 1
                if count < 0 or position > size:
                    raise _UnusualError
                if kind == _MORE:
                    blocks.append(_PAIR(message))
                messages.append((kind, message))
        return messages

    def _links(self, tree: int, heap: int) -> list[Link]:
        signature, size, start = _HEAP(self._read(heap, 32))
        if signature != b"HEAP\0":
            raise _UnusualError
        names = self._read(start, size)
        links: list[Link] = []
        previous = b""
        for leaf in self._leaves(tree, _MAX_LEVEL):
            signature, _, count = _NODE(self._read(leaf, 8))
            if signature != b"SNOD\1" or count == 0:
                raise _UnusualError
            for position, address, kind in _ENTRIES(self._read(leaf + 8, 40 * count)):
                name = names[position : names.index(0, position)]
                if name <= previous or kind > _SOFT_LINK or not is_name(name):
                    raise _UnusualError
                links.append((name, None if kind == _SOFT_LINK else address))
                previous = name
        return links

    def _leaves(self, node: int, most: int) -> Iterator[int]:
        signature, level, count = _NODE(self._read(node, 8))
        if signature != b"TREE\0" or level > most or (count == 0 and most < _MAX_LEVEL):
            raise _UnusualError
        for (child,) in _CHILDREN(self._read(node + 24, 16 * count)):
            if level:
                yield from self._leaves(child, level - 1)
            else:
                yield child


def _heap(file: File, offset: int) -> dict[int, bytes]:
    """A global heap's objects, by number."""
    head = file.read(offset, 16)
    (size,) = _LENGTH(head)
    if not head.startswith(HEAP_SIGNATURE) or size > _MAX_HEAP_BYTES:
        raise _UnusualError
    data = file.read(offset, size)
    return {number: data[at : at + n] for number, at, n in heap_objects(file, offset, size)}
