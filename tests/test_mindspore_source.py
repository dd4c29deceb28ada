"""Reading the checkpoints that MindSpore writes."""

import numpy as np
import pytest

import binweights as bw
from support import assert_same, flip_bit, need, random_array
from tf_files import read

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64"


def save(path, tensors, **options):
    ms = need("mindspore")
    ms.save_checkpoint(
        [{"name": name, "data": ms.Tensor(values)} for name, values in tensors.items()],
        str(path),
        **options,
    )
    path.chmod(0o600)
    return path


@pytest.mark.parametrize("crc_check", [False, True])
def test_every_dtype_in_the_files_order(tmp_path, rng, out, crc_check):
    tensors = {f"{d}.{s}": random_array(rng, s, d) for d in DTYPES.split() for s in [(2, 3), ()]}
    tensors["ends like a checksum"] = np.frombuffer(b"crc_num" + bytes(10), np.uint8)
    path = save(tmp_path / "m.ckpt", tensors, crc_check=crc_check)
    assert list(read(path)) == list(tensors)
    assert_same(read(path), tensors)


def test_bfloat16_and_appended_values(tmp_path, out):
    ms = need("mindspore")
    extra = {"epoch": 3, "by": "me"}
    data = [{"name": "w", "data": ms.Tensor([1.5, -2], ms.bfloat16)}]
    ms.save_checkpoint(data, str(tmp_path / "m.ckpt"), append_dict=extra)
    assert bw.convert(tmp_path / "m.ckpt", out).skipped == [("by", "text")]
    found = {name: (v.dtype.name, v.tolist()) for name, v in bw.load(out).items()}
    assert found == {"w": ("bfloat16", [1.5, -2]), "epoch": ("int64", 3)}


def test_a_tensor_in_several_records(tmp_path, rng, out, monkeypatch):
    monkeypatch.setattr(need("mindspore.train.serialization"), "SLICE_SIZE", 1)  # In kilobytes.
    values = random_array(rng, (3, 19, 23))
    path = save(tmp_path / "m.ckpt", {"w": values})
    assert path.read_bytes().count(b"Float32") > 4
    assert_same(read(path), {"w": values})
    bw.convert(path, out, transpose={"w": (2, 0, 1)})
    assert_same(bw.load(out), {"w": values.transpose(2, 0, 1)})


def record(name, dims, content, kind=b"Float32"):
    def field(tag, data):
        return bytes([tag, len(data)]) + data

    tensor = field(0x0A, bytes(dims)) + field(0x12, kind) + field(0x1A, content)
    return field(0x0A, field(0x0A, name) + field(0x12, tensor))


def test_records_may_divide_a_value(tmp_path):
    data = np.float32([1.1, 2.2]).tobytes()
    (tmp_path / "m").write_bytes(record(b"w", [2], data[:3]) + record(b"w", [2], data[3:]))
    assert_same(read(tmp_path / "m"), {"w": np.float32([1.1, 2.2])})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (record(b"w", [2], bytes(4)), "has 4 bytes for float32"),
        (record(b"w", [2], bytes(8))[:-1], "cut off"),
        (b"".join(record(name, [1], bytes(4)) for name in (b"a", b"b", b"a")), "'a' twice"),
        (record(b"w", [2], bytes(4)) + record(b"w", [1, 2], bytes(4)), "differ in type or shape"),
        (record(b"w", [2], bytes(2), b"Int4"), "type 'Int4'"),
    ],
)
def test_faults_that_mindspore_lets_pass_are_refused(tmp_path, data, cause):
    (tmp_path / "m").write_bytes(data)
    with pytest.raises(bw.BinweightsError, match=cause):
        read(tmp_path / "m")


def test_the_checksum_is_verified(tmp_path, rng):
    path = save(tmp_path / "m.ckpt", {"w": random_array(rng, 100)}, crc_check=True)
    flip_bit(path, 200)
    with pytest.raises(bw.BinweightsError, match=r"m\.ckpt: it fails its checksum"):
        read(path)


def test_only_an_optimizers_copies_are_left_out(tmp_path):
    ms = need("mindspore")
    net = ms.nn.SequentialCell([ms.nn.Dense(2, 2)])
    optimizer = ms.nn.Adam(net.trainable_params())
    tensors = {p.name: p.asnumpy() for p in optimizer.get_parameters()}
    assert "moment2.0.bias" in tensors
    path = save(tmp_path / "m.ckpt", {**tensors, "moments.other": np.zeros(2)})
    assert list(read(path)) == ["0.weight", "0.bias", "moments.other"]
