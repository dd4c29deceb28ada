"""Input formats. Each is a module with `read(source, file, options)`, which reads no weights."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from .detect import detect
from .source import Source, SourceOptions

__all__ = ["Source", "SourceOptions", "open_source"]


def open_source(src: Any, options: SourceOptions) -> Source:
    """Describe a file, a folder, a checkpoint prefix or arrays in memory."""
    is_path = isinstance(src, str | bytes | os.PathLike)
    source = Source(os.fsdecode(src) if is_path else "arrays in memory")
    try:
        if is_path:
            reader, file = detect(source, options)
            import_module(f".{reader}", __name__).read(source, file, options)
        else:
            from . import memory

            memory.read(source, src, options)
        if options.get("keep_training_state"):
            source.tensors = [t._replace(state=None) if t.state else t for t in source.tensors]
    except BaseException:
        source.close()
        raise
    return source
