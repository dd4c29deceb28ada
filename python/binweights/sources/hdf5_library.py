"""Checks the chunks that HDF5 itself is to decode.

It trusts each to come to its full size. From a short one it gives out whatever lies next in
memory, or crashes, and it inflates a long one to the end.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

from h5py import h5d, h5z
from isal import igzip_lib

from .._core.codecs import unpack_lzf, unshuffle
from ..errors import damaged
from .hdf5_file import Hdf5File, explaining

_SCALE_OFFSET_HEADER = 21  # Bytes. The first four give the bits of each value.
_NBIT_ATOMIC = 1


def check_once(hdf5: Hdf5File, name: str, dataset: h5d.DatasetID) -> Callable[[], None]:
    """`check_chunks`, put off until the first of the dataset's reads."""
    lock, check = threading.Lock(), cache(partial(check_chunks, hdf5, name, dataset))

    def checked() -> None:
        with lock, explaining(hdf5.file.path):
            check()

    return checked


def check_chunks(hdf5: Hdf5File, name: str, dataset: h5d.DatasetID) -> None:
    plist = dataset.get_create_plist()
    if plist.get_layout() != h5d.CHUNKED or not hasattr(dataset, "chunk_iter"):
        return
    what = f"a chunk of {name!r}"
    nbytes = prod(plist.get_chunk()) * dataset.get_type().get_size()
    filters = [plist.get_filter(i) for i in range(plist.get_nfilters())]
    if not all(_is_szip(f[2]) for f in filters if f[0] == h5z.FILTER_SZIP):
        raise damaged(hdf5.file.path, f"{name!r} has impossible SZIP settings")

    def check(chunk: Any) -> None:
        applied = [
            (f[0], f[2]) for bit, f in enumerate(filters) if not chunk.filter_mask >> bit & 1
        ]
        if chunk.size > _most(nbytes) or not _comes_to(
            hdf5.file.read(hdf5.base + chunk.byte_offset, chunk.size, what), applied, nbytes
        ):
            raise damaged(hdf5.file.path, f"{what} has the wrong size")

    dataset.chunk_iter(check)


def _is_szip(parameters: tuple[int, ...]) -> bool:
    _, block, bits, line = parameters
    return block in range(2, 33, 2) and 0 < line <= 128 * block and bits in (*range(1, 33), 64)


def _most(nbytes: int) -> int:
    """No filter makes a chunk larger than this."""
    return 2 * nbytes + 1024


def _comes_to(data: bytes, filters: list[tuple[int, tuple[int, ...]]], nbytes: int) -> bool:
    """Undo the filters as far as it takes to know the size. A plug-in's is taken on trust."""
    while filters:
        number, parameters = filters.pop()
        if number == h5z.FILTER_FLETCHER32:
            if not (data := data[:-4]):
                return False
        elif number == h5z.FILTER_DEFLATE:
            stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
            try:
                data = stream.decompress(data, _most(nbytes))
            except igzip_lib.IsalError:  # type: ignore[misc]
                return False
            if not stream.eof:
                return False
        elif number == h5z.FILTER_SHUFFLE:
            if filters and 1 < parameters[0] <= len(data):
                end = len(data) - len(data) % parameters[0]
                data = unshuffle(data[:end], parameters[0]) + data[end:]
        elif number == h5z.FILTER_LZF:
            if not (data := unpack_lzf(data, _most(nbytes)) or b""):
                return False
        elif number == h5z.FILTER_SZIP:
            size = int.from_bytes(data[:4], "little")
            # Only the shuffle keeps the size, and no more is known of what this holds.
            is_whole = all(inner == h5z.FILTER_SHUFFLE for inner, _ in filters)
            return size == nbytes if is_whole else 0 < size <= _most(nbytes)
        elif number == h5z.FILTER_SCALEOFFSET:
            bits = int.from_bytes(data[:4], "little")
            if parameters[0] != h5z.SO_FLOAT_DSCALE and parameters[1] == 8 * parameters[4]:
                continue  # It was asked to keep every bit, and left the chunk alone.
            return _unpacks_to(len(data) - _SCALE_OFFSET_HEADER, bits, parameters, nbytes)
        elif number == h5z.FILTER_NBIT:
            if not parameters[1]:  # Otherwise it had no bits to drop.
                bits = parameters[6] if parameters[3] == _NBIT_ATOMIC else 0
                return _unpacks_to(len(data), bits, parameters, nbytes)
        else:
            return True
    return len(data) == nbytes


def _unpacks_to(size: int, bits: int, parameters: tuple[int, ...], nbytes: int) -> bool:
    count, width = parameters[2], parameters[4]
    return count * width == nbytes and count * bits <= 8 * size
