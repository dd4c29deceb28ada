"""Text attributes and links of HDF5 groups, through h5py's much faster low-level interface."""

from itertools import count

import h5py
import numpy as np
from h5py import h5a, h5g, h5l, h5t


def text_of(value: object) -> str | None:
    """An attribute's text, decoded as the datasets' names are."""
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else None


def _is_there(root: h5py.Group, path: bytes) -> bool:
    """Whether hard links alone lead to `path`. Any other link may lead to another file."""
    links, end = root.id.links, 0
    for name in path.split(b"/") if path else ():
        end += len(name) + 1
        step = path[: end - 1]
        if not links.exists(step) or links.get_info(step).type != h5l.TYPE_HARD:
            return False
    return True


def _encoded(path: str) -> bytes:
    return "/".join(filter(None, path.split("/"))).encode()


def links_of(root: h5py.Group, path: str) -> list[str]:
    names: list[bytes] = []
    encoded = _encoded(path)
    if _is_there(root, encoded):
        group = h5g.open(root.id, encoded or b".")  # `links` alone would not keep it open.
        group.links.iterate(names.append)
    return [name.decode(errors="backslashreplace") for name in names]


def texts_of(root: h5py.Group, path: str, key: str) -> list[str] | None:
    """The strings in an attribute of the group at `path`, or None if there is no such group.

    Keras splits a long list over the attributes key0, key1 and so on.
    """
    encoded = _encoded(path)
    if not _is_there(root, encoded):
        return None
    group = h5g.open(root.id, encoded or b".")
    if h5a.exists(group, key.encode()):
        return _strings(h5a.open(group, key.encode()))
    texts = []
    for index in count():
        if not h5a.exists(group, part := f"{key}{index}".encode()):
            break
        texts += _strings(h5a.open(group, part))
    return texts


_VARIABLE = h5py.string_dtype()
_VARIABLE_TYPE = h5t.py_create(_VARIABLE)


def _strings(attribute: h5a.AttrID) -> list[str]:
    """Keras writes an empty list as floats. Any other value that is not text becomes ""."""
    size = attribute.get_space().get_simple_extent_npoints()
    stored = attribute.get_type()
    if size == 0 or not isinstance(stored, h5t.TypeStringID):
        return [""] if size else []
    variable = stored.is_variable_str()
    values = np.zeros(size, _VARIABLE if variable else f"S{stored.get_size()}")
    attribute.read(values, _VARIABLE_TYPE if variable else stored)
    return [text_of(value) or "" for value in values.tolist()]
