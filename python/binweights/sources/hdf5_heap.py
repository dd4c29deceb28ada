"""Checks a global heap, where HDF5 keeps strings such as Keras's names and config.

It has no checksum, and one wrong size in it sends the library into a loop that never ends.
"""

from collections.abc import Iterator
from struct import Struct

from ..errors import damaged
from ..files import File

HEAP_SIGNATURE = b"GCOL\1"

_HEADER = Struct("<H6xQ")  # An object's number and bytes. The heap's own header has its size too.
_BLOCK_BYTES = 4096
_WHAT = "a heap of strings"


def check_heap(file: File, offset: int) -> None:
    """Call it before the library gets to see the heap that starts at `offset`."""
    _, size = _HEADER.unpack(file.read(offset, _HEADER.size, _WHAT))
    file.require(offset, size, _WHAT)
    for _ in heap_objects(file, offset, size):
        pass


def heap_objects(file: File, offset: int, size: int) -> Iterator[tuple[int, int, int]]:
    """The number of each object in the heap at `offset`, its start within that, and its size."""
    position, block, block_start = _HEADER.size, b"", 0
    while position + _HEADER.size <= size:
        if position + _HEADER.size > block_start + len(block):
            block = file.read(offset + position, min(_BLOCK_BYTES, size - position), _WHAT)
            block_start = position
        number, length = _HEADER.unpack_from(block, position - block_start)
        # Object 0 is the free space, whose size includes its header.
        step = _HEADER.size + (length + 7) // 8 * 8 if number else length
        if not _HEADER.size <= step <= size - position:
            raise damaged(file.path, f"{_WHAT} at byte {offset:,} has an impossible size in it")
        if number:
            yield number, position + _HEADER.size, length
        position += step
