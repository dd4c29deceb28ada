"""A picture with a histogram for each tensor."""

from collections.abc import Sequence
from math import ceil, sqrt

from ..atomic import Outputs
from ..engine import Engine
from ..errors import OptionError
from ..sources import Source
from ..statistics import Statistics, histograms
from ..tensor import Tensor
from ..text import printable
from .pictures import MAX_PANELS, rendered

_TITLE_LENGTH = 36
_MAX_DRAWN = 1e300  # Matplotlib's arithmetic on axis limits overflows beyond.


def plot(
    path: str, source: Source, engine: Engine, measured: Sequence[tuple[Tensor, Statistics]]
) -> int:
    """Draw the largest tensors, in their order, and return how many that is."""
    from matplotlib.figure import Figure

    if not measured:
        raise OptionError(f"{source.path}: there is no tensor to plot. Leave out --plot.")
    largest = sorted(range(len(measured)), key=lambda i: -measured[i][0].size)[:MAX_PANELS]
    tensors, statistics = zip(*(measured[i] for i in sorted(largest)), strict=True)
    columns = ceil(sqrt(len(tensors)))
    rows = ceil(len(tensors) / columns)
    figure = Figure((3.2 * columns, 2.3 * rows))
    found = histograms(engine, tensors, statistics)
    for i, (tensor, facts, bins) in enumerate(zip(tensors, statistics, found, strict=True)):
        row, column = divmod(i, columns)
        box = ((column + 0.17) / columns, 1 - (row + 0.85) / rows, 0.77 / columns, 0.64 / rows)
        panel = figure.add_axes(box)
        low, high = max(bins.low, -_MAX_DRAWN), min(bins.high, _MAX_DRAWN)
        edges = [low + (high - low) * n / len(bins.counts) for n in range(len(bins.counts) + 1)]
        panel.stairs(bins.counts, edges, fill=True)
        panel.set_title(_title(tensor, facts), fontsize=8, parse_math=False)
        panel.tick_params(labelsize=7)
        panel.locator_params(nbins=3)
    with Outputs(source.inputs) as outputs:
        outputs.create(path).write(rendered(figure, path))
        outputs.commit()
    return len(tensors)


def _title(tensor: Tensor, facts: Statistics) -> str:
    name = printable(tensor.name)
    name = name if len(name) <= _TITLE_LENGTH else f"...{name[3 - _TITLE_LENGTH :]}"
    lost = facts.nans + facts.infinities
    return f"{name}\n{tensor.dtype} {list(tensor.shape)}" + (f", {lost:,} not finite" * bool(lost))
