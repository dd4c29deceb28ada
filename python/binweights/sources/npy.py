"""NumPy's .npy: a header that is a Python literal, then the values."""

import ast
import os
import re
import warnings
from functools import lru_cache

from ..dtypes import ITEM_SIZE
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import column_major, stored
from .source import Source, SourceOptions

_MAX_HEADER_BYTES = 1 << 16
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_PICKLE = "pickled objects"
_OTHER_KINDS = {"O": _PICKLE, "U": "text", "S": "text", "M": "dates", "m": "durations"}


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "NumPy array"
    describe(source, file, 0, file.size, os.path.splitext(os.path.basename(file.path))[0])
    if source.skipped and source.skipped[0].reason == _PICKLE:
        raise SourceError(
            f"{file.path}: this holds a pickle, which can run code, so it is never opened. If you "
            "trust it, read it with numpy.load(allow_pickle=True) and call binweights.save."
        )


def describe(source: Source, file: File, start: int, end: int, name: str) -> None:
    """Add the array that lies in a range of `file`."""
    head = file.read(start, min(12, end - start))
    if not re.match(rb"\x93NUMPY[\1-\3]\0", head):
        raise damaged(file.path, f"{name!r} does not start as an array of a known version does")
    first = 10 if head[6] == 1 else 12
    size = int.from_bytes(head[8:first], "little")
    if size > _MAX_HEADER_BYTES:
        raise source.too_large(f"the header of {name!r} has too many bytes", _MAX_HEADER_BYTES)
    offset = start + first + size
    header = _header(file.read(start + first, size, f"the header of {name!r}"))
    if header is None or offset > end:
        raise damaged(file.path, f"the header of {name!r} is malformed")
    code, by_columns, shape = header
    match = re.fullmatch(r"([<>|=])([A-Za-z])([0-9]{0,10})(?:\[\w+\])?", code)
    order, kind, width = match.groups() if match else ("", "", "")
    dtype = "bool" if (kind, width) == ("b", "1") else f"{_KINDS.get(kind)}{8 * int(width or 0)}"
    if dtype not in ITEM_SIZE:
        source.skip(name, _OTHER_KINDS.get(kind, f"unsupported dtype {code[:40]}"))
        return
    source.check_size(name, dtype, shape, end - offset)
    strides = column_major(shape, dtype) if by_columns else None
    source.add(stored(name, dtype, shape, file, offset, strides, order == ">"))


@lru_cache(maxsize=64)  # The members of an archive share a few.
def _header(data: bytes) -> tuple[str, bool, tuple[int, ...]] | None:
    text = re.sub(r"(?<=[0-9])L", "", data.decode("latin-1"))  # Python 2 wrote (3L, 4L).
    try:
        with warnings.catch_warnings(action="ignore"):
            header = ast.literal_eval(text)
        code, by_columns, shape = header["descr"], header["fortran_order"], header["shape"]
        repr(header)  # Python cannot print a number of thousands of digits, so no message could.
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        return None
    if type(by_columns) is bool and type(shape) is tuple and all(type(n) is int for n in shape):
        return str(code), by_columns, shape
    return None
