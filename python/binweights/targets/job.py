"""What a target is given."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .. import options as check
from .._core import MAX_ALIGNMENT
from ..atomic import Outputs
from ..engine import Engine
from ..errors import OptionError
from ..names import name_problem, text_problem
from ..sources import Source
from ..tensor import Skipped, Tensor


class Job(NamedTuple):
    path: str
    source: Source
    # One batch, unless the source is an iterator. A batch is void once the next is asked for.
    batches: Iterator[list[Tensor]]
    skipped: Callable[[], list[Skipped]]  # Complete after the last batch.
    engine: Engine
    outputs: Outputs

    def all_tensors(self) -> list[Tensor]:
        """For a target that must know every tensor before it writes one."""
        if self.source.stream is None:
            return next(self.batches)
        return self.engine.spool(self.batches, self.source.spool)


def checked_metadata(value: object) -> dict[str, str]:
    metadata = dict(check.mapping("metadata", value))
    for key, text in metadata.items():
        if problem := name_problem(key):
            raise OptionError(f"--metadata: the key {key[:200]!r} {problem}. Choose another.")
        if problem := text_problem(text) if isinstance(text, str) else "is not a string":
            raise OptionError(f"--metadata: the value of {key!r} {problem}. Give it as text.")
    return metadata


def checked_alignment(value: object, default: int, least: int = 1) -> int:
    align = check.integer("align", default if value is None else value, least, MAX_ALIGNMENT)
    if align & (align - 1):
        raise OptionError(f"--align must be a power of two, such as 16 or 64, not {align}.")
    return align
