"""safetensors, NumPy's files and GGUF, as their own libraries write them."""

import io
import json
import resource
import struct
import zipfile

import numpy as np
import pytest

import binweights as bw
from support import assert_same, flip_bit, need, random_array
from tf_files import read

NUMPY_DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64"
SHAPES = [(), (0, 3), (2, 3, 3)]


def every(rng, dtypes):
    return {f"{d}/{s}": random_array(rng, s, d) for d in dtypes.split() for s in SHAPES}


def save_safetensors(path, tensors, metadata=None):
    need("safetensors.numpy").save_file(tensors, path, metadata)
    return path


def test_safetensors_of_every_dtype_with_metadata(tmp_path, rng):
    tensors = every(rng, f"{NUMPY_DTYPES} bfloat16 complex64 float8_e4m3fn float8_e5m2")
    path = save_safetensors(tmp_path / "any.name", tensors, {"labels": "é\nb"})
    with bw.open(path) as weights:
        assert_same(weights, tensors)
        assert weights.metadata == {"labels": "é\nb"}


def entry(start, end, shape=(1,), dtype="F32"):
    return json.dumps({"dtype": dtype, "shape": shape, "data_offsets": [start, end]})


@pytest.mark.parametrize(
    ("members", "size", "cause"),
    [
        (f'"a":{entry(0, 4)},"b":{entry(8, 12)}', 12, "does not start where"),
        (f'"a":{entry(0, 4)},"b":{entry(0, 4)}', 4, "does not start where"),
        (f'"a":{entry(0, 4)},"a":{entry(4, 8)}', 8, "a name twice"),
        (f'"a":{entry(0, 4)}', 5, "follow the last"),
        (f'"a":{entry(0, 4)}', 3, "cut off"),
        (f'"a":{entry(0, 4, [2])}', 4, "has 4 bytes for"),
        (f'"a":{entry(0, 4, [-1, -1])}', 4, "has the shape"),
        (f'"a":{entry(0, 4, [True])}', 4, "malformed"),
        (f'"a":{entry(0, 4, [1] * 100)}', 4, "100 axes; the limit"),
        (f'"a":{entry(0, 0, [0, 1 << 62])}', 0, "too many elements"),
        (f'"a":{entry(0, 4, [8], "F4")}', 4, "dtype 'F4'"),
        pytest.param(f'"a":{entry(1 - 10**4300, 10**4300 - 1)}', 4, "malformed", id="digits"),
        pytest.param('"a":[' + "[]," * 6_100_000 + "[]]", 0, "too many entries", id="lists"),
        ('"__metadata__":{"a":1}', 0, "not all text"),
        pytest.param('"a":' + "[" * 100_000, 0, "JSON cannot be read", id="deep"),
    ],
)
def test_malformed_safetensors(tmp_path, members, size, cause):
    header = f"{{{members}}}".encode()
    (tmp_path / "m").write_bytes(struct.pack("<Q", len(header)) + header + bytes(size))
    with pytest.raises(bw.BinweightsError, match=cause):
        read(tmp_path / "m")


def test_sharded_safetensors(tmp_path, rng, out):
    folder = tmp_path / "model"
    folder.mkdir()
    tensors = {f"layers.{i}.weight": random_array(rng, (2, 2)) for i in (2, 10)}
    homes = {name: f"model-0000{i}-of-00002.safetensors" for i, name in enumerate(tensors, 1)}
    for name, shard in homes.items():
        save_safetensors(folder / shard, {name: tensors[name]})
    index = folder / "model.safetensors.index.json"

    def write_index(weight_map):
        text = json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2, sort_keys=True)
        index.write_text(text, encoding="utf-8-sig", newline="\r\n")

    write_index(homes)
    assert list(read(index)) == list(tensors)
    assert_same(read(folder), tensors)
    assert "one shard" in bw.convert(folder / shard, out).notes[0]
    save_safetensors(tmp_path / "outside.safetensors", {"x": np.zeros(1)})
    for home, cause in [
        ("../outside.safetensors", "leads out of the folder"),
        ("gone.safetensors", "gone.safetensors is missing"),
        (shard, "'x' is not in"),
    ]:
        write_index({**homes, "x": home})
        with pytest.raises(bw.BinweightsError, match=cause):
            read(folder)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_npz_of_every_dtype_in_either_order(tmp_path, rng, save, byte_order, order):
    tensors = every(rng, f"{NUMPY_DTYPES} complex64 complex128")
    tensors["large"] = random_array(rng, (900, 1001))
    stored = {n: v.astype(v.dtype.newbyteorder(byte_order), order) for n, v in tensors.items()}
    save(tmp_path / "m.npz", **stored)
    assert list(read(tmp_path / "m.npz")) == list(tensors)
    assert_same(read(tmp_path / "m.npz"), tensors)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("size", [1000, 3_000_000])
