"""What a reader makes of a file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from math import prod
from typing import TYPE_CHECKING, Any, Self, TypedDict

from .. import options as check
from .._core import MAX_NAME_SIZE, MAX_RANK
from ..collector import rare_collections
from ..dtypes import size_of
from ..errors import BinweightsError, SourceError, damaged
from ..files import Inputs, StrPath
from ..names import natural_key
from ..spool import Spool
from ..tensor import Shape, Skipped, Tensor

if TYPE_CHECKING:
    from ..architecture import Architecture

MAX_ENTRIES = 2_000_000  # Tensors, and things skipped, in one source.
MAX_DEPTH = 100  # Of groups, structs and cells.
MAX_ELEMENTS = 1 << 40  # In one tensor.


class SourceOptions(TypedDict, total=False):
    verbatim: bool
    keep_training_state: bool
    ema: bool
    step: int | None
    config: StrPath | None


class Source:
    """The descriptions of a file's tensors, and the open files that they point into."""

    def __init__(self, path: StrPath) -> None:
        self.closed = False
        self.cleanup = ExitStack()  # For whatever else must live as long as the descriptions.
        self.path = check.path(path)  # Names the source in messages.
        self.given: Any = path  # What it was opened from, which may be a model in memory.
        self.options: SourceOptions = {}  # What it was opened with.
        self.format = ""
        self.threads = 0  # The most that a reader may use. 0 leaves it the choice.
        self.tensors: list[Tensor] = []  # In the order to write them.
        # In place of `tensors`, for an iterator. A batch is void once the next is asked for.
        self.stream: Iterator[list[Tensor]] | None = None
        self.attachments: list[Tensor] = []  # Arrays of a .bin that are not weights.
        self.skipped: list[Skipped] = []
        self.metadata: dict[str, str] = {}  # Carried into the output.
        self.notes: list[str] = []  # Sentences for the summary.
        self.checkpoints: dict[str, int | None] = {}  # Those kept in the folder, and their steps.
        self.checkpoint: str | None = None  # The one of them that was read.
        self.averaged = False  # Whether moving averages have taken the place of weights.
        self.architecture: Architecture | None = None
        self.manifest: dict[str, Any] = {}  # Further top-level keys of the manifest.
        self.hdf5_order: list[str] | None = None  # Plain HDF5 datasets, as h5py iterates them.
        self.deferred: Callable[[Source], None] | None = None  # Adds what no value depends on.
        self.inputs = self.cleanup.enter_context(closing(Inputs()))
        self.spool = self.cleanup.enter_context(closing(Spool()))

    def lend(self) -> Source:
        """The same descriptions, for a job to change and close while this source stays open."""
        if self.closed:
            raise BinweightsError(f"{self.path}: closed. Use it inside the `with` block.")
        lent = Source(self.path)
        for name, value in vars(self).items():
            if name not in ("cleanup", "inputs", "spool", "stream"):
                is_own = name != "given" and isinstance(value, list | dict)
                setattr(lent, name, value.copy() if is_own else value)
        lent.inputs.borrow(self.inputs)
        lent.cleanup.callback(lambda: self)  # Or it would close with its last other reference.
        return lent

    def complete(self) -> None:
        if (deferred := self.deferred) is not None:
            with rare_collections():
                deferred(self)
            self.deferred = None

    def add(self, tensor: Tensor) -> None:
        self.check_count(len(self.tensors) + len(self.skipped) + 1)
        self.tensors.append(tensor)

    def skip(self, source_name: str, reason: str) -> None:
        self.check_count(len(self.tensors) + len(self.skipped) + 1)
        self.skipped.append(Skipped(source_name, reason))

    def sort(self) -> None:
        """Put the tensors in natural order, for a file that knows no better."""
        self.tensors.sort(key=lambda tensor: natural_key(tensor.name))

    def too_large(self, what: str, limit: int) -> SourceError:
        return SourceError(
            f"{self.path}: {what}; the limit is {limit:,}. "
            "If the file is not damaged, save the weights alone."
        )

    def check_count(self, entries: int) -> None:
        if entries > MAX_ENTRIES:
            raise self.too_large("it has too many entries", MAX_ENTRIES)

    def check_depth(self, name: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.too_large(f"{name[:60]!r}... is nested too deeply", MAX_DEPTH)

    def check_length(self, name: str) -> None:
        """For a name that those of many others will start with, which would multiply its size."""
        if len(name) > MAX_NAME_SIZE:
            raise self.too_large(f"the name {name[:60]!r}... is too long", MAX_NAME_SIZE)

    def check_rank(self, name: str, rank: int) -> None:
        if rank > MAX_RANK:
            raise self.too_large(f"{name!r} has {rank} axes", MAX_RANK)

    def check_shape(self, name: str, shape: Shape) -> int:
        """Return the number of elements in a shape that came from the file."""
        self.check_rank(name, len(shape))
        if shape and min(shape) < 0:
            raise damaged(self.path, f"{name!r} has the shape {list(shape)}")
        count = prod(shape)
        if (count or prod(filter(None, shape))) > MAX_ELEMENTS:
            raise self.too_large(f"{name!r} has too many elements: {list(shape)}", MAX_ELEMENTS)
        return count

    def check_size(self, name: str, dtype: str, shape: Shape, nbytes: int) -> None:
        """Check a shape that came from the file against the bytes that the file has for it."""
        if size_of(dtype, self.check_shape(name, shape)) != nbytes:
            raise damaged(self.path, f"{name!r} has {nbytes:,} bytes for {dtype} {list(shape)}")

    def close(self) -> None:
        self.closed = True
        self.cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()
