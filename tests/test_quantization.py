"""The quantisers against gguf, TFLite and their definitions, and quantised files as sources."""

import itertools

import numpy as np
import pytest

import binweights as bw
from binweights import quantization, steps
from binweights.engine import Engine, Settings
from binweights.sources import Source, open_source
from binweights.tensor import Tensor
from support import (
    assert_same,
    code_blocks,
    flip_bit,
    manifest_of,
    need,
    random_array,
    write_h5,
)
from test_engine import random_engine, random_view

SCHEMES = list(quantization.SCHEMES)
KERNEL = {"w": "dense_kernel"}


def away(x):
    return np.sign(x) * np.floor(abs(x) + 0.5)


def defined(x, scheme, axes=()):
    """The stored values, the scales and the real values that `scheme` must give."""
    if scheme in ("q8_0", "q4_0"):
        gguf = need("gguf")
        kind = gguf.GGMLQuantizationType[scheme.upper()]
        with np.errstate(all="ignore"):
            blocks = gguf.quantize(np.ascontiguousarray(x), kind)
        return blocks, None, gguf.dequantize(blocks, kind)
    dtype = np.dtype("int16" if scheme == "fixed16" else "int8")
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    peak = abs(x).max(others, keepdims=True).astype("float64")
    if scheme == "int8":
        scales = np.maximum(peak, 5e-7) / 127
    else:
        fitting = (2.0**n for n in range(-126, 128) if away(peak / 2.0**n) <= np.iinfo(dtype).max)
        scales = np.full(peak.shape, next(fitting) if peak else 1.0)
    values, scales = away(x / scales).astype(dtype), scales.astype("float32")
    return values, scales, values * scales


def described(rng, source, x):
    """`x` in one or two views of any storage."""
    cut = int(rng.integers(0, len(x)))
    rest = (0,) * (x.ndim - 1)
    parts = [(x[:cut], 0), (x[cut:], cut)][not cut :]
    views = tuple(random_view(rng, source, part, (at, *rest)) for part, at in parts)
    return Tensor("w", "w", x.dtype.name, x.shape, views)


def written(engine, source, tensor):
    engine.write([tensor], source.spool, [source.spool.size])
    file, start = source.spool.append([], "data")
    return file._replace(size=start + tensor.nbytes).read(start, tensor.nbytes)


