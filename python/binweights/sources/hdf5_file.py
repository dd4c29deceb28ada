"""Opens an HDF5 file that lies anywhere in another file, and words HDF5's failures."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import h5py
from h5py import h5, h5g, h5l, h5p

from ..errors import damaged
from ..files import File
from .detect import hdf5_start
from .expansion import Expansion
from .hdf5_heap import HEAP_SIGNATURE, check_heap
from .source import Source

Link: TypeAlias = tuple[bytes, int | None]  # A name, and the address that a hard link leads to.


class Root(h5py.File):  # type: ignore[misc]
    """Once its datasets are listed, it can read some groups' text attributes without HDF5."""

    # From a group's path and an attribute's name. For None, ask the library.
    quick_strings: Callable[[str, bytes], list[bytes] | None]


class Hdf5File:
    """It stays open as long as `source`. Its addresses count from `base` in `file`."""

    def __init__(
        self,
        source: Source,
        file: File,
        offset: int,
        size: int,
        expansion: Expansion,
        turned: bool = False,
    ) -> None:
        file.require(offset, size, "the HDF5 data")
        self.source = source
        self.turned = turned  # Whether its datasets will have their axes reversed.
        self.file = file._replace(size=offset + size)
        # HDF5 is not shown the user block, as its releases differ on which addresses include it.
        if (base := hdf5_start(self.file, offset)) is None:
            raise damaged(file.path, "its weights do not start as HDF5 does")
        self.base = base
        self.expansion = expansion
        self.unwritten: list[str] = []  # Datasets that have fill values in place of data.
        with explaining(file.path):
            window = _Window(self.file, self.base)
            self.root: Root = source.cleanup.enter_context(Root(window, "r", rdcc_nbytes=0))
            # By default this cache grows to over 100 MB, of objects that are read only once.
            cache = self.root.id.get_mdc_config()
            cache.set_initial_size = True
            cache.initial_size = cache.min_size = cache.max_size = 1 << 20
            self.root.id.set_mdc_config(cache)

    def note_unwritten(self) -> None:
        if names := self.unwritten:
            more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            self.source.notes.append(
                f"Some or all of {names[0]!r}{more} was never written, and reads as its fill value."
            )


def links_of(group: h5g.GroupID, path: str) -> list[Link]:
    """In h5py's order: by creation where the group records that, otherwise by name."""
    tracked = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
    links: list[Link] = []
    group.links.iterate(
        lambda name, info: links.append((name, info.u if info.type == h5l.TYPE_HARD else None)),
        info=True,
        idx_type=h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME,
        order=h5.ITER_INC,
    )
    names = [name for name, _ in links]
    # The library lists a name that damage has put out of order, but could not find it.
    in_order = tracked or names == sorted(names)
    if not in_order or len(set(names)) != len(names) or not all(map(is_name, names)):
        raise damaged(path, "a group has impossible names")
    return links


def is_name(name: bytes) -> bool:
    """HDF5 would take any other for a path, and follow the links along it."""
    return name not in (b"", b".") and b"/" not in name


@contextmanager
def explaining(path: str) -> Iterator[None]:
    """h5py reports damage as almost any built-in exception."""
    try:
        yield
    except (OSError, LookupError, ValueError, RuntimeError, TypeError, ArithmeticError) as error:
        cause = "it is cut off" if "truncated file" in str(error) else f"HDF5 says: {error}"
        raise damaged(path, cause) from None


class _Window(io.RawIOBase):
    """A file from `start` on, as h5py wants it."""

    def __init__(self, file: File, start: int) -> None:
        self._file = file
        self._start = start
        self._size = file.size - start
        self._position = 0

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self._position = position + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)[: max(self._size - self._position, 0)]
        count = os.preadv(self._file.fd, [room], self._start + self._position)
        if bytes(room[: len(HEAP_SIGNATURE)]) == HEAP_SIGNATURE:
            check_heap(self._file, self._start + self._position)
        self._position += count
        return count
