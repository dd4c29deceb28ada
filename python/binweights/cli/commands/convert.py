"""Convert a checkpoint, HDF5 or .mat file into a .bin and its manifest."""

from argparse import ArgumentParser, Namespace

from ...conversion import Options, convert
from ..recipe_arguments import add_recipe_arguments
from ..source_arguments import add_source_arguments
from ..target_arguments import add_target_arguments
from ..terminal import given, progress_bar, say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("src", metavar="SRC", help="a weights file, checkpoint prefix or folder")
    parser.add_argument("dst", metavar="DST", help="the file to write, such as model.bin")
    parser.add_argument("--threads", type=int, metavar="N", help="default: the CPUs, up to 8")
    parser.add_argument("-q", "--quiet", action="store_true", help="print nothing but errors")
    add_source_arguments(parser)
    add_recipe_arguments(parser)
    add_target_arguments(parser)


def run(arguments: Namespace) -> int:
    with progress_bar(arguments.quiet) as progress:
        options = given(arguments, Options)
        report = convert(arguments.src, arguments.dst, progress=progress, **options)
    if not arguments.quiet:
        say(str(report))
    return 0
