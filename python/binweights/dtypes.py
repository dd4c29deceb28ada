"""Element types. They go by NumPy's names, so that describing a tensor needs no NumPy."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from ._core import DTYPES

if TYPE_CHECKING:
    import numpy as np

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
CASTABLE = (*FLOATS, *INTEGERS, "bool")  # The others pass through unchanged.
BLOCKS = ("q8_0", "q4_0")  # 32 values and their scale.
BLOCK_LENGTH = DTYPES["q8_0"][1]

ITEM_SIZE = {name: size for name, (size, values) in DTYPES.items() if values == 1}


def size_of(dtype: str, count: int) -> int:
    """The bytes that `count` values take."""
    size, values = DTYPES[dtype]
    return count // values * size


@cache
def to_numpy(dtype: str) -> np.dtype[Any]:
    import numpy as np

    if hasattr(np, dtype) or dtype == "bool":
        return np.dtype(dtype)
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype))
    return found


@cache
def from_numpy(dtype: np.dtype[Any]) -> tuple[str, bool] | None:
    """Our name for `dtype` and whether it is big-endian, or None if a .bin cannot hold it."""
    return (dtype.name, dtype.byteorder == ">") if dtype.name in ITEM_SIZE else None
