"""Inflates zlib streams, in bounded pieces and with their checksums verified."""

from collections.abc import Iterator

from isal import igzip_lib

from ..errors import damaged
from ..files import File

_PIECE_BYTES = 1 << 20


def inflate(file: File, offset: int, size: int, what: str) -> Iterator[bytes]:
    """The content of the stream in a range of `file`."""
    stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
    end = offset + size
    while not stream.eof:
        data = b""
        if stream.needs_input:
            if offset == end:
                raise damaged(file.path, f"the compressed data of {what} ends early")
            data = file.read(offset, min(_PIECE_BYTES, end - offset), what)
            offset += len(data)
        yield _feed(stream, data, 2 * _PIECE_BYTES, file.path, what)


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
