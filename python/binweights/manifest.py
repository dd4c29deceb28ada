"""The manifest that stands beside a .bin."""

from __future__ import annotations

import os
from math import frexp
from typing import Any

from .engine import Engine
from .errors import SourceError
from .files import File, Inputs
from .strict_json import parse_json
from .tensor import Tensor

MAX_SIZE = 1 << 30
# What the writer of a .bin makes anew each time. Other keys describe its attachments.
OWN_KEYS = frozenset(
    ("format", "version", "id", "alignment", "metadata", "tensors", "attachments", "skipped")
) | {"source_options"}


def manifest_path(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return f"{stem if suffix.lower() == '.bin' else path}.manifest.json"


def quantization_of(tensor: Tensor, scales: Tensor | None, engine: Engine) -> dict[str, Any] | None:
    """What an entry says under "quantization"."""
    if (how := tensor.quantization) is None:
        return None
    if scales is None or not how.is_fixed:
        return {"scheme": how.scheme}
    return {"scheme": how.scheme, "fraction_bits": 1 - frexp(engine.read(scales).item())[1]}


def manifest_text(inputs: Inputs, payload: File) -> tuple[str, bytes]:
    """The path and content of a .bin's manifest. Raises SourceError if there is none."""
    file = inputs.open_beside(payload, manifest_path(payload.path))
    if file.size > MAX_SIZE:
        raise _useless(file.path, f"it has {file.size:,} bytes; the limit is {MAX_SIZE:,}")
    return file.path, file.read(0, file.size)


def parse_manifest(path: str, text: bytes, content_id: int) -> dict[str, Any]:
    """The manifest of the .bin with this id. Its `tensors` and `attachments` are lists of dicts.

    Raises SourceError if it is damaged or belongs to another file.
    """
    try:
        manifest = parse_json(text)
    except (ValueError, RecursionError) as error:
        raise _useless(path, f"it is not JSON ({error})") from None
    if not isinstance(manifest, dict) or manifest.get("format") != "binweights":
        raise _useless(path, "it is not a binweights manifest")
    if manifest.get("id") != f"{content_id:016x}":
        found = str(manifest.get("id"))[:40]
        raise _useless(path, f"it belongs to another .bin (id {found}, not {content_id:016x})")
    for key in ("tensors", "attachments"):
        entries = manifest.get(key)
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise _useless(path, f"its {key!r} are not a list of objects")
    return manifest


def _useless(path: str, cause: str) -> SourceError:
    return SourceError(f"{path}: {cause}. Copy both files again, or convert again.")
