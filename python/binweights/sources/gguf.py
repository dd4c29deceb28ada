"""GGUF, versions 2 and 3: metadata, a list of tensors, and their values."""

import struct

from .._core import MAX_ALIGNMENT, MAX_NAME_SIZE
from ..dtypes import BLOCK_LENGTH, BLOCKS, size_of
from ..errors import SourceError, damaged
from ..files import File
from ..names import text_problem
from ..quantization import stored_blocks
from ..tensor import Shape, stored
from .source import Source, SourceOptions
from .wire import Window

DTYPES = {
    0: "float32",
    1: "float16",
    2: "q4_0",
    8: "q8_0",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
UINT32, STRING, ARRAY = 4, 8, 9
_VALUE_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
DEFAULT_ALIGNMENT = 32
_MAX_TEXT_BYTES = 16 << 20  # Of one value of the metadata.


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "GGUF"
    header = _Header(source, file)
    _, version, tensor_count, field_count = header.take("4sIQQ")
    if version not in (2, 3):
        raise SourceError(
            f"{file.path}: this is not little-endian GGUF of version 2 or 3. Export it again."
        )
    source.check_count(max(tensor_count, field_count))
    alignment = _read_metadata(source, header, field_count)
    file.require(0, header.position, "its metadata")
    entries = [header.tensor() for _ in range(tensor_count)]
    if len({name for name, *_ in entries}) < len(entries):
        raise damaged(file.path, "two of its tensors have the same name")
    first = header.position + -header.position % alignment
    end = 0
    for name, _, _, offset, size in sorted(entries, key=lambda entry: entry[3:]):
        if offset != end + -end % alignment:
            raise damaged(file.path, f"{name!r} does not start where the tensor before it ends")
        file.require(first + offset, size, repr(name))
        end = offset + size
    if file.size - first - end >= alignment:
        raise damaged(file.path, f"{file.size - first - end:,} bytes follow the last tensor")
    for name, dtype, shape, offset, _ in entries:
        describe = stored_blocks if dtype in BLOCKS else stored
        source.add(describe(name, dtype, shape, file, first + offset))


def _read_metadata(source: Source, header: "_Header", count: int) -> int:
    """Returns the alignment."""
    alignment = DEFAULT_ALIGNMENT
    keys = set()
    for _ in range(count):
        key, (kind,) = header.text(), header.take("I")
        if key in keys:
            raise damaged(source.path, f"its metadata gives {key!r} twice")
        keys.add(key)
        if key == "general.alignment":
            if kind != UINT32:
                raise damaged(source.path, "its alignment is not a uint32")
            (alignment,) = header.take("I")
        elif kind == STRING and not key.startswith("tokenizer."):
            value = header.text(_MAX_TEXT_BYTES)
            if key and not text_problem(key + value):
                source.metadata[key] = value
        else:
            header.skip(key, kind, 1, 0)
    if alignment.bit_count() != 1 or alignment > MAX_ALIGNMENT:
        raise damaged(
            source.path,
            f"its alignment, {alignment}, is not a power of two up to {MAX_ALIGNMENT:,}",
        )
    return alignment


class _Header:
    def __init__(self, source: Source, file: File) -> None:
        self.position = 0
        self._source = source
        self._window = Window(file)

    def take(self, layout: str) -> tuple[int, ...]:
        start = self.position
        self.position += struct.calcsize(f"<{layout}")
        return struct.unpack(f"<{layout}", self._window.read(start, self.position))

    def text(self, most: int = MAX_NAME_SIZE) -> str:
        (size,) = self.take("Q")
        self.position += size
        return self._window.text(self.position - size, self.position, most)

    def skip(self, key: str, kind: int, count: int, depth: int) -> None:
        self._source.check_depth(key, depth)
        if kind in _VALUE_SIZES:
            self.position += count * _VALUE_SIZES[kind]
            return
        if kind not in (STRING, ARRAY):
            raise damaged(self._source.path, f"{key!r} has the unknown type {kind}")
        self._source.check_count(count)
        for _ in range(count):
            if kind == STRING:
                (size,) = self.take("Q")
                self.position += size
            else:
                inner, length = self.take("IQ")
                self.skip(key, inner, length, depth + 1)

    def tensor(self) -> tuple[str, str, Shape, int, int]:
        """A name, dtype, shape, offset and size."""
        name, (rank,) = self.text(), self.take("I")
        self._source.check_rank(name, rank)
        *dims, code, offset = self.take(f"{rank}QIQ")
        if code not in DTYPES:
            raise SourceError(
                f"{self._source.path}: {name!r} has GGUF type {code}, and of the quantised types "
                "only Q8_0 and Q4_0 can be read. Give the model that it was made from."
            )
        dtype, shape = DTYPES[code], tuple(dims[::-1])  # The fastest axis is listed first.
        if dtype in BLOCKS and (not dims or dims[0] % BLOCK_LENGTH):
            raise damaged(self._source.path, f"the rows of {name!r} are not whole blocks")
        return name, dtype, shape, offset, size_of(dtype, self._source.check_shape(name, shape))
