"""The dependencies of an output, in the form that Make, Ninja and CMake read."""

import os
import re
from collections.abc import Iterable

from .errors import OptionError


def rule(target: str, src: str, inputs: Iterable[str]) -> bytes:
    """Inputs are absolute, since a build tool may resolve them from another folder."""
    paths = dict.fromkeys(map(os.path.abspath, inputs))
    # A new checkpoint changes its folder. So would the target, which would then never be fresh.
    if os.path.isdir(src) and os.path.realpath(src) != os.path.dirname(os.path.realpath(target)):
        paths[os.path.abspath(src)] = None
    # Make takes a list whose first word has "=" for an assignment, and would lose all of it.
    first = next((path for path in paths if "=" not in path), os.path.abspath(__file__))
    words = [_escaped(path) for path in {first: None} | paths]
    needs = " \\\n  ".join([f"{_escaped(target)}:", *words])
    # As a target without a recipe, an input may vanish, as old shards do. Make and Ninja have no
    # common way to write "%" or "=" in a target.
    optional = (f"{word}:" for word in words if not re.search("[%=]", word))
    return os.fsencode("\n".join([needs, *optional, ""]))


def _escaped(path: str) -> str:
    if re.search(r"[\n\r\t;|]|\\$", path):
        raise OptionError(f"--depfile cannot express the path {path!r}. Rename that file.")
    return re.sub(r"(\\*)([ #:])", r"\1\1\\\2", path).replace("$", "$$")
