"""Dicts as Examples in a TFRecord file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from .. import options as check
from .._core import records as core
from ..atomic import Output, Outputs
from ..dtypes import FLOATS, from_numpy
from ..engine import Engine
from ..errors import CastError, OptionError
from ..files import StrPath
from ..names import text_problem
from ..tensor import stored
from .reading import Sequence
from .streams import WINDOW_BITS


def write(
    path: StrPath, examples: Iterable[Mapping[str, Any]], compression: str | None = None
) -> int:
    """Write each dict as a tf.train.Example, atomically, and return how many there were.

    A value is bytes, str, int, float, or a list or array of one of those; arrays are flattened,
    and floats are rounded to float32. A dict that holds a Sequence becomes a SequenceExample.
    `compression` is None, "GZIP" or "ZLIB".
    """
    with Outputs() as outputs:
        count = write_to(outputs.create(check.path(path)), examples, compression)
        outputs.commit()
    return count


def write_to(output: Output, examples: Iterable[Mapping[str, Any]], compression: str | None) -> int:
    if isinstance(examples, Mapping) or not isinstance(examples, Iterable):
        raise OptionError(
            f"{output.path}: the examples must be a list or iterator of dicts, "
            f"not a {type(examples).__name__}."
        )
    sink = _Sink(output, compression)
    as_dict, normalise = partial(_as_dict, output.path), partial(_normalise, output.path)
    try:
        count = core.write(examples, sink.write, as_dict, normalise, Sequence)
    except core.RecordFailure as failure:
        raise CastError(
            f"{output.path}: record {failure.args[2]:,} is larger than 1 GiB. Split it."
        ) from None
    sink.finish()
    return count


class _Sink:
    def __init__(self, output: Output, compression: str | None) -> None:
        self._output = output
        self._size = 0
        self._deflater: Any = None
        if compression:
            from isal import isal_zlib

            name = check.choice("compression", str(compression).upper(), WINDOW_BITS)
            self._deflater = isal_zlib.compressobj(wbits=WINDOW_BITS[name])

    def write(self, data: memoryview) -> None:
        self._append(self._deflater.compress(data) if self._deflater else data)

    def finish(self) -> None:
        if self._deflater:
            self._append(self._deflater.flush())

    def _append(self, data: bytes | memoryview) -> None:
        piece = stored("records", "uint8", (len(data),), data)
        Engine(self._output.path).write([piece], self._output, [self._size])
        self._size += len(data)


def _as_dict(path: str, number: int, example: Any) -> dict[str, Any]:
    if not isinstance(example, Mapping):
        raise OptionError(f"{path}: record {number:,} is a {type(example).__name__}, not a dict.")
    for key in example:
        if not isinstance(key, str) or text_problem(key):
            raise OptionError(f"{path}: record {number:,} has the key {key!r}. Keys must be text.")
    return dict(example)


def _normalise(path: str, number: int, name: str, value: Any) -> Any:
    """A value that the core does not take as it is, as strings or an int64 or float32 array."""
    try:
        return _as_strings(value) or _as_numbers(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise CastError(f"{path}: record {number:,}: feature {name!r}: {error}") from None


def _as_strings(value: Any) -> list[bytes] | None:
    if isinstance(value, str):
        return [value.encode()]
    if isinstance(value, bytes | bytearray | memoryview):
        return [bytes(value)]
    if getattr(getattr(value, "dtype", None), "kind", "") in ("S", "U", "T", "O"):
        value = value.ravel().tolist()
    if not isinstance(value, list | tuple):
        return None
    parts = [_as_strings(item) for item in value]
    if any(parts) and not all(parts):
        raise ValueError("it mixes strings with other values. Give one kind.")
    return [text for part in parts for text in part or ()]


def _as_numbers(value: Any) -> Any:
    import numpy as np

    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise ValueError("it has masked values. Fill them first, with .filled().")
    array = np.asarray(value)
    if array.dtype.kind in "biu":
        if array.dtype.kind == "u" and array.itemsize == 8 and array.max(initial=0) >= 2**63:
            raise ValueError(f"{array.max()} is beyond int64. Store its bytes instead.")
        return array.astype(np.int64, order="C")
    if array.size == 0 and array.dtype.kind in "SUTO":
        return []
    if (from_numpy(array.dtype) or ("",))[0] not in FLOATS:
        raise TypeError(
            f"an Example cannot hold {value!r:.60}. "
            "Give bytes, str, int64 or float values, or a list or array of one of those."
        )
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32, order="C")
    if (np.isinf(narrow) != np.isinf(array)).any():
        raise ValueError("it has a value beyond float32. Store its bytes instead.")
    if isinstance(value, list | tuple):  # NumPy has made floats of any integers among them.
        given = np.array(value, object).ravel().tolist()
        integers = [isinstance(item, int | np.integer) for item in given]
        if given and all(integers):
            return np.array([int(item) for item in given], np.int64)
        for item, is_integer, kept in zip(given, integers, narrow.ravel().tolist(), strict=True):
            if is_integer and int(item) != kept:
                raise ValueError(f"{item} is in a list of floats, and float32 would change it.")
    return narrow
