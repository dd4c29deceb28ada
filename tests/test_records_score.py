"""`binweights run` on TFRecord files, against Keras's own count of right answers."""

import runpy

import numpy as np
import pytest

import binweights as bw
from binweights import records
from support import ROOT, need

SHAPES = ROOT / "examples/shapes.h5"
EXAMPLE = runpy.run_path(ROOT / "examples/train_shapes.py")


@pytest.fixture(scope="module")
def data():
    """Images so noisy that some are misread, their labels, and how many Keras gets right."""
    images, labels = EXAMPLE["draw"](1500, 5)
    images = images // 2 + np.random.default_rng(0).integers(0, 90, images.shape, np.uint8)
    model = need("keras").models.load_model(SHAPES, compile=False)
    correct = int((np.argmax(model(images), 1) == labels).sum())
    assert 500 < correct < 1490
    return images, labels, f"({correct:,} of 1,500 records)"


def write(path, images, labels, store=np.ndarray.tobytes, **settings):
    examples = ({"x": store(x), "label": y, "id": 7} for x, y in zip(images, labels, strict=True))
    records.write(path, examples, **settings)
    return path


@pytest.mark.parametrize(
    "store", [np.ndarray.tobytes, np.asarray, np.float32, lambda x: np.float32(x).tobytes()]
)
def test_accuracy_is_kerass(cli, data, out, tmp_path, store):
    images, labels, expected = data
    bw.convert(SHAPES, out)
    write(tmp_path / "part0", images[:700], labels[:700], store, compression="GZIP")
    write(tmp_path / "part1", images[700:], labels[700:], store)
    assert expected in cli("run", out, tmp_path / "part*").out


def test_classes_are_matched_by_name(cli, data, out, tmp_path):
    images, labels, expected = data
    bw.convert(SHAPES, out, metadata={"labels": "\n".join(EXAMPLE["LABELS"])})
    (tmp_path / "data.classes.txt").write_text("\r\n".join(EXAMPLE["LABELS"][::-1]))
    assert expected in cli("run", out, write(tmp_path / "data.tfrecords", images, 3 - labels)).out


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_output_decides_between_two_classes(cli, rng, out, tmp_path, activation):
    keras = need("keras")
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1, activation)])
    x = rng.standard_normal((200, 6), np.float32)
    labels = (x @ model.get_weights()[0][:, 0] > 0).astype(int)
    labels[:50] ^= 1
    bw.save(model, out)
    assert "75.00%" in cli("run", out, write(tmp_path / "data", x, labels)).out


def test_records_that_do_not_fit_the_model_are_explained(cli, data, out, tmp_path):
    images, labels, _ = data
    bw.convert(SHAPES, out)
    result = cli("run", out, write(tmp_path / "data", images[:, :9], labels))
    assert result.status == 2
    assert "[16, 16, 1]: 'x' has 144 bytes" in result.err
    assert "the label 4" in cli("run", out, write(tmp_path / "data", images, labels + 1)).err
