"""The options that shape the output."""

from argparse import ArgumentParser

from ..targets import TARGETS
from .terminal import Pairs


def add_target_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("writing").add_argument
    add("--to", metavar="|".join(TARGETS), help="the format, where DST's suffix does not say")
    add("--metadata", action=Pairs, metavar="KEY=VALUE", help="store a string (repeatable)")
    add("--align", type=int, metavar="N", help="align tensors to N bytes (default 64; GGUF 32)")
    add("--save-step", type=int, metavar="N", help="TensorFlow: write DST-N, and list it as latest")
    add("--keep", type=int, metavar="N", help="TensorFlow: delete all but DST's last N checkpoints")
