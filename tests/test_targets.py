"""What we write for others is loaded by them, and compared in dtype, shape and bits."""

import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

import binweights as bw
from consumers import DST, FOREIGN, READ, contents
from support import (
    assert_same,
    code_blocks,
    follow,
    need,
    numpy_dtype,
    random_array,
    write_checkpoint,
    write_h5,
)

SIGNED = ["float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64"]
PLAIN = [*SIGNED, "uint8", "uint16", "uint32", "uint64", "bool"]
HOLDS = {
    "raw": [*PLAIN, "complex64", "complex128", "float8_e5m2"],
    "safetensors": [*PLAIN, "complex64"],
    "gguf": SIGNED,
    "mindspore": PLAIN,
    "tensorflow": [*PLAIN, "complex64", "complex128"],
}
each_target = pytest.mark.parametrize("to", FOREIGN)


def round_trip(tensors, folder, to, **options):
    bw.convert(tensors, folder / DST[to], to=to, **options)
    return READ[to](folder / DST[to])


@each_target
def test_the_consumer_loads_every_dtype_and_shape(tmp_path, rng, to):
    tensors = {
        f'{dtype}/"模型" {len(shape)}': random_array(rng, shape, dtype)
        for dtype in HOLDS[to]
        for shape in [(), (3,), (0, 3), (5, 1, 5), (3, 3, 2, 7)]
        if (to, dtype, shape) != ("gguf", "bfloat16", ())
    }
    found = round_trip(tensors, tmp_path, to)
    if to == "raw":
        tensors = {name: np.atleast_1d(values) for name, values in tensors.items()}
    assert_same(found, tensors)


@each_target
def test_the_recipe_applies_from_the_command_line(tmp_path, rng, cli, to):
    kernel, bias = random_array(rng, (1500, 1500)), random_array(rng, (7,))
    src = write_h5(tmp_path / "in.h5", {"bias": bias, "kernel": kernel, "other": bias})
    options = ["--dtype", "float16", "--transpose", "kernel=1,0", "--exclude", "other"]
    assert cli("convert", src, tmp_path / DST[to], "--to", to, *options).status == 0
    found = {name.lstrip("/"): values for name, values in READ[to](tmp_path / DST[to]).items()}
    assert_same(found, {"bias": bias.astype("f2"), "kernel": kernel.T.astype("f2")})


@each_target
def test_a_generator_that_reuses_its_buffer_gives_the_same_files(tmp_path, rng, to):
    tensors = {name: random_array(rng, (5, 3)) for name in "cab"}

    def generate():
        buffer = np.empty((5, 3), np.float32)
        for name, values in tensors.items():
            buffer[:] = values
            yield name, buffer

    for folder, src in ((tmp_path / "whole", tensors), (tmp_path / "streamed", generate())):
        folder.mkdir()
        assert_same(round_trip(src, folder, to), tensors)
    assert contents(tmp_path / "whole") == contents(tmp_path / "streamed")


@each_target
def test_thousands_of_tensors(tmp_path, rng, to):
    """Enough for several blocks in TensorFlow's index."""
    values = random_array(rng, (4000, 2))
    tensors = {f"{'encoder/' * 7}{i}": row for i, row in enumerate(values)}
    assert_same(round_trip(tensors, tmp_path, to), tensors)


@each_target
def test_a_tensor_over_2_gib(tmp_path, rng, to):
    # Each row is the one before, moved on by one value: all differ, and together take no memory.
    values = random_array(rng, (32_800 + 65_535,), "int8")
    large = np.lib.stride_tricks.sliding_window_view(values, 65_536)
    assert large.nbytes > 2**31
    try:
        found = round_trip({"a": large, "b": values}, tmp_path, to)
        assert_same(found["b"], values)
        assert (found["a"].dtype, found["a"].shape) == (large.dtype, large.shape)
        assert all(map(np.array_equal, found["a"], large))
    finally:
        shutil.rmtree(tmp_path)


