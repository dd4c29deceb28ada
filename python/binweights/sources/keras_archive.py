"""A .keras file, which is a zip, or the folder that it unpacks to."""

import os
from collections.abc import Callable

from ..errors import SourceError, damaged
from ..files import File
from . import hdf5, zips
from .expansion import Expansion
from .keras.attributes import Groups
from .keras.config import MAX_CONFIG_BYTES, ConfigError, load_json, parse_version
from .keras.reading import read_numbered
from .source import Source, SourceOptions

_WEIGHTS, _CONFIG, _METADATA = "model.weights.h5", "config.json", "metadata.json"

Weights = tuple[File, int, int, Expansion]  # The HDF5 file's offset and size.
Reader = Callable[[str], bytes | None]  # The content of a small member, if it is there.


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "Keras archive"
    weights, content = (_in_zip if file.head(2) == b"PK" else _in_folder)(source, file)
    root = hdf5.add_datasets(source, *weights)
    source.sort()
    if options.get("verbatim"):
        return
    try:
        version = parse_version(load_json(content(_METADATA) or "{}").get("keras_version"))
    except ConfigError:
        version = None  # The config shows it too.
    with hdf5.explaining(source.path):
        read_numbered(source, [Groups(root, source.tensors)], options, content(_CONFIG), version)


def _check_size(source: Source, name: str, size: int) -> None:
    if size > MAX_CONFIG_BYTES:
        raise source.too_large(f"its {name} has {size:,} bytes", MAX_CONFIG_BYTES)


def _in_zip(source: Source, file: File) -> tuple[Weights, Reader]:
    listed = zips.members(file)
    members = {member.filename.replace("\\", "/"): member for member in listed}
    if len(members) < len(listed):
        raise damaged(file.path, "two of its members have the same name")
    # A zip that was packed again often has the model's folder in it.
    found = [name for name in members if name.rpartition("/")[2] == _WEIGHTS]
    if len(found) != 1:
        raise SourceError(
            f"{file.path}: this zip holds {len(found)} files called {_WEIGHTS}, where a .keras "
            "file holds one. Unpack it and give the weights file, or save the model again."
        )
    folder = found[0].removesuffix(_WEIGHTS)
    for name in members:
        if name.startswith(f"{folder}assets/"):
            source.skip(name.removeprefix(folder), "asset")

    def content(name: str) -> bytes | None:
        if (member := members.get(folder + name)) is None:
            return None
        _check_size(source, name, member.file_size)
        return b"".join(zips.pieces(file, member))

    weights = members[found[0]]
    home, offset = zips.unpack(source, file, weights)
    return (home, offset, weights.file_size, Expansion(source, file.size)), content


def _in_folder(source: Source, config: File) -> tuple[Weights, Reader]:
    folder = os.path.dirname(config.path)

    def content(name: str) -> bytes | None:
        path = os.path.join(folder, name)
        if not os.path.exists(path):
            return None
        file = source.inputs.open_beside(config, path)
        _check_size(source, name, file.size)
        return file.head(file.size)

    weights = source.inputs.open_beside(config, os.path.join(folder, _WEIGHTS))
    return (weights, 0, weights.size, Expansion(source, weights.size)), content
