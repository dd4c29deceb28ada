"""The one road that every conversion takes: source, plan, engine, target."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from typing import Any, Unpack

from . import options as check
from .atomic import Outputs
from .engine import Engine, Settings
from .files import StrPath
from .recipe import Planner, RecipeOptions
from .report import Report, Written
from .sources import Source, SourceOptions, open_source
from .targets import Job, TargetOptions, find_target
from .tensor import Tensor


class Options(SourceOptions, RecipeOptions, TargetOptions, total=False):
    threads: int | None
    progress: Callable[[int, int], None] | None


def convert(src: StrPath | Any, dst: StrPath, **options: Unpack[Options]) -> Report:
    """Convert a weights file, or anything that `save` takes, and write `dst` atomically.

    The options are those of `binweights convert`; a repeatable GLOB=VALUE option is a dict.
    `progress` is called about 20 times a second with the bytes done and the bytes in all.
    Raises BinweightsError, and then leaves `dst` as it was.
    """
    started = time.perf_counter()
    dst = os.fspath(dst)
    check.check_known(options, Options.__annotations__)
    threads = options.get("threads")
    threads = 0 if threads is None else check.integer("threads", threads, 1, 256)
    planner = Planner(options)
    target = find_target(dst, options)
    written: list[Written] = []

    def recorded(tensors: list[Tensor]) -> list[Tensor]:
        written.extend(Written(t.name, t.source_name, t.dtype, t.shape, t.nbytes) for t in tensors)
        return tensors

    with open_source(src, options) as source, Outputs(source.inputs) as outputs:
        engine = Engine(source.path, Settings(threads, options.get("progress")))
        if source.stream is None:
            batches = iter([planner.plan(source, source.tensors)])
        else:
            batches = _one_by_one(source, source.stream, planner)
        job = Job(
            path=dst,
            source=source,
            batches=map(recorded, batches),
            skipped=lambda: [*source.skipped, *planner.skipped],
            engine=engine,
            outputs=outputs,
        )
        target.write(job)
    files = [output.path for output in outputs.files]
    seconds = time.perf_counter() - started
    return Report(source.path, files, written, job.skipped(), engine.flushed, source.notes, seconds)


def save(tensors: Any, dst: StrPath, **options: Unpack[Options]) -> Report:
    """Write arrays that are in memory, with the options of `convert`.

    `tensors` is a mapping of names to arrays, a Keras model, or an iterable of (name, array) pairs
    or of variables. An iterator is consumed one item at a time, and may reuse its buffer.
    An array is a NumPy array with any strides, a TensorFlow or Keras variable, or anything that
    offers DLPack or `__array__`.
    """
    return convert(tensors, dst, **options)


def _one_by_one(
    source: Source, stream: Iterator[Tensor], planner: Planner
) -> Iterator[list[Tensor]]:
    for tensor in stream:
        batch = planner.plan(source, [tensor], last=False)
        del tensor  # Two arrays of a generator must never be alive at once.
        yield batch
        batch.clear()
    planner.plan(source, [])
