"""Convert a weights file into a .bin and its manifest, or into another format."""

from argparse import ArgumentParser, Namespace

from ...conversion import Options, convert
from ...quantization import SCHEMES
from ...recipe import LAYOUT_NAMES
from ...targets import TARGETS
from ..source_arguments import add_source_arguments
from ..terminal import NamedPairs, Pairs, given, progress_bar, say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("src", metavar="SRC", help="a weights file, checkpoint prefix or folder")
    add("dst", metavar="DST", help="the file to write, such as model.bin")
    add("--threads", type=int, metavar="N", help="default: the CPUs, up to 8")
    add("-q", "--quiet", action="store_true", help="print nothing but errors")
    add("--dry-run", action="store_true", help="print the plan, and write nothing")
    add("--depfile", metavar="FILE", help="list the files that were read, for Make or Ninja")
    add(
        "--fold-batch-norm",
        action="store_true",
        help="merge batch norms into the layers before them",
    )
    add("--self-test", action="store_true", help="store an input and Keras's output for it")
    add_source_arguments(parser)
    _add_recipe_arguments(parser)
    _add_target_arguments(parser)


def run(arguments: Namespace) -> int:
    with progress_bar(arguments.quiet) as progress:
        options = given(arguments, Options)
        report = convert(arguments.src, arguments.dst, progress=progress, **options)
    if not (arguments.quiet and report.files):
        say(str(report))
    return 0


def _add_recipe_arguments(parser: ArgumentParser) -> None:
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
        action=NamedPairs,
        metavar="GLOB=3,2,0,1",
        help="reorder axes, as numpy.transpose does (repeatable)",
    )
    add(
        "--quantize",
        metavar="|".join(SCHEMES),
        help="store kernels and embeddings as scaled integers",
    )
    add("--map", metavar="names.json", help="rename tensors or layers: a JSON object, old to new")
    add("--recipe", metavar="recipe.toml", help="take options, and rules by glob, from a file")

    add = parser.add_argument_group("loading the result in another framework").add_argument
    add(
        "--layout",
        metavar="|".join(LAYOUT_NAMES),
        help="give each layer that framework's axis order, gate order and parameter names",
    )
    add(
        "--role",
        action=NamedPairs,
        metavar="GLOB=ROLE",
        help="say what tensors are for, such as conv_kernel, dense_kernel, bias or embedding; "
        "none keeps them as they are (repeatable)",
    )
    add(
        "--flatten",
        action=NamedPairs,
        metavar="NAME=H,W,C|none",
        help="the feature map that is flattened before this dense kernel (repeatable)",
    )
    add(
        "--forget-bias",
        type=float,
        metavar="X",
        help="what TensorFlow 1's LSTM cells add to their forget gates (default: 1)",
    )
    add(
        "--like",
        metavar="TARGET",
        help="fail unless names and shapes equal those of this weights file",
    )


def _add_target_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("writing").add_argument
    add("--to", metavar="|".join(TARGETS), help="the format, where DST's suffix does not say")
    add("--metadata", action=Pairs, metavar="KEY=VALUE", help="store a string (repeatable)")
    add("--align", type=int, metavar="N", help="align tensors to N bytes (default 64; GGUF 32)")
    add("--save-step", type=int, metavar="N", help="TensorFlow: write DST-N, and list it as latest")
    add("--keep", type=int, metavar="N", help="TensorFlow: delete all but DST's last N checkpoints")
