"""Runs descriptions through the C++ engine, and words its failures."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from math import inf, isfinite, log10
from typing import NamedTuple, Protocol, TypeVar

from . import _core
from .dtypes import BLOCKS, FLOATS, to_numpy
from .errors import BinweightsError, CastError, damaged
from .files import File, changed, unreadable
from .spool import Spool
from .tensor import Array, Tensor, stored

T = TypeVar("T")
# Tensors at a time, as the core's description of one takes about a kilobyte. Even, for pairs.
_BATCH = 4096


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
        self.scales: dict[str, Tensor] = {}  # By tensor, for the scaled integers written so far.

    def write(self, tensors: list[Tensor], output: Writable, offsets: list[int]) -> list[int]:
        """Write the tensors at ascending offsets, and return their CRC-32Cs.

        The gaps between them may be zeroed, so write what frames them afterwards.
        """
        return self._write(tensors, output, offsets)

    def checksums(self, tensors: list[Tensor]) -> list[int]:
        """Do all that `write` does, but store nothing."""
        return self._write(tensors, None, [0, *accumulate(t.nbytes for t in tensors)])

    def read(self, tensor: Tensor) -> Array:
        """The tensor's values, in a new array. Those of a quantised one are its real values."""
        import numpy as np

        tensor = tensor.unquantized()
        array = np.empty(tensor.shape, to_numpy(tensor.dtype))
        try:
            if flushed := _core.read(tensor, array, self.settings):
                self.flushed[tensor.name] = flushed
        except Exception:
            with self.explaining([tensor]):  # Entering it takes as long as reading a small tensor.
                raise
        return array

    def spool(self, batches: Iterable[list[Tensor]], spool: Spool) -> list[Tensor]:
        """The same tensors, with their values now lying row-major in `spool`."""
        return [tensor for batch in batches for tensor in self._spooled(batch, spool)]

    def verify(self, tensors: list[Tensor]) -> None:
        """Check the CRCs that the source stores for these tensors."""
        for part, settings in self._batches(tensors):
            with self.explaining(tensors[part]):
                _core.verify(tensors[part], settings)

    def reduce(
        self, tensors: list[Tensor], call: Callable[[slice, Settings], list[T]]
    ) -> Iterator[T]:
        """The rows that one of the core's reductions gives, for a part at a time."""
        for part, settings in self._batches(tensors):
            with self.explaining(tensors[part]):
                rows = call(part, settings)
            yield from rows

    @contextmanager
    def explaining(self, tensors: list[Tensor], *outputs: Writable | None) -> Iterator[None]:
        """Turn the core's failures, while it works on `tensors`, into our errors."""
        try:
            yield
        except _core.IoFailure as failure:
            fd, code = failure.args
            error = OSError(code, os.strerror(code))
            for output in outputs:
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
            cause = _refused(tensors[number].unquantized(), *facts)
            raise CastError(f"{self.subject}: {cause}") from None
        except _core.QuantizeFailure as failure:
            number, *facts = failure.args
            raise CastError(f"{self.subject}: {_unquantizable(tensors[number], *facts)}") from None

    def _spooled(self, tensors: list[Tensor], spool: Spool) -> Iterator[Tensor]:
        plain = [tensor.unquantized() for tensor in tensors]
        *offsets, spool.size = accumulate((t.nbytes for t in plain), initial=spool.size)
        self.write(plain, spool, offsets)
        file = File(spool.fd, self.subject, spool.size)
        for tensor, real, offset in zip(tensors, plain, offsets, strict=True):
            views = stored("", real.dtype, real.shape, file, offset).views
            yield tensor._replace(views=views, grid=None, source_dtype=None)

    def _write(
        self, tensors: list[Tensor], output: Writable | None, offsets: list[int]
    ) -> list[int]:
        crcs: list[int] = []
        for part, settings in self._batches(tensors):
            crcs += self._write_batch(tensors[part], output, offsets[part], settings)
        return crcs

    def _batches(self, tensors: list[Tensor]) -> Iterator[tuple[slice, Settings]]:
        """Parts of `tensors`, each with settings that report its progress as that of the whole."""
        parts = [slice(first, first + _BATCH) for first in range(0, len(tensors), _BATCH)]
        if (progress := self.settings.progress) is None or len(parts) == 1:
            yield from ((part, self.settings) for part in parts)
            return
        ends = [0, *accumulate(sum(t.nbytes for t in tensors[part]) for part in parts)]
        for part, (start, end) in zip(parts, pairwise(ends), strict=True):
            progress(start, ends[-1])  # A batch may be done before the core's first report.
            within = partial(_report_part, progress, start, end, ends[-1])
            yield part, self.settings._replace(progress=within)

    def _write_batch(
        self, tensors: list[Tensor], output: Writable | None, offsets: list[int], settings: Settings
    ) -> list[int]:
        moved = list(tensors)
        encodings: list[_core._Encoding] = []
        for number, tensor in enumerate(tensors):
            if (how := tensor.quantization) is None:
                continue
            last = tensor.steps[-1]["op"] if tensor.steps else None
            if last not in (("restore", None) if how.encoded else ("quantize",)):
                raise ValueError(f"{tensor.name!r} took the step {last!r} while it was quantised")
            moved[number] = how.encoded or tensor.unquantized()
            if how.scales:
                self.scales[tensor.name] = how.scales
            if how.encoded is None:
                encodings.append((number, tensor.dtype, tensor.shape, how.axes, how.is_fixed))
        fd = -1 if output is None else output.fd
        lasting = output is not None and not isinstance(output, Spool)
        with self.explaining(tensors, output):
            crcs, flushed, results = _core.write(moved, encodings, fd, offsets, lasting, settings)
        if any(flushed):
            self.flushed.update((t.name, n) for t, n in zip(tensors, flushed, strict=True) if n)
        for (number, *_), (scales, largest, signal, noise) in zip(encodings, results, strict=True):
            tensor = tensors[number]
            self.losses[tensor.name] = Loss(largest, _decibels(largest, signal, noise))
            if (shape := tensor.scales_shape) is not None:
                self.scales[tensor.name] = stored(tensor.name, "float32", shape, scales)
        return crcs

    def _path_of(self, fd: int, tensors: list[Tensor]) -> str:
        files = (v.storage for t in tensors for v in t.views if isinstance(v.storage, File))
        return next((file.path for file in files if file.fd == fd), self.subject)


