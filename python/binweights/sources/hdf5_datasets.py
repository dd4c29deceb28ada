"""Describes one HDF5 dataset, however it is stored."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np
from h5py import h5d, h5s, h5t, h5z

from ..dtypes import ITEM_SIZE, from_numpy, to_numpy
from ..errors import SourceError, damaged
from ..tensor import Array, Shape, Skipped, Tensor, View, row_major, stored
from .hdf5_chunks import boxes, piece_shape, reader_of
from .hdf5_file import Hdf5File, explaining
from .hdf5_library import check_once

_KEPT_BYTES = 1024  # Larger compact datasets go to the spool.
_FILTER_NAMES = {4: "szip", 307: "bzip2", 32001: "blosc", 32004: "lz4", 32015: "zstd"}


class _Element(NamedTuple):
    dtype: str
    big_endian: bool
    memory_type: h5t.TypeID  # What to ask the library for.
    plain: bool  # Whether the stored bits need no conversion.


class Datasets:
    def __init__(self, hdf5: Hdf5File) -> None:
        self._hdf5 = hdf5
        self._elements: dict[bytes, _Element | str] = {}

    def describe(self, name: str, dataset: h5d.DatasetID) -> Tensor | Skipped:
        """Call this within `explaining`."""
        stored_type = dataset.get_type()
        key = stored_type.encode()
        element = self._elements.get(key) or self._elements.setdefault(key, _element(stored_type))
        if isinstance(element, str):
            return Skipped(name, element)
        plist = dataset.get_create_plist()
        if lies_elsewhere(plist):  # Even asking for its shape may open the other file.
            return Skipped(name, "stored in another file")
        shape = dataset.get_space().get_simple_extent_dims()
        if shape is None:
            return Skipped(name, "no data")
        hdf5, dtype = self._hdf5, element.dtype
        nbytes = hdf5.source.check_shape(name, shape) * ITEM_SIZE[dtype]
        hdf5.expansion.claim(nbytes, repr(name))
        views = self._views(name, dataset, plist, element, shape) if nbytes else ()
        return Tensor(name, name, dtype, shape, views)

    def _views(
        self, name: str, dataset: h5d.DatasetID, plist: Any, element: _Element, shape: Shape
    ) -> tuple[View, ...]:
        hdf5, dtype = self._hdf5, element.dtype
        read = partial(_read_box, hdf5.file.path, dataset, element)
        whole = partial(stored, name, dtype, shape, big_endian=element.big_endian)
        origin, ones = (0,) * len(shape), (1,) * len(shape)
        layout, size = plist.get_layout(), dataset.get_storage_size()
        if size == 0 and (layout != h5d.CHUNKED or dataset.get_num_chunks() == 0):
            hdf5.unwritten.append(name)
            return whole(read(origin, ones).tobytes(), 0, origin).views
        chunk = ones
        if layout == h5d.CHUNKED:
            chunk = plist.get_chunk()
            if len(chunk) != len(shape) or 0 in chunk:
                raise damaged(hdf5.file.path, f"the chunks of {name!r} do not fit its shape")
            # Chunks count in full, written or not: each may become a piece of its own.
            padded = prod(n + -n % c for n, c in zip(shape, chunk, strict=True))
            hdf5.expansion.claim((padded - prod(shape)) * ITEM_SIZE[dtype], repr(name))
            filters = [plist.get_filter(i) for i in range(plist.get_nfilters())]
            for number, _, _, label in filters:
                if not h5z.filter_avail(number):
                    # The refusal waits for a read, so that the rest of the file can be used.
                    refuse = partial(_refuse, hdf5.file.path, name, number, label)
                    extent = piece_shape(shape, ones, dtype, False)
                    return tuple(self._view(refuse, element, *box) for box in boxes(shape, extent))
            if element.plain and (reader := reader_of(filters, dtype, chunk, dataset)):
                chunks = reader(hdf5, name, dtype, element.big_endian, shape, chunk, filters)
                return chunks.views(dataset, lambda start: read(start, ones).tobytes())
            read = partial(_after, check_once(hdf5, name, dataset), read)
        elif size != prod(shape) * dataset.get_type().get_size():
            raise damaged(hdf5.file.path, f"the data of {name!r} does not fit {list(shape)}")
        elif layout == h5d.COMPACT:
            data = read(origin, shape).tobytes()
            if size <= _KEPT_BYTES:
                return whole(data).views
            return whole(*hdf5.source.spool.append((data,), hdf5.file.path)).views
        elif element.plain:
            offset = hdf5.base + dataset.get_offset()
            hdf5.file.require(offset, size, repr(name))
            return whole(hdf5.file, offset).views
        pieces = boxes(shape, piece_shape(shape, chunk, dtype, hdf5.turned and chunk != ones))
        return tuple(self._view(read, element, *box) for box in pieces)

    @staticmethod
    def _view(read: Any, element: _Element, start: Shape, extent: Shape) -> View:
        strides = row_major(extent, element.dtype)
        storage = partial(read, start, extent)
        return View(storage, 0, element.dtype, start, extent, strides, element.big_endian)


def lies_elsewhere(plist: Any) -> bool:
    """Whether reading a dataset with these creation properties would open other files."""
    return bool(plist.get_layout() == h5d.VIRTUAL or plist.get_external_count())


def _element(stored_type: h5t.TypeID) -> _Element | str:
    """How to read values of this type, or why they cannot be."""
    kind = stored_type.get_class()
    if kind == h5t.OPAQUE and stored_type.get_size() == 2:  # As Keras stores bfloat16.
        return _Element("bfloat16", False, stored_type.copy(), True)
    if kind not in (h5t.INTEGER, h5t.FLOAT, h5t.ENUM, h5t.COMPOUND, h5t.BITFIELD):
        return "not numeric"
    try:
        dtype = memory = stored_type.dtype
    except (TypeError, ValueError):
        return "numbers of an unknown format"
    if dtype.names == ("real", "imag"):  # As MATLAB stores complex numbers.
        part = dtype[0]
        if part.kind != "f" or part.itemsize not in (4, 8) or part != dtype[1]:
            return "complex integers"
        memory = np.dtype([("real", part), ("imag", part)])
        dtype = np.dtype(f"{part.str[0]}c{2 * part.itemsize}")
    known = from_numpy(dtype)
    if known is None:
        return "not numeric" if dtype.kind == "V" else f"{dtype.name} values"
    memory_type = h5t.py_create(memory, logical=True)
    return _Element(*known, memory_type, stored_type.equal(memory_type))


def _read_box(
    path: str, dataset: h5d.DatasetID, element: _Element, start: Shape, extent: Shape
) -> Array:
    """A box of values through the library, in the byte order of `element`."""
    values = np.zeros(extent, to_numpy(element.dtype))
    with explaining(path):
        space = memory = h5s.ALL
        if extent:
            space, memory = dataset.get_space(), h5s.create_simple(extent)
            space.select_hyperslab(start, extent)
        dataset.read(memory, space, values, element.memory_type)
    return values


def _after(check: Callable[[], None], read: Callable[..., Array], *box: Shape) -> Array:
    check()
    return read(*box)


def _refuse(path: str, name: str, number: int, label: bytes, *box: Shape) -> NoReturn:
    called = _FILTER_NAMES.get(number) or label[:40].decode(errors="replace")
    raise SourceError(
        f"{path}: {name!r} is stored with HDF5 filter {number}{f' ({called!r})' if called else ''}"
        ", which binweights cannot decode. Save it with gzip or no compression, or leave it out "
        "with --exclude."
    )
