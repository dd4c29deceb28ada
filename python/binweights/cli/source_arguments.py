"""The options of every command that reads a source."""

from argparse import ArgumentParser


def add_source_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add(
        "--verbatim",
        action="store_true",
        help="interpret nothing: every numeric array, under its name and shape in the file",
    )
