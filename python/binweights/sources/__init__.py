"""Input formats. Each is a module with `read(source, file, options)`, which reads no weights."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any, cast

from .. import options as check
from ..collector import rare_collections
from ..errors import OptionError
from .detect import detect
from .source import Source, SourceOptions

__all__ = ["Source", "SourceOptions", "open_source"]

_KERAS_READERS = ("hdf5", "keras_archive", "keras_sharded")


def open_source(src: Any, options: SourceOptions, *, values_only: bool = False) -> Source:
    """Describe a file, a folder, a checkpoint prefix, arrays in memory or open Weights.

    With `values_only`, roles and the like may be missing until `Source.complete` is called.
    """
    from ..weights import Weights

    _check_options(options)
    # A subclass may give other values than its source holds.
    source = _borrow(src.source, options) if type(src) is Weights else _read(src, options)
    if not values_only:
        source.complete()
    if options.get("keep_training_state"):
        source.options["keep_training_state"] = True
        source.tensors = [t._replace(state=None) if t.state else t for t in source.tensors]
    return source


def _read(src: Any, options: SourceOptions) -> Source:
    is_path = isinstance(src, str | bytes | os.PathLike)
    source = Source(src if is_path else "arrays in memory")
    source.given, source.options = src, _chosen(options)
    source.threads = cast(int | None, options.get("threads")) or 0  # One of convert's options.
    try:
        if is_path:
            reader, file = detect(source, options)
            with rare_collections():
                import_module(f".{reader}", __name__).read(source, file, options)
        else:
            from . import memory

            reader = "memory"
            memory.read(source, src, options)
        _check_options_were_used(source, reader, options)
    except BaseException:
        source.close()
        raise
    return source


def _borrow(source: Source, options: SourceOptions) -> Source:
    for option, value in _chosen(options).items():
        if option != "keep_training_state" and value != source.options.get(option):
            raise OptionError(
                f"{source.path}: this is already open, so {check.flag(option)} comes too late. "
                "Give it to binweights.open."
            )
    return source.lend()


def _chosen(options: SourceOptions) -> SourceOptions:
    """Those of a job's options that concern its source, and are not the default."""
    values = ((key, options.get(key)) for key in SourceOptions.__annotations__)
    return cast(SourceOptions, {k: v for k, v in values if v is not None and v is not False})


def _check_options(options: SourceOptions) -> None:
    check.switches(options, ("verbatim", "keep_training_state", "ema"))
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
