"""diff, verify and statistics, against NumPy and against files that are wrong on purpose."""

import json

import numpy as np
import pytest

import binweights as bw
from binweights import comparison
from binweights.dtypes import ITEM_SIZE
from binweights.engine import Engine
from binweights.sources import Source, open_source
from binweights.statistics import histograms, statistics
from binweights.tensor import Tensor
from support import flip_bit, manifest_of, numpy_dtype, random_array, write_checkpoint, write_h5
from test_engine import random_engine, random_shape, random_view

NUMBERS = ["float32", "float32", "float64", "float16", "int16", "int32", "int64", "uint64", "bool"]


def described(rng, source, x):
    return Tensor("w", "w", x.dtype.name, x.shape, (random_view(rng, source, x, (0,) * x.ndim),))


def only(a, b, **options):
    (found,) = bw.diff({"w": np.asarray(a)}, {"w": np.asarray(b)}, **options).tensors
    return found


def test_differences_equal_numpys_for_any_two_storages(rng, instruction_set):
    for _ in range(120):
        shape = random_shape(rng)
        x = np.asarray(rng.integers(0, 50, shape) / 4)
        y = np.asarray(x + (rng.random(shape) < 0.3) * rng.random(shape))
        x, y = x.astype(rng.choice(NUMBERS)), y.astype(rng.choice(NUMBERS))
        with Source("test") as source:
            pair = described(rng, source, x), described(rng, source, y)
            found, again = comparison.compare(
                random_engine(rng, instruction_set), [pair, pair], 2**-6, 0.125
            )
        x, y = x.astype("float64").ravel(), y.astype("float64").ravel()
        error, size = abs(x - y), np.maximum(x, y)
        relative = error[size > 0] / size[size > 0]
        assert found.beyond == again.beyond == (error > 0.125 + y / 64).sum()
        assert found.largest_error == pytest.approx(error.max())
        assert found.largest_relative_error == pytest.approx(relative.max(initial=0))
        mean = relative.sum() / max(relative.size, 1)
        assert found.mean_relative_error == pytest.approx(mean, rel=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_nan_never_agrees_and_infinity_only_with_itself(dtype):
    for a, b in [(np.nan, np.nan), (np.nan, 1), (0, np.nan), (np.inf, -np.inf), (1, np.inf)]:
        found = only(np.array([1, a], dtype), np.array([1, b], dtype), rtol=1e300, atol=1e300)
        assert (found.ok, found.invalid) == (False, 1)
        assert np.isnan(found.largest_error)
    assert only(np.array([np.inf, -0.0], dtype), np.array([np.inf, 0], dtype)).ok


def test_the_smallest_and_largest_differences_count():
    assert not only([2**62], [2**62 + 1]).ok
    assert not only([2**62 + 1], [2.0**62]).ok
    assert not only([0], [np.nan]).ok
    assert only(np.int64([-1]), np.uint64([2**64 - 1])).largest_error == 2.0**64
    assert not only(np.float32([0.1]), [0.1]).ok
    assert not only(np.float32([1e-45]), np.float32([0])).ok
    assert only(np.float32([3e38]), np.float32([-3e38])).mean_relative_error == 2
    assert only([1 + 2j], [1 + 5j]).largest_error == 3


def test_diff_lists_what_differs_worst_first(rng, tmp_path, cli):
    x = random_array(rng, (6, 4))
    a = {"same": x, "near": x, "far": x, "nan": x, "shape": x, "kind": x, "gone": x, "none": x[:0]}
    b = a | {
        "near": x * 1.001,
        "far": -x,
        "nan": x * np.nan,
        "shape": x.T,
        "kind": x + 0j,
        "new": x,
    }
    del b["gone"]
    first, second = write_h5(tmp_path / "a.h5", a), tmp_path / "b.bin"
    bw.save(b, second)
    result = bw.diff(first, second)
    assert (result.only_in_a, result.only_in_b) == (["gone"], ["new"])
    assert sorted(m.name for m in result.mismatches) == ["kind", "shape"]
    assert [t.name for t in result.tensors if not t.ok] == ["nan", "far", "near"]
    printed = cli("diff", first, second)
    assert printed.status == 1
    assert "differ in 7 of 9 tensors" in printed.out
    assert printed.out.index("24 NaN") < printed.out.index("far") < printed.out.index("near")
    with pytest.raises(TypeError, match=r"\.ok"):
        bool(result)


def test_the_exit_status_of_diff(rng, tmp_path, out, cli):
    source = write_h5(tmp_path / "a.h5", {"w": random_array(rng, (8, 32))})
    bw.convert(source, out)
    assert cli("diff", source, out).status == 0
    bw.convert(source, out, quantize="q8_0")
    assert cli("diff", source, out).status == 1
    assert cli("diff", source, out, "--atol", "0.02").status == 0
    assert cli("diff", source, out, "--rtol", "nan").status == 2
    assert cli("diff", source, tmp_path / "absent").status == 2
    flip_bit(out, 100)
    printed = cli("diff", source, out, "--atol", "1e9")
    assert (printed.status, "out.bin: 'w' fails its checksum" in printed.err) == (2, True)


def test_a_path_or_name_cannot_forge_a_line(tmp_path):
    path = tmp_path / "a\nforged.bin"
    bw.save({"w\nforged": np.ones(2)}, path)
    for result in (bw.verify(path), bw.diff(path, {"v": np.ones(2)})):
        assert "\\nforged" in str(result)
        assert "\nforged" not in str(result)


def test_mean_relative_error():
    assert bw.mean_relative_error([0, 1, 2, -1], [0, 1, 4, 1]) == pytest.approx(2.5 / 3)
    assert bw.mean_relative_error(np.zeros(3), np.zeros(3)) == 0
    assert bw.mean_relative_error(1.0, 2.0) == 0.5
    assert np.isnan(bw.mean_relative_error([1, np.nan], [1, np.nan]))
    with pytest.raises(bw.OptionError, match=r"\[3\] with float64 \[3, 1\]"):
        bw.mean_relative_error(np.ones(3), np.ones((3, 1)))


@pytest.fixture
def converted(rng, tmp_path, out):
    tensors = {"b": random_array(rng, (32,)), "w": random_array(rng, (4, 32))}
    source = write_h5(tmp_path / "in.h5", tensors)
    bw.convert(source, out, quantize="fixed8", dtype="float16", transpose={"w": (1, 0)})
    return source, tensors


def test_verify_finds_a_flipped_bit_anywhere(converted, out, cli):
    assert cli("verify", out, "--against", converted[0]).status == 0
    for offset in range(8, out.stat().st_size):
        flip_bit(out, offset, offset % 8)
        assert not bw.verify(out), offset
        flip_bit(out, offset, offset % 8)
    flip_bit(out, manifest_of(out)["tensors"][1]["offset"])
    printed = cli("verify", out)
    assert (printed.status, "'w' is damaged" in printed.out) == (1, True)
    assert cli("verify", converted[0]).status == 2
    assert "--against" in cli("verify", out, "--run").err


def test_verify_finds_a_manifest_that_is_wrong(converted, out):
    path, good = out.with_suffix(".manifest.json"), manifest_of(out)

    def problem(text):
        path.write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
        return "\n".join(bw.verify(out, converted[0]).problems)

    def with_entry(**changes):
        return good | {"tensors": [good["tensors"][0], good["tensors"][1] | changes]}

    assert not problem("\ufeff" + json.dumps(good, indent=1).replace("\n", "\r\n"))
    assert "another .bin" in problem(good | {"id": "0" * 16})
    for text in ("", "{", "[" * 100_000):
        assert "not JSON" in problem(text)
    assert "not a binweights manifest" in problem("[]")
    assert "not a list" in problem(good | {"tensors": [1]})
    assert "lists 0 attachments" in problem(good | {"attachments": []})
    for key in ("version", "alignment", "metadata"):
        assert key in problem(good | {key: 7})
    for key in ("name", "dtype", "shape", "offset", "nbytes", "crc32c", "scales"):
        assert f"the {key} 7" in problem(with_entry(**{key: 7}))
    for quantization in ({"scheme": "q4_0"}, {"scheme": "fixed8", "fraction_bits": 99}, 7):
        assert "quantization" in problem(with_entry(quantization=quantization))
    assert "the source gives" in problem(with_entry(steps=[]))
    for steps in (7, [7], [{"op": "quantize"}], [{"op": "quantize", "scheme": "x", "axes": []}]):
        assert "cannot be made again" in problem(with_entry(steps=steps))
    path.unlink()
    assert "no such file" in bw.verify(out).problems[0]


def test_verify_finds_another_source(converted, out):
    tensors = converted[1]

    def problems(**changes):
        return "\n".join(bw.verify(out, tensors | changes).problems)

    assert not problems()
    assert "'b' differs" in problems(b=tensors["b"][::-1])
    assert "'w' differs" in problems(w=tensors["w"] * 2)  # Only the scale changes.
    assert "the source gives" in problems(b=tensors["b"][1:])
    assert "is nan" in problems(w=tensors["w"] * np.nan)
    assert "no tensor 'w'" in bw.verify(out, {"b": tensors["b"]}).problems[0]


def test_verify_reads_the_source_as_the_conversion_did(tmp_path, out):
    tensors = {"w": np.float32([1]), "w/ExponentialMovingAverage": np.float32([2])}
    prefix = write_checkpoint(tmp_path / "model", tensors)
    bw.convert(prefix, out, ema=True)
    assert bw.verify(out, prefix)
    assert bw.verify(out, prefix, ema=None)
    assert bw.verify(out, config=None)


def test_statistics_and_histograms_equal_numpys(rng, instruction_set):
    for _ in range(100):
        x = random_array(rng, random_shape(rng), rng.choice(NUMBERS))
        if x.dtype.kind == "f":
            x += rng.choice([0, 1000])
            for odd in (0, np.nan, np.inf, -np.inf):
                x[rng.random(x.shape) < 0.05] = odd
        engine = random_engine(rng, instruction_set)
        with Source("test") as source:
            tensors = [described(rng, source, x)]
            (found,) = statistics(engine, tensors)
            (histogram,) = histograms(engine, tensors, [found], 16)
        finite = x[np.isfinite(x)].astype("float64")
        assert found[4:] == ((x == 0).sum(), np.isnan(x).sum(), np.isinf(x).sum())
        assert sum(histogram.counts) == finite.size
        if not finite.size:
            assert found[:4] == (None,) * 4
            continue
        assert found[:2] == (finite.min(), finite.max())
        assert found[2:4] == pytest.approx((finite.mean(), finite.std()), rel=1e-9, abs=1e-12)
        expected = np.histogram(finite, 16, histogram[:2])[0]
        edges = np.linspace(*histogram[:2], 17)[1:-1]
        assert abs(histogram.counts - expected).sum() <= 2 * np.isin(finite, edges).sum()


@pytest.mark.parametrize("dtype", ITEM_SIZE)
def test_every_dtype_has_statistics_and_compares(dtype):
    x = np.array([1, 1, 1, 1]).astype(numpy_dtype(dtype))
    with open_source({"w": x}, {}) as source:
        (found,) = statistics(Engine("test"), source.tensors)
    assert (found.max, found.mean) == (1, 0.5 if "complex" in dtype else 1)
    wide = np.array([1, 1, 1, 3], "complex128" if "complex" in dtype else "float64")
    assert only(x, wide).largest_error == 2


def test_statistics_of_a_quantised_tensor_are_of_its_real_values(out):
    bw.save({"w": np.float32([[0.5, -0.25], [0, 0.75]])}, out, quantize="fixed8")
    with open_source(out, {}) as source:
        assert statistics(Engine("test"), source.tensors)[0][:3] == (-0.25, 0.75, 0.25)