def in_memory(x):
    return open_source({"w": x}, {}).tensors[0]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_any_storage_tiling_and_threads_give_the_defined_bytes(rng, instruction_set, scheme):
    for _ in range(25):
        shape = [int(n) for n in rng.choice([1, 2, 3, 5, 17, 40], rng.integers(0, 3))]
        shape.append(int(rng.choice([32, 96, 544] if scheme[0] == "q" else [1, 3, 16, 37, 600])))
        x = random_array(rng, shape, rng.choice(["float32", "float32", "float16", "float64"]))
        axes = tuple(i for i in range(x.ndim) if scheme == "int8" and rng.random() < 0.5)
        values, scales, real = defined(x.astype("float32"), scheme, axes)
        engine = random_engine(rng, instruction_set)
        with Source("test") as source:
            tensor = quantization.quantize(described(rng, source, x), scheme, axes, chosen=True)
            assert written(engine, source, tensor) == values.tobytes()
        if scales is not None:
            assert_same(engine.read(engine.scales["w"]), scales)
        error = x.astype("float32") - real
        assert engine.losses["w"].largest_error == abs(error).max()
        if error.any():
            ratio = np.square(x, dtype="float64").sum() / np.square(error, dtype="float64").sum()
            assert engine.losses["w"].snr == pytest.approx(10 * np.log10(ratio), abs=1e-3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_ties_zeros_and_extreme_magnitudes(rng, instruction_set, scheme):
    x = (rng.integers(-254, 255, (400, 32)) / 2).astype("float32")
    x[:100, 3], x[:50, 9], x[50:100, 1] = 127, -127, -127
    x[100:150] = np.nextafter(x[:50], np.float32(0))
    x[100:150, 0] = 127
    x[150], x[151], x[152, 0] = 0, -0.0, -0.0
    x[152, 1:] = 0
    x[153], x[154] = abs(x[153]), -abs(x[154])
    x[200:] *= (10.0 ** rng.uniform(-46, 3, (200, 1))).astype("float32")
    for part in (x, x[:150], x[150:153], x[:9] * np.float32(1e-42)):
        engine = Engine("test", Settings(instruction_set=instruction_set))
        axes = (0,) if scheme == "int8" else ()
        tensor = quantization.quantize(in_memory(part), scheme, axes)
        with Source("test") as source:
            assert written(engine, source, tensor) == defined(part, scheme, axes)[0].tobytes()


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_signal_to_noise_ratio_does_not_depend_on_the_magnitude(rng, out, size):
    x = random_array(rng, (8, 64))
    loss = bw.save({"w": x * np.float32(size)}, out, quantize="fixed16").losses["w"]
    assert 75 < loss.snr < 95


def test_int8_equals_the_tflite_converter(rng, out):
    tf = need("tensorflow")
    litert = need("ai_edge_litert.interpreter")
    kernel = random_array(rng, (1, 1, 256, 32))
    kernel[0, 0, 0] = peaks = 5 + rng.random(32)
    kernel[0, 0, 1:200] = (rng.integers(-126, 126, (199, 32)) + 0.5) * peaks.astype("f4") / 127
    kernel[..., 0] = 0
    kernel[..., 1] *= 1e-8
    depthwise = random_array(rng, (5, 5, 32, 2))

    @tf.function(input_signature=[tf.TensorSpec((1, 8, 8, 256))], autograph=False)
    def model(x):
        return tf.nn.depthwise_conv2d(
            tf.nn.conv2d(x, kernel, 1, "SAME"), depthwise, [1] * 4, "SAME"
        )

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [model.get_concrete_function()], model
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    interpreter = litert.Interpreter(model_content=converter.convert())
    theirs = {tuple(d["shape"]): d for d in interpreter.get_tensor_details()}
    roles = {"k": "conv_kernel", "d": "depthwise_kernel"}
    bw.save({"k": kernel, "d": depthwise}, out, quantize="int8", role=roles)
    ours = bw.load(out)
    for held, values in (
        (ours["k"], ours["k"].values.transpose(3, 0, 1, 2)),
        (ours["d"], ours["d"].values.reshape(1, 5, 5, 64)),
    ):
        details = theirs[values.shape]
        assert_same(values, interpreter.get_tensor(details["index"]))
        assert_same(held.scales.ravel(), details["quantization_parameters"]["scales"])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_large_transposed_tensors_among_plain_ones(rng, tmp_path, out, scheme):
    tensors = {"a": np.arange(5), "w": random_array(rng, (1056, 4128)), "z": np.ones(3, "f4")}
    source = write_h5(tmp_path / "in.h5", tensors)
    for order, channel in (((0, 1), 1), ((1, 0), 0)):
        bw.convert(source, out, quantize=scheme, role=KERNEL, transpose={"w": order})
        found = bw.load(out)
        axes = (channel,) if scheme == "int8" else ()
        assert_same(found["w"].values, defined(tensors["w"].transpose(order), scheme, axes)[0])
        assert_same(found["a"], tensors["a"])
        assert_same(found["z"], tensors["z"])


def test_more_channels_than_a_thread_keeps_at_once(rng, out):
    x = random_array(rng, (300_000, 2))
    for array in (x, np.asfortranarray(x)):
        bw.save({"w": array}, out, quantize="int8", role={"w": "embedding"})
        assert_same(bw.load(out)["w"].scales, defined(x, "int8", (0,))[1])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("value", [np.nan, -np.inf, 3e38])
def test_a_value_that_cannot_be_quantised_is_named(rng, out, scheme, value):
    x = random_array(rng, (64, 96))
    x[37, 70] = value
    with pytest.raises(bw.CastError, match=rf"'w' to {scheme}: element \[70, 37\] of the transp"):
        bw.save({"w": x}, out, quantize=scheme, role=KERNEL, transpose={"w": (1, 0)})
    assert not out.exists()


@pytest.mark.parametrize(("scheme", "limit"), [("q8_0", 65520 * 127), ("q4_0", 65520 * 8)])
def test_a_block_scale_never_overflows_float16(out, scheme, limit):
    x = np.ones((2, 32), "float32")
    x[1, 5] = np.nextafter(np.float32(limit), np.float32(0))
    bw.save({"w": x}, out, quantize=scheme)
    assert np.isfinite(bw.load(out)["w"].dequantize()).all()
    x[1, 5] = limit
    with pytest.raises(bw.CastError, match=r"\[1, 5\] is .* too large"):
        bw.save({"w": x}, out, quantize=scheme)


def test_a_float64_beyond_float32_is_named(out):
    x = np.ones((3, 5), order="F")
    x[1, 3] = 1e300
    with pytest.raises(bw.CastError, match=r"\[1, 3\] is 1e\+300"):
        bw.save({"w": x}, out, quantize="fixed8")


def test_what_stays_as_it_is_and_why(rng):
    def reason(shape, scheme="q8_0", dtype="float32", **fields):
        tensor = in_memory(random_array(rng, shape, dtype))._replace(**fields)
        result = quantization.quantize(tensor, scheme)
        return result if isinstance(result, str) else result.quantization.axes

    assert reason((2, 32)) == ()
    assert reason((2, 32), dtype="int32") == "not a float"
    assert reason((0, 32)) == "empty"
    assert reason((1, 32)) == reason((2, 32), role="gru_bias") == "not a kernel or embedding"
    assert "multiple of 32" in reason((32, 3))
    assert "--role" in reason((2, 32), "int8")
    assert reason((3, 3, 4, 2), "int8", role="conv_transpose_kernel") == (2,)
    assert reason((4, 2), "int8", role="dense_kernel", axes=("out", "in")) == (0,)


@pytest.fixture(params=SCHEMES)
def packed(request, rng, tmp_path):
    """A quantised file, and what its tensor `w` holds."""
    x = random_array(rng, (64, 96))
    path = tmp_path / "packed.bin"
    bw.save({"w": x, "b": x[0]}, path, quantize=request.param, role=KERNEL)
    return path, *defined(x, request.param, (1,) if request.param == "int8" else ())


def test_load_and_open_give_scales_and_real_values(packed):
    path, values, scales, real = packed
    with bw.open(path) as weights:
        assert_same(weights["w"], real)
        assert weights.quantized("b") is None
        both = weights.quantized("w"), bw.load(path)["w"]
    for held in both:
        assert not isinstance(held, np.ndarray)
        assert held.scheme == manifest_of(path)["tensors"][0]["quantization"]["scheme"]
        assert_same(held.values, values)
        assert_same(held.dequantize(), real)
        assert_same(np.asarray(held), real)
        if scales is None:
            assert_same(held.scales, values.reshape(64, 3, -1)[..., :2].copy().view("f2")[..., 0])
        else:
            assert_same(held.scales, scales)
    assert_same(bw.load(path, dequantize=True)["w"], real)


def test_converting_again_copies_the_bytes(packed, out):
    scheme = bw.load(packed[0])["w"].scheme
    for options in ({}, {"quantize": scheme}):
        bw.convert(packed[0], out, **options)
        assert out.read_bytes() == packed[0].read_bytes()
        assert bw.verify(out, packed[0]).ok


def test_further_steps_act_on_the_real_values(packed, out):
    path, _, scales, real = packed
    bw.convert(path, out, transpose={"w": (1, 0)})
    assert isinstance(bw.load(out)["w"], np.ndarray) == (scales is None)
    assert_same(np.asarray(bw.load(out)["w"]), real.T)
    assert bw.verify(out, path).ok
    bw.convert(path, out, dtype="float16")
    assert_same(bw.load(out)["w"], real.astype("float16"))
    assert bw.verify(out, path).ok
    bw.convert(path, out, quantize="q4_0", transpose={"w": (1, 0)})
    assert_same(bw.load(out)["w"].values, defined(real.T, "q4_0")[0])
    assert bw.verify(out, path).ok
    bw.save(bw.load(path), out)
    assert_same(np.asarray(bw.load(out)["w"]), real)
    with pytest.raises(bw.BinweightsError):
        bw.convert(path, out, dtype="int32")


def test_every_view_step_works_on_dequantised_values(rng, packed, instruction_set):
    path, _, _, real = packed
    with open_source(path, {}) as source:
        tensor = steps.slice_axis(quantization.dequantize(source.tensors[0]), 1, 7, 77)
        tensor = steps.flip(steps.reshape(tensor, (8, 8, 70)), (0, 2))
        expected = np.flip(real[:, 7:77].reshape(8, 8, 70), (0, 2))
        for order in itertools.permutations(range(3)):
            found = random_engine(rng, instruction_set).read(steps.transpose(tensor, order))
            assert_same(found, expected.transpose(order))


def test_a_step_that_skips_dequantize_is_refused(packed):
    with open_source(packed[0], {}) as source, pytest.raises(ValueError, match="while it was q"):
        Engine("test").checksums([steps.transpose(source.tensors[0], (1, 0))])


def test_damage_to_values_or_scales_is_found(packed):
    path = packed[0]
    manifest = manifest_of(path)
    for entry in (manifest["tensors"][0], *manifest["attachments"]):
        flip_bit(path, entry["offset"])
        with pytest.raises(bw.SourceError, match="checksum"), bw.open(path) as weights:
            weights["w"]
        with pytest.raises(bw.SourceError, match="checksum"):
            bw.load(path)
        flip_bit(path, entry["offset"])


def test_a_generator_is_quantised_as_a_dict_is(rng, tmp_path, out):
    tensors = {f"w{i}": random_array(rng, (4, 32)) * (i + 1) for i in range(3)}
    bw.save(tensors, tmp_path / "dict.bin", quantize="fixed8")
    bw.save(iter(tensors.items()), out, quantize="fixed8")
    assert out.read_bytes() == (tmp_path / "dict.bin").read_bytes()


@pytest.mark.parametrize(("peak", "bits"), [(0.99, 7), (0.997, 6), (1, 6), (200, -1), (0, 0)])
def test_the_manifest_gives_the_fraction_bits(out, peak, bits):
    bw.save({"w": np.full((2, 2), peak, "float32")}, out, quantize="fixed8")
    assert manifest_of(out)["tensors"][0]["quantization"]["fraction_bits"] == bits


def test_factors_follow_their_channels_through_later_steps(rng, instruction_set):
    for _ in range(60):
        x = random_array(rng, rng.choice([1, 2, 3, 19, 34], 3), rng.choice(["float32", "float16"]))
        axes = tuple(axis for axis in range(3) if rng.random() < 0.5)
        factors = random_array(rng, [n if i in axes else 1 for i, n in enumerate(x.shape)])
        order = tuple(map(int, rng.permutation(3)))
        with Source("test") as source:
            tensor = quantization.multiply(described(rng, source, x), in_memory(factors), axes)
            tensor = steps.transpose(steps.flip(tensor, [1]), order)
            found = random_engine(rng, instruction_set).read(tensor)
        assert_same(found, np.flip(x * factors, 1).transpose(order).astype(x.dtype))


def test_factors_on_broadcast_values_and_their_overflow():
    x = np.broadcast_to(np.float32([1, 2, 1e30]), (2, 3))
    tensor = quantization.multiply(in_memory(x), in_memory(np.float32([2, 3])), [0])
    assert_same(Engine("test").read(tensor), x * np.float32([[2], [3]]))
    tensor = quantization.multiply(tensor, in_memory(np.float32([1, 1e30])), [0])
    with pytest.raises(bw.CastError, match=r"\[1, 2\] overflows"):
        Engine("test").read(tensor)


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = code_blocks("docs/quantisation.md", "python") + code_blocks(
        "docs/checking.md", "python"
    )
    assert examples
    for example in examples:
        exec(example, {})
