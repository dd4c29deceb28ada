"""The options of every command that reads a source."""

from argparse import ArgumentParser


def add_source_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add(
        "--verbatim",
        action="store_true",
        help="interpret nothing: every numeric array, under its name and shape in the file",
    )
    add(
        "--keep-training-state",
        action="store_true",
        help="treat optimizer state, counters and metrics as weights",
    )
    add("--ema", action="store_true", help="use each weight's moving average, where it has one")
    add("--step", type=int, metavar="N", help="the checkpoint to take from a folder of them")
    add("--config", metavar="JSON", help="the architecture of a Keras file that has only weights")
