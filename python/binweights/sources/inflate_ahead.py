"""Inflates one long zlib stream on several threads.

A stream can only be inflated from its start, since each part may copy from the 32 KiB before it.
But weights copy little. An inflater that joins at a block's header, with a false history, soon
gives true bytes only. Where its last 32 KiB equal those of the inflater that came from the start,
the two are in the same state, and it can take over. Where they differ, its work is dropped.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from isal import igzip_lib, isal_zlib

from .._core.codecs import likely_block_starts
from ..errors import damaged
from ..files import File
from .inflate import drain

SEGMENT_BYTES = 4 << 20  # Of compressed data, for one thread at a time.
_WINDOW = 32 << 10
_RUN_UP = 160 << 10  # The least that an inflater gets before its segment, to lose its history.
_SEARCH = 768 << 10  # How much further back a block's header is looked for,
_SEARCH_STEP = 64 << 10  # this much at a time,
_MAX_TRIALS = 2000  # and how many places are tried.


class _Guess(NamedTuple):
    history: bytes  # What came out last before the segment.
    content: bytes
    stream: igzip_lib.IgzipDecompressor  # It has had all of the segment.


def inflate_ahead(file: File, offset: int, size: int, what: str, threads: int) -> Iterator[bytes]:
    """The same as `inflate`."""
    method, flags = file.read(offset, 2, what)
    if method & 0x8F != 8 or flags & 0x20 or (method << 8 | flags) % 31:
        raise damaged(file.path, f"{what} cannot be inflated (it has no zlib header)")
    first, end = offset + 2, offset + size
    segments = [range(i, min(i + SEGMENT_BYTES, end)) for i in range(first, end, SEGMENT_BYTES)]
    stream, history, checksum = igzip_lib.IgzipDecompressor(), b"", 1
    guesses: deque[Future[_Guess | None]] = deque()
    credit = 4  # Guessing stops in a stream where it seldom works.
    with ThreadPoolExecutor(threads) as pool:
        for number, segment in enumerate(segments):
            guess = guesses.popleft() if guesses else None
            if credit > 0:
                ahead = segments[number + 1 + len(guesses) : number + 1 + threads]
                guesses.extend(pool.submit(_guess, file, first, later) for later in ahead)
            found = guess.result() if guess else None
            if found and found.history == history:
                stream, credit = found.stream, credit + 1
                pieces: Iterator[bytes] = iter((found.content,))
            else:
                credit -= 1
                pieces = drain(stream, file.read(segment.start, len(segment)), file.path, what)
            for piece in pieces:
                checksum = isal_zlib.adler32(piece, checksum)
                history = (history + piece[-_WINDOW:])[-_WINDOW:]
                yield piece
            if stream.eof:
                trailer = segment.stop - len(stream.unused_data)
                if trailer + 4 > end or file.read(trailer, 4) != checksum.to_bytes(4, "big"):
                    raise damaged(file.path, f"{what} fails its checksum")
                return
    raise damaged(file.path, f"the compressed data of {what} ends early")


def _guess(file: File, first: int, segment: range) -> _Guess | None:
    start = max(first, segment.start - _RUN_UP - _SEARCH)
    before = file.read(start, segment.start - start)
    most = 2 * SEGMENT_BYTES  # What is more compressible than this copies too much anyway.
    for place, _ in zip(_places(before), range(_MAX_TRIALS), strict=False):
        stream = igzip_lib.IgzipDecompressor(zdict=bytes(_WINDOW))
        try:
            history = stream.decompress(memoryview(before)[place:], most)[-_WINDOW:]
            if stream.eof:
                continue
            # In data that repeats, two inflaters could agree though one is a few bytes behind.
            if not stream.needs_input or history.find(history[-256:]) != _WINDOW - 256:
                return None
            content = stream.decompress(file.read(segment.start, len(segment)), most)
        except igzip_lib.IsalError:  # type: ignore[misc]
            continue
        return _Guess(history, content, stream) if len(content) < most else None
    return None


def _places(data: bytes) -> Iterator[int]:
    """Where a block may start, the nearest to the run-up first."""
    for end in range(len(data) - _RUN_UP, 0, -_SEARCH_STEP):
        start = max(end - _SEARCH_STEP, 0)
        yield from (start + place for place in reversed(likely_block_starts(data[start:end])))
