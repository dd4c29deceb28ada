"""Inflates zlib streams, in bounded pieces and with their checksums verified."""

from collections.abc import Iterator
from dataclasses import dataclass

from isal import igzip_lib

from ..errors import damaged
from ..files import File

_PIECE_BYTES = 512 << 10
LONG_BYTES = 16 << 20  # A stream of this size is worth sharing among threads.


def inflate(
    file: File, offset: int, size: int, what: str, threads: int = 1, *, bare: bool = False
) -> Iterator[bytes]:
    """The content of the stream in a range of `file`. A `bare` one has no header or checksum."""
    if threads > 1 and size >= LONG_BYTES:
        from .inflate_ahead import inflate_ahead

        yield from inflate_ahead(file, offset, size, what, threads, bare)
        return
    flag = igzip_lib.DECOMP_DEFLATE if bare else igzip_lib.DECOMP_ZLIB
    stream = igzip_lib.IgzipDecompressor(flag=flag)
    yield from Inflater(stream, file, offset, what).until(offset + size)
    if not stream.eof:
        raise damaged(file.path, f"the compressed data of {what} ends early")


@dataclass
class Inflater:
    stream: igzip_lib.IgzipDecompressor
    file: File
    position: int  # Of the first byte that the stream has not had.
    what: str

    def until(self, end: int) -> Iterator[bytes]:
        """All that comes out of the bytes before `end`, or before the stream's own end."""
        # Room for the most is set aside on each call, which a small stream must not pay for.
        most = min(2 * _PIECE_BYTES, (16 << 10) + 8 * (end - self.position))
        while not self.stream.eof:
            data = b""
            if self.stream.needs_input:
                if self.position >= end:
                    return
                size = min(_PIECE_BYTES, end - self.position)
                data = self.file.read(self.position, size, self.what)
                self.position += size
            yield _feed(self.stream, data, most, self.file.path, self.what)


def inflate_whole(data: bytes, size: int, path: str, what: str) -> bytes:
    """The content of a small stream, which must come to exactly `size` bytes."""
    stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
    content = _feed(stream, data, size + 1, path, what)
    if len(content) != size or not stream.eof:
        raise damaged(path, f"{what} does not have the size that it declares")
    return content


def _feed(
    stream: igzip_lib.IgzipDecompressor, data: bytes, most: int, path: str, what: str
) -> bytes:
    try:
        return stream.decompress(data, most)
    except igzip_lib.IsalError as error:  # type: ignore[misc]
        raise damaged(path, f"{what} cannot be inflated ({error})") from None
