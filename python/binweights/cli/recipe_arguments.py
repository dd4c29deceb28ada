"""The options that choose and change tensors."""

from argparse import ArgumentParser

from .terminal import Pairs, integers


def add_recipe_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "choosing and changing tensors",
        "A GLOB is matched against the names that `inspect` shows; * also matches /.",
    ).add_argument
    add("--include", action="append", metavar="GLOB", help="keep only these tensors (repeatable)")
    add("--exclude", action="append", metavar="GLOB", help="leave these tensors out (repeatable)")
    add(
        "--dtype",
        metavar="T",
        help="cast the float tensors to float16, bfloat16, float32 or float64; "
        "or cast all to an integer type or bool, which must be exact",
    )
    add(
        "--transpose",
        action=Pairs,
        const=integers,
        metavar="GLOB=3,2,0,1",
        help="reorder axes, as numpy.transpose does (repeatable)",
    )
