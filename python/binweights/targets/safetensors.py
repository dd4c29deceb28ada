"""safetensors: the size of a JSON header, the header, and the tensors without gaps."""

import json

from ..dtypes import ITEM_SIZE
from ..errors import OutputError
from ..sources.safetensors import DTYPES, MAX_HEADER_BYTES
from ..tensor import Tensor
from .foreign import Foreign, packed
from .job import Job

_CODES = {dtype: code for code, dtype in DTYPES.items()}
_METADATA = "__metadata__"
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Writer(Foreign):
    TITLE = "safetensors"
    DTYPES = _CODES
    HAS_METADATA = True

    def _problem(self, tensor: Tensor) -> str | None:
        if tensor.name == _METADATA:
            return "safetensors reserves this name. Rename it with --map."
        return None

    def _write(self, job: Job) -> None:
        # The format allows no padding. With the widest first, each tensor is aligned without any.
        tensors = sorted(job.all_tensors(), key=lambda tensor: -ITEM_SIZE[tensor.dtype])
        offsets = packed(tensors)
        members = [
            f'{_to_json(t.name)}:{{"dtype":"{_CODES[t.dtype]}",'
            f'"shape":[{",".join(map(str, t.shape))}],"data_offsets":[{begin},{end}]}}'
            for t, begin, end in zip(tensors, offsets, offsets[1:], strict=False)
        ]
        if metadata := self._metadata(job):
            members.insert(0, f'"{_METADATA}":{_to_json(metadata)}')
        header = f"{{{','.join(members)}}}".encode()
        header += b" " * (-(8 + len(header)) % 64)
        if len(header) > MAX_HEADER_BYTES:
            raise OutputError(
                f"{job.path}: the header would take {len(header):,} bytes, and safetensors reads "
                f"at most {MAX_HEADER_BYTES:,}. Divide the tensors with --include, or write a .bin."
            )
        output = job.outputs.create(job.path)
        start = 8 + len(header)
        job.engine.write(tensors, output, [start + offset for offset in offsets[:-1]])
        output.write(len(header).to_bytes(8, "little") + header)
        job.outputs.commit()
