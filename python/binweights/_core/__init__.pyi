from typing import Any, TypeAlias

from _typeshed import ReadableBuffer

from ..engine import Settings
from ..tensor import Tensor

# name, dtype, shape, offset, nbytes, crc32c, entry number of its scales; then, for the manifest
# only, source_name and further members of its JSON object.
_Entry: TypeAlias = tuple[str, str, tuple[int, ...], int, int, int, int | None, str, str]

DTYPES: dict[str, tuple[int, int]]  # Bytes and values in one element or block.
MAGIC: bytes
HEADER_SIZE: int
MAX_RANK: int
MAX_NAME_SIZE: int
MAX_ALIGNMENT: int

class IoFailure(Exception): ...  # fd, errno (0 if the file ended early)
class ChecksumFailure(Exception): ...  # tensor number, fd
class CastFailure(Exception): ...  # tensor number, element number, dtype, the value's bytes
class FormatFailure(Exception): ...  # text

def write(
    tensors: list[Tensor], fd: int, offsets: list[int], write_back: bool, settings: Settings, /
) -> tuple[list[int], list[int]]: ...
def read(tensors: list[Tensor], arrays: list[Any], settings: Settings, /) -> list[int]: ...
def verify(tensors: list[Tensor], settings: Settings, /) -> None: ...
def crc32c(data: ReadableBuffer, previous: int = 0) -> int: ...
def instruction_sets() -> list[str]: ...
def next_offset(end: int, alignment: int, dtype: str, /) -> int: ...
def finish_bin(
    fd: int,
    manifest_fd: int,
    entries: list[_Entry],
    tensor_count: int,
    alignment: int,
    metadata: dict[str, str],
    details: str,
    /,
) -> int: ...
def read_bin(fd: int, size: int, /) -> tuple[list[_Entry], int, int, dict[str, str], int]: ...
