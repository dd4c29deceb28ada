"""Text attributes and links of HDF5 groups, through h5py's much faster low-level interface."""

from collections.abc import Iterable
from itertools import count

import h5py
import numpy as np
from h5py import h5a, h5g, h5l, h5t

from ...tensor import Tensor
from ..hdf5_file import Root

_VARIABLE = h5py.string_dtype()
_VARIABLE_TYPE = h5t.py_create(_VARIABLE)


def _text_of(value: object) -> str:
    """An attribute's text, decoded as the datasets' names are."""
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else ""


def normalized(path: str) -> str:
    return "/".join(filter(None, path.split("/")))


class Groups:
    """The groups of one file, by path. Only hard links count: others may lead to any file."""

    def __init__(self, root: Root, tensors: Iterable[Tensor]) -> None:
        """`tensors` are the file's datasets, whose folders need no second look."""
        self._root = root.id
        self._quick_strings = root.quick_strings
        self._there = {""}
        for tensor in tensors:
            path = tensor.source_name.rpartition("/")[0]
            while path not in self._there:
                self._there.add(path)
                path = path.rpartition("/")[0]

    def has(self, path: str) -> bool:
        if path not in self._there:
            links, end = self._root.links, 0
            for name in path.split("/"):
                end += len(name) + 1
                step = path[: end - 1]
                if step not in self._there and not (
                    links.exists(step.encode())
                    and links.get_info(step.encode()).type == h5l.TYPE_HARD
                ):
                    return False
        return True

    def links(self, path: str) -> list[str]:
        names: list[bytes] = []
        if self.has(path := normalized(path)):
            group = h5g.open(self._root, path.encode() or b".")  # `links` does not keep it open.
            group.links.iterate(names.append)
        return [name.decode(errors="backslashreplace") for name in names]

    def texts(self, path: str, key: str) -> list[str] | None:
        """The strings in an attribute, or None if there is no such group.

        Keras splits a long list over the attributes key0, key1 and so on.
        """
        if not self.has(path := normalized(path)):
            return None
        if (found := self._attribute(path, key)) is not None:
            return found
        texts = []
        for index in count():
            if (found := self._attribute(path, f"{key}{index}")) is None:
                break
            texts += found
        return texts

    def text(self, path: str, key: str) -> str:
        """An attribute that holds one string. Empty if it is absent, or holds anything else."""
        texts = self.texts(path, key) or []
        return texts[0] if len(texts) == 1 else ""

    def _attribute(self, path: str, key: str) -> list[str] | None:
        if (found := self._quick_strings(path, key.encode())) is not None:
            return [_text_of(value) for value in found]
        name = path.encode() or b"."
        if not h5a.exists(self._root, key.encode(), obj_name=name):
            return None
        return _strings(h5a.open(self._root, key.encode(), obj_name=name))


def _strings(attribute: h5a.AttrID) -> list[str]:
    """Keras writes an empty list as floats. Any other value that is not text becomes ""."""
    size = attribute.get_space().get_simple_extent_npoints()
    if size == 0:
        return []
    stored = attribute.get_type()
    if not isinstance(stored, h5t.TypeStringID):
        return [""]
    variable = stored.is_variable_str()
    values = np.zeros(size, _VARIABLE if variable else f"S{stored.get_size()}")
    attribute.read(values, _VARIABLE_TYPE if variable else stored)
    return [_text_of(value) for value in values.tolist()]
