"""Inflates zlib streams, in bounded pieces and with their checksums verified."""

from collections.abc import Iterator

from isal import igzip_lib

from ..errors import damaged
from ..files import File

_PIECE_BYTES = 1 << 20
LONG_BYTES = 16 << 20  # A stream of this size is worth sharing among threads.


def inflate(file: File, offset: int, size: int, what: str, threads: int = 1) -> Iterator[bytes]:
    """The content of the stream in a range of `file`."""
    if threads > 1 and size >= LONG_BYTES:
        from .inflate_ahead import inflate_ahead

        yield from inflate_ahead(file, offset, size, what, threads)
        return
    stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
    for start in range(0, size, _PIECE_BYTES):
        data = file.read(offset + start, min(_PIECE_BYTES, size - start), what)
        yield from drain(stream, data, file.path, what)
        if stream.eof:
            return
    raise damaged(file.path, f"the compressed data of {what} ends early")


def drain(
    stream: igzip_lib.IgzipDecompressor, data: bytes, path: str, what: str
) -> Iterator[bytes]:
    """All that comes out of `stream` once it has `data`."""
    yield _feed(stream, data, 2 * _PIECE_BYTES, path, what)
    while not (stream.eof or stream.needs_input):
        yield _feed(stream, b"", 2 * _PIECE_BYTES, path, what)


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
