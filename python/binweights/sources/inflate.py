"""Inflates a stream in bounded pieces."""

from collections.abc import Iterator

from isal import igzip_lib

from ..errors import damaged
from ..files import File

_PIECE_BYTES = 1 << 20


def inflate(file: File, offset: int, size: int, what: str) -> Iterator[bytes]:
    """The content of the zlib stream in a range of `file`, with its checksum verified."""
    stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
    end = offset + size
    while not stream.eof:
        data = b""
        if stream.needs_input:
            if offset == end:
                raise damaged(file.path, f"the compressed data of {what} ends early")
            data = file.read(offset, min(_PIECE_BYTES, end - offset), what)
            offset += len(data)
        try:
            yield stream.decompress(data, 2 * _PIECE_BYTES)
        except igzip_lib.IsalError as error:  # type: ignore[misc]
            raise damaged(file.path, f"{what} cannot be inflated ({error})") from None
