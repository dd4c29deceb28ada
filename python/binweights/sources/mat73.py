"""MATLAB's v7.3 format: HDF5 with reversed shapes, and references for cells and struct arrays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5r, h5t

from ..dtypes import INTEGERS
from ..engine import Engine
from ..errors import damaged
from ..files import File
from ..tensor import Shape, Skipped, Tensor
from .expansion import Expansion
from .hdf5_datasets import Datasets, lies_elsewhere
from .hdf5_file import Hdf5File, explaining, links_of
from .hdf5_library import check_chunks
from .matlab import Tree, Value, decode_name
from .source import Source, SourceOptions

_CLASSES = {"double": "float64", "single": "float32", "canonical empty": "float64"}
_CLASSES |= {"logical": "bool"} | {name: name for name in INTEGERS}
_PRIVATE = (b"#refs#", b"#subsystem#")
_MAX_AXES = 64


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "MATLAB v7.3"
    hdf5 = Hdf5File(source, file, 0, file.size, Expansion(source, file.size), turned=True)
    tree = Tree(source)
    walker = _Walker(tree, hdf5)
    with explaining(file.path):
        root = h5g.open(hdf5.root.id, b"/")
        for link, address in links_of(root, file.path):
            if link not in _PRIVATE:
                name = decode_name(link)
                tree.define(name, walker.value(name, _opened(root, link, address), 0))
    hdf5.note_unwritten()
    tree.finish(options)


class _Walker:
    def __init__(self, tree: Tree, hdf5: Hdf5File) -> None:
        self._tree = tree
        self._hdf5 = hdf5
        self._datasets = Datasets(hdf5)
        self._engine = Engine(hdf5.file.path)
        self._containers: set[int] = set()

    def value(self, name: str, item: Any, depth: int) -> Value:
        if not isinstance(item, h5d.DatasetID | h5g.GroupID):
            return Skipped(name, "link" if item is None else "not numeric")
        kind = _class_of(item)
        if h5a.exists(item, b"MATLAB_sparse"):
            return Skipped(name, "sparse matrix")
        if kind == "function_handle":
            return Skipped(name, "function")
        is_group = isinstance(item, h5g.GroupID)
        if not is_group and h5a.exists(item, b"MATLAB_object_decode"):
            return Skipped(name, "object")
        if not is_group and not _holds_references(item):
            return self._array(name, kind, item)
        address = h5o.get_info(item).addr
        if address in self._containers:
            return Skipped(name, "second link to a group")
        self._containers.add(address)
        if is_group:
            return self._struct(name, item, depth)
        count = prod(self._shape(name, item))
        return self._tree.cell(
            name, count, depth, partial(self._next, self._items(name, item), depth)
        )

    def _next(self, items: Iterator[Any], depth: int, name: str) -> Value:
        return self.value(name, next(items), depth + 1)

    def _shape(self, name: str, references: h5d.DatasetID) -> Shape:
        if lies_elsewhere(references.get_create_plist()):
            raise damaged(self._hdf5.file.path, f"{name!r} is stored in another file")
        shape: Shape = references.shape
        self._tree.source.check_shape(name, shape)
        return shape

    def _items(self, name: str, references: h5d.DatasetID) -> Iterator[Any]:
        """In row-major order, which with the shape reversed is MATLAB's own."""
        check_chunks(self._hdf5, name, references)
        for reference in h5py.Dataset(references)[...].flat:
            item = h5r.dereference(reference, self._hdf5.root.id)
            if item is None:
                raise damaged(self._hdf5.file.path, f"an element of {name!r} refers to nothing")
            yield item

    def _struct(self, name: str, group: h5g.GroupID, depth: int) -> Value:
        links = links_of(group, self._hdf5.file.path)
        fields = [decode_name(link) for link, _ in links]
        items = (_opened(group, *link) for link in links)
        count = 1
        if links and _is_column(_opened(group, *links[0])):
            columns = list(items)
            shape = self._shape(name, columns[0])
            if not all(_is_column(item) and self._shape(name, item) == shape for item in columns):
                raise damaged(self._hdf5.file.path, f"the fields of {name!r} differ in length")
            count = prod(shape)
            items = (
                item
                for row in zip(*map(partial(self._items, name), columns), strict=True)
                for item in row
            )
        return self._tree.struct(name, count, fields, depth, partial(self._next, items, depth))

    def _array(self, name: str, kind: str, dataset: h5d.DatasetID) -> Value:
        tensor = self._datasets.describe(name, dataset)
        if isinstance(tensor, Skipped):
            return tensor
        if _attribute(dataset, b"MATLAB_empty"):
            return self._empty(kind, tensor)
        if kind == "char":
            rows = tensor.shape[-1] if tensor.shape else 1
            return self._tree.text(name, rows, tensor.nbytes, partial(self._characters, tensor))
        if kind and kind not in _CLASSES:
            return Skipped(name, "object")
        views = tuple(
            view._replace(
                start=view.start[::-1], shape=view.shape[::-1], strides=view.strides[::-1]
            )
            for view in tensor.views
        )
        dtype = "bool" if kind == "logical" and tensor.dtype == "uint8" else tensor.dtype
        return Tensor(name, name, dtype, tensor.shape[::-1], views)

    def _empty(self, kind: str, dimensions: Tensor) -> Value:
        """An empty array's dataset holds its shape."""
        name = dimensions.name
        if kind not in _CLASSES:
            return Skipped(name, "text" if kind == "char" else "empty")
        if dimensions.dtype in INTEGERS and dimensions.size <= _MAX_AXES:
            shape = tuple(self._engine.read(dimensions).ravel().tolist())
            if self._tree.source.check_shape(name, shape) == 0:
                return Tensor(name, name, _CLASSES[kind], shape, ())
        raise damaged(self._hdf5.file.path, f"{name!r} is marked as empty, but has no empty shape")

    def _characters(self, codes: Tensor) -> str:
        encoding = {"uint16": "utf-16-le", "uint32": "utf-32-le"}.get(codes.dtype, "latin-1")
        return self._engine.read(codes).tobytes().decode(encoding, "replace")


def _opened(group: h5g.GroupID, link: bytes, address: int | None) -> Any:
    return None if address is None else h5o.open(group, link)


def _attribute(item: Any, name: bytes) -> Any:
    """The value of an attribute that has just one, or None."""
    if not h5a.exists(item, name):
        return None
    attribute = h5a.open(item, name)
    if attribute.shape not in ((), (1,)):
        return None
    value = np.zeros((), attribute.dtype)
    attribute.read(value)
    return value.item()


def _class_of(item: Any) -> str:
    value = _attribute(item, b"MATLAB_class")
    return decode_name(value) if isinstance(value, bytes) else ""


def _holds_references(dataset: h5d.DatasetID) -> bool:
    return bool(dataset.get_type().equal(h5t.STD_REF_OBJ))


def _is_column(item: Any) -> bool:
    """Whether this is one field of every element of a struct array. A cell would have a class."""
    return isinstance(item, h5d.DatasetID) and _holds_references(item) and not _class_of(item)
