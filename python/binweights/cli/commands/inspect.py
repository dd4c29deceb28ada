"""Show the tensors in a weights file."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ...errors import BinweightsError, OptionError, listed
from ...names import Glob
from ...sources import Source, SourceOptions, open_source
from ...tensor import Tensor
from ..listing import Listing
from ..source_arguments import add_source_arguments
from ..terminal import given, progress_bar, say

if TYPE_CHECKING:
    from ...graph.summary import Summary
    from ...statistics import Statistics


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("src", metavar="SRC", help="a weights file, checkpoint prefix or folder")
    add("--json", action="store_true", help="print JSON, for scripts")
    add("--stats", action="store_true", help="read the values, and show their statistics")
    add("--plot", metavar="OUT.png", help="draw a histogram of each weight")
    add("--include", action="append", default=[], metavar="GLOB", help="show only these tensors")
    add("--all", action="store_true", help="fold nothing, however long the listing is")
    add_source_arguments(parser)


def run(arguments: Namespace) -> int:
    if arguments.plot is not None:
        from ..pictures import picture_format

        picture_format(arguments.plot)
    with open_source(arguments.src, given(arguments, SourceOptions)) as source:
        tensors = _included(source, arguments.include)
        reads_values = arguments.stats or arguments.plot
        found = _measure(source, tensors, arguments.plot) if reads_values else {}
        listing = Listing(source, tensors, found if arguments.stats else {}, _graph(source))
    if arguments.json:
        print(json.dumps(listing.as_json()))
    else:
        say("\n".join(listing.lines(fold=not arguments.all)))
    return 0


def _included(source: Source, patterns: list[str]) -> list[Tensor]:
    globs = [Glob("--include", pattern) for pattern in patterns]
    tensors = [t for t in source.tensors if not globs or sum(g.matches(t.name) for g in globs)]
    if unused := [g.unused([t.name for t in source.tensors]) for g in globs if not g.used]:
        raise OptionError(listed(source.path, unused))
    return tensors


def _graph(source: Source) -> Summary | None:
    if all(tensor.name != "graph" for tensor in source.attachments):
        return None
    from ...graph.summary import summarise

    try:
        return summarise(source.inputs.paths[0])
    except BinweightsError as error:  # The weights can still be listed.
        source.notes.append(f"The graph cannot be read: {error}")
        return None


def _measure(source: Source, tensors: list[Tensor], picture: str | None) -> dict[str, Statistics]:
    from ...engine import Engine, Settings
    from ...statistics import statistics

    with progress_bar() as progress:
        engine = Engine(source.path, Settings(progress=progress))
        measured = list(zip(tensors, statistics(engine, tensors), strict=True))
    source.inputs.check_unchanged()
    if picture:
        from ..histograms import plot

        weights = [pair for pair in measured if not pair[0].state] or measured
        drawn = plot(picture, source, Engine(source.path), weights)
        if drawn < len(weights):
            say(f"Drew the {drawn} largest of {len(weights):,}; --include chooses.", sys.stderr)
    return {tensor.name: found for tensor, found in measured}
