"""TensorFlow's V2 checkpoints: an .index table and one or more .data shards."""

import os
from math import prod
from typing import Any

from .._core import crc32c
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import Shape, Tensor, stored
from . import tf_table
from .source import Source
from .tf_schema import MESSAGES, NOT_NUMERIC, box_of, check_version, dtype_of, shape_of
from .tf_training import is_slot_name
from .wire import Window


def describe(source: Source, index: File, wanted: str) -> tuple[File, int, int, int] | None:
    """Add every tensor. Returns the file, offset, size and CRC of the text called `wanted`."""
    entries = tf_table.entries(index)
    key, value = next(entries, (None, b""))
    if key != b"":
        raise damaged(index.path, "the index has no header")
    bundle = _Bundle(source, index, MESSAGES["BundleHeader"].FromString(value))
    parse = MESSAGES["BundleEntry"].FromString
    found = None
    for key, value in entries:
        entry = parse(value)
        if key[0] == 0:  # These sort first, so all are known before a tensor needs one.
            source.check_count(len(bundle.slices))
            bundle.slices[key] = entry
            continue
        name = key.decode()
        if entry.dtype in NOT_NUMERIC:
            source.skip(name, NOT_NUMERIC[entry.dtype])
            if name == wanted:
                found = bundle.shard(entry.shard_id), entry.offset, entry.size, entry.crc32c
        elif entry.slices:
            bundle.add_sliced(name, entry)
        else:
            source.add(bundle.whole(name, entry))
    return found


def string(name: str, shard: File, offset: int, size: int, masked_crc: int) -> bytes:
    """A scalar string, which is stored as its length, a CRC of that, and its bytes."""
    shard.require(offset, size, repr(name))
    length, start = Window(shard).varint(offset)
    if start + 4 + length == offset + size and length < 1 << 32:
        data = shard.read(start, 4 + length)
        if crc32c(data, crc32c(length.to_bytes(4, "little"))) == tf_table.unmask(masked_crc):
            return data[4:]
    raise damaged(shard.path, f"{name!r} fails its checksum")


class _Bundle:
    def __init__(self, source: Source, index: File, header: Any) -> None:
        check_version(index.path, header.version)
        if header.endianness not in (0, 1):
            raise damaged(index.path, f"its byte order, {header.endianness}, is not known")
        self.slices: dict[bytes, Any] = {}
        self._source = source
        self._index = index
        self._count = header.num_shards
        self._big_endian = header.endianness == 1
        self._shards: dict[int, File] = {}
        self._available = self._claimed = 0  # Bytes: in the shards so far, and for their tensors.
        self._forms: dict[object, tuple[str, Shape]] = {}  # Many tensors share a few.

    def whole(self, name: str, entry: Any) -> Tensor:
        offset, size = entry.offset, entry.size
        form = (entry.dtype, entry.shape.SerializeToString(), size)
        if form not in self._forms:
            dtype, shape = dtype_of(self._index.path, name, entry.dtype), shape_of(entry.shape)
            self._source.check_size(name, dtype, shape, size)
            self._forms[form] = dtype, shape
        dtype, shape = self._forms[form]
        shard = self.shard(entry.shard_id)
        if not 0 <= offset <= shard.size - size:
            shard.require(offset, size, repr(name))
        self._claimed += size
        if self._claimed > self._available:
            raise damaged(self._index.path, f"{name!r} and the tensors before it overlap")
        checksum = (offset, size, tf_table.unmask(entry.crc32c))
        return stored(name, dtype, shape, shard, offset, None, self._big_endian, checksum)

    def add_sliced(self, name: str, entry: Any) -> None:
        from .pieces import from_slices

        path = self._index.path
        dtype, shape = dtype_of(path, name, entry.dtype), shape_of(entry.shape)
        views = []
        for piece in entry.slices:
            start, box = box_of(path, name, piece, shape)
            own = self.slices.get(_slice_key(name, piece))
            if own is None or own.dtype != entry.dtype or shape_of(own.shape) != box:
                raise damaged(path, f"the slice of {name!r} at {list(start)} is missing")
            views.append(self.whole(name, own).views[0]._replace(start=start))
        # Inside a scope, TensorFlow 1 misnames the slots of a partitioned variable, part by part.
        if is_slot_name(name) and sum(prod(view.shape) for view in views) < prod(shape):
            self._source.skip(name, "incomplete optimizer state")
        else:
            self._source.add(from_slices(self._source, name, dtype, shape, views))

    def shard(self, number: int) -> File:
        if number in self._shards:
            return self._shards[number]
        index = self._index
        if not 0 <= number < self._count:
            raise damaged(index.path, f"it names shard {number} of {self._count}")
        path = f"{index.path.removesuffix('.index')}.data-{number:05}-of-{self._count:05}"
        if not os.path.exists(path):
            raise SourceError(
                f"{index.path}: this index holds no values, and its data file "
                f"{os.path.basename(path)} is missing. Copy that file into the same folder."
            )
        self._shards[number] = self._source.inputs.open_beside(index, path)
        self._available += self._shards[number].size
        return self._shards[number]


def _slice_key(name: str, piece: Any) -> bytes:
    rank = len(piece.extent)
    parts = [b"\0", name.encode(), b"\0\1", bytes([1, rank & 0xFF]) if rank else b"\0"]
    for extent in piece.extent:
        parts += map(_ordered, (extent.start, extent.length if extent.HasField("length") else -1))
    return b"".join(parts)


def _ordered(value: int) -> bytes:
    """A signed number in the code whose bytes sort as the numbers do."""
    size = (value if value >= 0 else ~value).bit_length() // 7 + 1
    marker = ((1 << size) - 1) << 7 * size
    return (value % (1 << 8 * size) ^ marker).to_bytes(size, "big")
