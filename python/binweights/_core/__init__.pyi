from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from _typeshed import ReadableBuffer

from ..engine import Settings
from ..report import Written
from ..tensor import Tensor

# name, dtype, shape, offset, nbytes, crc32c, entry number of its scales.
_Entry: TypeAlias = tuple[str, str, tuple[int, ...], int, int, int, int | None]
# A float32 tensor's number, the dtype to encode it in, its shape, the axes along which its scale
# varies, and whether that is a power of two.
_Encoding: TypeAlias = tuple[int, str, tuple[int, ...], tuple[int, ...], bool]

DTYPES: dict[str, tuple[int, int]]  # Bytes and values in one element or block.
MAGIC: bytes
VERSION: int
MAX_RANK: int
MAX_NAME_SIZE: int
MAX_ALIGNMENT: int

replace_fields: Any  # A method for named tuples, which does what their _replace does.

class IoFailure(Exception): ...  # fd, errno (0 if the file ended early)
class ChecksumFailure(Exception): ...  # tensor number, fd
class CastFailure(Exception): ...  # tensor number, element number, dtype, the value's bytes
class QuantizeFailure(Exception): ...  # tensor number, element number, value
class FormatFailure(Exception): ...  # text

# Returns the CRCs, the counts of values flushed to zero, and for each encoding its float32 scales,
# its largest error and the sums of the squared values and errors. An fd of -1 writes nothing.
def write(
    tensors: list[Tensor],
    encodings: list[_Encoding],
    fd: int,
    offsets: list[int],
    write_back: bool,
    settings: Settings,
    /,
) -> tuple[list[int], list[int], list[tuple[bytes, float, float, float]]]: ...

# These return the fields of Summary and Difference in cpp/core/kernels.hpp.
def summarize(
    tensors: list[Tensor], settings: Settings, /
) -> list[tuple[int, float, float, float, float, int, int, int]]: ...
def compare(
    pairs: list[Tensor], rtol: float, atol: float, settings: Settings, /
) -> list[tuple[int, int, int, float, float, float]]: ...
def count_bins(
    tensors: list[Tensor], ranges: list[tuple[float, float]], bins: int, settings: Settings, /
) -> list[list[int]]: ...
def read(tensor: Tensor, array: Any, settings: Settings, /) -> int: ...
def verify(tensors: list[Tensor], settings: Settings, /) -> None: ...
def crc32c(data: ReadableBuffer, previous: int = 0) -> int: ...

# Takes up to `most` items. `describe` is spared each (name, array) whose dtype, shape and strides
# it has seen. With `most_copied`, it must copy arrays of up to so many bytes, and the first larger
# array ends the list.
def describe_arrays(
    items: Iterator[Any], describe: Callable[[Any], Tensor], most_copied: int | None, most: int, /
) -> list[Tensor]: ...
def summaries(tensors: list[Tensor], kind: type[Written], /) -> list[Written]: ...

# Sorts "layer2" before "layer10", and a folder's contents together.
def natural_key(name: str, /) -> str: ...
def cpu_count() -> int: ...  # Those that this process may use.
def instruction_sets() -> list[str]: ...

# See cpp/core/bin_writer.hpp.
class BinWriter:
    def __init__(
        self, fd: int, manifest_fd: int, alignment: int, metadata: dict[str, str], /
    ) -> None: ...
    def place(self, tensors: list[Tensor], /) -> list[int]: ...
    # `details` gets each tensor that has a role, axes, steps or quantisation, and its place in the
    # list. It gives further members of that entry in the manifest.
    def add(
        self,
        tensors: list[Tensor],
        offsets: list[int],
        crcs: list[int],
        details: Callable[[Tensor, int], str],
        /,
    ) -> None: ...
    def end_tensors(self) -> None: ...
    def link_scales(self, tensor: int, scales: int, /) -> None: ...
    def finish(self, details: str, /) -> None: ...

def read_bin(fd: int, size: int, /) -> tuple[list[_Entry], int, int, dict[str, str], int]: ...
def verify_bin(fd: int, entries: list[_Entry], settings: Settings, /) -> None: ...
