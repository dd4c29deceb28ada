"""Inflates one long zlib stream on several threads.

A stream can only be inflated from its start, since each part may copy from the 32 KiB before it.
But weights copy little. An inflater that joins at a block's header, with a false history, soon
gives true bytes only. Where its last 32 KiB equal those of the inflater that came from the start,
the two are in the same state, and it can take over. Where they differ, its work is dropped.
Either way, the checksum of the whole is computed from the bytes that were given out.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from isal import igzip_lib, isal_zlib

from .._core.codecs import likely_block_starts
from ..errors import SourceError, damaged
from ..files import File
from .inflate import Inflater

SEGMENT_BYTES = 4 << 20  # Of compressed data, for one thread at a time.
_WINDOW = 32 << 10
_RUN_UP = 160 << 10  # The least that an inflater gets before its segment, to lose its history.
_SEARCH = 768 << 10  # How much further back a block's header is looked for,
_SEARCH_STEP = 64 << 10  # this much at a time,
_MAX_TRIALS = 2000  # and how many places are tried.


class _Guess(NamedTuple):
    history: bytes  # What came out last before the segment.
    content: deque[bytes]
    inflater: Inflater  # It has had all of the segment.


def inflate_ahead(
    file: File, offset: int, size: int, what: str, threads: int, bare: bool
) -> Iterator[bytes]:
    """The same as `inflate`."""
    first, end = offset, offset + size
    if not bare:
        method, flags = file.read(offset, 2, what)
        if method & 0x8F != 8 or flags & 0x20 or (method << 8 | flags) % 31:
            raise damaged(file.path, f"{what} cannot be inflated (it has no zlib header)")
        first += 2
    segments = [range(i, min(i + SEGMENT_BYTES, end)) for i in range(first, end, SEGMENT_BYTES)]
    inflater = Inflater(igzip_lib.IgzipDecompressor(), file, first, what)
    history, checksum = b"", 1
    guesses: deque[Future[_Guess | None]] = deque()
    credit = 4  # Guessing stops in a stream where it seldom works.
    with ThreadPoolExecutor(threads) as pool:
        for number, segment in enumerate(segments):
            guess = guesses.popleft() if guesses else None
            if credit > 0:
                ahead = segments[number + 1 + len(guesses) : number + 1 + threads]
                guesses.extend(pool.submit(_guess, file, first, later, what) for later in ahead)
            found = guess.result() if guess else None
            if found and found.history == history:
                inflater, credit = found.inflater, credit + 1
                pieces = _emptied(found.content)
            else:
                credit -= 1
                pieces = inflater.until(segment.stop)
            for piece in pieces:
                checksum = checksum if bare else isal_zlib.adler32(piece, checksum)
                history = (history + piece[-_WINDOW:])[-_WINDOW:]
                yield piece
            if inflater.stream.eof and bare:
                return
            if inflater.stream.eof:
                trailer = inflater.position - len(inflater.stream.unused_data)
                if trailer + 4 > end or file.read(trailer, 4) != checksum.to_bytes(4, "big"):
                    raise damaged(file.path, f"{what} fails its checksum")
                return
    raise damaged(file.path, f"the compressed data of {what} ends early")


def _emptied(pieces: deque[bytes]) -> Iterator[bytes]:
    while pieces:
        yield pieces.popleft()


def _guess(file: File, first: int, segment: range, what: str) -> _Guess | None:
    joined = _join(file, max(first, segment.start - _RUN_UP - _SEARCH), segment.start)
    if joined is None:
        return None
    history, stream = joined
    guess = _Guess(history, deque(), Inflater(stream, file, segment.start, what))
    room = 2 * len(segment)  # What is more compressible than this copies too much anyway.
    try:
        for piece in guess.inflater.until(segment.stop):
            if (room := room - len(piece)) < 0:
                return None
            guess.content.append(piece)
    except SourceError:  # If the damage is real, the inflater from the start meets it too.
        return None
    return guess


def _join(file: File, start: int, end: int) -> tuple[bytes, igzip_lib.IgzipDecompressor] | None:
    """A stream that joined within this range and has had the rest of it, and its history."""
    data = file.read(start, end - start)
    for place in islice(_places(data), _MAX_TRIALS):
        stream = igzip_lib.IgzipDecompressor(zdict=bytes(_WINDOW))
        try:
            history = stream.decompress(memoryview(data)[place:], 2 * len(data))[-_WINDOW:]
        except igzip_lib.IsalError:  # type: ignore[misc]
            continue
        if stream.eof:
            continue
        # In data that repeats, two inflaters could agree though one is a few bytes behind.
        repeats = history.find(history[-256:]) != _WINDOW - 256
        return (history, stream) if stream.needs_input and not repeats else None
    return None


def _places(data: bytes) -> Iterator[int]:
    """Where a block may start, the nearest to the run-up first."""
    for end in range(len(data) - _RUN_UP, 0, -_SEARCH_STEP):
        start = max(end - _SEARCH_STEP, 0)
        yield from (start + place for place in reversed(likely_block_starts(data[start:end])))
