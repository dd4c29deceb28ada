"""Weights as NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, Self, Unpack

from . import options as check
from .collector import rare_collections
from .dtypes import BLOCK_LENGTH, BLOCKS, size_of, to_numpy
from .engine import Engine
from .errors import BinweightsError
from .files import Inputs, StrPath
from .sources import Source, SourceOptions, open_source
from .tensor import Array, Tensor, stored


class Quantized:
    """A quantised tensor. It is no array, so that its integers never pass for its values.

    With the schemes int8, fixed8 and fixed16, the real values are `values * scales`. With q8_0 and
    q4_0, `values` has the bytes of each row's blocks, as the gguf package holds them, and `scales`
    the float16 that each block starts with. NumPy functions see the real values.
    """

    def __init__(self, tensor: Tensor, fetch: Callable[[Tensor], Array]) -> None:
        how = tensor.quantization
        assert how is not None
        assert how.encoded is not None
        self.scheme, self.shape = how.scheme, tensor.shape
        self.values = fetch(how.encoded)
        if how.scales is not None:
            self.scales = fetch(how.scales)
            return
        rows, count = self.shape[:-1], self.shape[-1] // BLOCK_LENGTH
        size = size_of(self.scheme, BLOCK_LENGTH)
        self.values = self.values.reshape(*rows, count * size)
        self.scales = self.values.reshape(*rows, count, size).view("<f2")[..., 0]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def dequantize(self) -> Array:
        """The real values, in a new float32 array."""
        from .quantization import stored_blocks, stored_scaled

        values = self.values.reshape(-1).view("uint8")
        if self.scheme in BLOCKS:
            tensor = stored_blocks("", self.scheme, self.shape, values)
        else:
            integers = stored("", self.values.dtype.name, self.shape, values)
            scales = stored("", "float32", self.scales.shape, self.scales)
            tensor = stored_scaled(integers, scales, self.scales.tobytes)
        return Engine("a quantised array").read(tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a quantised tensor's real values are always a copy")
        return self.dequantize().astype(dtype or "float32", copy=False)

    def __repr__(self) -> str:
        return f"<Quantized: {self.scheme} {list(self.shape)}>"


class Weights(Mapping[str, Array]):
    """The tensors of a source. Each lookup reads one into a new array, and checks its CRC.

    A quantised tensor gives its real values, as float32.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self._engine = Engine(source.path)
        self._tensors = by_name(source)

    @property
    def metadata(self) -> dict[str, str]:
        return self.source.metadata

    def info(self, name: str) -> Tensor:
        """A tensor's `dtype`, `shape`, `nbytes`, `role` and `source_name`, without reading it."""
        if self.source.deferred is not None:
            self.source.complete()
            self._tensors = by_name(self.source)
        return self._tensors[name]

    def quantized(self, name: str) -> Quantized | None:
        """A tensor's stored values and scales, or None if it is not quantised."""
        tensor = self._tensors[name]
        return Quantized(tensor, self._read) if tensor.quantization else None

    def __getitem__(self, name: str) -> Array:
        return self._read(self._tensors[name])

    def _read(self, tensor: Tensor) -> Array:
        if self.source.closed:
            raise BinweightsError(f"{self.source.path}: closed. Read inside the `with` block.")
        array = self._engine.read(tensor)
        if len(tensor.views) != 1 or tensor.views[0].checksum is None:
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
    return Weights(open_source(src, options, values_only=True))


def by_name(source: Source) -> dict[str, Tensor]:
    """The source's weights, to be read in any order."""
    if source.stream is not None:
        source.tensors = Engine(source.path).spool(source.stream, source.spool)
        source.stream = None
    return {tensor.name: tensor for tensor in source.tensors if not tensor.state}


def load(path: StrPath, *, verify: bool = True, dequantize: bool = False) -> dict[str, Any]:
    """Map a .bin, and return its tensors as read-only arrays that share the file's pages.

    The arrays stay valid after the file is deleted or converted over.
    `verify=False` skips the tensors' checksums, so that only what is used gets read.
    A quantised tensor is a `Quantized`, or with `dequantize=True` a new float32 array.
    """
    import numpy as np

    from .sources import bin as bin_source

    def mapped(tensor: Tensor) -> Array:
        return np.ndarray(tensor.shape, to_numpy(tensor.dtype), pages, tensor.views[0].offset)

    with closing(Inputs()) as inputs, rare_collections():
        file = inputs.open(path)
        index = bin_source.sound_index(file)
        if verify:
            bin_source.verify_payload(file, index)
        pages = file.map()
        arrays: dict[str, Any] = {}
        for entry in index.entries[: index.tensor_count]:
            name, dtype, shape, offset, _, _, scales = entry
            if scales is None and dtype not in BLOCKS:  # These need no description, which is slow.
                arrays[name] = np.ndarray(shape, to_numpy(dtype), pages, offset)
            else:
                held = Quantized(bin_source.described(file, index, entry), mapped)
                arrays[name] = held.dequantize() if dequantize else held
    return arrays
