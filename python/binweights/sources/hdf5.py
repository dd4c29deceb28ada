"""HDF5 files: every dataset under its path. Keras's and MATLAB's are handed on."""

from __future__ import annotations

from functools import partial

import h5py
from h5py import h5d, h5g, h5l, h5o

from ..errors import damaged
from ..files import File
from ..tensor import Skipped, Tensor, View
from .expansion import Expansion
from .hdf5_classic import Contiguous, Shortcut
from .hdf5_datasets import Datasets
from .hdf5_file import Hdf5File, Root, explaining, links_of
from .source import Source, SourceOptions

__all__ = ["add_datasets", "explaining", "member", "read"]


def read(source: Source, file: File, options: SourceOptions) -> None:
    if file.head(128)[124:] in (b"\0\2IM", b"\2\0MI"):
        from . import mat73

        mat73.read(source, file, options)
        return
    from . import keras

    source.format = "HDF5"
    root = add_datasets(source, file)
    source.hdf5_order = [tensor.source_name for tensor in source.tensors]
    source.sort()
    with explaining(file.path):
        keras.interpret(source, root, options)


def add_datasets(
    source: Source,
    file: File,
    offset: int = 0,
    size: int | None = None,
    expansion: Expansion | None = None,
) -> Root:
    """Add the datasets of the HDF5 file that lies in a range of `file`, named by their paths.

    Returns its root, which stays open with `source`. Use it within `explaining`, through `member`.
    `expansion` is that of the whole source, if `file` is only a part of it or was inflated.
    """
    size = file.size - offset if size is None else size
    hdf5 = Hdf5File(source, file, offset, size, expansion or Expansion(source, size))
    with explaining(file.path):
        lister = _Lister(hdf5)
        lister.add(b"", h5o.get_info(hdf5.root.id).addr, 0)
    hdf5.root.quick_strings = partial(_strings, lister.shortcut, lister.addresses)
    hdf5.note_unwritten()
    return hdf5.root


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


def _strings(
    shortcut: Shortcut, addresses: dict[str, int], path: str, name: bytes
) -> list[bytes] | None:
    return shortcut.strings(addresses[path], name) if path in addresses else None


class _Lister:
    def __init__(self, hdf5: Hdf5File) -> None:
        self._hdf5 = hdf5
        self._source = hdf5.source
        self.shortcut = Shortcut(hdf5)
        self._datasets = Datasets(hdf5)
        self._groups: set[int] = set()
        self._escaped: set[str] = set()
        self.addresses: dict[str, int] = {}  # Of the groups, by path.
        self._forms: dict[tuple[bytes, int], View] = {}

    def add(self, path: bytes, address: int | None, depth: int) -> None:
        """Add what a link leads to. `path` is empty for the root, and else starts with a slash."""
        name = path[1:].decode(errors="backslashreplace")
        if "\\" in name:  # A byte that is not UTF-8 reads the same as its escape.
            if name in self._escaped:
                raise damaged(self._hdf5.file.path, f"two of its links are called {name!r}")
            self._escaped.add(name)
        if address is None:
            self._source.skip(name, "link")
            return
        if address in self._groups:
            self._source.skip(name, "second link to a group")
            return
        found = self.shortcut.look(address)
        if isinstance(found, Contiguous) and self._add_like_another(name, found):
            return
        if not isinstance(found, list):
            item = h5o.open(self._hdf5.root.id, path or b"/")
            if isinstance(item, h5d.DatasetID):
                self._add_dataset(name, item, found)
            if not isinstance(item, h5g.GroupID):
                return
            found = links_of(item, self._hdf5.file.path)
        self._source.check_depth(name, depth)
        self._source.check_length(name)
        self._groups.add(address)
        self.addresses[name] = address
        for link, target in found:
            self.add(b"%s/%s" % (path, link), target, depth + 1)

    def _add_dataset(self, name: str, dataset: h5d.DatasetID, seen: Contiguous | None) -> None:
        tensor = self._datasets.describe(name, dataset)
        if isinstance(tensor, Skipped):
            self._source.skip(*tensor)
            return
        self._source.add(tensor)
        if seen and [view[:2] for view in tensor.views] == [(self._hdf5.file, seen.offset)]:
            self._forms[seen.form, seen.size] = tensor.views[0]

    def _add_like_another(self, name: str, dataset: Contiguous) -> bool:
        """The library need describe only the first dataset of each type and shape."""
        form, offset, size = dataset
        other = self._forms.get((form, size))
        if other is None or offset + size > self._hdf5.file.size:
            return False
        self._hdf5.expansion.claim(size, repr(name))
        view = View(self._hdf5.file, offset, *other[2:])
        self._source.add(Tensor(name, name, view.dtype, view.shape, (view,)))
        return True
