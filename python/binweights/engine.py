"""Runs descriptions through the C++ engine, and words its failures."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from . import _core
from .dtypes import FLOATS, to_numpy
from .errors import BinweightsError, CastError, damaged
from .files import File, changed, unreadable
from .spool import Spool
from .tensor import Array, Tensor, stored


class Settings(NamedTuple):
    """How the engine runs. None of this changes the result."""

    threads: int = 0  # 0 chooses.
    progress: Callable[[int, int], None] | None = None  # Gets bytes done, and bytes in all.
    instruction_set: str = ""  # The fastest, if empty.
    sizes: tuple[int, int, int] | None = None  # Bytes of all tiles, of one, and of a strip.


class Loss(NamedTuple):
    """What quantisation did to a tensor's values."""

    largest_error: float
    snr: float  # Signal-to-noise ratio in decibels; infinite if no value changed.


class Writable(Protocol):
    @property
    def fd(self) -> int: ...

    def failure(self, error: OSError) -> BinweightsError: ...


class Engine:
    """The engine as one job uses it. `subject` names the source in messages."""

    def __init__(self, subject: str, settings: Settings | None = None) -> None:
        self.subject = subject
        self.settings = settings or Settings()
        self.flushed: dict[str, int] = {}  # Values that a cast made zero, by tensor.
        self.losses: dict[str, Loss] = {}  # By tensor, for those that were quantised.

    def write(self, tensors: list[Tensor], output: Writable, offsets: list[int]) -> list[int]:
        """Write the tensors at ascending offsets, and return their CRC-32Cs.

        The gaps between them may be zeroed, so write what frames them afterwards.
        """
        lasting = not isinstance(output, Spool)
        with self.explaining(tensors, output):
            crcs, flushed = _core.write(tensors, output.fd, offsets, lasting, self.settings)
        self._count(tensors, flushed)
        return crcs

    def read(self, tensor: Tensor) -> Array:
        """The tensor's values, in a new array."""
        import numpy as np

        array = np.empty(tensor.shape, to_numpy(tensor.dtype))
        with self.explaining([tensor]):
            self._count([tensor], _core.read([tensor], [array], self.settings))
        return array

    def spool(self, tensor: Tensor, spool: Spool) -> Tensor:
        """The same tensor, with its values now lying row-major in `spool`."""
        offset = spool.size
        spool.size += tensor.nbytes
        self.write([tensor], spool, [offset])
        file = File(spool.fd, self.subject, spool.size)
        views = stored(tensor.name, tensor.dtype, tensor.shape, file, offset).views
        return tensor._replace(views=views, grid=None, source_dtype=None)

    def verify(self, tensors: list[Tensor]) -> None:
        """Check the CRCs that the source stores for these tensors."""
        with self.explaining(tensors):
            _core.verify(tensors, self.settings)

    @contextmanager
    def explaining(self, tensors: list[Tensor], output: Writable | None = None) -> Iterator[None]:
        """Turn the core's failures, while it works on `tensors`, into our errors."""
        try:
            yield
        except _core.IoFailure as failure:
            fd, code = failure.args
            error = OSError(code, os.strerror(code))
            if output is not None and fd == output.fd:
                raise output.failure(error) from None
            path = self._path_of(fd, tensors)
            raise (unreadable(path, error) if code else changed(path)) from None
        except _core.ChecksumFailure as failure:
            number, fd = failure.args
            cause = f"{tensors[number].source_name!r} fails its checksum"
            raise damaged(self._path_of(fd, tensors), cause) from None
        except _core.CastFailure as failure:
            number, *facts = failure.args
            raise CastError(f"{self.subject}: {_refused(tensors[number], *facts)}") from None

    def _count(self, tensors: list[Tensor], flushed: list[int]) -> None:
        if any(flushed):
            self.flushed.update((t.name, n) for t, n in zip(tensors, flushed, strict=True) if n)

    def _path_of(self, fd: int, tensors: list[Tensor]) -> str:
        files = (v.storage for t in tensors for v in t.views if isinstance(v.storage, File))
        return next((file.path for file in files if file.fd == fd), self.subject)


def _refused(tensor: Tensor, element: int, dtype: str, data: bytes) -> str:
    import ml_dtypes
    import numpy as np

    value = np.frombuffer(data, to_numpy(dtype))[0]
    index = [int(i) for i in np.unravel_index(element, tensor.shape)]
    if any(step["op"] == "transpose" for step in tensor.steps):
        where = f"element {index} of the transposed tensor"
    else:
        where = f"element {index}" if index else "its value"
    source = tensor.source_dtype or dtype
    found = f"cannot cast {tensor.name!r} to {tensor.dtype}: {where} is {value}"
    if tensor.dtype in FLOATS and source in FLOATS:
        limit = float(ml_dtypes.finfo(to_numpy(tensor.dtype)).max)  # type: ignore[no-untyped-call]
        wider = ", or use bfloat16" if tensor.dtype == "float16" else ""
        return (
            f"{found}, beyond the {tensor.dtype} maximum of {limit:g}. "
            f"Keep this tensor as {source}{wider}."
        )
    scaled = ", or use --quantize to store scaled integers" if source in FLOATS else ""
    return f"{found}, which {tensor.dtype} cannot hold exactly. Keep it as {source}{scaled}."
