"""Shapes, strides, permutations and tile edges, against NumPy, with tiles made tiny."""

import itertools

import numpy as np
import pytest

import binweights as bw
from binweights import _core, steps
from binweights.atomic import Outputs
from binweights.dtypes import FLOATS
from binweights.engine import Engine, Settings
from binweights.sources import Source
from binweights.tensor import Tensor, View, stored
from support import assert_same, flip_bit, numpy_dtype, random_array, read_by_manifest

DTYPES = ["uint8", "int16", "float16", "float32", "float64", "int64", "complex64", "complex128"]
LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 64, 65, 130]


def random_shape(rng):
    while True:
        shape = tuple(int(n) for n in rng.choice(LENGTHS, rng.integers(0, 6)))
        if np.prod(shape) < 40_000:
            return shape


def random_engine(rng, instruction_set):
    sizes = tuple(int(2 ** rng.uniform(low, 18)) for low in (9, 7, 6))
    return Engine("test", Settings(int(rng.integers(1, 5)), None, instruction_set, sizes))


def random_view(rng, source, values, start):
    """`values`, kept in any order of axes, direction, byte order and kind of storage."""
    order = rng.permutation(values.ndim)
    flips = tuple(slice(None, None, rng.choice([1, 1, 1, -1])) for _ in order)
    big_endian = bool(rng.random() < 0.3)
    spread = 2 if rng.random() < 0.15 else 1
    dtype = values.dtype.newbyteorder(">" if big_endian else "<")
    block = np.zeros((*(values.shape[axis] for axis in order), spread), dtype)
    array = block[..., 0].transpose(np.argsort(order))[(*flips, ...)]
    array[...] = values
    offset = array.ctypes.data - block.ctypes.data
    data = block.tobytes()
    checksum = None
    kind = rng.choice(["file", "memory", "decoded"])
    if kind == "file":
        source.spool.append([b"odd"], "data")
        storage, base = source.spool.append([data], "data")
        offset += base
        checksum = (base, len(data), _core.crc32c(data))
    else:
        storage = data if kind == "memory" else lambda: data
    name = values.dtype.name
    return View(storage, offset, name, start, values.shape, array.strides, big_endian, checksum)


def random_tensor(rng, source, values):
    edges = [
        sorted({0, n, *rng.integers(0, n, rng.choice([0, 0, 0, 1])).tolist()}) for n in values.shape
    ]
    views = tuple(
        random_view(rng, source, values[(*(slice(*e) for e in box), ...)], tuple(e[0] for e in box))
        for box in itertools.product(*map(itertools.pairwise, edges))
    )
    return Tensor("x", "x", values.dtype.name, values.shape, views)


@pytest.mark.parametrize("batch", range(8))
def test_any_storage_and_permutation_gives_numpys_bytes(rng, out, instruction_set, batch):
    for _ in range(25):
        engine = random_engine(rng, instruction_set)
        with Source("test") as source, Outputs() as outputs:
            tensors, expected = [], []
            for _ in range(3):
                values = random_array(rng, random_shape(rng), rng.choice(DTYPES))
                order = tuple(rng.permutation(values.ndim).tolist())
                tensor = steps.transpose(random_tensor(rng, source, values), order)
                if tensor.dtype in FLOATS:
                    tensor = steps.cast(tensor, str(rng.choice(["float16", "float32", "float64"])))
                tensors.append(tensor)
                expected.append(values.transpose(order).astype(tensor.dtype))
                assert_same(engine.read(tensor), expected[-1])
            offsets = list(itertools.accumulate((t.nbytes + 5 for t in tensors[:-1]), initial=0))
            output = outputs.create(out)
            crcs = engine.write(tensors, output, offsets)
            with open(output.fd, "rb", closefd=False) as file:
                same = file.read() == bytes(5).join(values.tobytes() for values in expected)
            assert same
            assert crcs == [_core.crc32c(values.tobytes()) for values in expected]


def test_a_wrong_stored_checksum_is_found_however_the_tensor_is_cut(rng, instruction_set):
    checked = 0
    while checked < 40:
        with Source("test") as source:
            tensor = random_tensor(rng, source, random_array(rng, random_shape(rng)))
            view = tensor.views[0]
            if view.checksum:
                wrong = view._replace(checksum=(*view.checksum[:2], view.checksum[2] ^ 1))
                tensor = tensor._replace(views=(wrong, *tensor.views[1:]))
                tensor = steps.transpose(tensor, tuple(rng.permutation(len(tensor.shape)).tolist()))
                with pytest.raises(bw.SourceError, match="'x' fails its checksum"):
                    random_engine(rng, instruction_set).read(tensor)
                checked += 1


