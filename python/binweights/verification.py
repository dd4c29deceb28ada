"""Checks a .bin against its checksums, its manifest and the source that it was made from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Unpack, cast

from . import _core, collector
from . import options as check
from .engine import Engine, Settings
from .errors import CastError, OptionError, SourceError
from .files import File, StrPath
from .manifest import manifest_path, manifest_text, parse_manifest, quantization_of
from .sources import Source, SourceOptions, open_source
from .sources.bin import Index, describe, read_index
from .tensor import Tensor, stored
from .text import count, human_size, lines

_MOST_PROBLEMS = 40  # In the summary.


class Verification(NamedTuple):
    """The result of `verify`, true if all is well. str() gives what the command prints."""

    path: str
    passed: list[str]  # A sentence for each check that held.
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "ok" if self.ok else f"FAILED, with {count(len(self.problems), 'problem')}"
        return lines(*self.passed, *self.problems[:_MOST_PROBLEMS], f"{self.path}: {verdict}.")

    def record(self, problems: list[str], success: str) -> None:
        self.problems.extend(problems)
        if not problems:
            self.passed.append(success)


def verify(
    path: StrPath,
    against: StrPath | Any = None,
    *,
    run: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[SourceOptions],
) -> Verification:
    """Check every byte of a .bin, and that its manifest belongs to it and agrees with it.

    With `against`, repeat the recorded steps on that source, which must give the same bytes.
    The options for reading it default to those of the conversion. With `run`, also compare the
    runtime's output with Keras's. Raises BinweightsError only if a check cannot be made.
    """
    check.check_known(options, SourceOptions.__annotations__)
    given = cast(SourceOptions, {key: value for key, value in options.items() if value is not None})
    if against is None and (run or given):
        option = "run" if run else next(iter(given))
        raise OptionError(f"{check.flag(option)} needs the source. Add --against SRC.")
    settings = Settings(progress=progress)
    with collector.for_sources(against), Source(path) as packed:
        result = Verification(packed.path, [], [])
        file = packed.inputs.open(path)
        try:
            index = read_index(file)
        except _core.FormatFailure as failure:
            result.problems.append(f"The file is damaged: {failure}.")
            return result
        amount = f"{count(index.tensor_count, 'tensor')}, {human_size(file.size)}"
        result.record(_damage(file, index, settings), f"The checksums hold: {amount}.")
        if not result.ok:
            return result
        try:
            manifest = parse_manifest(*manifest_text(packed.inputs, file), index.id)
        except SourceError as error:
            result.problems.append(str(error))
            return result
        agreed = f"{manifest_path(file.path)} belongs to it and agrees."
        describe(packed, file, index)
        result.record(list(_disagreements(manifest, index, packed)), agreed)
        if against is not None and result.ok:
            with open_source(against, _source_options(manifest) | given) as source:
                engine = Engine(source.path, settings)
                problems = _replay(engine, source, packed.tensors, manifest["tensors"], index)
                source.inputs.check_unchanged()
            result.record(problems, f"The recorded steps on {source.path} give the same bytes.")
        packed.inputs.check_unchanged()
    if run and result.ok:
        from .graph.proof import compare_with_keras

        proof = compare_with_keras(path, against, config=options.get("config"))
        table = lines(*str(proof).split("\n"))
        result.record([] if proof.ok else [table], table)
    return result


def _damage(file: File, index: Index, settings: Settings) -> list[str]:
    ranges = [stored(entry[0], "uint8", (entry[4],), file, entry[3]) for entry in index.entries]
    crcs = Engine(file.path, settings).checksums(ranges)
    return [
        f"{entry[0]!r} is damaged: it fails its checksum."
        for entry, crc in zip(index.entries, crcs, strict=True)
        if crc != entry[5]
    ]


def _disagreements(manifest: dict[str, Any], index: Index, packed: Source) -> Iterator[str]:
    def compared(subject: str, given: dict[str, Any], facts: dict[str, Any]) -> Iterator[str]:
        for key, fact in facts.items():
            if given.get(key) != fact:
                yield (
                    f"The manifest gives {subject}{key} {given.get(key)!r:.200}, "
                    f"but the .bin has {fact!r:.200}."
                )

    facts = {"version": _core.VERSION, "alignment": index.alignment, "metadata": index.metadata}
    yield from compared("", manifest, facts)
    groups = index.entries[: index.tensor_count], index.entries[index.tensor_count :]
    for key, entries in zip(("tensors", "attachments"), groups, strict=True):
        if len(manifest[key]) != len(entries):
            yield f"The manifest lists {len(manifest[key]):,} {key}, but the .bin {len(entries):,}."
            continue
        for given, entry in zip(manifest[key], entries, strict=True):
            name, dtype, shape, offset, nbytes, crc, scales = entry
            facts = {
                "name": name,
                "dtype": dtype,
                "shape": list(shape),
                "offset": offset,
                "nbytes": nbytes,
                "crc32c": crc,
                "scales": None if scales is None else index.entries[scales][0],
            }
            if list(map(given.get, facts)) != list(facts.values()):
                yield from compared(f"{name!r} the ", given, facts)
    engine = Engine(packed.path)
    for given, tensor in zip(manifest["tensors"], packed.tensors, strict=False):
        if tensor.quantization is None and "quantization" not in given:
            continue
        fact = quantization_of(tensor, tensor.quantization and tensor.quantization.scales, engine)
        # The one scale of an int8 tensor may be a power of two by chance.
        if not (
            tensor.dtype == "int8" and fact and given.get("quantization") == {"scheme": "int8"}
        ):
            yield from compared(f"{tensor.name!r} the ", given, {"quantization": fact})


def _source_options(manifest: dict[str, Any]) -> SourceOptions:
    recorded = manifest.get("source_options")
    items = recorded.items() if isinstance(recorded, dict) else ()
    # Only flags and numbers: a manifest must not name a file to be opened.
    kept = {k: v for k, v in items if k in SourceOptions.__annotations__ and isinstance(v, int)}
    kept.pop("config", None)
    return cast(SourceOptions, kept)


def _replay(
    engine: Engine,
    source: Source,
    packed: list[Tensor],
    entries: list[dict[str, Any]],
    index: Index,
) -> list[str]:
    """Make each tensor again, and compare its checksum. Only those that differ are read twice."""
    from .comparison import compare

    problems = []
    pairs: list[tuple[Tensor, Tensor, _core._Entry]] = []
    replay = _replayer(source, entries)
    for tensor, entry, stored_entry in zip(packed, entries, index.entries, strict=False):
        try:
            again = replay(entry)._replace(name=tensor.name)
        except (LookupError, ValueError) as error:
            problems.append(f"{tensor.name!r} cannot be made again: {error}.")
            continue
        if _form(again) == _form(tensor):
            pairs.append((tensor, again, stored_entry))
        else:
            problems.append(
                f"{tensor.name!r} is {_form(tensor)}, but the source gives {_form(again)}."
            )
    try:
        crcs = engine.checksums([again for _, again, _ in pairs])
    except CastError as error:
        return [*problems, f"The recorded steps fail on {error}"]
    scale_crcs = dict(zip(engine.scales, engine.checksums([*engine.scales.values()]), strict=True))
    differing = [
        (tensor, again)
        for (tensor, again, entry), crc in zip(pairs, crcs, strict=True)
        if crc != entry[5]
        or (entry[6] is not None and scale_crcs[tensor.name] != index.entries[entry[6]][5])
    ]
    return problems + [
        f"{found.name!r} differs from the source: largest error {found.largest_error:.3g}, "
        f"mean relative error {found.mean_relative_error:.3g}."
        for found in compare(engine, differing)
    ]


def _replayer(source: Source, entries: list[dict[str, Any]]) -> Callable[[dict[str, Any]], Tensor]:
    from .quantization import REPLAYS
    from .steps import Replayer
    from .weights import by_name

    # Folding rewrites the source itself, before any other step.
    if source.architecture and any(
        "'op': 'fold_batch_norm'" in repr(entry.get("steps")) for entry in entries
    ):
        from .folding import fold_batch_norm

        fold_batch_norm(source)
    return Replayer(list(by_name(source).values()), REPLAYS).replay


def _form(tensor: Tensor) -> str:
    scales = "" if tensor.scales_shape is None else f" with scales {list(tensor.scales_shape)}"
    return f"{tensor.dtype} {list(tensor.shape)}{scales}"
