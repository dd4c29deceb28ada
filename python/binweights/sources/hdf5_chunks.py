"""Chunked HDF5 datasets, decoded outside the library so that threads can share the work."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from operator import add, floordiv, ge, mod, sub
from typing import Any, TypeAlias

import numpy as np
from h5py import h5d, h5s
from h5py._objects import phil
from h5py.h5z import FILTER_DEFLATE, FILTER_FLETCHER32, FILTER_LZF, FILTER_SHUFFLE

from .._core.codecs import fletcher32, unpack_lzf, unshuffle
from ..dtypes import ITEM_SIZE
from ..errors import SourceError, damaged
from ..tensor import Memory, Shape, View, row_major
from .expansion import Place, Store
from .hdf5_file import Hdf5File, explaining
from .inflate import inflate, inflate_whole

Filter: TypeAlias = tuple[int, int, tuple[int, ...], bytes]  # Number, flags, parameters, name.

_PIECE_BYTES = 1 << 20  # Small chunks are joined into pieces of up to this size.
MAX_CHUNK_BYTES = 2 << 20  # Larger ones are decoded into the spool when the file is opened.
_ORDER = (FILTER_SHUFFLE, FILTER_LZF, FILTER_DEFLATE, FILTER_FLETCHER32)
_COMPRESSORS = {FILTER_LZF, FILTER_DEFLATE}


def reader_of(
    filters: Sequence[Filter], dtype: str, chunk: Shape, dataset: h5d.DatasetID
) -> type[Chunks] | None:
    """None for a dataset that is left to the library, which reads on one thread."""
    numbers = [number for number, *_ in filters]
    is_small = prod(chunk) * ITEM_SIZE[dtype] <= MAX_CHUNK_BYTES
    if (
        numbers != [number for number in _ORDER if number in numbers]
        or any(f[2] != (ITEM_SIZE[dtype],) for f in filters if f[0] == FILTER_SHUFFLE)
        or (FILTER_LZF in numbers and (FILTER_DEFLATE in numbers or not is_small))
        or not hasattr(dataset, "chunk_iter")
    ):
        return None
    # The index for one growing axis reports wrong positions, unless that axis is the first.
    limits = dataset.get_space().get_simple_extent_dims(True)
    if limits.count(h5s.UNLIMITED) != 1 or limits[0] == h5s.UNLIMITED:
        return Chunks
    count = prod(-(-n // c) for n, c in zip(dataset.shape, chunk, strict=True))
    return _LookedUp if filters and is_small and dataset.get_num_chunks() == count else None


def piece_shape(shape: Shape, chunk: Shape, dtype: str, turned: bool) -> Shape:
    """The shape of a box of whole chunks that is worth one call, long where the output is."""
    box = list(chunk)
    for axis in sorted(range(len(shape)), reverse=not turned):
        repeats = max(_PIECE_BYTES // (prod(box) * ITEM_SIZE[dtype]), 1)
        box[axis] *= min(repeats, -(-shape[axis] // chunk[axis]))
    return tuple(box)


def boxes(shape: Shape, box: Shape) -> Iterator[tuple[Shape, Shape]]:
    """The start and extent of each box that it takes to cover `shape`."""
    for start in itertools.product(*map(range, (0,) * len(shape), shape, box)):
        yield start, tuple(map(min, box, map(sub, shape, start)))


class Chunks:
    """The chunks of one dataset.

    A piece's index is a flat array, with the offset, size, filter mask and start of each chunk.
    """

    def __init__(
        self,
        hdf5: Hdf5File,
        name: str,
        dtype: str,
        big_endian: bool,
        shape: Shape,
        chunk: Shape,
        filters: Sequence[Filter],
    ) -> None:
        self._hdf5 = hdf5
        self._file = hdf5.file
        self._name = name
        self._what = f"a chunk of {name!r}"
        self._dtype = dtype
        self._big_endian = big_endian
        self._shape = shape
        self._chunk = chunk
        self._width = ITEM_SIZE[dtype]
        self._nbytes = prod(chunk) * self._width
        self._row = 3 + len(shape)
        self._fill = b""
        # A chunk's mask has a bit for each filter that was not applied to it.
        self._applied = [
            {f[0] for bit, f in enumerate(filters) if not mask >> bit & 1}
            for mask in range(1 << len(filters))
        ]

    def views(self, dataset: h5d.DatasetID, value_at: Callable[[Shape], bytes]) -> tuple[View, ...]:
        """`value_at` reads one value through the library, which knows the fill value."""
        box = piece_shape(self._shape, self._chunk, self._dtype, self._hdf5.turned)
        indexes = self._index(dataset, box)
        views, large = [], []
        for start, extent in boxes(self._shape, box):
            index = indexes.get(tuple(map(floordiv, start, box)), array("Q"))
            gap = self._gap(index, start, extent)
            if gap is not None and not self._fill:
                self._fill = value_at(gap)
                self._hdf5.unwritten.append(self._name)
            strides = row_major(self._chunk, self._dtype)
            view = View(self._fill, 0, self._dtype, start, extent, strides, self._big_endian)
            if not index:
                view = view._replace(strides=(0,) * len(start))
            elif box != self._chunk:
                padded = tuple(n + -n % c for n, c in zip(extent, self._chunk, strict=True))
                join = partial(self._join, index, start, padded, gap is not None)
                view = view._replace(storage=join, strides=row_major(padded, self._dtype))
            elif not self._applied[index[2]]:
                view = view._replace(storage=self._file, offset=index[0])
            elif self._nbytes <= MAX_CHUNK_BYTES:
                view = view._replace(storage=partial(self._decode, *index[:3]))
            else:
                large.append(partial(self._spooled, view, index[0], index[1], index[2]))
                continue
            views.append(view)
        return (*views, *self._hdf5.expansion.run(large))

    def _index(self, dataset: h5d.DatasetID, box: Shape) -> dict[Shape, array[int]]:
        indexes: dict[Shape, array[int]] = defaultdict(partial(array, "Q"))
        base, end, masks = self._hdf5.base, self._file.size, len(self._applied) - 1

        def record(found: Any) -> None:
            start, mask, address, size = found
            if any(map(ge, start, self._shape)) or any(map(mod, start, self._chunk)):
                raise self._damaged("lies outside the dataset")
            if base + address + size > end:
                self._file.require(base + address, size, self._what)
            self._check_size(size, mask & masks)
            index = indexes[tuple(map(floordiv, start, box))]
            index.extend((base + address, size, mask & masks, *start))

        dataset.chunk_iter(record)
        return indexes

    def _check_size(self, size: int, mask: int) -> None:
        applied = self._applied[mask]
        content = size - 4 * (FILTER_FLETCHER32 in applied)
        if content != self._nbytes and not (
            applied & _COMPRESSORS and 0 < content < 2 * self._nbytes + 1024
        ):
            raise self._damaged("has the wrong size")

    def _gap(self, index: array[int], start: Shape, extent: Shape) -> Shape | None:
        """The start of a chunk in this piece that was never written, if there is one."""
        starts = set(zip(*(index[i :: self._row] for i in range(3, self._row)), strict=True))
        if len(starts) * self._row != len(index):
            raise self._damaged("is listed twice")
        ranges = (range(s, s + n, c) for s, n, c in zip(start, extent, self._chunk, strict=True))
        return next(itertools.filterfalse(starts.__contains__, itertools.product(*ranges)), None)

    def _join(self, index: array[int], start: Shape, extent: Shape, has_gap: bool) -> Memory:
        item = np.dtype(f"u{self._width}" if self._width <= 8 else f"V{self._width}")
        values = np.empty(extent, item)
        if has_gap:
            values[...] = np.frombuffer(self._fill, item)[0]
        for row in range(0, len(index), self._row):
            offset, size, mask, *first = index[row : row + self._row]
            corner = tuple(map(sub, first, start))
            place = tuple(map(slice, corner, map(add, corner, self._chunk)))
            values[place] = np.ndarray(self._chunk, item, self._decode(offset, size, mask))
        return values

    def _fetch(self, offset: int, size: int, mask: int) -> tuple[int, bytes]:
        """A chunk's mask and stored bytes."""
        return mask, self._file.read(offset, size, self._what)

    def _decode(self, offset: int, size: int, mask: int) -> bytes:
        mask, data = self._fetch(offset, size, mask)
        applied = self._applied[mask]
        if FILTER_FLETCHER32 in applied:
            data, stored = data[:-4], data[-4:]
            self._check(fletcher32(data, 0), stored)
        if FILTER_DEFLATE in applied:
            data = inflate_whole(data, self._nbytes, self._file.path, self._what)
        if (
            FILTER_LZF in applied
            and len(data := unpack_lzf(data, self._nbytes) or b"") != self._nbytes
        ):
            raise self._damaged("has the wrong size")
        return unshuffle(data, self._width) if FILTER_SHUFFLE in applied else data

    def _spooled(self, view: View, offset: int, size: int, mask: int, store: Store) -> View:
        """The same as `_decode`, a piece at a time."""
        applied = self._applied[mask]
        place = self._file, offset
        if FILTER_FLETCHER32 in applied:
            size, checksum = size - 4, 0
            for i in range(0, size, _PIECE_BYTES):
                piece = self._file.read(offset + i, min(_PIECE_BYTES, size - i))
                checksum = fletcher32(piece, checksum)
            self._check(checksum, self._file.read(offset + size, 4, self._what))
        if FILTER_DEFLATE in applied:
            place = store(self._inflated(offset, size))
        if FILTER_SHUFFLE in applied:
            place = store(self._unshuffled(place))
        return view._replace(storage=place[0], offset=place[1])

    def _inflated(self, offset: int, size: int) -> Iterator[bytes]:
        left = self._nbytes
        threads = self._hdf5.expansion.threads_for(size)
        for piece in inflate(self._file, offset, size, self._what, threads):
            left -= len(piece)
            if left < 0:
                break
            yield piece
        if left:
            raise self._damaged("does not have the size that it declares")

    def _unshuffled(self, place: Place) -> Iterator[bytes]:
        file, offset = place
        count, step = self._nbytes // self._width, _PIECE_BYTES // self._width
        for first in range(0, count, step):
            planes = range(offset + first, offset + self._nbytes, count)
            length = min(step, count - first)
            yield unshuffle(b"".join(file.read(plane, length) for plane in planes), self._width)

    def _check(self, checksum: int, data: bytes) -> None:
        for order in ("little", "big"):  # Releases before 1.6.3 swapped the bytes of each half.
            low, high = (int.from_bytes(half, order) % 65535 for half in (data[:2], data[2:]))
            if checksum == high << 16 | low:
                return
        raise self._damaged("fails its checksum")

    def _damaged(self, problem: str) -> SourceError:
        return damaged(self._file.path, f"{self._what} {problem}")


class _LookedUp(Chunks):
    """Filtered chunks, all written, which the library fetches by position.

    In the index, a chunk's number stands in for its offset.
    """

    def _index(self, dataset: h5d.DatasetID, box: Shape) -> dict[Shape, array[int]]:
        masks = len(self._applied) - 1
        dataset.chunk_iter(lambda chunk: self._check_size(chunk.size, chunk.filter_mask & masks))
        self._dataset = dataset
        self._starts = [start for start, _ in boxes(self._shape, self._chunk)]
        indexes: dict[Shape, array[int]] = defaultdict(partial(array, "Q"))
        for number, start in enumerate(self._starts):
            indexes[tuple(map(floordiv, start, box))].extend((number, 0, 0, *start))
        return indexes

    def _fetch(self, offset: int, size: int, mask: int) -> tuple[int, bytes]:
        # The library is not thread-safe, and h5py leaves this one call outside its own lock.
        with phil, explaining(self._file.path):
            mask, data = self._dataset.read_direct_chunk(self._starts[offset])
        mask &= len(self._applied) - 1
        self._check_size(len(data), mask)
        return mask, data
