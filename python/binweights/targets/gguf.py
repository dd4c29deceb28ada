"""GGUF version 3: metadata, a list of the tensors, and the tensors, each padded."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from ..dtypes import BLOCKS
from ..errors import OptionError
from ..sources.gguf import DEFAULT_ALIGNMENT, DTYPES, STRING, UINT32
from ..tensor import Tensor
from .foreign import Foreign, packed
from .job import Job, checked_alignment

if TYPE_CHECKING:
    from . import TargetOptions

_CODES = {dtype: code for code, dtype in DTYPES.items()}
_ALIGNMENT, _QUANTIZATION = "general.alignment", "general.quantization_version"
# The limits of ggml's loader.
_MAX_RANK = 4
_MAX_NAME_SIZE = 63


class Writer(Foreign):
    TITLE = "GGUF"
    DTYPES = _CODES
    HAS_METADATA = True

    def __init__(self, options: TargetOptions) -> None:
        super().__init__(options)
        self._align = checked_alignment(options.get("align"), DEFAULT_ALIGNMENT, least=8)
        for key in self._given_metadata:
            if _is_reserved(key):
                raise OptionError(f"--metadata: GGUF reserves the key {key!r}. Leave it out.")

    def _problem(self, tensor: Tensor) -> str | None:
        if (size := len(tensor.name.encode())) > _MAX_NAME_SIZE:
            return (
                f"the name has {size} bytes, and GGUF allows {_MAX_NAME_SIZE}. "
                "Shorten it with --map."
            )
        if len(tensor.shape) > _MAX_RANK:
            return (
                f"the shape {list(tensor.shape)} has more than GGUF's {_MAX_RANK} axes. "
                "Reshape it in a recipe, or write a .bin."
            )
        if tensor.dtype == "bfloat16" and not tensor.shape:
            return (
                "the gguf package cannot open a file with a bfloat16 scalar. "
                "In a recipe, reshape it to [1] or make it float32."
            )
        return None

    def _write(self, job: Job) -> None:
        tensors = job.all_tensors()
        *offsets, end = packed(tensors, 0, self._align)
        fields = self._fields(job, tensors)
        parts = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(fields)), *fields]
        for tensor, offset in zip(tensors, offsets, strict=True):
            rank, dims = len(tensor.shape), tensor.shape[::-1]  # The fastest axis comes first.
            facts = struct.pack(f"<I{rank}QIQ", rank, *dims, _CODES[tensor.dtype], offset)
            parts += (_string(tensor.name), facts)
        header = b"".join(parts)
        header += bytes(-len(header) % self._align)
        output = job.outputs.create(job.path)
        job.engine.write(tensors, output, [len(header) + offset for offset in offsets])
        output.write(header)
        output.resize(len(header) + end)
        job.outputs.commit()

    def _fields(self, job: Job, tensors: list[Tensor]) -> list[bytes]:
        texts = {"general.architecture": "unknown"} | self._metadata(job)
        numbers = {}
        if self._align != DEFAULT_ALIGNMENT:
            numbers[_ALIGNMENT] = self._align
        if any(tensor.dtype in BLOCKS for tensor in tensors):
            numbers[_QUANTIZATION] = 2
        return [
            _string(key) + struct.pack("<I", STRING) + _string(text)
            for key, text in texts.items()
            if not _is_reserved(key)  # A source's own, which describes its file and not this one.
        ] + [_string(key) + struct.pack("<II", UINT32, value) for key, value in numbers.items()]


def _is_reserved(key: str) -> bool:
    # The gguf package lists the header's fields under GGUF.*, and refuses a second of a name.
    return key in (_ALIGNMENT, _QUANTIZATION) or key.startswith("GGUF.")


def _string(text: str) -> bytes:
    data = text.encode()
    return len(data).to_bytes(8, "little") + data
