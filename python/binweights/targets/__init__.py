"""Output formats. A target says where tensors go and which bytes frame them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol, TypedDict

from .. import options as check
from ..errors import OptionError
from ..tensor import Tensor
from .job import Job

# Each is a module here, with a class Writer.
TARGETS = ("bin", "raw", "safetensors", "gguf", "mindspore", "tensorflow")
_BY_SUFFIX = {".bin": "bin", ".safetensors": "safetensors", ".gguf": "gguf"}
# The options that only some targets can honour.
_TAKEN_BY = {
    "align": ("bin", "gguf"),
    "metadata": ("bin", "safetensors", "gguf"),
    "self_test": ("bin",),
    "save_step": ("tensorflow",),
    "keep": ("tensorflow",),
}

__all__ = ["TARGETS", "Job", "Target", "TargetOptions", "find_target"]


class TargetOptions(TypedDict, total=False):
    to: str | None
    align: int | None
    metadata: Mapping[str, str] | None
    save_step: int | None
    keep: int | None


class Target(Protocol):
    def __init__(self, options: TargetOptions) -> None:
        """Check the options, before the source is opened."""

    def check(self, tensors: list[Tensor], path: str) -> None:
        """Refuse, in one error, all that the format cannot hold. `write` does this too."""

    def write(self, job: Job) -> None:
        """Create the files through job.outputs, fill them and commit them."""


def find_target(path: str, options: TargetOptions) -> Target:
    name = check.choice("to", options.get("to") or _by_suffix(path), TARGETS)
    given: Mapping[str, Any] = options
    for option, takers in _TAKEN_BY.items():
        value = given.get(option)
        if name not in takers and value is not None and value is not False and value != {}:
            raise OptionError(
                f"{path}: {check.flag(option)} does not apply to the {name} target, "
                f"only to {', '.join(takers)}. Leave it out, or choose another target."
            )
    target: Target = import_module(f".{name}", __name__).Writer(options)
    return target


def _by_suffix(path: str) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if suffix == ".ckpt":
        advice = "Add --to mindspore or --to tensorflow."
    elif suffix in (".c", ".cc", ".cpp", ".h", ".hpp", ".s"):
        advice = "For source code, convert to a .bin, and give that to `binweights embed`."
    else:
        advice = f"End it in {', '.join(_BY_SUFFIX)}, or add --to {'|'.join(TARGETS)}."
    raise OptionError(f"{path}: the name does not say which format to write. {advice}")
