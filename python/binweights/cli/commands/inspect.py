"""List the tensors in a weights file."""

import json
from argparse import ArgumentParser, Namespace

from ...sources import SourceOptions, open_source
from ...text import count, human_size, printable
from ..source_arguments import add_source_arguments
from ..terminal import given, say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("src", metavar="SRC", help="a weights file, checkpoint prefix or folder")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    add_source_arguments(parser)


def run(arguments: Namespace) -> int:
    with open_source(arguments.src, given(arguments, SourceOptions)) as source:
        tensors = source.tensors
    if arguments.json:
        keys = ("name", "source_name", "dtype", "shape", "nbytes")
        listing = {
            "format": source.format,
            "metadata": source.metadata,
            "tensors": [{key: getattr(tensor, key) for key in keys} for tensor in tensors],
            "skipped": [item._asdict() for item in source.skipped],
        }
        print(json.dumps(listing))
        return 0
    size = human_size(sum(tensor.nbytes for tensor in tensors))
    lines = [f"{source.path}: {source.format}, {count(len(tensors), 'tensor')}, {size}"]
    width = max((len(tensor.name) for tensor in tensors), default=0)
    lines += (f"  {printable(t.name):{width}}  {t.dtype:8}  {list(t.shape)}" for t in tensors)
    lines += (f"  {printable(name)}: left out ({reason})" for name, reason in source.skipped)
    say("\n".join(lines))
    return 0
