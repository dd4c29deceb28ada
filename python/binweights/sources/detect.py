"""Tells formats apart by their content."""

from .._core import MAGIC
from ..errors import SourceError, damaged
from ..files import File
from . import tf_locate
from .source import Source, SourceOptions

_HDF5 = b"\x89HDF\r\n\x1a\n"


def detect(source: Source, options: SourceOptions) -> tuple[str, File]:
    """Return the name of the module that reads `source.path`, and the file to start from."""
    file = source.inputs.open(tf_locate.resolve(source))
    if file.size == 0:
        raise SourceError(f"{file.path}: the file is empty. Copy or save it again.")
    head = file.head(128)
    if head.startswith(MAGIC):
        return "bin", file
    if head[124:] in (b"\0\1IM", b"\1\0MI"):
        return "mat5", file
    if _is_hdf5(file):
        return "hdf5", file
    if file.size >= 48 and file.read(file.size - 8, 8) == tf_locate.TABLE_MAGIC:
        return "tf_bundle", file
    if file.path.endswith(".index"):
        raise damaged(file.path, "it does not end as a checkpoint index does")
    raise SourceError(
        f"{file.path}: this is not a weights file that binweights knows, or its start is damaged. "
        "Give a TensorFlow checkpoint, an HDF5 file, a .mat file or a .bin."
    )


def _is_hdf5(file: File) -> bool:
    offset = 0  # A user block of 512 bytes, or any doubling of that, may come first.
    while offset + len(_HDF5) <= file.size:
        if file.read(offset, len(_HDF5)) == _HDF5:
            return True
        offset = max(512, 2 * offset)
    return False
