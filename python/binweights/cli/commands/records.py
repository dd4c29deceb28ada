"""Make and look into TFRecord files."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from itertools import islice
from typing import Any

from ... import options as check
from ...text import count, human_size, printable
from ..terminal import progress_bar, say

_SHOWN_VALUES = 8
_SHOWN_FEATURES = 200


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, about: str) -> ArgumentParser:
        inner = actions.add_parser(name, help=about, description=about)
        inner.set_defaults(parser=inner)  # Which then refuses unknown options.
        return inner

    about = "turn a folder of class folders into Examples with img_raw and label"
    add = action("pack", about).add_argument
    add("folder", metavar="FOLDER", help="holds a folder of images for each class")
    add("out", metavar="OUT", help="the file to write; the class list goes beside it")
    add("--size", type=_size, default=(224, 224), metavar="WIDTHxHEIGHT", help="default 224x224")
    add("--grey", "--gray", action="store_true", help="store one channel instead of RGB")
    add("--compression", metavar="GZIP|ZLIB", help="compress the file")
    add("-q", "--quiet", action="store_true", help="print nothing but errors")
    about = "check the files, and print their count, features and first records"
    add = action("show", about).add_argument
    add("paths", nargs="+", metavar="FILE", help="a TFRecord file, or a glob")
    add("--first", type=int, default=3, metavar="N", help="records to print (default 3)")


def run(arguments: Namespace) -> int:
    (_pack if arguments.action == "pack" else _show)(arguments)
    return 0


def _size(text: str) -> tuple[int, int]:
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.strip().isdecimal() for side in sides):
        raise ArgumentTypeError(f"{text!r} is not a size such as 224x224")
    return int(sides[-1]), int(sides[0])


def _pack(arguments: Namespace) -> None:
    from ...records.packing import pack

    with progress_bar(arguments.quiet, "images") as progress:
        options = (arguments.size, arguments.grey, arguments.compression, progress)
        packed = pack(arguments.folder, arguments.out, *options)
    if arguments.quiet:
        return
    shape = [*arguments.size, 1 if arguments.grey else 3]
    say(
        f"Wrote {count(packed.records, 'image')} (uint8 {shape}) to {arguments.out}, "
        f"and {count(len(packed.classes), 'class name')} to {packed.class_file}."
    )
    if packed.ignored:
        first = printable(packed.ignored[0])
        say(f"Left out {count(len(packed.ignored), 'stray file')}, such as {first}.")


def _show(arguments: Namespace) -> None:
    from ...records import read, read_raw
    from ...records.streams import NotExampleError

    first = check.integer("first", arguments.first, 0, 1 << 30)
    try:
        lines = _overview(arguments.paths)
        for number, record in enumerate(islice(read(arguments.paths), first)):
            lines.append(f"\nRecord {number}")
            lines += [f"  {printable(name)}: {_preview(value)}" for name, value in record.items()]
    except NotExampleError as error:
        lines = [count(sum(1 for _ in read_raw(arguments.paths)), "record"), str(error)]
        for number, payload in enumerate(islice(read_raw(arguments.paths), first)):
            lines.append(f"Record {number}: {_preview([payload])}")
    say("\n".join(lines))


def _overview(paths: list[str]) -> list[str]:
    from ...records import Sequence, read

    total = 0
    # For each name and kind: the records that have it, and the fewest and most values in one.
    seen: dict[tuple[str, Any], list[int]] = {}
    for record in read(paths):
        total += 1
        for name, value in record.items():
            key, size = (name, getattr(value, "dtype", type(value))), len(value)
            if (tally := seen.get(key)) is not None:
                tally[:] = tally[0] + 1, min(tally[1], size), max(tally[2], size)
            elif len(seen) <= _SHOWN_FEATURES:
                seen[key] = [1, size, size]
    lines = [count(total, "record")]
    width = max((len(printable(name)) for name, _ in seen), default=0)
    for (name, kind), (records, least, most) in sorted(seen.items(), key=lambda item: item[0][0]):
        label = {Sequence: "sequence", list: "bytes" if most else "empty"}.get(kind, str(kind))
        lengths = count(most, "step" if kind is Sequence else "value")
        if least != most:
            lengths = f"{least:,} to {lengths}"
        if records != total:
            lengths += f", in {count(records, 'record')}"
        lines.append(f"  {printable(name):{width}}  {label:8}  {lengths}")
    return lines + ["  and more features"] * (len(seen) > _SHOWN_FEATURES)


def _preview(value: Any) -> str:
    if isinstance(value, bytes):
        return repr(value) if len(value) <= 40 else f"{value[:12]!r}... ({human_size(len(value))})"
    if not getattr(value, "shape", isinstance(value, list)):
        return str(value)
    rest = [f"... ({len(value):,} in all)"] if len(value) > _SHOWN_VALUES else []
    return f"[{', '.join([*map(_preview, value[:_SHOWN_VALUES]), *rest])}]"
