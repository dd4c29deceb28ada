"""TensorFlow's checkpoints. Both generations are tables, which differ in their first entry."""

import re

from ..errors import damaged
from ..files import File
from . import tf_bundle, tf_table, tf_training
from .protos import DecodeError
from .source import Source, SourceOptions
from .tf_roles import with_roles

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def read(source: Source, file: File, options: SourceOptions) -> None:
    try:
        graph = _describe(source, file)
        if options.get("verbatim"):
            source.sort()
            return
        if graph is None:
            source.sort()
            averages = tf_training.mark_slots(source)
        else:
            from . import tf_objects

            averages = tf_objects.interpret(source, tf_bundle.string(_OBJECT_GRAPH, *graph))
    except (DecodeError, UnicodeDecodeError):
        raise damaged(file.path, "an entry of the checkpoint cannot be decoded") from None
    tf_training.offer_averages(source, averages, bool(options.get("ema")))
    source.tensors = with_roles(source.tensors)


def _describe(source: Source, file: File) -> tuple[File, int, int, int] | None:
    """Add the tensors, and return where the object graph lies if there is one."""
    blocks = tf_table.blocks(file)
    if blocks and _is_v1(file, *blocks[0]):
        from . import tf_v1

        source.format = source.format or "TensorFlow V1 checkpoint"
        tf_v1.describe(source, file)
        return None
    source.format = source.format or "TensorFlow checkpoint"
    return tf_bundle.describe(source, file, _OBJECT_GRAPH)


def _is_v1(file: File, offset: int, size: int) -> bool:
    """The first entry has an empty key. Its value starts with a message only in V1."""
    if file.read(offset + size, 1) == b"\0":
        start = file.read(offset, min(size, 16))  # A V1 block can be as large as a tensor.
    else:
        start = tf_table.read_block(file, offset, size)[:16]
    return re.match(rb"\0\0[\x80-\xff]*[\0-\x7f]\n", start) is not None
