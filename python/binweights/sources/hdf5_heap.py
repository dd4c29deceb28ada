"""Checks a global heap, where HDF5 keeps strings such as Keras's names and config.

It has no checksum, and one wrong size in it sends the library into a loop that never ends.
"""

from struct import Struct

from ..errors import damaged
from ..files import File

HEAP_SIGNATURE = b"GCOL\1"

_HEADER = Struct("<H6xQ")  # An object's number and bytes. The heap's own header has its size too.
_WHAT = "a heap of strings"


def check_heap(file: File, offset: int) -> None:
    """Call it before the library gets to see the heap that starts at `offset`."""
    _, left = _HEADER.unpack(file.read(offset, _HEADER.size, _WHAT))
    file.require(offset, left, _WHAT)
    end, position = offset + left, offset + _HEADER.size
    while position + _HEADER.size <= end:
        number, size = _HEADER.unpack(file.read(position, _HEADER.size, _WHAT))
        # Object 0 is the free space, whose size includes its header.
        step = _HEADER.size + (size + 7) // 8 * 8 if number else size
        if not _HEADER.size <= step <= end - position:
            raise damaged(file.path, f"{_WHAT} at byte {offset:,} has an impossible size in it")
        position += step
