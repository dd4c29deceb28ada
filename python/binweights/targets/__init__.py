"""Output formats. A target says where tensors go and which bytes frame them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Protocol, TypedDict

from .. import options as check
from ..errors import OptionError
from .job import Job

TARGETS = ("bin",)  # Each is a module here, with a class Writer.
_BY_SUFFIX = {".bin": "bin"}

__all__ = ["TARGETS", "Job", "Target", "TargetOptions", "find_target"]


class TargetOptions(TypedDict, total=False):
    to: str | None
    align: int | None
    metadata: Mapping[str, str] | None


class Target(Protocol):
    def __init__(self, options: TargetOptions) -> None:
        """Check the options, before the source is opened."""

    def write(self, job: Job) -> None:
        """Create the files through job.outputs, fill them and commit them."""


def find_target(path: str, options: TargetOptions) -> Target:
    name = options.get("to") or _BY_SUFFIX.get(os.path.splitext(path)[1].lower())
    if name is None:
        raise OptionError(
            f"{path}: the name does not say which format to write. "
            f"End it in {' or '.join(_BY_SUFFIX)}, or add --to."
        )
    target: Target = import_module(f".{check.choice('to', name, TARGETS)}", __name__).Writer(
        options
    )
    return target
