"""The sorted key-value table that a checkpoint's .index file, or a whole V1 checkpoint, is."""

from collections.abc import Iterator
from contextlib import suppress

from .._core import crc32c
from ..errors import damaged
from ..files import File
from .wire import varint

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_SIZE = 48
TRAILER_SIZE = 5
_MASK_DELTA = 0xA282EAD8
_MAX_KEY_BYTES = 8192  # A name, and the place of a slice.
_MAX_KEY_RATIO = 64  # Keys share their starts, but a writer spells out every 16th.
_MAX_SNAPPY_RATIO = 32  # The format cannot expand by more than 22.


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def unmask(masked: int) -> int:
    rotated = (masked - _MASK_DELTA) & 0xFFFFFFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFFFFFF


def is_table(file: File) -> bool:
    return file.size >= FOOTER_SIZE and file.read(file.size - len(MAGIC), len(MAGIC)) == MAGIC


def blocks(file: File) -> list[tuple[int, int]]:
    """The offset and size of each block of entries. A type byte and a CRC follow each."""
    found = []
    try:
        footer = file.read(file.size - FOOTER_SIZE, FOOTER_SIZE)
        *_, position = _handle(footer, 0)  # Of the metaindex, which is always empty.
        offset, size, _ = _handle(footer, position)
        end = 0
        for _, handle in _block_entries(read_block(file, offset, size)):
            offset, size, _ = _handle(handle, 0)
            if offset < end:
                raise damaged(file.path, "the blocks of its table overlap")
            file.require(offset, size + TRAILER_SIZE, "a block of its table")
            end = offset + size + TRAILER_SIZE
            found.append((offset, size))
    except IndexError:
        raise damaged(file.path, "the list of its table's blocks is malformed") from None
    return found


def entries(file: File) -> Iterator[tuple[bytes, bytes]]:
    """Every key and value, in order, with each block's CRC checked."""
    previous = None
    try:
        for offset, size in blocks(file):
            for key, value in _block_entries(read_block(file, offset, size)):
                if previous is not None and key <= previous:
                    raise damaged(file.path, f"the key {key[:200]!r} is repeated or out of order")
                previous = key
                yield key, value
    except IndexError:
        raise damaged(file.path, "an entry of its table is malformed") from None


def _handle(data: bytes, position: int) -> tuple[int, int, int]:
    offset, position = varint(data, position)
    return offset, *varint(data, position)


def read_block(file: File, offset: int, size: int) -> bytes:
    """A block, checked and decompressed."""
    what = f"the table block at byte {offset:,}"
    data = file.read(offset, size + TRAILER_SIZE, what)
    if crc32c(memoryview(data)[:-4]) != unmask(int.from_bytes(data[-4:], "little")):
        raise damaged(file.path, f"{what} fails its checksum")
    if data[size] == 0:
        return data[:size]
    if data[size] != 1:
        raise damaged(file.path, f"{what} has an unknown compression")
    import cramjam

    compressed = memoryview(data)[:size]
    with suppress(cramjam.DecompressionError):
        if cramjam.snappy.decompress_raw_len(compressed) <= _MAX_SNAPPY_RATIO * size:
            return bytes(cramjam.snappy.decompress_raw(compressed))
    raise damaged(file.path, f"{what} is not Snappy")


def _block_entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    position = 0
    key = b""
    room = _MAX_KEY_RATIO * len(block)
    while position < end:
        shared, unshared, size = block[position], block[position + 1], block[position + 2]
        if (shared | unshared | size) < 0x80:
            position += 3
        else:
            shared, position = varint(block, position)
            unshared, position = varint(block, position)
            size, position = varint(block, position)
        room -= shared
        if shared > len(key) or shared + unshared > _MAX_KEY_BYTES or room < 0:
            raise IndexError(position)
        start = position + unshared
        key = key[:shared] + block[position:start]
        position = start + size
        yield key, block[start:position]
    if position != end:
        raise IndexError(position)
