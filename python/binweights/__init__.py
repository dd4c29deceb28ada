"""Gets trained weights out of a framework and onto a device."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._version import __version__
from .conversion import convert, save
from .errors import BinweightsError, CastError, OptionError, OutputError, SourceError
from .report import Report
from .weights import Quantized, Weights, load, open

# These need NumPy, which converting a checkpoint does not.
_LAZY = {
    "Comparison": "comparison",
    "Model": "model",
    "Verification": "verification",
    "diff": "comparison",
    "embed": "embedding",
    "mean_relative_error": "comparison",
    "verify": "verification",
}

if TYPE_CHECKING:
    from .comparison import Comparison, diff, mean_relative_error
    from .embedding import embed
    from .model import Model
    from .verification import Verification, verify
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_LAZY[name]}", __name__), name)


__all__ = [
    "BinweightsError",
    "CastError",
    "Comparison",
    "Model",
    "OptionError",
    "OutputError",
    "Quantized",
    "Report",
    "SourceError",
    "Verification",
    "Weights",
    "__version__",
    "convert",
    "diff",
    "embed",
    "load",
    "mean_relative_error",
    "open",
    "save",
    "verify",
]