def test_an_overflow_is_located_however_the_tensor_is_cut(rng, instruction_set):
    for _ in range(40):
        values = random_array(rng, (*random_shape(rng)[:3], 3))
        index = [int(rng.integers(n)) for n in values.shape]
        values[tuple(index)] = 146335
        with Source("test") as source, pytest.raises(bw.CastError) as error:
            random_engine(rng, instruction_set).read(
                steps.cast(random_tensor(rng, source, values), "float16")
            )
        assert f"element {index} is 146335.0" in str(error.value)


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((3, 1_000_003), (1, 0)),
        ((700_001, 2), (1, 0)),
        ((2053, 1031), (1, 0)),
        ((3, 3, 257, 509), (3, 2, 0, 1)),
        ((7, 7, 67, 301), (3, 0, 1, 2)),
        ((100_003, 3, 3), (0, 2, 1)),
        ((601, 499, 3), (1, 0, 2)),
        ((3, 200_003, 5), (2, 0, 1)),
        ((150_001, 3, 7), (2, 1, 0)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_large_shapes_give_the_same_file_on_any_thread_count(rng, tmp_path, shape, order, dtype):
    values = random_array(rng, shape)
    bw.save({"w": values}, tmp_path / "in.bin")
    files = [tmp_path / f"{threads}.bin" for threads in (1, 5)]
    for path in files:
        options = {"dtype": dtype, "transpose": {"w": order}, "threads": int(path.stem)}
        bw.convert(tmp_path / "in.bin", path, **options)
    assert_same(read_by_manifest(files[0])["w"], values.transpose(order).astype(numpy_dtype(dtype)))
    assert len({path.read_bytes() for path in files}) == 1


@pytest.mark.parametrize("threads", [2, 4, 16])
def test_an_overflow_in_a_tile_that_threads_share_is_located(tmp_path, out, threads):
    values = np.zeros((4099, 2053), np.float32)
    values[3001, 1999] = 1e6
    bw.save({"w": values}, tmp_path / "in.bin")
    options = {"dtype": "float16", "transpose": {"w": (1, 0)}, "threads": threads}
    with pytest.raises(bw.CastError, match=r"element \[1999, 3001\] of the transposed"):
        bw.convert(tmp_path / "in.bin", out, **options)


def test_a_generator_may_reuse_one_buffer_for_small_and_large_arrays(rng, out):
    buffer = np.empty(2000, np.int32)
    sizes = [*[3] * 600, 1024, 1025, *rng.integers(1, 2000, 50), 7]

    def arrays():
        for number, size in enumerate(sizes):
            buffer[:] = number
            yield str(number), buffer[:size]

    bw.save(arrays(), out)
    found = [values.tolist() for values in bw.load(out).values()]
    assert found == [[number] * size for number, size in enumerate(sizes)]


def test_damage_that_looks_like_an_overflow_is_reported_as_damage(tmp_path, out):
    bw.save({"w": np.full(8, 0.5, np.float32)}, tmp_path / "in.bin")
    flip_bit(tmp_path / "in.bin", 64 + 3, 6)
    with pytest.raises(bw.SourceError, match="fails its checksum"):
        bw.convert(tmp_path / "in.bin", out, dtype="float16")


def test_a_description_that_reaches_past_its_buffer_or_leaves_a_hole_is_refused():
    with pytest.raises(ValueError, match="outside its buffer"):
        Engine("test").read(stored("x", "float32", (5,), bytes(19)))
    with pytest.raises(ValueError, match="do not fill"):
        Engine("test").read(stored("x", "float32", (4,), bytes(20))._replace(shape=(5,)))


def test_crc32c_matches_its_definition_at_every_length_and_alignment(rng):
    assert _core.crc32c(b"123456789") == 0xE3069283
    data = rng.bytes(40_000)
    for start in (0, 3):
        state = 0xFFFFFFFF
        for end in range(start, len(data)):
            if end < 1500 or end % 997 == 0:
                assert _core.crc32c(memoryview(data)[start:end]) == state ^ 0xFFFFFFFF
            state ^= data[end]
            for _ in range(8):
                state = state >> 1 ^ 0x82F63B78 * (state & 1)
