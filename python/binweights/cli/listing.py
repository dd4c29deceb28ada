"""What `inspect` prints, for people and for scripts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..sources import Source
from ..sources.tf_locate import some
from ..tensor import Tensor
from ..text import count, human_size, printable
from ..wording import columns
from . import tree

if TYPE_CHECKING:
    from ..graph.summary import Summary
    from ..statistics import Statistics

_MAX_VALUE_LENGTH = 80
_MAX_NAMES = 3
_HEADINGS = ("name", "dtype", "shape", "size")
_STATISTICS = ("min", "max", "mean", "std", "zeros", "NaN", "inf")


class Listing(NamedTuple):
    source: Source
    tensors: list[Tensor]
    statistics: Mapping[str, Statistics]  # By name. Empty unless they were asked for.
    graph: Summary | None

    def as_json(self) -> dict[str, Any]:
        source = self.source
        return {
            "format": source.format,
            "checkpoint": source.checkpoint,
            "checkpoints": [{"name": n, "step": step} for n, step in source.checkpoints.items()],
            "metadata": source.metadata,
            "notes": source.notes,
            "tensors": [self._entry(tensor) for tensor in self.tensors if not tensor.state],
            "training_state": [self._entry(tensor) for tensor in self.tensors if tensor.state],
            "skipped": [item._asdict() for item in source.skipped],
            "graph": self.graph and self.graph._asdict(),
        }

    def _entry(self, tensor: Tensor) -> dict[str, Any]:
        keys = ("name", "source_name", "dtype", "shape", "nbytes", "role", "axes", "state")
        entry = {key: getattr(tensor, key) for key in keys}
        entry["quantization"] = tensor.quantization and tensor.quantization.scheme
        if self.statistics:
            entry["stats"] = self.statistics[tensor.name]._asdict()
        return entry

    def lines(self, fold: bool) -> Iterator[str]:
        source = self.source
        yield printable(f"{source.path}: {source.format}")
        if source.checkpoints:
            yield from self._checkpoints(fold)
        yield from map(printable, source.notes)
        folded = False
        weights = [tensor for tensor in self.tensors if not tensor.state]
        state = [tensor for tensor in self.tensors if tensor.state]
        yield f"\nWeights: {_totals(weights)}"
        for tensors in filter(None, (weights, state)):
            if tensors is state:
                yield f"\nTraining state, which convert leaves out: {_totals(state)}"
            rows, shortened = tree.rows(tensors, self._cells, fold)
            folded |= shortened
            headings = [(*_HEADINGS, *_STATISTICS)] if self.statistics else []
            yield columns([*headings, *rows], right=range(3, 11 if headings else 4))
        yield from self._not_finite()
        yield from self._skipped(fold)
        if source.metadata:
            yield "\nMetadata:"
        for key, value in source.metadata.items():
            cut = fold and len(value) > _MAX_VALUE_LENGTH
            shown = f"{value[:_MAX_VALUE_LENGTH]}... ({len(value):,} characters)" if cut else value
            yield printable(f"  {key}: {shown}")
        if self.graph:
            yield f"\n{self.graph}"
        if folded:
            yield "\nSome rows are folded. --all shows every one, and --include GLOB narrows them."

    def _checkpoints(self, fold: bool) -> Iterator[str]:
        kept = self.source.checkpoints
        numbered = None not in kept.values() and len(set(kept.values())) == len(kept)
        labels = [str(step) for step in kept.values()] if numbered else list(kept)
        listed = some(labels) if fold else ", ".join(labels)
        yield printable(f"Checkpoint: {self.source.checkpoint}")
        if numbered or len(kept) > 1:
            yield printable(f"{'Steps' if numbered else 'Checkpoints'} kept: {listed}")

    def _cells(self, tensor: Tensor) -> tree.Row:
        role = tensor.role and f"{tensor.role} ({', '.join(tensor.axes or ())})".removesuffix(" ()")
        scheme = tensor.quantization and f"quantised as {tensor.quantization.scheme}"
        remark = ", ".join(filter(None, (tensor.state or role, scheme)))
        if not self.statistics:
            return (remark,)
        found = self.statistics[tensor.name]
        measures = ("-" if value is None else f"{value:.4g}" for value in found[:4])
        return (*measures, *(f"{number:,}" for number in found[4:]), remark)

    def _not_finite(self) -> Iterator[str]:
        """These must not go unseen in a folded row."""
        names = [name for name, found in self.statistics.items() if found.nans or found.infinities]
        if names:
            yield "\n" + printable(
                f"NaN or infinity in {count(len(names), 'tensor')}: {some(names)}"
            )

    def _skipped(self, fold: bool) -> Iterator[str]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.source.skipped:
            by_reason.setdefault(reason, []).append(name)
        if by_reason:
            yield "\nNot read:"
        for reason, names in by_reason.items():
            shown = names[:_MAX_NAMES] if fold else names
            more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
            yield printable(f"  {reason}: {', '.join(shown)}{more}")


def _totals(tensors: list[Tensor]) -> str:
    values = count(sum(tensor.size for tensor in tensors), "value")
    size = human_size(sum(tensor.nbytes for tensor in tensors))
    return f"{count(len(tensors), 'tensor')}, {values}, {size}"
