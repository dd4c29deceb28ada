"""Files are known by their content, and one that cannot be read is named for what it is."""

import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

import binweights as bw
from support import need, write_h5
from tf_files import read


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "x")
    return stream.getvalue()


def pickled_npy():
    stream = io.BytesIO()
    np.save(stream, {"conv1": [np.ones(2)]})
    return stream.getvalue()


FOREIGN = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\nsize 9\r\n",
    "git-annex pointer": b"/annex/objects/SHA256E-s9--00.h5\n",
    "a web page": b"\xef\xbb\xbf\n\n<!DOCTYPE html>\n<html>",
    "a Python pickle": pickle.dumps({"w": [1.0]}),
    "holds a pickle": pickled_npy(),
    "a gzip archive": gzip.compress(b"x", mtime=0),
    "a tar archive": tarfile.TarInfo("model.ckpt").tobuf(),
    "a zip archive": zipped("model.h5"),
    "directory at the end of this zip": zipped("w.npy")[:-30],
    "TensorFlow Lite": b"\x1c\0\0\0TFL3\x14\0",
    "ONNX": b"\x08\x07\x12\x07pytorch\x1a",
    "graph as text": b'node {\n  name: "x"',
    "with --config": b'{"class_name": "Sequential", "config": {}}',
    "TensorFlow.js": b'{"format": "layers-model", "modelTopology": {"class_name": "Model"}}',
    "Octave's binary": b"Octave-1-L\0",
    "interrupted download": bytes(5000),
    "is empty": b"",
    "not a weights file": b"0.5, 0.25\n",
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_file_is_named(tmp_path, cli, kind):
    (tmp_path / "model.h5").write_bytes(FOREIGN[kind])
    result = cli("inspect", tmp_path / "model.h5")
    assert result.status == 2
    assert kind in result.err.partition("model.h5: ")[2]


@pytest.mark.parametrize("as_zip", [False, True])
def test_a_pytorch_file_is_named(tmp_path, as_zip):
    torch = need("torch")
    torch.save({"w": torch.ones(2)}, tmp_path / "m.bin", _use_new_zipfile_serialization=as_zip)
    with pytest.raises(bw.BinweightsError, match=r"a PyTorch file.*state_dict"):
        read(tmp_path / "m.bin")


def test_a_tfrecord_file_and_a_manifest_are_named(tmp_path, out):
    with need("tensorflow").io.TFRecordWriter(str(tmp_path / "data")) as writer:
        writer.write(b"x")
    with pytest.raises(bw.BinweightsError, match="binweights records"):
        read(tmp_path / "data")
    bw.save({"w": np.ones(1)}, out)
    with pytest.raises(bw.BinweightsError, match=r"a manifest.*\.bin beside it"):
        read(out.with_suffix(".manifest.json"))


@pytest.mark.parametrize("name", ["m.ckpt", "m.mat", "m.index", "m.safetensors", "checkpoint"])
def test_the_suffix_does_not_matter(tmp_path, name):
    write_h5(tmp_path / name, {"w": np.float32(2)})
    assert read(tmp_path / name) == {"w": 2}


def test_values_cannot_make_a_file_pass_for_another_format(tmp_path):
    tail = np.frombuffer(bytes(64) + bytes.fromhex("57fb808b247547db"), np.uint8)
    need("safetensors.numpy").save_file({"w": tail}, tmp_path / "m")
    assert read(tmp_path / "m")["w"].tobytes() == tail.tobytes()


def test_a_folder_stands_for_its_only_model(tmp_path):
    with pytest.raises(bw.BinweightsError, match="holds no checkpoint or model"):
        read(tmp_path)
    write_h5(tmp_path / "a.h5", {"w": np.float32(2)})
    assert read(tmp_path) == {"w": 2}
    np.savez(tmp_path / "b.npz", w=1)
    with pytest.raises(bw.BinweightsError, match=r"Give one: a\.h5, b\.npz"):
        read(tmp_path)


@pytest.mark.parametrize("option", [{"step": 0}, {"ema": True}, {"config": "model.json"}])
def test_an_option_that_cannot_apply_is_an_error(tmp_path, option):
    np.save(tmp_path / "w.npy", 1)
    with pytest.raises(bw.BinweightsError, match=f"--{next(iter(option))} .*Leave the option out"):
        read(tmp_path / "w.npy", **option)


@pytest.mark.parametrize("name", ["absent", "absent/deeper", "nul\0", "x" * 5000])
def test_a_path_to_nothing(tmp_path, name):
    with pytest.raises(bw.BinweightsError, match="Check the path"):
        read(f"{tmp_path}/{name}")
