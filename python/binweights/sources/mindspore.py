"""MindSpore's .ckpt: protobuf records, whose values are read where they lie."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from .._core import MAX_RANK
from ..dtypes import ITEM_SIZE
from ..errors import SourceError, damaged
from ..files import File
from ..tensor import Shape, Tensor, View, stored
from .pieces import run_views
from .source import Source, SourceOptions
from .wire import Window, nested

DTYPES = {
    "Bool": "bool",
    "BFloat16": "bfloat16",
    **{f"Float{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"Int{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"UInt{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_NOT_NUMERIC = {"str": "text", "map": "hash table"}
CRC_MARK = b"crc_num"
CRC_SIZE = len(CRC_MARK) + 10
_PIECE_BYTES = 1 << 20
_RECORD, _NAME, _TENSOR, _MAP, _PACKED_DIMS, _TYPE, _CONTENT = map(nested, (1, 1, 2, 3, 1, 2, 3))
_DIM = 1 << 3

# An optimizer names its copy of a parameter by putting one of these in front. Ftrl's
# `linear` and SGD's `stat` are missing, as a cell could well have such a name.
_SLOT = re.compile(
    r"((?:[^.]*\.)*?)(?:moments|moment[12]?|adam_[mv]|lamb_[mv]|vhat|accum|accum_update|"
    r"mean_square|mean_grad|exp_avg|exp_avg_sq)\.(.+)"
)
_COUNTERS = ("beta1_power", "beta2_power", "global_step", "learning_rate", "momentum")


class _Record(NamedTuple):
    name: str
    kind: str
    shape: Shape
    start: int
    end: int


def read(source: Source, file: File, options: SourceOptions) -> None:
    source.format = "MindSpore checkpoint"
    names = set()
    for name, group in groupby(_records(source, file), lambda record: record.name):
        if name in names:
            raise damaged(file.path, f"it holds {name!r} twice")
        names.add(name)
        records = list(group)
        if any((r.kind, r.shape) != (records[0].kind, records[0].shape) for r in records[1:]):
            raise damaged(file.path, f"the pieces of {name!r} differ in type or shape")
        if records[0].kind in _NOT_NUMERIC:
            source.skip(name, _NOT_NUMERIC[records[0].kind])
        else:
            source.add(_tensor(source, file, records))
    if not options.get("verbatim"):
        _mark_optimizer_state(source)


def _records(source: Source, file: File) -> Iterator[_Record]:
    window = Window(file)
    position = count = 0
    while position < file.size:
        source.check_count(count := count + 1)
        # Tested between records only, since the last tensor's values could spell the mark.
        if file.size - position == CRC_SIZE and window.read(position, position + 7) == CRC_MARK:
            _check_crc(file, position)
            return
        tag, start, end = next(window.fields(position, file.size))
        fields = window.find(start, end) if tag == _RECORD else {}
        if _NAME not in fields or (_TENSOR not in fields and _MAP not in fields):
            raise window.malformed(position)
        name = window.text(*fields[_NAME])
        if _TENSOR in fields:
            yield _record(source, window, name, *fields[_TENSOR])
        else:
            yield _Record(name, "map", (), 0, 0)
        position = end


def _record(source: Source, window: Window, name: str, first: int, last: int) -> _Record:
    dims = []
    kind = content = None
    for tag, value, end in window.fields(first, last):
        if tag == _DIM:
            dims.append(value)
        elif tag == _TYPE:
            kind = window.text(value, end)
        elif tag == _CONTENT:
            content = (value, end)
        elif tag == _PACKED_DIMS:
            while value < end and len(dims) <= MAX_RANK:
                dim, value = window.varint(value)
                dims.append(dim)
        source.check_rank(name, len(dims))
    if kind is None or content is None:
        raise damaged(source.path, f"{name!r} has no type or no values")
    return _Record(name, kind, tuple(dims), *content)


def _tensor(source: Source, file: File, records: list[_Record]) -> Tensor:
    """A large tensor is several records, each with the whole shape and the next values."""
    name, kind, shape, start, _ = records[0]
    if kind not in DTYPES:
        raise SourceError(
            f"{file.path}: {name!r} has the type {kind[:40]!r}, which cannot be read. "
            "Save it as a float or a whole-byte integer."
        )
    dtype = DTYPES[kind]
    sizes = [record.end - record.start for record in records]
    shape = () if shape == (0,) and any(sizes) else shape  # As MindSpore writes a scalar.
    source.check_size(name, dtype, shape, sum(sizes))
    if len(records) == 1 or not any(sizes):
        return stored(name, dtype, shape, file, start)
    if any(size % ITEM_SIZE[dtype] for size in sizes):
        pieces = (piece for r in records for piece in _pieces(file, r.start, r.end))
        return stored(name, dtype, shape, *source.spool.append(pieces, file.path))
    views: list[View] = []
    run = range(0)
    for record, size in zip(records, sizes, strict=True):
        run = range(run.stop, run.stop + size // ITEM_SIZE[dtype])
        views += run_views(file, record.start, dtype, shape, run)
    return Tensor(name, name, dtype, shape, tuple(views))


def _pieces(file: File, start: int, end: int) -> Iterator[bytes]:
    return (file.read(at, min(_PIECE_BYTES, end - at)) for at in range(start, end, _PIECE_BYTES))


def _check_crc(file: File, end: int) -> None:
    from isal.isal_zlib import crc32

    crc = 0
    for piece in _pieces(file, 0, end):
        crc = crc32(piece, crc)
    if crc != int.from_bytes(file.read(file.size - 10, 10), "big"):
        raise damaged(file.path, "it fails its checksum")


def _mark_optimizer_state(source: Source) -> None:
    shapes = {tensor.name: tensor.shape for tensor in source.tensors}
    slots: dict[str, set[str]] = {}  # By the scope of their optimizer.
    for name, shape in shapes.items():
        match = _SLOT.fullmatch(name)
        if match and shape in (shapes.get(match[1] + match[2]), shapes.get(match[2])):
            slots.setdefault(match[1], set()).add(name)
    state = set().union(*slots.values())
    counters = (scope + counter for scope in slots for counter in _COUNTERS)
    state.update(name for name in counters if shapes.get(name) in ((), (1,)))
    source.tensors = [
        t._replace(state="optimizer state") if t.name in state else t for t in source.tensors
    ]
