"""safetensors: a JSON header, then the values with no gaps."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import SourceError, damaged
from ..files import File
from ..names import text_problem
from ..tensor import stored
from .source import Source, SourceOptions

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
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
    header = json_object(source, file, 8, size, partial(_compact, {}))
    _add_metadata(source, file, header.pop("__metadata__", None) or {})
    first = 8 + size
    ranges = []
    checked = set()
    for name, entry in header.items():
        if type(entry) is not tuple:
            raise damaged(file.path, f"the entry of {name!r} is malformed")
        form, start = entry
        kind, shape, nbytes = form
        if form not in checked:
            if kind not in DTYPES:
                raise SourceError(
                    f"{file.path}: {name!r} has the dtype {kind[:40]!r}, which cannot be read. "
                    "Save it in a type of at least 8 bits."
                )
            source.check_size(name, DTYPES[kind], shape, nbytes)
            checked.add(form)
        source.add(stored(name, DTYPES[kind], shape, file, first + start))
        ranges.append((start, start + nbytes, name))
    position = 0
    for start, end, name in sorted(ranges):
        if start != position:
            raise damaged(file.path, f"{name!r} does not start where the tensor before it ends")
        if first + end > file.size:
            file.require(first + start, end - start, repr(name))
        position = end
    if first + position != file.size:
        raise damaged(file.path, f"{file.size - first - position:,} bytes follow the last tensor")


def _compact(forms: dict[object, object], entry: dict[str, Any]) -> object:
    """A tensor's entry as ((dtype, shape, size), start), which takes a fraction of the memory."""
    try:
        kind, shape, (start, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
    except (TypeError, KeyError, ValueError):
        return entry
    if type(kind) is str and type(shape) is list and {*map(type, (*shape, start, end))} == {int}:
        form = (kind, tuple(shape), end - start)
        return forms.setdefault(form, form), start
    return entry


def json_object(
    source: Source,
    file: File,
    offset: int,
    size: int,
    each: Callable[[dict[str, Any]], object] | None = None,
) -> dict[str, Any]:
    """`each` may replace every object as soon as it is parsed."""

    def unique(pairs: list[tuple[str, Any]]) -> object:
        found = dict(pairs)
        if len(found) < len(pairs):
            raise damaged(file.path, "its JSON gives a name twice")
        return each(found) if each else found

    file.require(offset, size, "its header")
    if size > MAX_HEADER_BYTES:
        raise source.too_large("its JSON has too many bytes", MAX_HEADER_BYTES)
    try:
        found = json.loads(file.read(offset, size), object_pairs_hook=unique)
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
