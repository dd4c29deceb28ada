"""Arrays in memory: NumPy, DLPack, TensorFlow and Keras variables, and live Keras models."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from .._core import describe_arrays
from ..collector import rare_collections
from ..dtypes import ITEM_SIZE, from_numpy, to_numpy
from ..errors import SourceError
from ..tensor import Array, Tensor, stored
from .source import Source, SourceOptions

# A stream's small arrays are copied, so that many can be written together.
_SMALL_BYTES = 8 << 10
_BATCH = 1024


def read(source: Source, arrays: Any, options: SourceOptions) -> None:
    source.format = "arrays"
    if isinstance(arrays, Mapping):
        items: Iterable[Any] = arrays.items()
    elif hasattr(type(arrays), "weights") or hasattr(arrays, "weights"):  # Keras's may raise.
        from .keras.live import read_model

        read_model(source, arrays, lambda name, variable: _describe(source, (name, variable)))
        return
    elif hasattr(arrays, "state_dict"):
        raise SourceError(
            f"cannot take weights from a {type(arrays).__name__}. Give its .state_dict()."
        )
    elif isinstance(arrays, Iterable) and not hasattr(arrays, "shape"):
        items = arrays
    else:
        raise SourceError(
            f"cannot take weights from a {type(arrays).__name__}. "
            "Give a path, a dict of names and arrays, (name, array) pairs or a Keras model."
        )
    # A lazy mapping, like an iterator, makes each array on demand and may not fit in memory.
    if isinstance(arrays, dict | list | tuple):
        with rare_collections():
            source.tensors = describe_arrays(
                iter(items), partial(_describe, source), None, sys.maxsize
            )
    else:
        source.stream = _batches(source, chain(items))  # Once that has ended, it stays so.


def _batches(source: Source, items: Iterator[Any]) -> Iterator[list[Tensor]]:
    """A batch ends with any array that is too large to copy, as its memory may be reused."""
    describe = partial(_describe, source, passing=True)
    while batch := describe_arrays(items, describe, _SMALL_BYTES, _BATCH):
        yield batch
        batch.clear()  # Two large arrays must never be alive at once.


def variable_name(variable: Any) -> str:
    name: str = getattr(variable, "path", None) or variable.name
    return name.removesuffix(":0")


def _describe(source: Source, item: Any, passing: bool = False) -> Tensor:
    """`passing` is for an item whose memory may be reused for the next."""
    if isinstance(item, (tuple, list)) and len(item) == 2 and isinstance(item[0], str):
        name, value = item
    elif hasattr(item, "assign") and hasattr(item, "name"):
        name, value = variable_name(item), item
    else:
        found = f"the name {item[0]!r}" if isinstance(item, tuple) and item else type(item).__name__
        raise SourceError(
            f"{source.path}: each item must be a variable, or a string and an array; "
            f"found {found:.200}."
        )
    try:
        array = value if type(value) is np.ndarray else _as_array(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise SourceError(f"{source.path}: {name!r} is not an array: {error}") from None
    known = from_numpy(array.dtype)
    if known is None:
        raise SourceError(
            f"{source.path}: {name!r} has dtype {array.dtype}, which a .bin cannot hold. "
            "Convert it to a numeric type; text can go in `metadata`."
        )
    shape = array.shape
    source.check_shape(name, shape)
    if passing and array.nbytes <= _SMALL_BYTES:
        array = array.copy()
    return stored(name, known[0], shape, array, 0, array.strides, known[1])


def _as_array(value: Any) -> Array:
    """A view of `value`'s own memory wherever its framework lends it."""
    if isinstance(value, np.ndarray | np.generic):
        if hasattr(value, "mask") and np.ma.is_masked(value):
            raise ValueError("it has masked values. Fill them first, with .filled().")
        return np.asarray(value)
    if hasattr(value, "assign") and hasattr(value, "value"):  # Keras wraps its backend's variable.
        value = value.value() if callable(value.value) else value.value
        return _as_array(value)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        value = value.detach().cpu().resolve_conj().resolve_neg()
        dtype = str(value.dtype).removeprefix("torch.")
        if dtype in ITEM_SIZE and not hasattr(np, dtype):  # NumPy has no DLPack code for these.
            bits = value.view(getattr(torch, f"int{8 * ITEM_SIZE[dtype]}"))
            return np.asarray(bits).view(to_numpy(dtype))
    if hasattr(value, "_numpy"):  # A TensorFlow tensor, whose public accessors all copy.
        return np.asarray(value._numpy())
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)
