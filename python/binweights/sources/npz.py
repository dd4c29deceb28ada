"""NumPy's .npz: a zip of .npy files."""

from ..errors import damaged
from ..files import File
from . import npy, zips
from .source import Source, SourceOptions


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "NumPy archive"
    members = zips.members(file)
    source.check_count(len(members))
    if len({member.filename for member in members}) < len(members):
        raise damaged(file.path, "two of its members have the same name")
    if sum(member.compress_size for member in members) > file.size:
        raise damaged(file.path, "its members need more bytes than it has")
    for member in members:
        if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/"):
            home, start = zips.unpack(source, file, member)
            npy.describe(source, home, start, start + member.file_size, member.filename[:-4])
        else:
            zips.start_of(file, member)  # A damaged name must not pass for some other file.
            source.skip(member.filename, "not an array")
