"""Sharded safetensors: a JSON file that says which file holds each tensor."""

import os

from ..errors import SourceError, damaged
from ..files import File
from ..names import text_problem
from .safetensors import describe, json_object
from .source import Source, SourceOptions


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "sharded safetensors"
    homes = json_object(source, file, 0, file.size).get("weight_map")
    if not isinstance(homes, dict) or not all(
        isinstance(shard, str) and not text_problem(shard) for shard in homes.values()
    ):
        raise damaged(file.path, "its weight_map does not map names to files")
    found: dict[str, str] = {}
    for shard in dict.fromkeys(homes.values()):
        path = os.path.join(os.path.dirname(file.path), shard)
        if not os.path.lexists(path):
            raise SourceError(
                f"{file.path}: this index holds no values, and its shard {shard} is missing. "
                "Copy that file into the same folder."
            )
        before = len(source.tensors)
        describe(source, source.inputs.open_beside(file, path))
        for tensor in source.tensors[before:]:
            if found.setdefault(tensor.name, shard) != shard:
                raise damaged(file.path, f"two of its shards hold {tensor.name!r}")
    for name, shard in homes.items():
        if found.get(name) != shard:
            raise damaged(file.path, f"{name!r} is not in {shard}, where it should be")
    source.sort()
