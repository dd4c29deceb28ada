"""TensorFlow's V1 checkpoints: one table, or several, with the values inside."""

import os
from collections.abc import Iterator

from ..engine import Engine
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import Shape, View, stored
from . import tf_table
from .pieces import from_slices
from .source import Source
from .tf_locate import V1_SHARD
from .tf_schema import MESSAGES, NOT_NUMERIC, box_of, check_version, dtype_of, shape_of
from .tf_values import Values
from .wire import Window, nested


def describe(source: Source, file: File) -> None:
    declared: dict[str, tuple[int, Shape]] = {}
    views: dict[str, list[View]] = {}
    values = Values(source, fill=False)
    for shard in _shards(source, file):
        for window, start, end in _entries(source, shard):
            entry = window.find(start, end)
            if nested(1) in entry:
                _declare(shard, window.read(*entry[nested(1)]), declared)
                continue
            fields = window.find(*entry.get(nested(2), (0, 0)))
            name, piece, data = (fields.get(nested(number), (0, 0)) for number in (1, 2, 3))
            key = window.text(*name)
            if key not in declared:
                raise damaged(shard.path, f"it has values for {key!r}, which it does not list")
            code, shape = declared[key]
            if code not in NOT_NUMERIC:
                extents = MESSAGES["Slice"].FromString(window.read(*piece))
                corner, box = box_of(shard.path, key, extents, shape)
                tensor = values.tensor(window, *data, key, dtype_of(shard.path, key, code), box)
                views.setdefault(key, []).append(tensor.views[0]._replace(start=corner))
    for key, (code, shape) in declared.items():
        if code in NOT_NUMERIC:
            source.skip(key, NOT_NUMERIC[code])
        else:
            dtype = dtype_of(file.path, key, code)
            source.add(from_slices(source, key, dtype, shape, views.get(key, [])))


def _declare(shard: File, data: bytes, declared: dict[str, tuple[int, Shape]]) -> None:
    meta = MESSAGES["SavedMeta"].FromString(data)
    check_version(shard.path, meta.version)
    for tensor in meta.tensors:
        name, kind = tensor.name.decode(), (tensor.dtype, shape_of(tensor.shape))
        if declared.setdefault(name, kind) != kind:
            raise damaged(shard.path, f"it disagrees with another shard about {name!r}")


def _shards(source: Source, file: File) -> Iterator[File]:
    match = V1_SHARD.search(file.path)
    if match is None or not match[1].isdigit() or not int(match[1]):
        yield file
        return
    for number in range(int(match[1])):
        path = f"{file.path[: match.start()]}-{number:05}-of-{match[1]}"
        if not os.path.exists(path):
            raise SourceError(
                f"{file.path}: this is one shard of a checkpoint, and {os.path.basename(path)} "
                "is missing. Copy that file into the same folder."
            )
        shard = file if path == file.path else source.inputs.open_beside(file, path)
        if not tf_table.is_table(shard):
            raise damaged(path, "it does not end as a checkpoint does")
        yield shard


def _entries(source: Source, file: File) -> Iterator[tuple[Window, int, int]]:
    """Where each value of the table lies. Only a compressed block is ever held in memory."""
    blocks = [
        (offset, size, file.read(offset + size, tf_table.TRAILER_SIZE))
        for offset, size in tf_table.blocks(file)
    ]
    checked = []
    for offset, size, trailer in blocks:
        checksum = (offset, size + 1, tf_table.unmask(int.from_bytes(trailer[1:], "little")))
        name = f"table block at byte {offset:,}"
        checked.append(stored(name, "uint8", (size + 1,), file, offset, checksum=checksum))
    Engine(file.path).verify(checked)
    for offset, size, trailer in blocks:
        home, position = file, offset
        if trailer[0]:
            home, position = source.spool.append(
                [tf_table.read_block(file, offset, size)], file.path
            )
            size = home.size - position
        window = Window(home)
        end = position + size - 4
        end -= 4 * int.from_bytes(window.read(end, end + 4), "little")  # The restart points.
        while position < end:
            _, position = window.varint(position)  # The key is not needed: the value repeats it.
            key_size, position = window.varint(position)
            value_size, position = window.varint(position)
            position += key_size + value_size
            if position <= end:
                yield window, position - value_size, position
        if position != end:
            raise damaged(file.path, f"the table block at byte {offset:,} is malformed")
