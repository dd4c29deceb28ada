"""Check a .bin against its checksums, its manifest and its source."""

from argparse import ArgumentParser, Namespace

from ...sources import SourceOptions
from ..source_arguments import add_source_arguments
from ..terminal import given, progress_bar, say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="MODEL", help="a .bin, with its manifest beside it")
    add("--against", metavar="SRC", help="repeat the recorded steps on SRC, and compare")
    add(
        "--run",
        action="store_true",
        dest="with_keras",
        help="also run the model, and compare its output with Keras's on SRC",
    )
    add_source_arguments(parser)


def run(arguments: Namespace) -> int:
    from ...verification import verify

    options = given(arguments, SourceOptions)
    with progress_bar() as progress:
        result = verify(
            arguments.path,
            arguments.against,
            run=arguments.with_keras,
            progress=progress,
            **options,
        )
    say(str(result))
    return 0 if result.ok else 1
