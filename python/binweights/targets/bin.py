"""Our own format: model.bin, with model.manifest.json beside it."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from .. import _core
from ..errors import OutputError
from ..manifest import manifest_path, quantization_of
from ..sources import Source
from ..tensor import Tensor
from .job import Job, checked_alignment, checked_metadata

if TYPE_CHECKING:
    from . import TargetOptions

__all__ = ["Writer", "manifest_path"]

_to_json = json.JSONEncoder().encode
_MOST_KNOWN = 256


class Writer:
    def __init__(self, options: TargetOptions) -> None:
        self._align = checked_alignment(options.get("align"), 64)
        self._metadata = checked_metadata(options.get("metadata"))
        self.manifest: dict[str, Any] = {}  # Further keys of the manifest.
        self.attachments: dict[str, Tensor] = {}  # By name. They replace the source's.

    def check(self, tensors: list[Tensor], path: str) -> None:
        """A .bin holds whatever the planner accepts."""

    def write(self, job: Job) -> None:
        try:
            self._write(job)
        except _core.FormatFailure as failure:
            raise OutputError(
                f"{job.path}: a .bin cannot hold this: {failure}. See the limits in docs/format.md."
            ) from None
        job.outputs.commit()

    def _write(self, job: Job) -> None:
        pair = _Pair(job, self._align, job.source.metadata | self._metadata)
        batch: list[Tensor] = []
        for batch in job.batches:
            pair.append(batch)
        self._inherit(job.source, batch)  # A source with attachments comes in one batch.
        more = "".join(f",\n {_to_json(key)}: {_to_json(v)}" for key, v in self.manifest.items())
        skipped = ",".join(
            f'\n  {{"source_name": {_to_json(name)}, "reason": {_to_json(reason)}}}'
            for name, reason in job.skipped()
        )
        attachments = [tensor._replace(name=name) for name, tensor in self.attachments.items()]
        pair.finish(attachments, f'"skipped": [{skipped}]{more}')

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


class _Pair:
    """A .bin and its manifest, while they are written."""

    def __init__(self, job: Job, alignment: int, metadata: dict[str, str]) -> None:
        self._engine = job.engine
        self._payload = job.outputs.create(job.path)
        self._manifest = job.outputs.create(manifest_path(job.path))
        self._index = _core.BinWriter(self._payload.fd, self._manifest.fd, alignment, metadata)
        self._count = 0
        self._scales: dict[int, Tensor] = {}  # By the number of their tensor.
        self._known: dict[object, tuple[str, object]] = {}

    def append(self, tensors: list[Tensor]) -> None:
        if not tensors:
            return
        offsets = self._index.place(tensors)
        crcs = self._engine.write(tensors, self._payload, offsets)
        with self._engine.explaining([], self._manifest):
            self._index.add(tensors, offsets, crcs, self._details)
        self._count += len(tensors)

    def finish(self, attachments: list[Tensor], details: str) -> None:
        self._index.end_tensors()
        for number, tensor in enumerate(self._scales, self._count):
            self._index.link_scales(tensor, number)
        self.append([*self._scales.values(), *attachments])
        with self._engine.explaining([], self._payload, self._manifest):
            self._index.finish(details)

    def _details(self, tensor: Tensor, place: int) -> str:
        if tensor.quantization is None:  # Many share their role and steps.
            key = (tensor.role, tensor.axes, id(tensor.steps))
            if key not in self._known:
                if len(self._known) == _MOST_KNOWN:
                    self._known.clear()
                self._known[key] = _members(tensor), tensor.steps  # Held, so its id is not reused.
            return self._known[key][0]
        scales, name = self._engine.scales.get(tensor.name), None
        if scales:
            number = self._count + place
            # No name may be so long that its scales' name is not allowed.
            fits = len(tensor.name.encode()) + len("scales/") <= _core.MAX_NAME_SIZE
            name = f"scales/{tensor.name}" if fits else f"scales#{number}"
            self._scales[number] = scales._replace(name=name, source_name="", steps=())
        return _members(tensor, name, quantization_of(tensor, scales, self._engine))


def _members(
    tensor: Tensor, scales: str | None = None, quantization: dict[str, Any] | None = None
) -> str:
    """Those of a manifest's entry that the index does not give."""
    details = {
        "scales": scales,
        "role": tensor.role,
        "axes": tensor.axes,
        "steps": tensor.steps,
        "quantization": quantization,
    }
    return _to_json({key: value for key, value in details.items() if value})[1:-1]
