"""Our own format: model.bin, with model.manifest.json beside it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .. import _core
from ..atomic import Output
from ..errors import OutputError
from ..manifest import manifest_path, quantization_of
from ..sources import Source
from ..tensor import KEPT_SIZE, Tensor
from .job import Job, checked_alignment, checked_metadata

if TYPE_CHECKING:
    from . import TargetOptions

__all__ = ["Writer", "manifest_path"]

_to_json = json.JSONEncoder().encode
_JOINED = 256  # Small tensors of a stream that are written together.


class Writer:
    def __init__(self, options: TargetOptions) -> None:
        self._align = checked_alignment(options.get("align"), 64)
        self._metadata = checked_metadata(options.get("metadata"))
        self._entries: list[_core._Entry] = []
        self._end = _core.HEADER_SIZE
        self.manifest: dict[str, Any] = {}  # Further keys of the manifest.
        self.attachments: dict[str, Tensor] = {}  # By name. They replace the source's.
        # Called once the tensors are written, with their descriptions, whose views may be void by
        # then. They may add to the two dicts above.
        self.finishers: list[Callable[[Job, list[Tensor]], None]] = []

    def check(self, tensors: list[Tensor], path: str) -> None:
        """A .bin holds whatever the planner accepts."""

    def write(self, job: Job) -> None:
        payload = job.outputs.create(job.path)
        manifest = job.outputs.create(manifest_path(job.path))
        written: list[Tensor] = []
        for batch in job.batches if job.source.stream is None else _joined(job.batches):
            self._append(job, payload, batch)
            written += batch if job.source.stream is None else map(_without_values, batch)
        for finish in self.finishers:
            finish(job, written)
        self._inherit(job.source, written)
        self._append_scales(job, payload, written)
        self._append(job, payload, [t._replace(name=name) for name, t in self.attachments.items()])
        more = "".join(f",\n {_to_json(key)}: {_to_json(v)}" for key, v in self.manifest.items())
        skipped = ",".join(f"\n  {_to_json(item._asdict())}" for item in job.skipped())
        try:
            _core.finish_bin(
                payload.fd,
                manifest.fd,
                self._entries,
                len(written),
                self._align,
                job.source.metadata | self._metadata,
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

    def _inherit(self, source: Source, written: list[Tensor]) -> None:
        """Take the source's attachments, unless they describe tensors that have since changed."""
        if not (source.attachments or source.manifest):
            return
        held = (t.quantization.scales for t in source.tensors if t.quantization)
        scales = {tensor.name for tensor in held if tensor}
        others = {t.name: t for t in source.attachments if t.name not in scales}
        if source.format != "binweights" or (
            [(t.name, t.steps) for t in written] == [(t.name, ()) for t in source.tensors]
        ):
            self.attachments = others | self.attachments
            self.manifest = source.manifest | self.manifest
        elif lost := sorted({name.partition("/")[0] for name in others.keys() - self.attachments}):
            source.notes.append(
                f"Left out, as the tensors changed: the source's {', '.join(lost)}. "
                "Convert from the original model to keep that."
            )

    def _append_scales(self, job: Job, payload: Output, written: list[Tensor]) -> None:
        scales: list[Tensor] = []
        for number, tensor in enumerate(written):
            if tensor.quantization and (own := job.engine.scales.get(tensor.name)):
                entry = self._entries[number]
                self._entries[number] = (*entry[:6], len(written) + len(scales), *entry[7:])
                # No name may be so long that its scales' name is not allowed.
                fits = len(tensor.name.encode()) + len("scales/") <= _core.MAX_NAME_SIZE
                name = f"scales/{tensor.name}" if fits else f"scales#{number}"
                scales.append(own._replace(name=name, source_name="", steps=()))
        self._append(job, payload, scales)

    def _append(self, job: Job, payload: Output, tensors: list[Tensor]) -> None:
        if not tensors:
            return
        offsets = []
        sizes = [tensor.nbytes for tensor in tensors]
        for tensor, size in zip(tensors, sizes, strict=True):
            offsets.append(_core.next_offset(self._end, self._align, tensor.dtype))
            self._end = offsets[-1] + size
        crcs = job.engine.write(tensors, payload, offsets)
        self._entries += (
            (t.name, t.dtype, t.shape, offset, size, crc, None, t.source_name, _details(job, t))
            for t, offset, size, crc in zip(tensors, offsets, sizes, crcs, strict=True)
        )


def _joined(batches: Iterator[list[Tensor]]) -> Iterator[list[Tensor]]:
    """A stream's batches, with small tensors held back for the next."""
    held: list[Tensor] = []
    for batch in batches:
        held += batch
        if len(held) >= _JOINED or any(tensor.size > KEPT_SIZE for tensor in batch):
            yield held
            held.clear()
    yield held


def _without_values(tensor: Tensor) -> Tensor:
    return tensor._replace(views=())


def _details(job: Job, tensor: Tensor) -> str:
    if not (tensor.steps or tensor.quantization):
        return _role_details(tensor.role, tensor.axes)
    details: dict[str, Any] = {"role": tensor.role, "axes": tensor.axes, "steps": tensor.steps}
    details["quantization"] = quantization_of(
        tensor, job.engine.scales.get(tensor.name), job.engine
    )
    return _members(details)


@lru_cache(maxsize=256)
def _role_details(role: str | None, axes: tuple[str, ...] | None) -> str:
    return _members({"role": role, "axes": axes})


def _members(details: dict[str, Any]) -> str:
    return _to_json({key: value for key, value in details.items() if value})[1:-1]
