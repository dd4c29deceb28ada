"""NumPy's .npz: a zip of .npy files."""

from functools import partial
from zipfile import ZipInfo

from ..errors import damaged
from ..files import File
from . import npy, zips
from .expansion import Expansion, Place, Store
from .source import Source, SourceOptions

_THREAD_BYTES = 1 << 20  # A smaller member is not worth a thread.


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "NumPy archive"
    members = zips.members(file)
    source.check_count(len(members))
    if len({member.filename for member in members}) < len(members):
        raise damaged(file.path, "two of its members have the same name")
    if sum(member.compress_size for member in members) > file.size:
        raise damaged(file.path, "its members need more bytes than it has")
    arrays = [member for member in members if _is_array(member.filename)]
    expansion = Expansion(source, file.size)
    expansion.claim(sum(member.file_size for member in arrays), "its arrays")

    def unpack(member: ZipInfo, store: Store) -> Place:
        if member.compress_type:
            return store(zips.pieces(file, member, expansion.threads_for(member.compress_size)))
        return zips.unpack(source, file, member)

    # The largest starts first, as it decides when all is done.
    large = sorted((m for m in arrays if m.file_size >= _THREAD_BYTES), key=lambda m: -m.file_size)
    places = dict(zip(large, expansion.run([partial(unpack, m) for m in large]), strict=True))
    for member in members:
        if _is_array(member.filename):
            home, start = places.get(member) or zips.unpack(source, file, member)
            npy.describe(source, home, start, start + member.file_size, member.filename[:-4])
        else:
            zips.start_of(file, member)  # A damaged name must not pass for some other file.
            source.skip(member.filename, "not an array")


def _is_array(name: str) -> bool:
    return name.endswith(".npy") and not name.startswith("__MACOSX/")
