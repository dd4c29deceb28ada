"""What every `--plot` shares. Needs matplotlib."""

from __future__ import annotations

import io
import os
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..errors import OptionError
from ..options import choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANELS = 64


def picture_format(path: str) -> str:
    """Refuses a picture that cannot be drawn, before any value is read."""
    if find_spec("matplotlib") is None:
        raise OptionError("--plot needs matplotlib. Run `pip install matplotlib`.")
    return choice("plot", os.path.splitext(path)[1].lower(), (".png", ".svg", ".pdf"))[1:]


def rendered(figure: Figure, path: str) -> bytes:
    """The content of the file `path`."""
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # About glyphs that the font lacks.
        figure.savefig(picture, format=picture_format(path))
    return picture.getvalue()
