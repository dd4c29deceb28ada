"""Every cast, on every instruction set that this machine has."""

import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import binweights as bw
from binweights import steps
from binweights.dtypes import CASTABLE, FLOATS
from binweights.engine import Engine, Settings
from binweights.tensor import stored
from support import assert_same, need, numpy_dtype, read_by_manifest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
HALVES = ["float16", "bfloat16"]


@pytest.fixture
def engine(instruction_set):
    return Engine("test", Settings(instruction_set=instruction_set))


def cast(engine, values, dtype):
    return engine.read(steps.cast(stored("x", values.dtype.name, values.shape, values), dtype))


def every(dtype):
    size = numpy_dtype(dtype).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(numpy_dtype(dtype))


def without_overflow(values, dtype):
    return values[~np.isnan(values) & (np.isinf(values.astype(dtype)) == np.isinf(values))]


@pytest.mark.parametrize(("source", "target"), list(itertools.product(HALVES, FLOATS)))
def test_every_16_bit_float_converts_as_numpy_does(engine, source, target):
    wide = without_overflow(every(source).astype(np.float32), numpy_dtype(target))
    found = cast(engine, wide.astype(numpy_dtype(source)), target)
    assert_same(found, wide.astype(numpy_dtype(target)))


@pytest.mark.parametrize("target", HALVES)
def test_float32_rounds_as_numpy_does_around_every_tie(engine, target):
    tails = np.array([0, 1, 0x7FF, 0x800, 0xFFF], np.uint32)
    values = (np.arange(2**20, dtype=np.uint32)[:, None] << 12 | tails).ravel().view(np.float32)
    values = without_overflow(values, numpy_dtype(target))
    expected = values.astype(numpy_dtype(target))
    assert_same(cast(engine, values, target), expected)
    assert engine.flushed == {"x": np.count_nonzero((expected == 0) & (values != 0))}


@pytest.mark.parametrize("target", HALVES)
def test_float64_is_rounded_once(engine, target):
    """Just beside a tie, a detour through float32 would land on the tie and round to even."""
    grid = every(target)[: 2**15]
    grid = grid[np.isfinite(grid.astype(np.float32))]
    low, high = grid[:-1], grid[1:]
    ties = (low.astype(np.float64) + high.astype(np.float64)) / 2
    values = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = np.concatenate([low, np.where(low.view(np.uint16) % 2 == 0, low, high), high])
    assert_same(cast(engine, values, target), expected)
    assert_same(cast(engine, -values, target), -expected)


@pytest.mark.parametrize(("source", "target"), [("float64", "float32"), ("float32", "float64")])
def test_wide_floats_convert_as_numpy_does(engine, rng, source, target):
    values = (rng.standard_normal(100_003) * 10.0 ** rng.integers(-50, 38, 100_003)).astype(source)
    values = without_overflow(np.append(values, np.array([np.inf, -0.0], source)), target)
    assert_same(cast(engine, values, target), values.astype(target))
    flushed = np.count_nonzero((values.astype(target) == 0) & (values != 0))
    assert engine.flushed.get("x", 0) == flushed


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(FLOATS, 2)))
def test_nan_stays_nan_with_the_same_bits_on_every_instruction_set(engine, source, target):
    dtype = numpy_dtype(source)
    infinity = np.array([np.inf, -np.inf], dtype).view(f"u{dtype.itemsize}")
    payloads = (1 << np.arange(ml_dtypes.finfo(dtype).nmant)).astype(infinity.dtype)
    values = (infinity[:, None] | payloads).ravel().view(dtype)
    found = cast(engine, values, target)
    assert np.isnan(found).all()
    assert_same(found, cast(Engine("test"), values, target))


@pytest.mark.parametrize(
    ("source", "target", "least"),
    [
        ("float32", "float16", 65520.0),
        ("float64", "float16", 65520.0),
        ("bfloat16", "float16", 65536.0),
        ("float32", "bfloat16", 2.0**128 - 2.0**119),
        ("float64", "bfloat16", 2.0**128 - 2.0**119),
        ("float64", "float32", 2.0**128 - 2.0**103),
    ],
)
def test_overflow_starts_at_the_first_value_that_would_be_infinite(engine, source, target, least):
    values = np.zeros((5, 23), numpy_dtype(source))
    values[3, 17] = -least
    with pytest.raises(bw.CastError, match=r"'x' to .*element \[3, 17\] is -"):
        cast(engine, values, target)
    values.view(f"u{values.itemsize}")[3, 17] -= 1
    assert -np.inf < float(cast(engine, values, target)[3, 17]) <= -0.99 * least


def exactly(number, dtype):
    """`number` as `dtype`, or None where that would change it."""
    dtype = numpy_dtype(dtype)
    if dtype.name in FLOATS:
        value = np.array(float(number)).astype(dtype)
        return value if np.isfinite(value) and Fraction(float(value)) == number else None
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(int(number), dtype) if number % 1 == 0 and low <= number <= high else None


EXACT = [
    (source, target)
    for source, target in itertools.permutations(CASTABLE, 2)
    if target not in (FLOATS if source in FLOATS else HALVES)
]


@pytest.mark.parametrize(("source", "target"), EXACT)
def test_a_cast_with_an_integer_side_is_exact_or_refused(engine, rng, source, target):
    powers = [0, 1, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64]
    numbers = {sign * 2**p + step for p in powers for sign in (1, -1) for step in (-1, 0, 1)}
    for number in [*sorted(numbers), Fraction(1, 2), Fraction(-1, 2), Fraction(2049, 2)]:
        if (value := exactly(number, source)) is None:
            continue
        values = np.zeros(150, value.dtype)
        place = rng.integers(150)
        values[place] = value
        if (converted := exactly(number, target)) is None:
            with pytest.raises(bw.CastError, match=rf"element \[{place}\]"):
                cast(engine, values, target)
        else:
            expected = np.zeros(150, converted.dtype)
            expected[place] = converted
            assert_same(cast(engine, values, target), expected)


@pytest.mark.parametrize("source", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("target", ["int32", "int64", *FLOATS])
def test_every_narrow_integer_widens_as_numpy_does(engine, source, target):
    values = without_overflow(every(source), numpy_dtype(target))
    assert_same(cast(engine, values, target), values.astype(numpy_dtype(target)))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0.5])
def test_a_float_that_is_no_integer_points_to_quantisation(engine, value):
    with pytest.raises(bw.CastError, match="--quantize"):
        cast(engine, np.full(70, value, np.float32), "int32")


def test_a_float_dtype_leaves_other_tensors_alone(out):
    others = {
        "big": np.array([16777217, 2**31]),
        "mask": np.array([True, False]),
        "complex": np.array([1 + 2j]),
        "float8": every("float8_e4m3fn"),
    }
    bw.save({"w": np.array([0.1]), **others}, out, dtype=np.float32)
    assert_same(read_by_manifest(out), {"w": np.float32([0.1]), **others})


def test_the_callers_flush_to_zero_mode_does_not_reach_the_values(out):
    torch = need("torch")
    values = np.array([1e-40, -3e-42])
    expected = values.astype(np.float32)
    torch.set_flush_denormal(True)
    try:
        bw.save({"w": values}, out, dtype="float32")
    finally:
        torch.set_flush_denormal(False)
    assert_same(read_by_manifest(out)["w"], expected)
