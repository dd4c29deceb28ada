"""Tells formats apart by their content."""

import re
import struct

from .._core import MAGIC
from ..errors import SourceError
from ..files import File
from .locate import locate
from .source import Source, SourceOptions
from .tf_table import is_table
from .wire import varint

_HDF5 = b"\x89HDF\r\n\x1a\n"
_HEAD_BYTES = 8192
_JSON = rb"(\xef\xbb\xbf)?\s*\{"
_OCTAVE = rb"(?m)^(\xef\xbb\xbf)?[#%] name: .*\n[#%] type: "
_LENGTH = rb"[\x80-\xff]{0,9}[\0-\x7f]"
# Protobuf has no signature. Both of these start with a message that starts with a name.
_NAMED_MESSAGE = rb"\n" + _LENGTH + rb"\n([\x80-\xff]?[\0-\x7f])"
_MINDSPORE_TENSOR = rb"[\x12\x1a]" + _LENGTH + rb"[\x08\n\x12]"
_GRAPH_OPERATION = rb"\x12[\1-\x7f][A-Z_]"


def detect(source: Source, options: SourceOptions) -> tuple[str, File]:
    """Return the name of the module that reads `source.path`, and the file to start from."""
    path, reader = locate(source, options)
    file = source.inputs.open(path)
    if file.size == 0:
        raise SourceError(f"{file.path}: the file is empty. Copy or save it again.")
    reader = reader or _reader(file)
    if reader is None:
        from .foreign import refusal

        raise refusal(file)
    return reader, file


def _reader(file: File) -> str | None:
    head = file.head(_HEAD_BYTES)
    if head.startswith(MAGIC):
        return "bin"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith(b"GGUF"):
        return "gguf"
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return _zip_reader(file)
    if head.startswith(_HDF5):
        return "hdf5"
    if head[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if head[124:128] in (b"\0\1IM", b"\1\0MI"):
        return "mat5"
    if is_table(file):
        return "tf_checkpoint"
    if reader := _protobuf_reader(head):
        return reader
    if _is_mat4(head):
        return "mat4"
    if hdf5_start(file) is not None:
        return "hdf5"
    if re.match(_JSON, head) and b'"weight_map"' in head:
        return "keras_sharded" if b".safetensors" not in file.head(1 << 20) else "safetensors_index"
    return "octave" if re.search(_OCTAVE, head) else None


def _zip_reader(file: File) -> str | None:
    from .zips import members

    names = [member.filename.replace("\\", "/").rpartition("/")[2] for member in members(file)]
    if "config.json" in names and any(name.startswith("model.weights") for name in names):
        return "keras_archive"
    return "npz" if not names or any(name.endswith(".npy") for name in names) else None


def _protobuf_reader(head: bytes) -> str | None:
    if re.match(rb"\x08\x01\x12" + _LENGTH + rb"\n", head):  # A saved_model.pb.
        return "tf_graph"
    if not (match := re.match(_NAMED_MESSAGE, head)):
        return None
    after_name = head[match.end() + varint(match[1], 0)[0] :]
    if re.match(_MINDSPORE_TENSOR, after_name):
        return "mindspore"
    return "tf_graph" if re.match(_GRAPH_OPERATION, after_name) else None


def _is_mat4(head: bytes) -> bool:
    """It has no signature, but a variable's header has few valid values."""
    for machine, order in enumerate("<>"):
        kind, rows, columns, imaginary, size = struct.unpack_from(f"{order}5i", head.ljust(20))
        if (
            re.fullmatch(f"{machine}0[0-5][0-2]", f"{kind:04}")
            and min(rows, columns) >= 0
            and imaginary in (0, 1)
            and size > 1
            and re.fullmatch(rb"[ -~]+\0+", head[20 : 20 + size])
        ):
            return True
    return False


def hdf5_start(file: File, offset: int = 0) -> int | None:
    """Where HDF5's own data starts. A user block of 512 bytes, or any doubling, may come first."""
    skipped = 0
    while offset + skipped + len(_HDF5) <= file.size:
        if file.read(offset + skipped, len(_HDF5)) == _HDF5:
            return offset + skipped
        skipped = max(512, 2 * skipped)
    return None
