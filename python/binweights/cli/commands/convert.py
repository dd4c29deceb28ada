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
    add = parser.add_argument
    add("--dry-run", action="store_true", help="print the plan, and write nothing")
    add("--depfile", metavar="FILE", help="list the files that were read, for Make or Ninja")
    add("--fold-batch-norm", action="store_true", help="merge each into the layer before it")
    add("--self-test", action="store_true", help="store an input and its expected output")
    add_source_arguments(parser)
    add_recipe_arguments(parser)
    add_target_arguments(parser)


def run(arguments: Namespace) -> int:
    with progress_bar(arguments.quiet) as progress:
        options = given(arguments, Options)
        report = convert(arguments.src, arguments.dst, progress=progress, **options)
    if not (arguments.quiet and report.files):
        say(str(report))
    return 0
