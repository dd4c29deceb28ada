"""Compares a plan with a weights file of the network that is to load it."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from .errors import OptionError
from .sources import Source, open_source
from .tensor import Shape, Tensor
from .text import count, lines
from .wording import columns

# PyTorch makes this counter itself when a state dict lacks it, and inference never reads it.
_OPTIONAL = "num_batches_tracked"
_MOST_ROWS = 500


def compare(planned: Sequence[Tensor], like: Any, source: Source) -> str:
    """Both sides' names and shapes in two columns. Raises OptionError unless they are the same."""
    with open_source(like, {}) as other:
        batches = other.stream or [other.tensors]
        theirs = {t.name: t.shape for batch in batches for t in batch if not t.state}
        title = other.path
        for path in other.inputs.paths:
            source.inputs.open(path)
    ours = {tensor.name: tensor.shape for tensor in planned}
    both = [name for name in theirs if name in ours]
    extra = [name for name in ours if name not in theirs]
    missing = [n for n in theirs if n not in ours and n.rpartition(".")[2] != _OPTIONAL]
    misshapen = [name for name in both if ours[name] != theirs[name]]

    def cell(name: str | None, shapes: dict[str, Shape]) -> str:
        return "" if name is None else f"{name} {list(shapes[name])}"

    # Names without a partner stand side by side in order, which is often the map that is needed.
    rows = [
        *(("name", cell(a, ours), cell(b, theirs)) for a, b in zip_longest(extra, missing)),
        *(("shape", cell(name, ours), cell(name, theirs)) for name in misshapen),
        *(("", cell(n, ours), cell(n, theirs)) for n in both if ours[n] == theirs[n]),
    ]
    table = columns([("", "converted", title), *rows], _MOST_ROWS)
    if not (extra or missing or misshapen):
        return lines(f"Every name and shape matches {title}:", table)
    faults = (
        (missing, "missing"),
        (extra, "that it does not have"),
        (misshapen, "of another shape"),
    )
    found = ", ".join(f"{count(len(names), 'tensor')} {what}" for names, what in faults if names)
    problem = (
        f"{source.path}: the result would not fit {title}: {found}. Rename with --map, "
        f"drop with --exclude, and reorder axes with --layout or --transpose."
    )
    raise OptionError(lines(problem, table))
