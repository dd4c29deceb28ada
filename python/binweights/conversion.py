"""The one road that every conversion takes: source, plan, engine, target."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, Unpack, cast

from . import collector
from . import options as check
from ._core import summaries
from .atomic import Outputs
from .engine import Engine, Settings
from .errors import OptionError
from .files import StrPath
from .planner import Planner
from .recipe import LAYOUT_NAMES, Recipe, RecipeOptions, is_path, merged
from .report import Report, Written
from .sources import Source, SourceOptions, open_source
from .targets import Job, Target, TargetOptions, find_target
from .targets.bin import Writer as BinWriter
from .tensor import Skipped, Tensor
from .text import Lines, printable

# `verify --against` must open the source with these again.
_REPLAYED = ("verbatim", "keep_training_state", "ema", "step")


class Options(SourceOptions, RecipeOptions, TargetOptions, total=False):
    dry_run: bool
    depfile: StrPath | None
    fold_batch_norm: bool
    self_test: bool
    threads: int | None
    progress: Callable[[int, int], None] | None


def convert(src: StrPath | Any, dst: StrPath, **options: Unpack[Options]) -> Report:
    """Convert a weights file, or anything that `save` takes, and write `dst` atomically.

    The options are those of `binweights convert`; a repeatable GLOB=VALUE option is a dict.
    `progress` is called about 20 times a second with the bytes done and the bytes in all.
    Raises BinweightsError, and then leaves `dst` as it was.
    """
    with collector.for_sources(src):  # The descriptions are gone before this ends.
        return _convert(src, check.path(dst), options)


def _convert(src: Any, dst: str, options: Options) -> Report:
    started = time.perf_counter()
    options = cast(Options, merged(options, Options.__annotations__))
    check.switches(options, ("dry_run", "fold_batch_norm", "self_test"))
    threads = options.get("threads")
    threads = 0 if threads is None else check.integer("threads", threads, 1, 256)
    recipe = Recipe(options)
    target = find_target(dst, options)
    written: list[Written] = []

    def recorded(tensors: list[Tensor]) -> list[Tensor]:
        written.extend(summaries(tensors, Written))
        return tensors

    with open_source(src, options) as source, Outputs(source.inputs) as outputs:
        for path in filter(is_path, (options.get("recipe"), options.get("map"))):
            source.inputs.open(path)  # Only so that it counts as an input.
        _check_layout_mark(source, options)
        engine = Engine(source.path, Settings(threads, options.get("progress")))
        planner = Planner(recipe, source)
        batches = map(recorded, _plan(source, planner, engine, target, options))

        def skipped() -> list[Skipped]:
            return [*source.skipped, *planner.skipped]

        depfile = None
        if options.get("dry_run"):
            for batch in batches:
                target.check(batch, dst)
        else:
            if (depfile_path := options.get("depfile")) is not None:
                from .depfile import rule

                depfile = outputs.create(depfile_path)
                depfile.write(rule(dst, source.path, source.inputs.paths))
            target.write(Job(dst, source, batches, skipped, engine, outputs))
    return Report(
        source=source.path,
        files=[output.path for output in outputs.files if output is not depfile],
        tensors=written,
        skipped=skipped(),
        flushed=engine.flushed,
        notes=source.notes,
        seconds=time.perf_counter() - started,
        losses=engine.losses,
        unquantized=planner.unquantized,
    )


def save(tensors: Any, dst: StrPath, **options: Unpack[Options]) -> Report:
    """Write arrays that are in memory, with the options of `convert`.

    `tensors` is a mapping of names to arrays, a Keras model, or an iterable of (name, array) pairs
    or of variables. An iterator is consumed one item at a time, and may reuse its buffer.
    An array is a NumPy array with any strides, a TensorFlow or Keras variable, or anything that
    offers DLPack or `__array__`. The result of `open` is converted as its file would be.
    """
    return convert(tensors, dst, **options)


def _check_layout_mark(source: Source, options: Options) -> None:
    """The metadata "layout" is what keeps a file from being laid out twice."""
    layout = options.get("layout") or source.metadata.get("layout")
    if layout in LAYOUT_NAMES and (options.get("metadata") or {}).get("layout", layout) != layout:
        raise OptionError(
            f"--metadata: the key 'layout' records that the tensors have the {layout} layout. "
            "Choose another key."
        )


def _plan(
    source: Source, planner: Planner, engine: Engine, target: Target, options: Options
) -> Iterator[list[Tensor]]:
    """The batches to write. Unless they stream, all that can be refused is refused now."""
    is_bin = isinstance(target, BinWriter)
    if options.get("self_test") and (source.stream is not None or not is_bin):
        raise OptionError(
            "--self-test needs a model with its architecture, and a .bin to store the test in."
        )
    replayed = {key: value for key, value in source.options.items() if key in _REPLAYED}
    if replayed and isinstance(target, BinWriter):
        target.manifest["source_options"] = replayed
    if source.stream is not None:
        if not (planner.needs_all or options.get("fold_batch_norm")):
            return _streamed(source.stream, planner)
        source.tensors, source.stream = engine.spool(source.stream, source.spool), None
    if options.get("fold_batch_norm"):
        from .folding import fold_batch_norm

        fold_batch_norm(source)
    planned = planner.plan(source.tensors)
    if options.get("like") is not None:
        from .like import compare

        source.notes.append(compare(planned, options["like"], source))
    if isinstance(target, BinWriter):
        if (source.architecture or "architecture" in source.manifest) and not options.get("layout"):
            from .architecture_record import KEY, record

            target.manifest[KEY] = record(source, planner.names_in_layers(planned))
        _add_graph(source, planned, planner, target, options)
    return iter([planned])


def _add_graph(
    source: Source,
    planned: list[Tensor],
    planner: Planner,
    target: BinWriter,
    options: Options,
) -> None:
    missing: str | None = "the source does not describe a model's layers"
    if source.architecture or any(tensor.name == "graph" for tensor in source.attachments):
        from .graph.storing import store_graph

        if missing := store_graph(source, planned, planner.final_names, target):
            source.notes.append(Lines(f"No graph is stored: {missing}."))
    if options.get("self_test"):
        if missing:
            raise OptionError(
                Lines(f"{printable(source.path)}: --self-test needs a graph, but {missing}.")
            )
        if not options.get("dry_run"):
            from .graph.proof import store_self_test

            store_self_test(source, source.given, source.options.get("config"), planned, target)


def _streamed(stream: Iterator[list[Tensor]], planner: Planner) -> Iterator[list[Tensor]]:
    for tensors in stream:
        batch = planner.plan(tensors, last=False)
        yield batch
        batch.clear()  # Two large arrays of a generator must never be alive at once.
    planner.plan([])
