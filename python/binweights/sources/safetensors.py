"""safetensors: a JSON header, then the values with no gaps."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import SourceError, damaged
from ..files import File
from ..names import text_problem
from ..tensor import Shape, stored
from .source import Source, SourceOptions

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_MAX_NUMBER = 1 << 64
DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "safetensors"
    describe(source, file)
    source.sort()
    if (match := re.search(r"-\d{5}-of-(\d{5})\.safetensors$", file.path)) and int(match[1]) > 1:
        source.notes.append("This is one shard. Give the .index.json to read the whole model.")


def describe(source: Source, file: File) -> None:
    size = int.from_bytes(file.read(0, 8, "its header"), "little")
    header = json_object(source, file, 8, size, partial(_compact, file, {}))
    _add_metadata(source, file, header.pop("__metadata__", None) or {})
    first = 8 + size
    checked = set()
    for name, entry in header.items():
        if type(entry) is not tuple:
            raise damaged(file.path, f"the entry of {name!r} is malformed")
        if entry[1] not in checked:
            _check_form(source, file, name, *entry[1])
            checked.add(entry[1])
    source.check_count(len(source.tensors) + len(header))
    position = 0
    for start, (_, _, nbytes) in sorted(header.values(), key=lambda e: (e[0], e[1][2])):
        if start != position or first + start + nbytes > file.size:
            name = [name for name, e in header.items() if (e[0], e[1][2]) == (start, nbytes)][-1]
            if start == position:
                file.require(first + start, nbytes, repr(name))
            raise damaged(file.path, f"{name!r} does not start where the tensor before it ends")
        position += nbytes
    if first + position != file.size:
        raise damaged(file.path, f"{file.size - first - position:,} bytes follow the last tensor")
    source.tensors += [
        stored(name, DTYPES[kind], shape, file, first + start)
        for name, (start, (kind, shape, _)) in header.items()
    ]


def _check_form(source: Source, file: File, name: str, kind: str, shape: Shape, size: int) -> None:
    if kind not in DTYPES:
        raise SourceError(
            f"{file.path}: {name!r} has the dtype {kind[:40]!r}, which cannot be read. "
            "Save it in a type of at least 8 bits."
        )
    source.check_size(name, DTYPES[kind], shape, size)


def _compact(file: File, forms: dict[object, object], pairs: list[tuple[str, Any]]) -> object:
    """A tensor's entry as (start, (dtype, shape, size)), which takes a fraction of the memory."""
    entry = _unique(file, pairs)
    try:
        kind, shape, (start, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
        if not (type(start) is type(end) is int and 0 <= start <= end < _MAX_NUMBER):
            return entry
        form = (kind, tuple(shape), end - start)
        if (known := forms.get(form)) is not None and type(shape) is list:
            return start, known
    except (TypeError, KeyError, ValueError):
        return entry
    is_shape = type(shape) is list and all(type(n) is int and abs(n) < _MAX_NUMBER for n in shape)
    return (start, forms.setdefault(form, form)) if is_shape and type(kind) is str else entry


def _unique(file: File, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise damaged(file.path, "its JSON gives a name twice")
    return found


def json_object(
    source: Source,
    file: File,
    offset: int,
    size: int,
    each: Callable[[list[tuple[str, Any]]], object] | None = None,
) -> dict[str, Any]:
    """`each` may make every object from its pairs."""
    file.require(offset, size, "its header")
    if size > MAX_HEADER_BYTES:
        raise source.too_large("its JSON has too many bytes", MAX_HEADER_BYTES)
    text = file.read(offset, size)
    source.check_count((text.count(b"[") + text.count(b"{")) // 3)  # An entry has three.
    try:
        found = json.loads(text, object_pairs_hook=each or partial(_unique, file))
    except (ValueError, RecursionError) as error:
        raise damaged(file.path, f"its JSON cannot be read ({error})") from None
    if not isinstance(found, dict):
        raise damaged(file.path, "its JSON is not an object")
    return found


def _add_metadata(source: Source, file: File, metadata: object) -> None:
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise damaged(file.path, "its metadata is not all text")
    for key, value in metadata.items():
        # MindSpore's checksum would be wrong for any other file.
        if key and key != "crc_num" and not text_problem(key + value):
            source.metadata.setdefault(key, value)
