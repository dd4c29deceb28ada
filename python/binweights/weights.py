"""Weights as NumPy arrays."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Mapping
from typing import Any, Self, Unpack

from . import options as check
from .dtypes import to_numpy
from .engine import Engine
from .errors import BinweightsError
from .files import StrPath
from .sources import Source, SourceOptions, open_source
from .tensor import Array, Tensor


class Weights(Mapping[str, Array]):
    """The tensors of a source. Each lookup reads one into a new array, and checks its CRC."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._engine = Engine(source.path)
        self._tensors = {tensor.name: tensor for tensor in source.tensors if not tensor.state}

    @property
    def metadata(self) -> dict[str, str]:
        return self.source.metadata

    def info(self, name: str) -> Tensor:
        """A tensor's `dtype`, `shape`, `nbytes` and `source_name`, without reading it."""
        return self._tensors[name]

    def __getitem__(self, name: str) -> Array:
        if self.source.closed:
            raise BinweightsError(f"{self.source.path}: closed. Read inside the `with` block.")
        array = self._engine.read(self._tensors[name])
        self.source.inputs.check_unchanged()
        return array

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<Weights: {len(self)} tensors in {self.source.path!r}>"

    def close(self) -> None:
        self.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open(src: StrPath | Any, **options: Unpack[SourceOptions]) -> Weights:
    """Open any readable weights file as a lazy mapping of names to arrays."""
    check.check_known(options, SourceOptions.__annotations__)
    source = open_source(src, options)
    if source.stream is not None:
        engine = Engine(source.path)
        source.tensors = [engine.spool(tensor, source.spool) for tensor in source.stream]
    return Weights(source)


def load(path: StrPath, *, verify: bool = True) -> dict[str, Array]:
    """Map a .bin, and return its tensors as read-only arrays that share the file's pages.

    The arrays stay valid after the file is deleted or converted over.
    `verify=False` skips the tensors' checksums, so that only what is used gets read.
    """
    import numpy as np

    from .sources import bin as bin_source

    with Source(path) as source:
        file = source.inputs.open(path)
        bin_source.read(source, file, {})
        if verify:
            Engine(source.path).verify([*source.tensors, *source.attachments])
        pages = mmap.mmap(file.fd, file.size, access=mmap.ACCESS_READ)
    return {
        t.name: np.ndarray(t.shape, to_numpy(t.dtype), pages, t.views[0].offset)
        for t in source.tensors
    }
