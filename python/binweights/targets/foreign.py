"""What the targets in other projects' formats share: each holds less than a .bin."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, ClassVar

from ..dtypes import BLOCKS
from ..errors import OutputError, listed
from ..tensor import Tensor
from ..wording import some
from .job import Job, checked_metadata

if TYPE_CHECKING:
    from . import TargetOptions

_WIDER = {"bool": "int8", "uint8": "int16", "uint16": "int32", "uint32": "int64", "uint64": "int64"}


class Foreign(ABC):
    TITLE: ClassVar[str]  # As the subject of a sentence.
    DTYPES: ClassVar[Collection[str]]
    HAS_METADATA: ClassVar[bool] = False

    def __init__(self, options: TargetOptions) -> None:
        self._given_metadata = checked_metadata(options.get("metadata"))

    def check(self, tensors: list[Tensor], path: str) -> None:
        problems = [
            f"{tensor.name[:200]!r}: {problem}"
            for tensor in tensors
            for problem in (self._dtype_problem(tensor), self._problem(tensor))
            if problem
        ]
        if problems:
            raise OutputError(listed(path, problems))

    def write(self, job: Job) -> None:
        self._write(job._replace(batches=self._checked(job)))
        if job.source.metadata and not self.HAS_METADATA:
            keys = some(list(job.source.metadata))
            job.source.notes.append(f"Left out, as {self.TITLE} has no place for it: {keys}.")

    @abstractmethod
    def _write(self, job: Job) -> None:
        """Write a job whose batches are checked as they arrive."""

    @abstractmethod
    def _problem(self, tensor: Tensor) -> str | None:
        """Why the format cannot hold this name or shape, and the way out."""

    def _metadata(self, job: Job) -> dict[str, str]:
        return job.source.metadata | self._given_metadata

    def _checked(self, job: Job) -> Iterator[list[Tensor]]:
        for batch in job.batches:
            self.check(batch, job.path)
            yield batch

    def _dtype_problem(self, tensor: Tensor) -> str | None:
        if tensor.scales_shape is not None:
            blocks = "use q8_0 or q4_0" if "q8_0" in self.DTYPES else "keep the tensor float"
            return (
                f"{self.TITLE} has no place for the scales of quantised {tensor.dtype}. "
                f"Write a .bin, or {blocks}."
            )
        if tensor.dtype in self.DTYPES:
            return None
        if tensor.dtype in BLOCKS:
            advice = "Write a .gguf or a .bin, or keep the tensor float."
        elif tensor.dtype in _WIDER:
            advice = f"Make it {_WIDER[tensor.dtype]} in a recipe, --exclude it, or write a .bin."
        else:
            advice = "--exclude it, or write a .bin."
        return f"{self.TITLE} has no dtype {tensor.dtype}. {advice}"


def packed(tensors: list[Tensor], start: int = 0, alignment: int = 1) -> list[int]:
    """Where each tensor starts when they follow each other, and lastly where they end."""
    offsets = [start]
    for tensor in tensors:
        start += tensor.nbytes
        start += -start % alignment
        offsets.append(start)
    return offsets
