from collections.abc import Callable, Iterable
from typing import Any, Self

class RecordFailure(Exception): ...  # kind, file number, record number, offset, cause

class Reader:
    def __init__(
        self,
        file_count: int,
        fill: Callable[[int, int, int, memoryview], int],
        sequence_type: type | None,
        shuffle: int,
        seed: int,
        /,
    ) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def fill_batch(self, columns: list[tuple[str, str | None, int, Any]], size: int, /) -> int: ...

def write(
    examples: Iterable[Any],
    emit: Callable[[memoryview], None],
    as_dict: Callable[[int, Any], dict[str, Any]],
    normalise: Callable[[int, str, Any], Any],
    sequence_type: type,
    /,
) -> int: ...
def starts_with_record(data: bytes, /) -> bool: ...
