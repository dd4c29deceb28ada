"""Keras 3 weights in several HDF5 files, which a .weights.json lists."""

import os

from ..errors import SourceError, damaged
from ..files import File
from ..names import text_problem
from . import hdf5
from .expansion import Expansion
from .keras.attributes import Groups, normalized
from .keras.config import MAX_CONFIG_BYTES, ConfigError, load_json
from .keras.reading import read_numbered
from .source import Source, SourceOptions


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "Keras weights, sharded"
    listed = [
        (_open(source, file, name), groups)
        for name, groups in _groups_by_shard(source, file).items()
    ]
    expansion = Expansion(source, sum(shard.size for shard, _ in listed))
    shards = []
    for shard, groups in listed:
        first, path = len(source.tensors), shard.path
        root = hdf5.add_datasets(source, shard, expansion=expansion)
        shards.append(Groups(root, source.tensors[first:]))
        with hdf5.explaining(path):
            for group in groups:
                if not shards[-1].has(normalized(group)):
                    raise damaged(path, f"it lacks {group!r}, which {file.path} places in it")
    if len({tensor.source_name for tensor in source.tensors}) < len(source.tensors):
        raise damaged(file.path, "two of its shards hold the same array")
    source.sort()
    if not options.get("verbatim"):
        with hdf5.explaining(file.path):
            read_numbered(source, shards, options)


def _open(source: Source, index: File, name: str) -> File:
    path = os.path.join(os.path.dirname(index.path), name)
    if not os.path.lexists(path):
        raise SourceError(f"{index.path}: its shard {name!r} is missing. Copy it beside it.")
    return source.inputs.open_beside(index, path)


def _groups_by_shard(source: Source, file: File) -> dict[str, list[str]]:
    if file.size > MAX_CONFIG_BYTES:
        raise source.too_large(f"the index has {file.size:,} bytes", MAX_CONFIG_BYTES)
    try:
        weight_map = load_json(file.head(file.size)).get("weight_map")
    except ConfigError as error:
        raise damaged(file.path, str(error)) from None
    if not isinstance(weight_map, dict):
        raise damaged(file.path, "its weight_map is not a JSON object")
    shards: dict[str, list[str]] = {}
    for group, names in weight_map.items():
        for name in names if isinstance(names, list) else [names]:
            if not isinstance(name, str) or text_problem(name + group):
                raise damaged(file.path, f"the shard of {group!r} is {name!r:.60}")
            shards.setdefault(name, []).append(group)
    return shards
