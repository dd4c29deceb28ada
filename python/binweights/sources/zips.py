"""The members of a zip file, as ranges of a file."""

import struct
import zipfile
from collections.abc import Iterator

from isal import igzip_lib, isal_zlib

from ..errors import SourceError, damaged
from ..files import File
from .source import Source

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_PIECE_BYTES = 1 << 20


def members(file: File) -> list[zipfile.ZipInfo]:
    try:
        with open(file.fd, "rb", closefd=False) as stream, zipfile.ZipFile(stream) as archive:
            return [member for member in archive.infolist() if not member.filename.endswith("/")]
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, OverflowError):
        raise damaged(file.path, "the directory at the end of this zip cannot be read") from None


def start_of(file: File, member: zipfile.ZipInfo) -> int:
    """Where the member's bytes lie in the zip, compressed or not."""
    what = repr(member.filename)
    if member.flag_bits & 1 or member.compress_type not in (0, zipfile.ZIP_DEFLATED):
        raise SourceError(
            f"{file.path}: {what} is encrypted, or compressed with something other than deflate. "
            "Unpack the zip and pack it again."
        )
    header = file.read(member.header_offset, _LOCAL_HEADER.size, what)
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(header)
    offset = member.header_offset + _LOCAL_HEADER.size
    name = file.read(offset, name_size, what)
    encoding = "utf-8" if member.flag_bits & 0x800 else "cp437"
    if signature != b"PK\3\4" or name != member.orig_filename.encode(encoding):
        raise damaged(file.path, f"{what} is not where the zip's directory says")
    offset += name_size + extra_size
    file.require(offset, member.compress_size, what)
    return int(offset)


def pieces(file: File, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """The member's content in bounded pieces. Its size and CRC are checked at the end."""
    what = repr(member.filename)
    start = start_of(file, member)
    end = start + member.compress_size
    found = (file.read(at, min(_PIECE_BYTES, end - at)) for at in range(start, end, _PIECE_BYTES))
    size = crc = 0
    try:
        for piece in _inflated(found) if member.compress_type else found:
            size += len(piece)
            if size > member.file_size:
                break
            crc = isal_zlib.crc32(piece, crc)
            yield piece
    except igzip_lib.IsalError as error:  # type: ignore[misc]
        raise damaged(file.path, f"{what} cannot be inflated ({error})") from None
    if (size, crc) != (member.file_size, member.CRC):
        raise damaged(file.path, f"{what} fails its checksum")


def _inflated(compressed: Iterator[bytes]) -> Iterator[bytes]:
    stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
    while not stream.eof:
        data = next(compressed, None) if stream.needs_input else b""
        if data is None:
            return
        yield stream.decompress(data, 2 * _PIECE_BYTES)


def unpack(source: Source, file: File, member: zipfile.ZipInfo) -> tuple[File, int]:
    """A file that holds the member's checked content, and the offset of that content."""
    if member.compress_type:
        return source.spool.append(pieces(file, member), file.path)
    for _ in pieces(file, member):
        pass
    return file, start_of(file, member)
