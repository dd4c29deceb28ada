"""What a conversion did."""

from collections import Counter
from typing import NamedTuple

from .tensor import Shape, Skipped
from .text import count, human_size


class Written(NamedTuple):
    name: str
    source_name: str
    dtype: str
    shape: Shape
    nbytes: int


class Report(NamedTuple):
    """The result of `convert` or `save`. str() gives the summary that the command prints."""

    source: str
    files: list[str]
    tensors: list[Written]
    skipped: list[Skipped]
    flushed: dict[str, int]  # For each tensor, the values that a cast turned into zero.
    notes: list[str]
    seconds: float

    @property
    def nbytes(self) -> int:
        """The size of the tensors, without headers and padding."""
        return sum(tensor.nbytes for tensor in self.tensors)

    def __str__(self) -> str:
        lines = [
            f"Wrote {count(len(self.tensors), 'tensor')} ({human_size(self.nbytes)}) "
            f"to {' and '.join(self.files)} in {self.seconds:.2f} s."
        ]
        if self.skipped:
            reasons = Counter(item.reason for item in self.skipped).most_common()
            lines.append(f"Left out: {', '.join(f'{why} ({n:,})' for why, n in reasons)}.")
        if self.flushed:
            worst = max(self.flushed, key=self.flushed.__getitem__)
            lines.append(
                f"Flushed to zero by the cast: {count(sum(self.flushed.values()), 'value')} "
                f"in {count(len(self.flushed), 'tensor')}, most in {worst!r}."
            )
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        return f"<Report: {self}>"
