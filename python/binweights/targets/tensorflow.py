"""TensorFlow's V2 checkpoint: one data shard, and an index with a checksum of each tensor."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from .. import options as check
from .._core import crc32c
from ..errors import OutputError
from ..sources import tf_table
from ..sources.tf_schema import DTYPE_CODES, MESSAGES
from ..sources.wire import encode_varint
from ..tensor import Shape, Tensor
from .foreign import Foreign, packed
from .job import Job
from .tf_history import History

if TYPE_CHECKING:
    from . import TargetOptions

_BLOCK_SIZE = 256 << 10
_Entry = tuple[bytes, bytes]


class Writer(Foreign):
    TITLE = "TensorFlow"
    DTYPES = DTYPE_CODES

    def __init__(self, options: TargetOptions) -> None:
        super().__init__(options)
        step, keep = options.get("save_step"), options.get("keep")
        self._step = None if step is None else check.integer("save_step", step, 0, 2**63 - 1)
        self._keep = None if keep is None else check.integer("keep", keep, 0, 1_000_000)

    def _problem(self, tensor: Tensor) -> str | None:
        if tensor.name == "_CHECKPOINTABLE_OBJECT_GRAPH":
            return "TensorFlow reserves this name. Rename it with --map."
        return None

    def check(self, tensors: list[Tensor], path: str) -> None:
        _split_prefix(path)
        super().check(tensors, path)

    def _write(self, job: Job) -> None:
        folder, stem = _split_prefix(job.path)
        name = stem if self._step is None else f"{stem}-{self._step}"
        job.outputs.make_folder(folder)
        # In this order, a new checkpoint is complete when its index appears, and listed after that.
        data = job.outputs.create(os.path.join(folder, f"{name}.data-00000-of-00001"))
        index = job.outputs.create(os.path.join(folder, f"{name}.index"))
        history = None
        if self._step is not None or self._keep is not None:
            history = History(job, name, self._keep)
        header = MESSAGES["BundleHeader"](num_shards=1, version={"producer": 1})
        entries = [(b"", header.SerializeToString())]
        end = 0
        for batch in job.batches:
            *offsets, end = packed(batch, end)
            entries += map(_entry, batch, offsets, job.engine.write(batch, data, offsets))
        index.write(_table(sorted(entries)))
        if history is None:
            job.outputs.commit()
        else:
            job.outputs.commit(before=history.update, after=history.prune)


def _split_prefix(path: str) -> tuple[str, str]:
    folder, stem = os.path.split(path)
    if not stem or os.path.isdir(path):
        example = os.path.join(path, "model")
        raise OutputError(f"{path}: this is a folder. Give a prefix, such as {example}.")
    if stem.endswith(".index"):
        raise OutputError(f"{path}: give the checkpoint's prefix, without .index.")
    return folder, stem


def _entry(tensor: Tensor, offset: int, crc: int) -> _Entry:
    place = MESSAGES["BundleEntry"](offset=offset, size=tensor.nbytes, crc32c=tf_table.mask(crc))
    # Serialised messages merge when they are joined.
    return tensor.name.encode(), _kind(tensor.dtype, tensor.shape) + place.SerializeToString()


@lru_cache(maxsize=1024)
def _kind(dtype: str, shape: Shape) -> bytes:
    dims = [{"size": length} for length in shape]
    entry = MESSAGES["BundleEntry"](dtype=DTYPE_CODES[dtype], shape={"dim": dims})
    return bytes(entry.SerializeToString())


def _table(entries: list[_Entry]) -> bytearray:
    """The table that tf_table reads, from entries in the order of their keys."""
    table = bytearray()
    handles = []
    first = size = 0
    for end, (key, value) in enumerate(entries, 1):
        size += len(key) + len(value)
        if size >= _BLOCK_SIZE or end == len(entries):
            handles.append((key, _add_block(table, entries[first:end])))
            first, size = end, 0
    footer = _add_block(table, []) + _add_block(table, handles)
    table += footer.ljust(tf_table.FOOTER_SIZE - len(tf_table.MAGIC), b"\0") + tf_table.MAGIC
    return table


def _add_block(table: bytearray, entries: Iterable[_Entry]) -> bytes:
    """Append an uncompressed block, in which no key is abbreviated, and return its handle."""
    block = bytearray()
    restarts = []
    for key, value in entries:
        restarts.append(len(block))
        block += b"".join((b"\0", encode_varint(len(key)), encode_varint(len(value)), key, value))
    restarts = restarts or [0]
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = encode_varint(len(table)) + encode_varint(len(block))
    block.append(0)
    table += block + tf_table.mask(crc32c(block)).to_bytes(4, "little")
    return handle
