"""The members of a zip file, as ranges of a file."""

import struct
import zipfile
from collections.abc import Iterator

from isal import isal_zlib

from ..errors import SourceError, damaged
from ..files import File
from .inflate import inflate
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


def pieces(file: File, member: zipfile.ZipInfo, threads: int = 1) -> Iterator[bytes]:
    """The member's content in bounded pieces. Its size and CRC are checked at the end."""
    what = repr(member.filename)
    start = start_of(file, member)
    if member.compress_type:
        found = inflate(file, start, member.compress_size, what, threads, bare=True)
    else:
        end = start + member.compress_size
        places = range(start, end, _PIECE_BYTES)
        found = (file.read(at, min(_PIECE_BYTES, end - at)) for at in places)
    size = crc = 0
    for piece in found:
        size += len(piece)
        if size > member.file_size:
            break
        crc = isal_zlib.crc32(piece, crc)
        yield piece
    if (size, crc) != (member.file_size, member.CRC):
        raise damaged(file.path, f"{what} fails its checksum")


def unpack(source: Source, file: File, member: zipfile.ZipInfo) -> tuple[File, int]:
    """A file that holds the member's checked content, and the offset of that content."""
    if member.compress_type:
        return source.spool.append(pieces(file, member), file.path)
    for _ in pieces(file, member):
        pass
    return file, start_of(file, member)
