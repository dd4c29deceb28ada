"""Finds the TensorFlow checkpoint that a prefix, a folder or a companion file stands for."""

import os
import re
from contextlib import closing, suppress
from typing import Any

from ..errors import OptionError, SourceError, damaged
from ..files import File, Inputs
from ..names import natural_key
from .source import Source
from .tf_table import is_table

V1_SHARD = re.compile(r"-[0-9?]{5}-of-([0-9?]{5})$")
_COMPANION = re.compile(r"(\.data-[0-9?]{5}-of-[0-9?]{5}|\.meta)$")
_STEP = re.compile(r"(?:^|[-_.])([0-9]{1,19})(?:\.[A-Za-z]+)?$")
_MAX_STATE_BYTES = 16 << 20


def name_of(path: str) -> str:
    """The name of the checkpoint that a file, a prefix or a pattern belongs to, on any system."""
    name = re.split(r"[/\\]", path)[-1]
    if name.endswith(".index"):
        return name.removesuffix(".index")
    match = _COMPANION.search(name) or V1_SHARD.search(name)
    return name[: match.start()] if match else name


def step_of(name: str) -> int | None:
    match = _STEP.search(name)
    return int(match[1]) if match else None


def is_companion(path: str) -> bool:
    return _COMPANION.search(path) is not None


def is_state_file(path: str) -> bool:
    if not os.path.basename(path).startswith("checkpoint"):
        return False
    with suppress(SourceError), closing(Inputs()) as inputs:
        return b"model_checkpoint_path" in inputs.open(path).head(256)
    return False


def checkpoints_among(folder: str, names: list[str]) -> dict[str, str]:
    """The name of each checkpoint, in natural order, and the file to read it from."""
    found = {name_of(name): name for name in names if name.endswith(".index")}
    for name in names:
        if not is_companion(name) and name_of(name) not in found:
            with suppress(SourceError), closing(Inputs()) as inputs:
                if is_table(inputs.open(os.path.join(folder, name))):
                    found[name_of(name)] = name
    return {name: os.path.join(folder, found[name]) for name in sorted(found, key=natural_key)}


def choose(source: Source, found: dict[str, str], state: str, step: int | None) -> str:
    """The file to read: that of the step asked for, of the latest save, or of the only one."""
    source.checkpoints = {name: step_of(name) for name in found}
    choices = [name for name in found if step in (None, source.checkpoints[name])]
    if not choices:
        raise OptionError(
            f"{source.path}: there is no checkpoint of step {step}. There is {some(list(found))}."
        )
    doubt = "nothing says which is the latest"
    if step is not None:
        doubt = f"they all have step {step}"
    elif os.path.isfile(state):
        try:
            latest = name_of(read_state(source.inputs.open(state)).model_checkpoint_path)
            doubt = f"the `checkpoint` file names {latest!r}, which is not there"
        except SourceError:
            latest, doubt = "", "the `checkpoint` file cannot be read"
        if latest in found:
            choices = [latest]
            if len(found) > 1:
                source.notes.append(
                    f"Read {latest!r}, the latest of {len(found)} checkpoints; --step chooses."
                )
        elif len(found) == 1:
            source.notes.append(f"Read {choices[0]!r}, the only checkpoint present: {doubt}.")
    if len(choices) > 1:
        raise SourceError(
            f"{source.path}: there are several checkpoints, and {doubt}. "
            f"Give --step, or the path of one: {some(choices)}."
        )
    source.checkpoint = choices[0]
    return found[choices[0]]


def read_state(file: File) -> Any:
    """The CheckpointState in a `checkpoint` file."""
    from google.protobuf import text_format

    from .tf_schema import MESSAGES

    if file.size <= _MAX_STATE_BYTES:
        with suppress(text_format.ParseError, UnicodeError):
            text = file.head(file.size).decode("utf-8-sig")
            return text_format.Merge(text, MESSAGES["CheckpointState"]())
    raise damaged(file.path, "it is not a list of checkpoints")


def some(names: list[str]) -> str:
    """Choices for a message. Of many, the first and the last few."""
    return ", ".join(names if len(names) <= 12 else [*names[:3], "...", *names[-8:]])
