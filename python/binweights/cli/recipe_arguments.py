"""The options that choose and change tensors."""

from argparse import ArgumentParser

from ..quantization import SCHEMES
from ..recipe import LAYOUT_NAMES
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
        action=Pairs,
        const=str,
        metavar="GLOB=ROLE",
        help="say what tensors are for, such as conv_kernel, dense_kernel, bias or embedding; "
        "none keeps them as they are (repeatable)",
    )
    add(
        "--flatten",
        action=Pairs,
        const=str,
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
