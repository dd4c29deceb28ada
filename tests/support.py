"""Helpers for the tests. Expected values never come from binweights itself."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent


def need(module):
    """Import an oracle. A user may lack a heavy one; CI may not."""
    if os.environ.get("CI"):
        __import__(module)
    return pytest.importorskip(module)


def missing(what):
    """Skip for want of a tool or of files; in CI, fail."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def corpus():
    if "BINWEIGHTS_CORPUS" not in os.environ:
        missing("BINWEIGHTS_CORPUS, the folder of public model files")
    return Path(os.environ["BINWEIGHTS_CORPUS"])


def code_blocks(page, language):
    """The fenced examples of a documentation page."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def follow(cli, page):
    """What each of a page's commands prints."""
    results = [cli(*line.split()[1:]) for line in "".join(code_blocks(page, "sh")).splitlines()]
    assert [result.err for result in results if result.status] == []
    return [result.out for result in results]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def random_array(rng, shape, dtype="float32"):
    """Finite floats, or integers over their whole range."""
    dtype = numpy_dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(
            rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        )
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def manifest_of(path):
    return json.loads(Path(path).with_suffix(".manifest.json").read_text(encoding="utf-8"))


def read_by_manifest(path):
    """The tensors of a .bin, read with NumPy alone."""
    data = Path(path).read_bytes()
    return {
        t["name"]: np.frombuffer(
            data[t["offset"] : t["offset"] + t["nbytes"]], numpy_dtype(t["dtype"])
        ).reshape(t["shape"])
        for t in manifest_of(path)["tensors"]
    }


def assert_same(found, expected):
    """Equal in dtype, shape and bits, so that -0.0 and NaN count. Takes arrays or mappings."""
    if hasattr(expected, "keys"):
        assert sorted(found) == sorted(expected)
        for name in expected:
            assert_same(found[name], expected[name])
        return
    expected = np.asarray(expected)
    if expected.dtype.byteorder == ">":
        expected = expected.astype(expected.dtype.newbyteorder("="))
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    same = found.tobytes() == expected.tobytes()
    assert same, f"{found!r}\n!=\n{expected!r}"


def run_command(*words, **settings):
    """Run `binweights` in a process of its own."""
    command = [sys.executable, "-m", "binweights", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, **settings)


def write_h5(path, tensors, **storage):
    import h5py

    with h5py.File(path, "w") as file:
        for name, values in tensors.items():
            file.create_dataset(name, data=values, **storage)
    return path


def write_checkpoint(prefix, tensors):
    need("tensorflow").raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    return prefix


def flip_bit(path, offset, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1 << bit
    Path(path).write_bytes(data)
