"""MindSpore's .ckpt: protobuf records, each a few bytes of frame and then a tensor's values."""

import os
import zlib
from collections.abc import Iterator
from functools import lru_cache

from .. import steps
from ..atomic import Output
from ..sources.mindspore import CRC_MARK, CRC_SIZE, DTYPES
from ..sources.wire import encode_varint
from ..tensor import Shape, Tensor
from .foreign import Foreign
from .job import Job

_CODES = {dtype: code for code, dtype in DTYPES.items()}
# protobuf cannot parse a record of 2 GiB, so a larger tensor than this is cut into several.
_MAX_CONTENT = 1 << 30


class Writer(Foreign):
    TITLE = "MindSpore"
    DTYPES = _CODES

    def _problem(self, tensor: Tensor) -> str | None:
        if tensor.shape == (0,):
            return "MindSpore would load the shape [0] as a scalar. --exclude this empty tensor."
        return None

    def _write(self, job: Job) -> None:
        output = job.outputs.create(job.path)
        end = 0
        for batch in job.batches:
            end = _append(job, output, batch, end)
        _disambiguate(output, end)
        job.outputs.commit()
        if not job.path.endswith("ckpt"):
            job.source.notes.append("MindSpore loads this file only if its name ends in .ckpt.")


def _append(job: Job, output: Output, tensors: list[Tensor], end: int) -> int:
    pieces, frames, offsets = [], [], []
    for tensor in tensors:
        for piece in _pieces(tensor):
            size = piece.nbytes
            frame = _frame(tensor, size)
            pieces.append(piece)
            frames.append(frame)
            offsets.append(end + len(frame))
            end += len(frame) + size
    job.engine.write(pieces, output, offsets)
    for frame, offset in zip(frames, offsets, strict=True):
        output.write(frame, offset - len(frame))
    return end


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    """Consecutive runs of the tensor's values, each named for messages as NumPy would index it."""
    if tensor.nbytes <= _MAX_CONTENT:
        yield tensor
        return
    axis = next(axis for axis, length in enumerate(tensor.shape) if length > 1)
    length = tensor.shape[axis]
    step = max(_MAX_CONTENT // (tensor.nbytes // length), 1)
    for start in range(0, length, step):
        stop = min(start + step, length)
        piece = steps.slice_axis(tensor, axis, start, stop)
        yield from _pieces(piece._replace(name=f"{tensor.name}[{':, ' * axis}{start}:{stop}]"))


def _frame(tensor: Tensor, size: int) -> bytes:
    """A record of `tensor`, up to where `size` bytes of content begin."""
    name = tensor.name.encode()
    facts = _facts(tensor.dtype, tensor.shape, size)
    value = b"\x0a" + encode_varint(len(name)) + name + facts
    return b"\x0a" + encode_varint(len(value) + size) + value


@lru_cache(maxsize=1024)
def _facts(dtype: str, shape: Shape, size: int) -> bytes:
    code = _CODES[dtype].encode()
    dims = b"".join(b"\x08" + encode_varint(length) for length in shape)
    fields = dims + b"\x12" + encode_varint(len(code)) + code + b"\x1a" + encode_varint(size)
    return b"\x12" + encode_varint(len(fields) + size) + fields


def _disambiguate(output: Output, end: int) -> None:
    """MindSpore strips the end of a file if it looks like a checksum. Then give it a real one."""
    with output.explaining():
        mark_at = end - CRC_SIZE
        if mark_at < 0 or os.pread(output.fd, len(CRC_MARK), mark_at) != CRC_MARK:
            return
        crc = 0
        for offset in range(0, end, 1 << 20):
            crc = zlib.crc32(os.pread(output.fd, 1 << 20, offset), crc)
    output.write(CRC_MARK + crc.to_bytes(CRC_SIZE - len(CRC_MARK), "big"), end)
