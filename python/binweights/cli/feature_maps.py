"""A picture of a layer's output, with a panel for each channel."""

from math import ceil, sqrt

import numpy as np

from ..tensor import Array
from ..text import printable
from .pictures import MAX_PANELS, rendered


def draw(values: Array, title: str, path: str) -> bytes:
    """`values` has no batch axis. A sequence is drawn as one panel, and a vector as a curve."""
    from matplotlib.figure import Figure

    figure = Figure((10, 10) if values.ndim > 2 else (10, 5))
    title = f"{printable(title)} {list(values.shape)}"
    if values.ndim == 1 or values.size == values.shape[-1]:
        figure.add_subplot().plot(values.ravel())
    elif values.ndim == 2:
        panel = figure.add_subplot(xlabel="step", ylabel="channel")
        figure.colorbar(panel.imshow(values.T, aspect="auto", interpolation="nearest"))
    else:
        maps = values.reshape(-1, *values.shape[-2:])
        count = min(maps.shape[-1], MAX_PANELS)
        side = ceil(sqrt(count))
        if count < maps.shape[-1]:
            title += f", the first {count} channels"
        for channel in range(count):
            row, column = divmod(channel, side)
            box = (
                (column + 0.04) / side,
                0.95 * (1 - (row + 0.96) / side),
                0.92 / side,
                0.8 / side,
            )
            panel = figure.add_axes(box, xticks=[], yticks=[])
            panel.imshow(np.ma.masked_invalid(maps[..., channel]), interpolation="nearest")
            panel.set_title(str(channel), fontsize=7, pad=2)
    figure.suptitle(title, parse_math=False)
    return rendered(figure, path)
