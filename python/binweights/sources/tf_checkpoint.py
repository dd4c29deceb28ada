"""TensorFlow's V2 checkpoints: an .index table and one or more .data shards."""

import os

from ..dtypes import ITEM_SIZE
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import stored
from . import tf_table
from .protos import DecodeError
from .source import Source, SourceOptions
from .tf_schema import DTYPES, MESSAGES, NOT_NUMERIC


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "TensorFlow checkpoint"
    try:
        _read_entries(source, file)
    except (DecodeError, UnicodeDecodeError):
        raise damaged(file.path, "an entry of the index cannot be decoded") from None
    source.sort()


def _read_entries(source: Source, index: File) -> None:
    entries = tf_table.entries(index)
    key, value = next(entries, (None, b""))
    if key != b"":
        raise damaged(index.path, "the index has no header")
    header = MESSAGES["BundleHeader"].FromString(value)
    if header.version.min_consumer > 1:
        raise SourceError(f"{index.path}: this checkpoint version is too new. Upgrade binweights.")
    big_endian = header.endianness == 1
    shards: dict[int, File] = {}
    parse = MESSAGES["BundleEntry"].FromString
    for key, value in entries:
        name = key.decode()
        entry = parse(value)
        dtype = DTYPES.get(entry.dtype)
        if entry.dtype in NOT_NUMERIC:
            source.skip(name, NOT_NUMERIC[entry.dtype])
            continue
        if dtype is None or entry.slices:
            raise SourceError(f"{index.path}: {name!r} is stored in a way that cannot be read.")
        shape = tuple([dim.size for dim in entry.shape.dim])
        offset, size, number = entry.offset, entry.size, entry.shard_id
        if source.check_shape(name, shape) * ITEM_SIZE[dtype] != size:
            raise damaged(index.path, f"{name!r} has {size:,} bytes for {dtype} {list(shape)}")
        if number not in shards:
            shards[number] = _open_shard(source, index, number, header.num_shards)
        shard = shards[number]
        if not 0 <= offset <= shard.size - size:
            shard.require(offset, size, repr(name))
        checksum = (offset, size, tf_table.unmask(entry.crc32c))
        source.add(stored(name, dtype, shape, shard, offset, None, big_endian, checksum))


def _open_shard(source: Source, index: File, number: int, count: int) -> File:
    if not 0 <= number < count:
        raise damaged(index.path, f"it names shard {number} of {count}")
    path = f"{index.path.removesuffix('.index')}.data-{number:05}-of-{count:05}"
    if not os.path.exists(path):
        raise SourceError(
            f"{index.path}: this index holds no values, and its data file "
            f"{os.path.basename(path)} is missing. Copy that file into the same folder."
        )
    return source.inputs.open_beside(index, path)
