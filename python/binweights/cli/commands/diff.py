"""Compare two weights files by name and value."""

from argparse import ArgumentParser, Namespace

from ..terminal import progress_bar, say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help="a weights file, checkpoint prefix or folder")
    add("b", metavar="B", help="another, in any format")
    add("--rtol", type=float, default=0.0, metavar="R", help="allow an error of R times |b|")
    add("--atol", type=float, default=0.0, metavar="A", help="allow a further error of A")
    add("--verbatim", action="store_true", help="pair every array by its name in the file")
    add("--keep-training-state", action="store_true", help="compare optimizer state too")


def run(arguments: Namespace) -> int:
    from ...comparison import diff

    with progress_bar() as progress:
        result = diff(
            arguments.a,
            arguments.b,
            rtol=arguments.rtol,
            atol=arguments.atol,
            verbatim=arguments.verbatim,
            keep_training_state=arguments.keep_training_state,
            progress=progress,
        )
    say(str(result))
    return 0 if result.ok else 1
