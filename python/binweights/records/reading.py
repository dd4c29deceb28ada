"""Records as bytes, as dicts and as batches of arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from math import prod
from typing import Any

from .. import options as check
from .._core import MAX_RANK
from .._core import records as core
from ..dtypes import ITEM_SIZE, to_numpy
from ..errors import OptionError
from ..names import text_problem
from ..tensor import Array, Shape
from .streams import Paths, Streams, expand

_MAX_BATCH_BYTES = 1 << 36


class Sequence(list[Any]):
    """A feature list of a SequenceExample: one feature's value for each step."""

    def __repr__(self) -> str:
        return f"Sequence({super().__repr__()})"


def read_raw(paths: Paths) -> Iterator[bytes]:
    """The payload of each record. `paths` is a path, a glob, or several of them."""
    return _iterate(expand(paths), None)


def read(paths: Paths) -> Iterator[dict[str, Any]]:
    """Each Example or SequenceExample as a dict.

    A feature is a list of bytes, or a flat array of float32 or int64. A feature list is a Sequence
    of those.
    """
    return _iterate(expand(paths), Sequence)


def batches(
    paths: Paths,
    features: Mapping[str, tuple[Any, Any]],
    batch_size: int = 32,
    shuffle_buffer: int = 0,
    seed: int = 0,
    drop_remainder: bool = False,
) -> Iterator[dict[str, Array]]:
    """One pass over the records, as dicts of fresh arrays with a leading batch axis.

    `features` maps a name to a dtype and the shape of one record's values. A bytes feature with a
    numeric dtype is decoded as raw little-endian values; the dtype "bytes" keeps it as it is.
    With `shuffle_buffer`, each record is drawn from that many, in an order that `seed` fixes.
    """
    columns = {
        name: _column(name, spec) for name, spec in check.mapping("features", features).items()
    }
    if not columns:
        raise OptionError('features is empty. Name at least one, as in {"label": ("int64", ())}.')
    row_bytes = sum(
        prod(shape) * ITEM_SIZE.get(dtype or "", 1) for dtype, shape in columns.values()
    )
    size = _number("batch_size", batch_size, 1, _MAX_BATCH_BYTES // max(row_bytes, 1))
    shuffle = _number("shuffle_buffer", shuffle_buffer or 0, 0, 1 << 40)
    seed = _number("seed", seed, 0, (1 << 64) - 1)
    return _batches(expand(paths), columns, size, shuffle, seed, size if drop_remainder else 1)


def _number(name: str, value: Any, low: int, high: int) -> int:
    try:
        return check.integer(name, value, low, high)
    except OptionError as error:  # These are not flags of a command.
        raise OptionError(str(error).replace(check.flag(name), name)) from None


def _column(name: str, specification: Any) -> tuple[str | None, Shape]:
    import numpy as np

    try:
        dtype, shape = specification
        shape = np.broadcast_shapes(shape)
        if dtype in ("bytes", bytes):
            dtype = None
        elif dtype not in ITEM_SIZE:
            dtype = np.dtype(dtype)
            dtype = dtype.name if dtype.isnative and dtype.name in ITEM_SIZE else ""
    except (TypeError, ValueError, RuntimeError):
        dtype = ""
    if dtype == "" or len(shape) >= MAX_RANK or text_problem(name):
        raise OptionError(
            f'feature {name!r} needs a numeric dtype or "bytes", and a fixed shape, '
            f'as in ("uint8", (28, 28)); not {specification!r}.'
        )
    return dtype, shape


@contextmanager
def _reader(
    files: list[str], sequence_type: type | None = None, shuffle: int = 0, seed: int = 0
) -> Iterator[core.Reader]:
    with closing(Streams(files)) as streams:
        try:
            yield core.Reader(len(files), streams.fill, sequence_type, shuffle, seed)
        except core.RecordFailure as failure:
            raise streams.failure(*failure.args) from None


def _iterate(files: list[str], sequence_type: type | None) -> Iterator[Any]:
    with _reader(files, sequence_type) as reader:
        yield from reader


def _batches(
    files: list[str],
    columns: dict[str, tuple[str | None, Shape]],
    size: int,
    shuffle: int,
    seed: int,
    least: int,
) -> Iterator[dict[str, Array]]:
    import numpy as np

    with _reader(files, None, shuffle, seed) as reader:
        while True:
            batch: dict[str, Any] = {
                name: np.empty((size, *shape), to_numpy(dtype)) if dtype else []
                for name, (dtype, shape) in columns.items()
            }
            fields = [
                (name, dtype, prod(shape), batch[name]) for name, (dtype, shape) in columns.items()
            ]
            rows = reader.fill_batch(fields, size)
            if rows < least:
                return
            for name, (dtype, shape) in columns.items():
                if dtype is None:
                    batch[name] = np.array(batch[name], object).reshape(rows, *shape)
                elif rows < size:
                    batch[name] = batch[name][:rows].copy()
            yield batch
