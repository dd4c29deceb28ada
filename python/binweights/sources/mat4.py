"""MATLAB's v4 format: two-dimensional matrices one after another, with no file header."""

import struct

from ..dtypes import ITEM_SIZE
from ..errors import damaged
from ..files import File
from ..tensor import Skipped
from .matlab import Numbers, Tree, decode_name
from .source import Source, SourceOptions

_STORAGE = ("float64", "float32", "int32", "int16", "uint16", "uint8")
_NOT_NUMERIC = {1: "text", 2: "sparse matrix"}
_HEADER_BYTES = 20
_MAX_NAME_BYTES = 4096


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "MATLAB v4"
    tree = Tree(source)
    offset = 0
    while offset < file.size:
        offset = _variable(tree, file, offset)
    tree.finish(options)


def _variable(tree: Tree, file: File, offset: int) -> int:
    """Define the variable at `offset`, and return where the next starts."""
    header = file.read(offset, _HEADER_BYTES, "a variable")
    big_endian = header[:2] == b"\0\0" and header[2] != 0
    code, rows, columns, parts, length = struct.unpack(">5i" if big_endian else "<5i", header)
    storage, kind = divmod(code - 1000 * big_endian, 10)
    valid = 0 <= storage < len(_STORAGE) and kind <= 2 and parts in (0, 1)
    if not valid or min(rows, columns) < 0 or not 1 < length <= _MAX_NAME_BYTES:
        raise damaged(file.path, f"there is no variable's header at byte {offset:,}")
    name = decode_name(file.read(offset + _HEADER_BYTES, length, "a variable"))
    real = Numbers(file, offset + _HEADER_BYTES + length, _STORAGE[storage], big_endian)
    size = tree.source.check_shape(name, (rows, columns)) * ITEM_SIZE[real.dtype]
    imaginary = real._replace(offset=real.offset + size) if parts and kind != 2 else None
    end = (imaginary or real).offset + size
    file.require(real.offset, end - real.offset, repr(name))
    if kind in _NOT_NUMERIC:
        tree.define(name, Skipped(name, _NOT_NUMERIC[kind]))
    else:
        # This format has no integer classes: MATLAB stores doubles so when they are whole.
        dtype = "float32" if real.dtype == "float32" else "float64"
        tree.define(name, tree.numbers(name, dtype, (rows, columns), real, imaginary))
    return end