def _report_part(
    progress: Callable[[int, int], None], start: int, end: int, total: int, done: int, of: int
) -> None:
    progress(start + (end - start) * done // max(of, 1), total)


def _decibels(largest_error: float, signal: float, noise: float) -> float:
    if signal > 0 and noise > 0:
        return 10 * log10(signal / noise)
    # Only values that all became zero are so small that their squares vanish.
    return 0.0 if largest_error > 0 and not signal else inf


def _place(tensor: Tensor, element: int) -> str:
    index: list[int] = []
    for length in reversed(tensor.shape):
        element, position = divmod(element, length)
        index.insert(0, position)
    if any(step["op"] == "transpose" for step in tensor.steps):
        return f"element {index} of the transposed tensor"
    return f"element {index}" if index else "its value"


def _unquantizable(tensor: Tensor, element: int, value: float) -> str:
    scheme = tensor.quantization.scheme if tensor.quantization else tensor.dtype
    found = f"cannot quantise {tensor.name!r} to {scheme}: {_place(tensor, element)} is {value:g}"
    if not isfinite(value):
        return f"{found}. Repair the weights, or keep this tensor float with a recipe's rule."
    other = ", or use int8" if tensor.dtype in BLOCKS else ""
    return f"{found}, too large for its scale. Keep this tensor float with a recipe's rule{other}."


def _refused(tensor: Tensor, element: int, dtype: str, data: bytes) -> str:
    import ml_dtypes
    import numpy as np

    value = np.frombuffer(data, to_numpy(dtype))[0]
    where = _place(tensor, element)
    if np.isinf(value) and any(view.factors for view in tensor.views):
        return f"cannot scale {tensor.name!r}: {where} overflows float32. Check its factors."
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