def test_no_target_imports_its_framework_or_numpy(tmp_path, rng):
    bw.save({"w": random_array(rng, (2, 3))}, tmp_path / "in.bin")
    script = f"""
import sys, binweights
for to, dst in {DST}.items():
    binweights.convert("in.bin", dst, to=to)
print(sorted(set(sys.modules) & {{"numpy", *{FOREIGN}}}))"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert ran.stdout == b"[]\n", ran.stderr


@pytest.mark.parametrize(
    ("to", "name", "shape", "dtype", "cause"),
    [
        ("safetensors", "w", (2,), "complex128", "no dtype complex128"),
        ("safetensors", "w", (2,), "float4_e2m1fn", "no dtype float4_e2m1fn"),
        ("safetensors", "__metadata__", (2,), "float32", "reserves this name"),
        ("gguf", "w", (2,), "uint8", "no dtype uint8. Make it int16"),
        ("gguf", "w", (2,), "bool", "no dtype bool"),
        ("gguf", "é" * 32, (2,), "float32", "64 bytes"),
        ("gguf", "w", (1, 2, 1, 2, 1), "float32", "4 axes"),
        ("gguf", "w", (), "bfloat16", "bfloat16 scalar"),
        ("mindspore", "w", (2,), "complex64", "no dtype complex64"),
        ("mindspore", "w", (2,), "int4", "no dtype int4"),
        ("mindspore", "w", (0,), "float32", "as a scalar"),
        ("tensorflow", "w", (2,), "float8_e8m0fnu", "no dtype float8_e8m0fnu"),
        ("tensorflow", "_CHECKPOINTABLE_OBJECT_GRAPH", (2,), "int8", "reserves this name"),
        ("raw", "two\nlines", (2,), "float32", "line break"),
    ],
)
@pytest.mark.parametrize("given", [dict, iter])
def test_what_a_target_cannot_hold_is_refused(tmp_path, given, to, name, shape, dtype, cause):
    pairs = [("fine", np.ones(3, np.float32)), (name, np.ones(shape, numpy_dtype(dtype)))]
    with pytest.raises(bw.OutputError, match=cause) as refusal:
        bw.save(given(pairs), tmp_path / DST[to], to=to)
    assert repr(name) in str(refusal.value)
    assert os.listdir(tmp_path) == []


def test_all_problems_come_in_one_message(tmp_path):
    tensors = {"x" * 64: np.ones(2, np.uint8), "deep": np.ones((1,) * 5)}
    with pytest.raises(bw.OutputError, match="3 problems"):
        bw.save(tensors, tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("dst", "words", "cause"),
    [
        ("m.ckpt", "", "--to mindspore or --to tensorflow"),
        ("m.weights", "", "does not say which format"),
        ("m", "--to tensorflw", "Did you mean 'tensorflow'"),
        ("m.bin", "--keep 2", "--keep does not apply to the bin target"),
        ("m.gguf", "--save-step 0", "--save-step does not apply"),
        ("m.safetensors", "--align 64", "--align does not apply"),
        ("m", "--to raw --metadata a=b", "--metadata does not apply"),
        ("m.ckpt", "--to mindspore --metadata a=b", "--metadata does not apply"),
        ("m.gguf", "--align 4", "from 8"),
        ("m.gguf", "--align 24", "power of two"),
        ("m.gguf", "--metadata general.alignment=8", "reserves the key"),
        ("m", "--to tensorflow --keep -1", "--keep must be a whole number"),
    ],
)
def test_options_are_refused_before_the_source_is_opened(tmp_path, cli, dst, words, cause):
    ran = cli("convert", tmp_path / "absent.h5", tmp_path / dst, *words.split())
    assert ran.status == 2
    assert cause in ran.err


@each_target
def test_an_unset_variable_is_not_taken_for_the_current_folder(tmp_path, monkeypatch, to):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bw.OptionError, match="empty string"):
        bw.save({"w": np.ones(2)}, "", to=to)


def test_metadata_is_stored_or_reported_as_left_out(tmp_path):
    src = tmp_path / "in.bin"
    bw.save({"w": np.ones(2)}, src, metadata={"labels": "cat\n犬"})
    bw.convert(src, tmp_path / "m.safetensors", metadata={"format": "pt"})
    with need("safetensors").safe_open(tmp_path / "m.safetensors", "np") as file:
        assert file.metadata() == {"labels": "cat\n犬", "format": "pt"}
    bw.convert(src, tmp_path / "m.gguf", metadata={"general.architecture": "lenet"})
    fields = need("gguf").GGUFReader(tmp_path / "m.gguf").fields
    assert fields["labels"].contents() == "cat\n犬"
    assert fields["general.architecture"].contents() == "lenet"
    assert "no place for it: 'labels'" in str(bw.convert(src, tmp_path / "dump", to="raw"))


def test_safetensors_are_aligned_and_load_in_pytorch(tmp_path, rng):
    torch = need("torch")
    dtypes = ["int8", "float8_e4m3fn", "float8_e5m2", "bfloat16", "float32", "float64"]
    tensors = {dtype: random_array(rng, (3,), dtype) for dtype in dtypes}
    bw.save(tensors, tmp_path / "m.safetensors")
    found = need("safetensors.torch").load_file(tmp_path / "m.safetensors")
    data = (tmp_path / "m.safetensors").read_bytes()
    for dtype, values in tensors.items():
        assert found[dtype].dtype == getattr(torch, dtype)
        assert found[dtype].double().tolist() == values.astype("f8").tolist()
        assert data.rindex(values.tobytes()) % values.itemsize == 0


@pytest.mark.parametrize("align", [None, 8, 256])
def test_gguf_bytes_equal_the_gguf_writers(tmp_path, rng, align):
    tensors = {"b" * 63: random_array(rng, (3, 5)), "a": random_array(rng, (7,), "int8")}
    writer = need("gguf").GGUFWriter(tmp_path / "theirs.gguf", "unknown")
    if align:
        writer.add_custom_alignment(align)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    bw.save(tensors, tmp_path / "ours.gguf", align=align)
    assert (tmp_path / "ours.gguf").read_bytes() == (tmp_path / "theirs.gguf").read_bytes()


def test_mindspore_bytes_equal_mindspores(tmp_path, rng):
    mindspore = need("mindspore")
    tensors = {"fc.weight": random_array(rng, (200, 3)), "step": random_array(rng, (), "int64")}
    listed = [{"name": name, "data": mindspore.Tensor(values)} for name, values in tensors.items()]
    mindspore.save_checkpoint(listed, str(tmp_path / "theirs.ckpt"))
    bw.save(tensors, tmp_path / "ours.ckpt", to="mindspore")
    assert (tmp_path / "ours.ckpt").read_bytes() == (tmp_path / "theirs.ckpt").read_bytes()


def test_mindspore_joins_the_records_of_a_large_tensor(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("binweights.targets.mindspore._MAX_CONTENT", 40)
    values = random_array(rng, (9, 5, 3, 1))
    options = {"dtype": "bfloat16", "transpose": {"w": (3, 2, 1, 0)}}
    found = round_trip({"w": values}, tmp_path, "mindspore", **options)
    assert_same(found, {"w": values.T.astype(numpy_dtype("bfloat16"))})
    assert (tmp_path / "model.ckpt").read_bytes().count(b"BFloat16") == 9


def test_mindspore_does_not_mistake_values_for_its_checksum(tmp_path):
    tensors = {"blob": np.frombuffer(b"crc_num0123456789", np.uint8)}
    assert_same(round_trip(tensors, tmp_path, "mindspore"), tensors)
    assert list(need("mindspore").load_checkpoint(str(tmp_path / "model.ckpt"), crc_check=True))


def test_raw_from_a_checkpoint(tmp_path, rng):
    tensors = {
        "fc10/bias": random_array(rng, (3,)),
        "fc2/kernel": random_array(rng, (400, 120)),
        "fc2/kernel/Adam": random_array(rng, (400, 120)),
        "fc2_half": random_array(rng, (1, 3), "float16"),
        "global_step": np.int64(2**40),
    }
    prefix = write_checkpoint(tmp_path / "in", dict(reversed(tensors.items())))
    bw.convert(prefix, tmp_path / "new" / "dump", to="raw", verbatim=True)
    assert contents(tmp_path / "new" / "dump") == {
        "tensor.bin": b"".join(values.tobytes() for values in tensors.values()),
        "tensor_info.txt": b"fc10/bias float32 [3] \n"
        b"fc2/kernel float32 [400, 120] \n"
        b"fc2/kernel/Adam float32 [400, 120] \n"
        b"fc2_half float16 [1, 3] \n"
        b"global_step int64 [1] \n",
    }


@pytest.mark.parametrize("track_order", [False, True])
def test_raw_from_hdf5_is_in_h5pys_order(tmp_path, rng, track_order):
    with h5py.File(tmp_path / "in.h5", "w", track_order=track_order) as file:
        for layer in ("fc2", "fc-a", "fc10", "fc"):
            group = file.create_group(layer, track_order=track_order).create_group(layer)
            group["kernel:0"] = random_array(rng, (400, 120))
            group["bias:0"] = random_array(rng, (120,))

    def walk(group):
        for item in group.values():
            yield from walk(item) if isinstance(item, h5py.Group) else [(item.name, item[()])]

    with h5py.File(tmp_path / "in.h5") as file:
        tensors = dict(walk(file))
    shapes = {1: "[120,]", 2: "[400, 120]"}
    lines = [f"{name} float32 {shapes[values.ndim]}\n" for name, values in tensors.items()]
    assert "/fc/fc/bias:0 float32 [120,]\n" in lines
    bw.convert(tmp_path / "in.h5", tmp_path / "dump", to="raw", verbatim=True)
    assert contents(tmp_path / "dump") == {
        "tensor_h5.bin": b"".join(values.tobytes() for values in tensors.values()),
        "tensor_info_h5.txt": "".join(lines).encode(),
    }


@pytest.mark.parametrize("scheme", ["q8_0", "q4_0"])
@pytest.mark.parametrize("through", ["directly", "a generator", "a .bin"])
def test_blocks_are_the_gguf_packages(tmp_path, rng, scheme, through):
    gguf = need("gguf")
    kind = gguf.GGMLQuantizationType[scheme.upper()]
    tensors = {"a": random_array(rng, (3, 96)), "b": random_array(rng, (5,))}
    blocks = gguf.quantize(tensors["a"], kind)
    bw.save(tensors, tmp_path / "in.bin", quantize=scheme)
    for to in ("gguf", "raw"):
        if through == "a .bin":
            bw.convert(tmp_path / "in.bin", tmp_path / DST[to], to=to)
        else:
            src = tensors if through == "directly" else iter(tensors.items())
            bw.save(src, tmp_path / DST[to], to=to, quantize=scheme)
    assert_same(READ["gguf"](tmp_path / "model.gguf"), {"a": blocks, "b": tensors["b"]})
    reader = gguf.GGUFReader(tmp_path / "model.gguf")
    assert (reader.tensors[0].tensor_type, reader.tensors[0].shape.tolist()) == (kind, [96, 3])
    assert reader.fields["general.quantization_version"].contents() == gguf.GGML_QUANT_VERSION
    assert contents(tmp_path / "dump") == {
        "tensor.bin": blocks.tobytes() + tensors["b"].tobytes(),
        "tensor_info.txt": f"a {scheme} [3, 96] \nb float32 [5] \n".encode(),
    }


@pytest.mark.parametrize(
    ("to", "scheme"),
    [(to, "fixed8") for to in FOREIGN]
    + [(to, "q8_0") for to in ("safetensors", "mindspore", "tensorflow")],
)
def test_quantised_tensors_never_lose_their_scales(tmp_path, rng, to, scheme):
    tensors = {"w": random_array(rng, (2, 32))}
    bw.save(tensors, tmp_path / "in.bin", quantize=scheme)
    before = contents(tmp_path)
    for src, options in [
        (tensors, {"quantize": scheme}),
        (tensors, {"quantize": scheme, "dry_run": True}),
        (tmp_path / "in.bin", {}),
    ]:
        with pytest.raises(bw.OutputError, match=r"'w'.*(scales|no dtype q8_0).*\.bin"):
            bw.convert(src, tmp_path / DST[to], to=to, **options)
    assert contents(tmp_path) == before


def test_the_examples_in_the_manual_run(tmp_path, rng, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = {"fc/kernel": random_array(rng, (32, 32)), "fc/bias": random_array(rng, (32,))}
    write_h5("model.h5", tensors)
    follow(cli, "docs/targets.md")
    exec(*code_blocks("docs/targets.md", "python"), {})
    assert_same(READ["tensorflow"]("out"), tensors | {"fc/bias": np.zeros(32, np.float32)})
