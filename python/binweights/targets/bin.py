"""Our own format: model.bin, with model.manifest.json beside it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _core
from .. import options as check
from ..atomic import Output
from ..errors import OptionError, OutputError
from ..tensor import Tensor
from .job import Job, checked_metadata

if TYPE_CHECKING:
    from . import TargetOptions

_to_json = json.JSONEncoder().encode


def manifest_path(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return f"{stem if suffix.lower() == '.bin' else path}.manifest.json"


class Writer:
    def __init__(self, options: TargetOptions) -> None:
        align = options.get("align")
        self._align = check.integer("align", 64 if align is None else align, 1, _core.MAX_ALIGNMENT)
        if self._align & (self._align - 1):
            raise OptionError(f"--align must be a power of two, such as 16 or 64, not {align}.")
        self._metadata = checked_metadata(options.get("metadata"))
        self._entries: list[_core._Entry] = []
        self._end = _core.HEADER_SIZE
        self.manifest: dict[str, Any] = {}  # Further keys of the manifest.
        self.attachments: dict[str, Tensor] = {}  # By name. They replace the source's.
        # Called once the tensors are written, with their descriptions, whose views may be void by
        # then. They may add to the two dicts above.
        self.finishers: list[Callable[[Job, list[Tensor]], None]] = []

    def write(self, job: Job) -> None:
        payload = job.outputs.create(job.path)
        manifest = job.outputs.create(manifest_path(job.path))
        written: list[Tensor] = []
        for batch in job.batches:
            self._append(job, payload, batch)
            if self.finishers:
                written += batch if job.source.stream is None else map(_without_values, batch)
        for finish in self.finishers:
            finish(job, written)
        tensor_count = len(self._entries)
        self._append(job, payload, [t._replace(name=name) for name, t in self.attachments.items()])
        more = "".join(f",\n {_to_json(key)}: {_to_json(v)}" for key, v in self.manifest.items())
        skipped = ",".join(f"\n  {_to_json(item._asdict())}" for item in job.skipped())
        metadata = job.source.metadata | self._metadata
        try:
            _core.finish_bin(
                payload.fd,
                manifest.fd,
                self._entries,
                tensor_count,
                self._align,
                metadata,
                f'"skipped": [{skipped}]{more}',
            )
        except _core.IoFailure as failure:
            fd, code = failure.args
            output = payload if fd == payload.fd else manifest
            raise output.failure(OSError(code, os.strerror(code))) from None
        except _core.FormatFailure as failure:
            raise OutputError(
                f"{job.path}: a .bin cannot hold this: {failure}. See the limits in docs/format.md."
            ) from None
        job.outputs.commit()

    def _append(self, job: Job, payload: Output, tensors: list[Tensor]) -> None:
        offsets = []
        sizes = [tensor.nbytes for tensor in tensors]
        for tensor, size in zip(tensors, sizes, strict=True):
            offsets.append(_core.next_offset(self._end, self._align, tensor.dtype))
            self._end = offsets[-1] + size
        crcs = job.engine.write(tensors, payload, offsets)
        self._entries += (
            (t.name, t.dtype, t.shape, offset, size, crc, None, t.source_name, _details(t))
            for t, offset, size, crc in zip(tensors, offsets, sizes, crcs, strict=True)
        )


def _without_values(tensor: Tensor) -> Tensor:
    return tensor._replace(views=())


def _details(tensor: Tensor) -> str:
    if not (tensor.role or tensor.axes or tensor.steps):
        return ""
    details: dict[str, Any] = {"role": tensor.role, "axes": tensor.axes, "steps": tensor.steps}
    return _to_json({key: value for key, value in details.items() if value})[1:-1]
