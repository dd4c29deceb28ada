"""Write a source file that puts a .bin into a program."""

from argparse import ArgumentParser, Namespace

from ...embedding import embed
from ...text import human_size
from ..terminal import say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("src", metavar="BIN", help="the file that `binweights convert` wrote")
    add("dst", metavar="OUT", help="the .c, .cpp or .S file to write")
    add("--name", help="gives NAME_data and NAME_size; default: the stem of BIN")
    add("--header", metavar="FILE", help="also write their declarations, offsets and shapes")
    add("--section", help="the linker section of the data; default: read-only data")
    add(
        "--array",
        action="store_true",
        help="write a plain C array, for a toolchain without .incbin",
    )
    add("-q", "--quiet", action="store_true", help="print nothing but errors")


def run(arguments: Namespace) -> int:
    model = embed(
        arguments.src,
        arguments.dst,
        name=arguments.name,
        header=arguments.header,
        section=arguments.section,
        array=arguments.array,
    )
    if not arguments.quiet:
        say(
            f"Wrote {' and '.join(model.files)}: {model.name}_data and {model.name}_size, "
            f"{human_size(model.size)} aligned to {model.alignment} bytes."
        )
    return 0
