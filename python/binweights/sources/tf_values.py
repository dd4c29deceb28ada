"""The values of a TensorProto, which V1 checkpoints and graphs hold."""

from array import array
from itertools import islice

from ..dtypes import ITEM_SIZE
from ..errors import damaged
from ..tensor import Shape, Storage, Tensor, stored
from .pieces import run_views
from .source import Source
from .tf_schema import MESSAGES
from .wire import Window, nested

MAX_FILL_BYTES = 1 << 32  # That one file may describe by repeating a list's last value.

_CONTENT = 4
# For each dtype: the field that lists its values, and the array type code of one of them.
_LISTS = {
    "float32": (5, "I"),
    "float64": (6, "Q"),
    "complex64": (9, "I"),
    "complex128": (12, "Q"),
    "int32": (7, "i"),
    "int16": (7, "h"),
    "int8": (7, "b"),
    "uint16": (7, "H"),
    "uint8": (7, "B"),
    "int64": (10, "q"),
    "bool": (11, "B"),
    "float16": (13, "H"),
    "bfloat16": (13, "H"),
    "uint32": (16, "I"),
    "uint64": (17, "Q"),
}
_BYTE_LIST = (18, "B")  # Of the narrow floats.
_AS_IN_MEMORY = (5, 6, 9, 12, 18)  # When packed. The other lists hold varints.
_NARROW_MASKS = {"int4": 15, "uint4": 15, "int2": 3, "uint2": 3}


class Values:
    """Describes the tensors of one source. A packed list of floats stays in the file."""

    def __init__(self, source: Source, fill: bool) -> None:
        self._source = source
        self._fill = fill  # Whether a list may be shorter or longer than its shape, as in a graph.
        self._filled = 0

    def tensor(
        self, window: Window, start: int, end: int, name: str, dtype: str, shape: Shape
    ) -> Tensor:
        count = self._source.check_shape(name, shape)
        first, last = window.find(start, end).get(nested(_CONTENT), (0, 0))
        if last > first:
            self._source.check_size(name, dtype, shape, last - first)
            return stored(name, dtype, shape, window.file, first)
        storage, offset, size = _listed(window, start, end, name, dtype)
        width = ITEM_SIZE[dtype]
        if not self._fill or size % width:
            self._source.check_size(name, dtype, shape, size)
        given = size // width
        if given >= count:
            return stored(name, dtype, shape, storage, offset)
        self._filled += (count - given) * width
        if self._filled > MAX_FILL_BYTES:
            what = f"{name!r} and the constants before it repeat values over too many bytes"
            raise self._source.too_large(what, MAX_FILL_BYTES)
        if not given:
            value = bytes(width)
        elif isinstance(storage, bytes):
            value = storage[-width:]
        else:
            value = window.read(offset + size - width, offset + size)
        views = (
            *run_views(storage, offset, dtype, shape, range(given)),
            *run_views(value, 0, dtype, shape, range(given, count), repeat=True),
        )
        return Tensor(name, name, dtype, shape, views)


def _listed(
    window: Window, start: int, end: int, name: str, dtype: str
) -> tuple[Storage, int, int]:
    """The storage, offset and size of the values in the dtype's list."""
    mask = _NARROW_MASKS.get(dtype)
    number, code = (7, "B") if mask else _LISTS.get(dtype, _BYTE_LIST)
    if number in _AS_IN_MEMORY:
        found = list(islice((f for f in window.fields(start, end) if f[0] >> 3 == number), 2))
        if len(found) == 1 and found[0][0] == nested(number):
            _, first, last = found[0]
            return window.file, first, last - first
    fields = MESSAGES["Values"].FromString(window.read(start, end)).ListFields()
    values = next((values for field, values in fields if field.number == number), ())
    try:
        data = array(code, [value & mask for value in values] if mask else values).tobytes()
    except OverflowError:
        raise damaged(window.file.path, f"{name!r} has a value that is not {dtype}") from None
    return data, 0, len(data)
