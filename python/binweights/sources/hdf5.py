"""HDF5 files. h5py reads the structure; the engine reads contiguous datasets straight from disk."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5t

from ..dtypes import ITEM_SIZE, from_numpy, to_numpy
from ..errors import damaged
from ..files import File
from ..tensor import Array, Shape, Tensor, View, row_major, stored
from .source import Source, SourceOptions

_PIECE_BYTES = 2 << 20


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "HDF5"
    root = add_datasets(source, file)
    source.sort()
    if find_spec(f"{__package__}.keras"):
        with explaining(file.path):
            import_module(".keras", __package__).interpret(source, root, options)


def add_datasets(source: Source, file: File, offset: int = 0, size: int | None = None) -> h5py.File:
    """Add the datasets of the HDF5 file that lies in a range of `file`, named by their paths.

    Returns its root, which stays open with `source`. Use it within `explaining`, through `member`.
    """
    size = file.size - offset if size is None else size
    file.require(offset, size, "the HDF5 data")
    with explaining(file.path):
        root = source.cleanup.enter_context(h5py.File(_Window(file, offset, size), "r"))
        # By default the metadata cache grows to over 100 MB, of objects that are read only once.
        cache = root.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = 1 << 20
        root.id.set_mdc_config(cache)
        _Lister(source, file, offset).walk(root["/"].id, "", 0)
    return root


def member(group: h5py.Group, path: str) -> h5py.Group | h5py.Dataset | None:
    """`group[path]`, or None if it is absent or lies behind a link, which may lead to any file."""
    for name in filter(None, path.split("/")):
        if not isinstance(group, h5py.Group):
            return None
        links, encoded = group.id.links, name.encode(errors="surrogateescape")
        if not links.exists(encoded) or links.get_info(encoded).type != h5l.TYPE_HARD:
            return None
        group = group[encoded]
    return group


class _Window(io.RawIOBase):
    """A range of a file, as h5py wants it."""

    def __init__(self, file: File, offset: int, size: int) -> None:
        self._fd, self._offset, self._size, self._position = file.fd, offset, size, 0

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self._position = position + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)[: max(self._size - self._position, 0)]
        count = os.preadv(self._fd, [room], self._offset + self._position)
        self._position += count
        return count


@contextmanager
def explaining(path: str) -> Iterator[None]:
    """h5py reports damage as almost any built-in exception."""
    try:
        yield
    except (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError) as error:
        cause = "it is cut off" if "truncated file" in str(error) else f"HDF5 says: {error}"
        raise damaged(path, cause) from None


class _Lister:
    """Lists datasets through h5py's low-level interface, which is several times faster."""

    def __init__(self, source: Source, file: File, base: int) -> None:
        self._base = base
        self._source = source
        self._file = file
        self._groups: set[int] = set()
        self._last_type: tuple[Any, tuple[str, bool] | None, bool] | None = None

    def walk(self, group: h5g.GroupID, prefix: str, depth: int) -> None:
        self._source.check_depth(prefix, depth)
        if depth == 0:
            self._groups.add(h5o.get_info(group).addr)
        links: list[tuple[bytes, int, int]] = []
        group.links.iterate(lambda name, info: links.append((name, info.type, info.u)), info=True)
        for link, kind, address in links:
            name = prefix + link.decode(errors="backslashreplace")
            if kind != h5l.TYPE_HARD:
                self._source.skip(name, "link")
            elif address in self._groups:
                self._source.skip(name, "second link to a group")
            elif isinstance(item := h5o.open(group, link), h5d.DatasetID):
                self._dataset(name, item)
            elif isinstance(item, h5g.GroupID):
                self._groups.add(address)
                self.walk(item, f"{name}/", depth + 1)

    def _element_type(self, dataset: h5d.DatasetID) -> tuple[tuple[str, bool] | None, bool]:
        """Our dtype and byte order, if any, and whether the stored bits need no conversion."""
        stored_type = dataset.get_type()
        if self._last_type is None or not stored_type.equal(self._last_type[0]):
            try:
                dtype = stored_type.dtype
            except (TypeError, ValueError):  # NumPy has nothing like it.
                return None, False
            known = from_numpy(dtype)
            plain = known is not None and stored_type.equal(h5t.py_create(dtype, logical=True))
            if stored_type.get_class() == h5t.OPAQUE and dtype.str == "|V2":
                known, plain = ("bfloat16", False), True
            self._last_type = (stored_type, known, plain)
        return self._last_type[1:]

    def _dataset(self, name: str, dataset: h5d.DatasetID) -> None:
        known, plain = self._element_type(dataset)
        shape = dataset.get_space().get_simple_extent_dims()
        if known is None or shape is None:
            self._source.skip(name, "not numeric" if known is None else "no data")
            return
        dtype, big_endian = known
        nbytes = self._source.check_shape(name, shape) * ITEM_SIZE[dtype]
        offset = dataset.get_offset()
        if plain and offset is not None and 0 < nbytes == dataset.get_storage_size():
            offset += self._base
            if offset + nbytes > self._file.size:
                self._file.require(offset, nbytes, repr(name))
            self._source.add(stored(name, dtype, shape, self._file, offset, None, big_endian))
            return
        layout = dataset.get_create_plist()
        if layout.get_layout() == h5d.VIRTUAL or layout.get_external_count():
            self._source.skip(name, "stored in another file")
            return
        views = tuple(self._pieces(h5py.Dataset(dataset), dtype, shape)) if nbytes else ()
        self._source.add(Tensor(name, name, dtype, shape, views))

    def _pieces(self, dataset: h5py.Dataset, dtype: str, shape: Shape) -> Iterator[View]:
        """Boxes of whole chunks, for h5py to read on demand."""
        box = list(dataset.chunks or (1,) * len(shape))
        for axis in reversed(range(len(shape))):
            repeats = max(_PIECE_BYTES // (prod(box) * ITEM_SIZE[dtype]), 1)
            box[axis] = min(shape[axis], box[axis] * repeats)
        for start in itertools.product(*map(range, (0,) * len(shape), shape, box)):
            extent = tuple(min(b, n - s) for b, n, s in zip(box, shape, start, strict=True))
            decode = partial(_read_box, self._file.path, dataset, dtype, start, extent)
            yield View(decode, 0, dtype, start, extent, row_major(extent, dtype))


def _read_box(path: str, dataset: h5py.Dataset, dtype: str, start: Shape, extent: Shape) -> Array:
    with explaining(path):
        values = dataset[tuple(slice(s, s + n) for s, n in zip(start, extent, strict=True))]
    return np.asarray(values, to_numpy(dtype), order="C")
