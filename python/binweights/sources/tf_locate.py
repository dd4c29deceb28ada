"""Finds the checkpoint that a prefix, a folder or a data file stands for."""

import os
import re

from ..errors import SourceError, damaged
from ..files import unreadable
from .source import Source

_COMPANION = re.compile(r"\.data-\d{5}-of-\d{5}$")


def resolve(source: Source) -> str:
    """The file to open for `source.path`: a checkpoint's .index, or else the path itself."""
    path = source.path
    if os.path.isdir(path):
        return _in_folder(source, path)
    if match := _COMPANION.search(path):
        index = f"{path[: match.start()]}.index"
        if os.path.exists(path) and not os.path.exists(index):
            raise SourceError(
                f"{path}: this data file cannot be read without its index, "
                f"{os.path.basename(index)}. Copy that file into the same folder."
            )
        return index if os.path.exists(path) else path
    return f"{path}.index" if not os.path.exists(path) and os.path.exists(f"{path}.index") else path


def _in_folder(source: Source, folder: str) -> str:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise unreadable(folder, error) from None
    indexes = [name for name in names if name.endswith(".index")]
    if len(indexes) > 1 and "checkpoint" in names:
        latest = f"{_latest(source, os.path.join(folder, 'checkpoint'))}.index"
        indexes = [latest] if latest in indexes else indexes
    if not indexes:
        raise SourceError(f"{folder}: this folder holds no checkpoint. Give the weights file.")
    if len(indexes) > 1:
        choices = ", ".join(name.removesuffix(".index") for name in indexes)
        raise SourceError(f"{folder}: this folder holds several checkpoints. Give one: {choices}.")
    return os.path.join(folder, indexes[0])


def _latest(source: Source, path: str) -> str:
    from google.protobuf import text_format

    from .tf_schema import MESSAGES

    file = source.inputs.open(path)
    try:
        state = text_format.Parse(file.head(1 << 20), MESSAGES["CheckpointState"]())
    except (text_format.ParseError, UnicodeDecodeError):
        raise damaged(path, "it is not a list of checkpoints") from None
    return str(re.split(r"[/\\]", state.model_checkpoint_path)[-1])
