"""For files that hold more than their size: a limit, and temporary storage on several threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import TypeAlias, TypeVar

from .._core import cpu_count
from ..errors import SourceError
from ..files import File
from ..spool import Spool
from ..text import human_size
from .source import Source

T = TypeVar("T")
Place: TypeAlias = tuple[File, int]
Store: TypeAlias = Callable[[Iterable[bytes]], Place]  # Spools the pieces, and says where.

FREE_BYTES = 4 << 30  # Any file may hold this much. Beyond it, MAX_RATIO applies.
MAX_RATIO = 1000
_MAX_THREADS = 4


class Expansion:
    """What one file of `stored` bytes expands to."""

    def __init__(self, source: Source, stored: int) -> None:
        self._source = source
        self._stored = stored
        self._room = max(FREE_BYTES, MAX_RATIO * stored)
        self._spools: list[Spool] = []
        self._threads = min(source.threads or cpu_count(), _MAX_THREADS)

    def claim(self, nbytes: int, what: str) -> None:
        self._room -= nbytes
        if self._room < 0:
            raise SourceError(
                f"{self._source.path}: with {what}, its {human_size(self._stored)} would expand "
                f"past the limit of {FREE_BYTES >> 30} GiB and {MAX_RATIO:,} times its size. "
                "If the file is not damaged, save it in full and without compression."
            )

    def threads_for(self, size: int) -> int:
        """How many may share one stream of `size` bytes. Smaller ones run beside each other."""
        return self._threads if 2 * size > self._stored else 1

    def run(self, jobs: Sequence[Callable[[Store], T]]) -> list[T]:
        """Call the jobs side by side, and return their results."""
        if not jobs:
            return []
        from concurrent.futures import ThreadPoolExecutor

        threads = min(len(jobs), self._threads)
        while len(self._spools) < threads:
            self._spools.append(self._source.cleanup.enter_context(closing(Spool())))
        idle = list(self._spools)
        stop = threading.Event()

        def store(spool: Spool, pieces: Iterable[bytes]) -> Place:
            """Each piece is written while the next is made."""
            path, start = self._source.path, spool.size
            written = writers.submit(spool.append, (), path)
            for piece in pieces:
                written.result()
                if stop.is_set():
                    raise InterruptedError
                written = writers.submit(spool.append, (piece,), path)
            return written.result()[0], start

        def work(job: Callable[[Store], T]) -> T:
            spool = idle.pop()
            try:
                return job(partial(store, spool))
            finally:
                idle.append(spool)

        with ThreadPoolExecutor(threads) as writers, ThreadPoolExecutor(threads) as workers:
            try:
                return list(workers.map(work, jobs))
            finally:
                stop.set()  # After an error or Ctrl-C, the others must not run to their end.
