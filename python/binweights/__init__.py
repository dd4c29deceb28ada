"""Gets trained weights out of a framework and onto a device."""

from ._version import __version__
from .conversion import convert, save
from .errors import BinweightsError, CastError, OptionError, OutputError, SourceError
from .report import Report
from .weights import Weights, load, open

__all__ = [
    "BinweightsError",
    "CastError",
    "OptionError",
    "OutputError",
    "Report",
    "SourceError",
    "Weights",
    "__version__",
    "convert",
    "load",
    "open",
    "save",
]
