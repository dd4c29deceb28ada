"""Our own .bin."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, NamedTuple

from .. import _core
from ..dtypes import BLOCKS
from ..engine import Engine
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import Tensor, stored
from .source import Source, SourceOptions


class Index(NamedTuple):
    entries: list[_core._Entry]
    tensor_count: int
    alignment: int
    metadata: dict[str, str]
    id: int


def read(source: Source, file: File, options: SourceOptions) -> None:
    """Describe the tensors, with the roles and axes that a manifest beside the file gives them."""
    from ..manifest import OWN_KEYS, manifest_path, read_manifest

    index = describe(source, file)
    if options.get("verbatim") or not os.path.exists(manifest_path(file.path)):
        return
    try:
        manifest = read_manifest(source.inputs, file, index.id)
    except SourceError as error:
        source.notes.append(f"No roles were taken from {error}")
        return
    source.manifest = {key: value for key, value in manifest.items() if key not in OWN_KEYS}
    for number, entry in enumerate(manifest["tensors"][: len(source.tensors)]):
        if "role" in entry and entry.get("name") == source.tensors[number].name:
            source.tensors[number] = _with_role(source.tensors[number], entry)


def describe(source: Source, file: File) -> Index:
    """Describe the tensors and attachments from the file alone."""
    try:
        index = read_index(file)
    except _core.FormatFailure as failure:
        raise damaged(file.path, str(failure)) from None
    tensors = [
        _blocks(name, dtype, shape, file, offset, (offset, nbytes, crc))
        if dtype in BLOCKS
        else stored(name, dtype, shape, file, offset, checksum=(offset, nbytes, crc))
        for name, dtype, shape, offset, nbytes, crc, _, _, _ in index.entries
    ]
    for number, entry in enumerate(index.entries):
        if (scales := entry[6]) is not None:
            from ..quantization import stored_scaled

            read_scales = partial(_checked_bytes, file, index.entries[scales])
            tensors[number] = stored_scaled(tensors[number], tensors[scales], read_scales)
    source.format, source.metadata = "binweights", index.metadata
    source.tensors, source.attachments = (
        tensors[: index.tensor_count],
        tensors[index.tensor_count :],
    )
    return index


def read_index(file: File) -> Index:
    """Raises _core.FormatFailure for damage, and SourceError for all else."""
    if not _core.MAGIC.startswith(file.head(len(_core.MAGIC))):
        raise SourceError(
            f"{file.path}: this is not a binweights .bin. "
            "Convert it first, or read it with binweights.open."
        )
    try:
        with Engine(file.path).explaining([]):
            return Index(*_core.read_bin(file.fd, file.size))
    except _core.FormatFailure as failure:
        if "newer" in str(failure):
            raise SourceError(f"{file.path}: {failure}. Upgrade the package.") from None
        raise


def _blocks(*description: Any) -> Tensor:
    from ..quantization import stored_blocks

    return stored_blocks(*description)


def _checked_bytes(file: File, entry: _core._Entry) -> bytes:
    name, _, _, offset, nbytes, crc, *_ = entry
    data = file.read(offset, nbytes)
    if _core.crc32c(data) != crc:
        raise damaged(file.path, f"{name!r} fails its checksum")
    return data


def _with_role(tensor: Tensor, entry: dict[str, Any]) -> Tensor:
    from ..roles import ROLES

    role, axes = entry["role"], entry.get("axes")
    if not isinstance(role, str) or role not in ROLES:
        return tensor
    if not isinstance(axes, list) or len(axes) != len(tensor.shape):
        return tensor  # A role alone would suggest its usual axes, which a step has undone.
    return tensor._replace(role=role, axes=tuple(map(str, axes)))