def test_a_flipped_bit_in_an_npz(tmp_path, rng, save, size):
    save(tmp_path / "m.npz", w=random_array(rng, size, "uint8"))
    flip_bit(tmp_path / "m.npz", size - 100)
    with pytest.raises(bw.BinweightsError, match=r"m\.npz: 'w\.npy' (fails its|cannot be infl)"):
        read(tmp_path / "m.npz")


def test_what_is_not_numeric_in_an_npz_is_listed(tmp_path, out):
    other = {"a": np.array(["x"]), "b": np.array([{}]), "c": np.zeros(1, "i4,f4")}
    np.savez(tmp_path / "m.npz", w=np.ones(2), **other)
    with zipfile.ZipFile(tmp_path / "m.npz", "a") as archive:
        archive.writestr("README", "")
    reasons = [reason[:11] for _, reason in bw.convert(tmp_path / "m.npz", out).skipped]
    assert reasons == ["text", "pickled obj", "unsupported", "not an arra"]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0), "Python 2"])
def test_an_npy_is_named_after_its_file(tmp_path, rng, version):
    values, stream = random_array(rng, (3, 3)).T, io.BytesIO()
    np.lib.format.write_array(stream, values, None if version == "Python 2" else version)
    data = stream.getvalue()
    if version == "Python 2":
        data = data.replace(b"(3, 3), }  ", b"(3L, 3L), }")
    (tmp_path / "fc.kernel.npy").write_bytes(data)
    assert_same(read(tmp_path / "fc.kernel.npy"), {"fc.kernel": values})


def write_gguf(path, tensors, alignment=None):
    """A tensor is an array, or its bytes and their type."""
    writer = need("gguf").GGUFWriter(path, "test")
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_array("words", ["a", "bc"])
    writer.add_array("rows", [[1, 2], [3]])
    writer.add_float32("epsilon", 0.5)
    for name, values in tensors.items():
        data, kind = values if isinstance(values, tuple) else (values, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("alignment", [None, 256])
def test_gguf(tmp_path, rng, alignment):
    dtypes = ["float16", "float32", "float64", "int8", "int16", "int32", "int64"]
    tensors = {dtype: random_array(rng, (2, 3, 5), dtype) for dtype in dtypes}
    with bw.open(write_gguf(tmp_path / "m", tensors, alignment)) as weights:
        assert_same(weights, tensors)
        assert weights.metadata == {"general.architecture": "test"}


@pytest.mark.parametrize("scheme", ["Q8_0", "Q4_0", "Q5_1"])
def test_quantised_gguf_compares_by_its_real_values(tmp_path, rng, cli, scheme):
    gguf = need("gguf")
    kind = gguf.GGMLQuantizationType[scheme]
    data = gguf.quantize(random_array(rng, (3, 64)), kind)
    path = write_gguf(tmp_path / "m.gguf", {"w": (data, kind)})
    np.save(tmp_path / "w.npy", gguf.dequantize(data, kind))
    result = cli("diff", path, tmp_path / "w.npy", "--rtol", 0, "--atol", 0)
    if scheme == "Q5_1":
        assert "only Q8_0 and Q4_0" in result.err
    else:
        assert result.status == 0, result.out
        np.save(tmp_path / "w.npy", -gguf.dequantize(data, kind))
        assert cli("diff", path, tmp_path / "w.npy").status == 1


def test_a_cache_of_links_to_more_shards_than_the_soft_limit_on_files_opens(tmp_path):
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    tensors = {f"w{number}": np.float32([number]) for number in range(300)}
    files = {f"{n}.safetensors": need("safetensors.numpy").save({n: v}) for n, v in tensors.items()}
    index = {"weight_map": dict(zip(tensors, files, strict=True))}
    files["model.safetensors.index.json"] = json.dumps(index).encode()
    for number, (name, data) in enumerate(files.items()):
        (tmp_path / f"blobs/{number}").write_bytes(data)
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        with bw.open(snapshot) as weights:
            assert_same(weights, tensors)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
