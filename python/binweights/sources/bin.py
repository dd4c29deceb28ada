"""Our own .bin."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from .. import _core
from ..dtypes import BLOCKS
from ..engine import Engine
from ..errors import SourceError, damaged
from ..files import File
from ..manifest import OWN_KEYS, manifest_path, manifest_text, parse_manifest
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
    index = sound_index(file)
    describe(source, file, index)
    if options.get("verbatim") or not os.path.exists(manifest_path(file.path)):
        return
    with _noting_failure(source):
        source.deferred = partial(_add_manifest, *manifest_text(source.inputs, file), index.id)


@contextmanager
def _noting_failure(source: Source) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        source.notes.append(f"No roles were taken from {error}")


def _add_manifest(path: str, text: bytes, content_id: int, source: Source) -> None:
    with _noting_failure(source):
        _annotate(source, parse_manifest(path, text, content_id))


def _annotate(source: Source, manifest: dict[str, Any]) -> None:
    source.manifest = {key: value for key, value in manifest.items() if key not in OWN_KEYS}
    for number, entry in enumerate(manifest["tensors"][: len(source.tensors)]):
        if "role" in entry and entry.get("name") == source.tensors[number].name:
            source.tensors[number] = _with_role(source.tensors[number], entry)


def describe(source: Source, file: File, index: Index) -> None:
    """Describe the tensors and attachments from the file alone."""
    tensors = [described(file, index, entry) for entry in index.entries]
    source.format, source.metadata = "binweights", index.metadata
    source.tensors, source.attachments = (
        tensors[: index.tensor_count],
        tensors[index.tensor_count :],
    )


def described(file: File, index: Index, entry: _core._Entry) -> Tensor:
    name, dtype, shape, offset, nbytes, crc, scales = entry
    if dtype in BLOCKS:
        from ..quantization import stored_blocks

        return stored_blocks(name, dtype, shape, file, offset, (offset, nbytes, crc))
    tensor = stored(name, dtype, shape, file, offset, None, False, (offset, nbytes, crc))
    if scales is None:
        return tensor
    from ..quantization import stored_scaled

    own = index.entries[scales]
    return stored_scaled(tensor, described(file, index, own), partial(_checked_bytes, file, own))


def sound_index(file: File) -> Index:
    """Raises SourceError for damage too."""
    try:
        return read_index(file)
    except _core.FormatFailure as failure:
        raise damaged(file.path, str(failure)) from None


def verify_payload(file: File, index: Index) -> None:
    engine = Engine(file.path)
    with engine.explaining([]):
        try:
            _core.verify_bin(file.fd, index.entries, engine.settings)
        except _core.ChecksumFailure as failure:
            raise _damaged(file, index.entries[failure.args[0]]) from None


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


def _damaged(file: File, entry: _core._Entry) -> SourceError:
    return damaged(file.path, f"{entry[0]!r} fails its checksum")


def _checked_bytes(file: File, entry: _core._Entry) -> bytes:
    offset, nbytes, crc = entry[3:6]
    data = file.read(offset, nbytes)
    if _core.crc32c(data) != crc:
        raise _damaged(file, entry)
    return data


def _with_role(tensor: Tensor, entry: dict[str, Any]) -> Tensor:
    from ..roles import ROLES

    role, axes = entry["role"], entry.get("axes")
    if not isinstance(role, str) or role not in ROLES:
        return tensor
    if not isinstance(axes, list) or len(axes) != len(tensor.shape):
        return tensor  # A role alone would suggest its usual axes, which a step has undone.
    return tensor._replace(role=role, axes=tuple(map(str, axes)))
