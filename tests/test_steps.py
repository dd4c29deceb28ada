"""Chains of steps on descriptions give what NumPy gives on arrays."""

import itertools
import json

import numpy as np
import pytest

from binweights import grids, steps
from binweights.engine import Engine, Settings
from binweights.tensor import Tensor, View, stored
from support import assert_same, random_array

ENGINE = Engine("test", Settings(threads=2, sizes=(4096, 256, 64)))


def described(rng, name, values, reads=None):
    """In memory in a random order of axes, or in ragged chunks that are decoded on demand."""
    if reads is None and rng.random() < 0.5:
        order = rng.permutation(values.ndim)
        array = values.transpose(order).copy().transpose(np.argsort(order))
        return stored(name, values.dtype.name, values.shape, array, 0, array.strides)
    box = [int(rng.integers(1, n + 2)) for n in values.shape]
    views = []
    for start in itertools.product(*map(range, [0] * values.ndim, values.shape, box)):
        piece = values[(*(slice(s, s + n) for s, n in zip(start, box, strict=True)), ...)].copy()

        def decode(piece=piece):
            if reads is not None:
                reads.append(piece)
            return piece

        views.append(View(decode, 0, values.dtype.name, start, piece.shape, piece.strides))
    return Tensor(name, name, values.dtype.name, values.shape, tuple(views))


def random_shape(rng, size):
    shape = []
    for _ in range(rng.integers(0, 4)):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0] or [3])))
        size //= shape[-1]
    return shape if size == 1 else [*shape, size]


def random_step(rng, tensor, values, sources):
    kind = rng.integers(0, 9) if values.ndim else 0
    axis = int(rng.integers(max(values.ndim, 1)))
    if kind <= 1:
        shape = random_shape(rng, values.size)
        return steps.reshape(tensor, shape), values.reshape(shape)
    if kind <= 3:
        order = rng.permutation(values.ndim).tolist()
        return steps.transpose(tensor, order), values.transpose(order)
    if kind == 4:
        axes = np.flatnonzero(rng.random(values.ndim) < 0.6).tolist()
        return steps.flip(tensor, axes), np.flip(values, axes)
    length = values.shape[axis]
    if kind == 5:
        start, stop = int(rng.integers(length // 2 + 1)), int(rng.integers(length // 2, length + 1))
        return steps.slice_axis(tensor, axis, start, stop), values.take(range(start, stop), axis)
    if kind == 6:
        count = next(n for n in (4, 3, 2, 1) if length % n == 0)
        order = rng.permutation(count).tolist()
        blocks = np.split(values, count, axis)
        expected = np.concatenate([blocks[block] for block in order], axis)
        return steps.take_blocks(tensor, axis, count, order), expected
    shape = grids.spliced(values.shape, axis, 2)
    if kind == 7:
        more = np.full(shape, rng.integers(2), values.dtype)
        other = steps.constant("c", tensor.dtype, shape, float(more.max(initial=0)))
    else:
        more = random_array(rng, shape, tensor.dtype)
        other = described(rng, f"more{len(sources)}", more)
        sources.append(other)
    return steps.concatenate([other, tensor], axis), np.concatenate([more, values], axis)


@pytest.mark.parametrize("piece_bytes", [48, 2 << 20])
def test_any_chain_equals_numpy_and_can_be_replayed(rng, monkeypatch, piece_bytes):
    monkeypatch.setattr(grids, "PIECE_BYTES", piece_bytes)
    for _ in range(400):
        shape = rng.choice([1, 2, 3, 4, 6], rng.integers(0, 4)).tolist()
        values = random_array(rng, shape, str(rng.choice(["float32", "int16", "bfloat16"])))
        sources = [tensor := described(rng, "w", values)]
        for _ in range(rng.integers(1, 6)):
            tensor, values = random_step(rng, tensor, values, sources)
        assert_same(ENGINE.read(tensor), values)
        entry = json.loads(json.dumps(steps.origin(tensor)))
        assert_same(ENGINE.read(steps.Replayer(sources).replay(entry)), values)


def test_steps_read_nothing_even_where_views_cannot_express_them(rng):
    values, reads = random_array(rng, (4, 6)), []
    tensor = steps.transpose(described(rng, "w", values, reads), (1, 0))
    tensor = steps.square(steps.transpose(steps.reshape(tensor, (4, 6)), (1, 0)), 0.5)
    tensor = steps.cast(steps.add(tensor, steps.constant("c", "float32", (6, 4), 1)), "float64")
    assert not reads
    squares = (values.T.reshape(4, 6).T.astype("float64") ** 2 - 0.5).astype("float32")
    assert_same(ENGINE.read(tensor), (squares + 1).astype("float64"))


def test_reordering_the_rows_after_a_flatten_stays_one_view(rng):
    values = random_array(rng, (24, 5))
    tensor = steps.reshape(stored("w", "float32", values.shape, values), (2, 3, 4, 5))
    tensor = steps.reshape(steps.transpose(tensor, (3, 2, 0, 1)), (5, -1))
    assert [view.storage is values for view in tensor.views] == [True]
    assert_same(ENGINE.read(tensor), values.reshape(6, 4, 5).T.reshape(5, 24))


@pytest.mark.parametrize(
    "step",
    [
        {"op": "transpose", "axes": [0, 0]},
        {"op": "reshape", "shape": [-1, 4]},
        {"op": "reshape", "shape": [-2, -3]},
        {"op": "slice", "axis": 0, "start": 1, "stop": 3},
        {"op": "flip", "axes": [2]},
        {"op": "take_blocks", "axis": 1, "count": 2, "order": [0]},
        {"op": "cast", "from": "int8", "to": "float16"},
        {"op": "slice"},
        {"op": "rotate"},
        "flip",
    ],
)
def test_a_step_that_does_not_fit_is_refused(step):
    replayer = steps.Replayer([stored("w", "float32", (2, 3), bytes(24))])
    with pytest.raises(ValueError, match=r"\[2, 3\]|malformed"):
        replayer.replay({"source_name": "w", "steps": [step]})
    with pytest.raises(LookupError, match="no tensor 'v'"):
        replayer.replay({"source_name": "v"})
