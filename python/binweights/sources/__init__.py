"""Input formats. Each is a module with `read(source, file, options)`, which reads no weights."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any, cast

from .. import options as check
from ..errors import OptionError
from .detect import detect
from .source import Source, SourceOptions

__all__ = ["Source", "SourceOptions", "open_source"]

_KERAS_READERS = ("hdf5", "keras_archive", "keras_sharded")


def open_source(src: Any, options: SourceOptions) -> Source:
    """Describe a file, a folder, a checkpoint prefix or arrays in memory."""
    _check_options(options)
    is_path = isinstance(src, str | bytes | os.PathLike)
    source = Source(os.fsdecode(src) if is_path else "arrays in memory")
    source.threads = cast(int | None, options.get("threads")) or 0  # One of convert's options.
    try:
        if is_path:
            reader, file = detect(source, options)
            import_module(f".{reader}", __name__).read(source, file, options)
        else:
            from . import memory

            reader = "memory"
            memory.read(source, src, options)
        _check_options_were_used(source, reader, options)
        if options.get("keep_training_state"):
            source.tensors = [t._replace(state=None) if t.state else t for t in source.tensors]
    except BaseException:
        source.close()
        raise
    return source


def _check_options(options: SourceOptions) -> None:
    if options.get("step") is not None:
        check.integer("step", options["step"], 0, (1 << 63) - 1)
    if options.get("ema") and options.get("verbatim"):
        raise OptionError("--verbatim interprets nothing, so --ema cannot apply. Give one of them.")


def _check_options_were_used(source: Source, reader: str, options: SourceOptions) -> None:
    if options.get("step") is not None and source.checkpoint is None:
        problem = "--step chooses among the TensorFlow checkpoints in a folder"
    elif options.get("ema") and not source.averaged:
        problem = "--ema needs a TensorFlow checkpoint with moving averages beside its weights"
    elif options.get("config") is not None and reader not in _KERAS_READERS:
        problem = "--config gives the architecture of a Keras weights file"
    else:
        return
    raise OptionError(f"{source.path}: {problem}, and this is not one. Leave the option out.")
