from collections.abc import Sequence
from mmap import mmap

from ..tensor import Array

NOT_BINWEIGHTS: int
NEWER_VERSION: int
OUT_OF_RANGE: int
NO_GRAPH: int
BAD_INPUT_SHAPE: int
NO_SELF_TEST: int
SELF_TEST_FAILED: int
TOO_LARGE: int

class Failure(Exception): ...  # code, cause, layer

class File:
    def __init__(self, data: mmap | bytes, verify: bool, /) -> None: ...
    def inputs(self) -> dict[str, list[int]]: ...
    def is_stateful(self) -> bool: ...
    def metadata(self) -> dict[str, str]: ...
    def graph(self) -> bytes: ...

class Plan:
    def __init__(
        self,
        file: File,
        shapes: Sequence[Sequence[int]],
        layers: Sequence[str],
        carry_state: bool,
        instruction_set: str,
        allocate: bool,
        /,
    ) -> None: ...
    def arena_size(self) -> int: ...
    def state_size(self) -> int: ...
    def run(self, inputs: Sequence[Array], state: Array | None, /) -> list[Array]: ...
    def self_test(self) -> float: ...
