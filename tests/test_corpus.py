"""Public files, against what their reference readers found in them."""

import hashlib
import json
import os
from pathlib import Path

import pytest

import binweights as bw
from support import corpus, manifest_of, read_by_manifest


def every_case():
    """Without the corpus, one case is left to say that it skipped."""
    root = os.environ.get("BINWEIGHTS_CORPUS")
    found = sorted(Path(root).glob("*/*/expected.json")) if root else []
    cases = [f"{path.parent.parent.name}/{path.parent.name}" for path in found]
    return [case for case in cases if not case.startswith("tfrecord/")] or ["no corpus"]


def opened(case):
    folder = corpus() / case
    expected = json.loads((folder / "expected.json").read_text())
    return folder / expected["open"], expected


@pytest.mark.parametrize("case", every_case())
def test_verbatim_gives_exactly_the_reference_readers_tensors(case, out):
    path, expected = opened(case)
    if "unreadable" in expected:
        with pytest.raises(bw.BinweightsError, match=path.name):
            bw.open(path, verbatim=True)
        return
    if not expected["tensors"]:
        with bw.open(path, verbatim=True) as weights:
            assert not weights
        return
    bw.convert(path, out, verbatim=True)
    found = {
        name: (values.dtype.name, list(values.shape), hashlib.sha256(values.tobytes()).hexdigest())
        for name, values in read_by_manifest(out).items()
    }
    assert found == {t["name"]: (t["dtype"], t["shape"], t["sha256"]) for t in expected["tensors"]}


@pytest.mark.parametrize("case", every_case())
def test_default_conversion_writes_the_files_own_values(case, out):
    path, expected = opened(case)
    if not expected.get("tensors"):
        with pytest.raises(bw.BinweightsError):
            bw.convert(path, out)
        return
    bw.convert(path, out)
    manifest, values = manifest_of(out), read_by_manifest(out)
    hashes = {t["name"]: t["sha256"] for t in expected["tensors"]}
    for tensor in manifest["tensors"]:
        found = hashlib.sha256(values[tensor["name"]].tobytes()).hexdigest()
        assert found == hashes[tensor["source_name"]], tensor["name"]
    if case.startswith(("tf/", "mindspore/")):
        listed = {item["source_name"] for item in (*manifest["tensors"], *manifest["skipped"])}
        assert listed == {*hashes, *expected["non_numeric"]}


@pytest.mark.parametrize(
    ("case", "count", "name", "role"),
    [
        ("tf/estimator-three-steps", 12, "dnn/hiddenlayer_0/bias", "bias"),
        ("tf/frozen-lstm", 106, "rnn/basic_lstm_cell/kernel", "fused_lstm_kernel"),
        ("tf/lenet-mnist-adam", 8, "Variable", None),
        ("tf/savedmodel-2shards", 9, "dnn/hiddenlayer_0/bias", "bias"),
        ("tf/savedmodel-kws-dscnn", 56, "conv2d/kernel", "conv_kernel"),
        ("tf/snappy-bert-lite", 23, "word_embeddings/embeddings", "embedding"),
        ("tf/t2t-transformer-2shards", 85, None, None),
        ("tf/tf2-keras-object", 12, "layer_with_weights-0/kernel", "dense_kernel"),
        ("mindspore/adam-state", 6, "optimizer.network.cell_list.0.weight", None),
        ("mindspore/lenet-mnist", 8, "conv1.weight", None),
    ],
)
def test_only_the_weights_remain_and_they_have_readable_names(case, count, name, role):
    with bw.open(opened(case)[0]) as weights:
        assert len(weights) == count
        if name:
            assert weights.info(name).role == role
