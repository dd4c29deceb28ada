"""The options that shape the output."""

from argparse import ArgumentParser

from ..targets import TARGETS
from .terminal import Pairs


def add_target_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("writing").add_argument
    add("--to", metavar="|".join(TARGETS), help="the format, where DST's suffix does not say")
    add("--metadata", action=Pairs, metavar="KEY=VALUE", help="store a string (repeatable)")
    add("--align", type=int, metavar="N", help="start tensors at multiples of N bytes (default 64)")
