"""What a conversion did, or would do."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .engine import Loss
from .tensor import Shape, Skipped
from .text import count, human_size, lines
from .wording import columns, in_words, some

_MOST_LOSSES = 50  # In the summary. The report has all.


class Written(NamedTuple):
    name: str
    source_name: str
    dtype: str
    shape: Shape
    nbytes: int
    role: str | None = None
    steps: tuple[dict[str, Any], ...] = ()


class Report(NamedTuple):
    """The result of `convert` or `save`. str() gives the summary that the command prints."""

    source: str
    files: list[str]  # Empty after a dry run.
    tensors: list[Written]
    skipped: list[Skipped]
    flushed: dict[str, int]  # For each tensor, the values that a cast turned into zero.
    notes: list[str]
    seconds: float
    losses: dict[str, Loss]  # For each tensor that was quantised.
    unquantized: dict[str, str]  # For each tensor that stayed float, the reason.

    @property
    def nbytes(self) -> int:
        """The size of the tensors, without headers and padding."""
        return sum(tensor.nbytes for tensor in self.tensors)

    def __str__(self) -> str:
        return lines(*self._outcome(), *self._omissions(), *self._losses(), *self.notes)

    def __repr__(self) -> str:
        return f"<Report: {self}>"

    def _outcome(self) -> Iterator[str]:
        amount = f"{count(len(self.tensors), 'tensor')} ({human_size(self.nbytes)})"
        if self.files:
            yield f"Wrote {amount} to {in_words(self.files)} in {self.seconds:.2f} s."
            return
        rows = [
            (t.name, t.dtype, str(list(t.shape)), t.role or "", _recipe(t.source_name, t.steps))
            for t in self.tensors
        ]
        yield columns([("name", "dtype", "shape", "role", "made of"), *rows])
        yield f"Dry run: would write {amount}."

    def _omissions(self) -> Iterator[str]:
        if self.skipped:
            reasons = Counter(item.reason for item in self.skipped).most_common()
            yield f"Left out: {', '.join(f'{why} ({n:,})' for why, n in reasons)}."
        if self.flushed:
            worst = max(self.flushed, key=self.flushed.__getitem__)
            yield (
                f"Flushed to zero by the cast: {count(sum(self.flushed.values()), 'value')} "
                f"in {count(len(self.flushed), 'tensor')}, most in {worst!r}."
            )
        floats: dict[str, list[str]] = {}
        for name, reason in self.unquantized.items():
            floats.setdefault(reason, []).append(name)
        for reason, names in floats.items():
            yield f"Stayed float ({reason}): {some(names)}."

    def _losses(self) -> Iterator[str]:
        if self.losses:
            ranked = sorted(self.losses.items(), key=lambda item: item[1].snr)
            rows = [(name, f"{x.largest_error:.3g}", f"{x.snr:.1f} dB") for name, x in ranked]
            yield f"Quantised {count(len(rows), 'tensor')}, worst first:"
            yield columns([("name", "largest error", "signal to noise"), *rows], _MOST_LOSSES)


def _recipe(source_name: str, steps: Sequence[dict[str, Any]]) -> str:
    """A tensor's origin and steps, as in "fc/kernel > transpose(axes=[1, 0])"."""
    words = [source_name] if source_name and not (steps and "parts" in steps[0]) else []
    for step in steps:
        arguments = (f"{key}={_argument(value)}" for key, value in step.items() if key != "op")
        words.append(f"{step['op']}({', '.join(arguments)})")
    return " > ".join(words)


def _argument(value: Any) -> str:
    if isinstance(value, dict) and "source_name" in value:
        return _recipe(value["source_name"], value["steps"])
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}={_argument(item)}' for key, item in value.items())}}}"
    return f"[{', '.join(map(_argument, value))}]" if isinstance(value, list) else str(value)
