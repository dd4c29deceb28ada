"""Keeps Python's cycle collector from walking a large model's descriptions again and again."""

import gc
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_ALLOCATIONS = 2_000_000  # Between collections. The default is 700 or 2,000.


@contextmanager
def rare_collections() -> Iterator[None]:
    """Not for use around a user's generator, whose cycles may hold whole arrays."""
    old = gc.get_threshold()
    if not 0 < old[0] < _ALLOCATIONS:  # The user has chosen, or another job will restore it.
        yield
        return
    gc.set_threshold(_ALLOCATIONS, *old[1:])
    try:
        yield
    finally:
        gc.set_threshold(*old)


def for_sources(*sources: object) -> AbstractContextManager[None]:
    """`rare_collections`, unless one of the sources could run a user's generator."""
    are_whole = all(isinstance(s, str | os.PathLike | dict | list | tuple | None) for s in sources)
    return rare_collections() if are_whole else nullcontext()
