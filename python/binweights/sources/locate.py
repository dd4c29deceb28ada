"""Finds the file that a folder, a prefix or one file of several stands for."""

import os

from ..errors import OptionError, SourceError
from ..files import unreadable
from ..names import natural_key
from . import tf_locate
from .source import Source, SourceOptions

# What makes a file the one to try in a folder. Its content still decides how it is read.
_LIST_SUFFIXES = (".safetensors.index.json", ".weights.json")
_SUFFIXES = (".safetensors", ".keras", ".h5", ".hdf5", ".mat", ".ckpt", ".npz", ".pb", ".gguf")


def locate(source: Source, options: SourceOptions) -> tuple[str, str | None]:
    """The file to open for `source.path`, and its reader if the folder around it tells that."""
    path, step = source.path, options.get("step")
    folder, name = os.path.split(path)
    if not os.path.isfile(path) and os.path.isfile(f"{path}.index") and step is None:
        return f"{path}.index", None
    if os.path.isdir(path):
        return _in_folder(source, path, step)
    if name == "saved_model.pb" and os.path.exists(path):
        return _saved_model(source, folder), None
    if tf_locate.is_state_file(path):
        found = tf_locate.checkpoints_among(folder, _names(folder))
        if not found:
            raise SourceError(
                f"{path}: this file only names checkpoints, and none is beside it. "
                "Copy the .index and .data files into the same folder."
            )
        return tf_locate.choose(source, found, path, step), None
    if os.path.exists(path) and step is None and not tf_locate.is_companion(name):
        return path, None
    return _by_prefix(source, folder, name, step), None


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder or "."), key=natural_key)
    except OSError as error:
        raise unreadable(folder, error) from None


def _in_folder(source: Source, folder: str, step: int | None) -> tuple[str, str | None]:
    names = _names(folder)
    if "config.json" in names and "model.weights.h5" in names:
        return os.path.join(folder, "config.json"), "keras_archive"
    if found := tf_locate.checkpoints_among(folder, names):
        return tf_locate.choose(source, found, os.path.join(folder, "checkpoint"), step), None
    if "saved_model.pb" in names or os.path.exists(_variables(folder)):
        return _saved_model(source, folder), None
    choices = [name for name in names if name.endswith(_LIST_SUFFIXES)] or [
        name
        for name in names
        if name.endswith(_SUFFIXES) or os.path.exists(_variables(os.path.join(folder, name)))
    ]
    if len(choices) > 1:
        raise SourceError(
            f"{folder}: this folder holds several models. Give one: {tf_locate.some(choices)}."
        )
    if choices:
        source.notes.append(f"Read {choices[0]!r}, the only model in the folder.")
        path = os.path.join(folder, choices[0])
        return _saved_model(source, path) if os.path.isdir(path) else path, None
    if companions := list(filter(tf_locate.is_companion, names)):
        raise _no_index(os.path.join(folder, companions[0]))
    raise SourceError(f"{folder}: this folder holds no checkpoint or model. Give the weights file.")


def _variables(folder: str) -> str:
    return os.path.join(folder, "variables", "variables.index")


def _saved_model(source: Source, folder: str) -> str:
    source.format = "TensorFlow SavedModel"
    index = _variables(folder)
    return index if os.path.exists(index) else os.path.join(folder, "saved_model.pb")


def _by_prefix(source: Source, folder: str, name: str, step: int | None) -> str:
    """`name` is a checkpoint's, one of its files', or what the names of several start with."""
    prefix = tf_locate.name_of(name)
    names = _names(folder) if prefix and os.path.isdir(folder or ".") else []
    found = tf_locate.checkpoints_among(folder, [n for n in names if n.startswith(prefix)])
    family = {n: path for n, path in found.items() if n.removeprefix(f"{prefix}-").isdigit()}
    if prefix in found and (step is None or tf_locate.step_of(prefix) == step):
        source.checkpoint = prefix
        return found[prefix]
    if family and prefix == name and prefix not in family:
        return tf_locate.choose(source, family, os.path.join(folder, "checkpoint"), step)
    if prefix in found:
        raise OptionError(
            f"{source.path}: this checkpoint is not that of step {step}. "
            "Give its folder, or leave out --step."
        )
    own = [n for n in names if tf_locate.is_companion(n) and tf_locate.name_of(n) == prefix]
    if own and (name in own or not os.path.exists(source.path)):
        raise _no_index(os.path.join(folder, name if name in own else own[0]))
    return source.path


def _no_index(path: str) -> SourceError:
    what = "is a graph, with no weights; they are" if path.endswith(".meta") else "can only be"
    return SourceError(
        f"{path}: this file {what} read through the checkpoint's index, "
        f"{tf_locate.name_of(path)}.index, which is missing. Copy that file into the same folder."
    )
