"""Public files, against what their reference readers found in them."""

import hashlib
import json

import pytest

import binweights as bw
from support import corpus, read_by_manifest

CASES = ["tf/lenet-mnist-adam", "tf/snappy-bert-lite", "h5/keras2-resnet8", "mat/simplenn-dcfnet"]


@pytest.mark.parametrize("case", CASES)
def test_verbatim_gives_exactly_the_reference_readers_tensors(case, out):
    folder = corpus() / case
    expected = json.loads((folder / "expected.json").read_text())
    bw.convert(folder / expected["open"], out, verbatim=True)
    found = {
        name: (values.dtype.name, list(values.shape), hashlib.sha256(values.tobytes()).hexdigest())
        for name, values in read_by_manifest(out).items()
    }
    assert found == {t["name"]: (t["dtype"], t["shape"], t["sha256"]) for t in expected["tensors"]}
