"""Inflates the variables of a MATLAB v7 file, each a zlib stream, into temporary storage."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import partial

from isal import igzip_lib

from ..errors import damaged
from ..files import File
from .expansion import Expansion, Place, Store
from .inflate import inflate
from .source import Source
from .wire import Window

_THREAD_BYTES = 1 << 20  # A stream of this size is worth a thread.
_TINY_BYTES = 4 << 10  # A smaller one is inflated in one call, to little over 4 MB at most.
_RUN_BYTES = 256 << 10  # Of tiny variables that are stored together.


def inflate_variables(
    source: Source, file: File, sizes: dict[int, int], order: str
) -> dict[int, tuple[File, int, int]]:
    """Takes the streams' sizes, and gives each variable's file, start and end; both by offset."""
    expansion = Expansion(source, file.size)
    streams = _Streams(file, sizes, expansion, order)
    store = partial(source.spool.append, path=file.path)

    def job(offset: int, store: Store) -> Place:
        return store(streams.pieces(offset))

    large = [offset for offset, size in sizes.items() if size >= _THREAD_BYTES]
    stored = dict(zip(large, expansion.run([partial(job, at) for at in large]), strict=True))
    stored |= {at: job(at, store) for at, n in sizes.items() if _TINY_BYTES <= n < _THREAD_BYTES}
    places = {offset: (held, start, held.size) for offset, (held, start) in stored.items()}
    for run in streams.tiny_runs():
        held, start = store((b"".join(run.values()),))
        for offset, content in run.items():
            places[offset] = held, start, (start := start + len(content))
    return places


class _Streams:
    def __init__(self, file: File, sizes: dict[int, int], expansion: Expansion, order: str) -> None:
        self._file = file
        self._sizes = sizes
        self._expansion = expansion
        self._tag = struct.Struct(f"{order}II").unpack_from

    def pieces(self, offset: int) -> Iterator[bytes]:
        """One variable, which must come to the size that its own tag declares."""
        what, stored = _variable_at(offset), self._sizes[offset]
        head = b""
        size = declared = 0
        for piece in inflate(self._file, offset, stored, what, self._expansion.threads_for(stored)):
            size += len(piece)
            if not declared and len(head := head + piece[:8]) >= 8:
                declared = 8 + self._tag(head)[1]
                self._expansion.claim(declared, what)
            if size > declared + 7:
                break
            yield piece
        # Octave declares four bytes too many for a character matrix of three or four.
        if size < 8 or not -4 <= size - declared <= 7:
            raise damaged(self._file.path, f"{what} does not have the size that it declares")

    def tiny_runs(self) -> Iterator[dict[int, bytes]]:
        """The tiny variables by offset, many at a time. `pieces` judges any that is not exact."""
        read = Window(self._file).read
        run: dict[int, bytes] = {}
        held = unclaimed = 0
        for offset, size in self._sizes.items():
            if size >= _TINY_BYTES:
                continue
            try:
                content = igzip_lib.decompress(read(offset, offset + size), igzip_lib.DECOMP_ZLIB)
            except igzip_lib.IsalError:  # type: ignore[misc]
                content = b""
            if len(content) >= 8 and len(content) == 8 + self._tag(content)[1]:
                unclaimed += len(content)
            else:
                content = b"".join(self.pieces(offset))
            run[offset] = content
            if (held := held + len(content)) >= _RUN_BYTES:
                self._expansion.claim(unclaimed, _variable_at(offset))
                yield run
                run, held, unclaimed = {}, 0, 0
        if run:
            self._expansion.claim(unclaimed, _variable_at(max(run)))
            yield run


def _variable_at(offset: int) -> str:
    return f"the variable at byte {offset - 8:,}"
