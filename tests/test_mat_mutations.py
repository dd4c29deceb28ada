"""Damaged HDF5, MATLAB and Octave files give a right result or our own error, and soon.

BINWEIGHTS_MUTATIONS sets how many are tried for each format.
"""

import faulthandler
import os
import shutil

import h5py
import numpy as np
import pytest
import scipy.io

import binweights as bw
from mat_files import StructArray, write_v5, write_v7, write_v73
from support import ROOT, assert_same, random_array

ROUNDS = int(os.environ.get("BINWEIGHTS_MUTATIONS", 200))


def network(rng):
    kernel, vector = random_array(rng, (3, 3, 1, 2)), random_array(rng, 2)
    layers = [
        {"name": "c", "type": "conv", "weights": [kernel, vector], "pad": (0, 1, 0, 1)},
        {"type": "bnorm", "weights": [vector, vector, random_array(rng, (2, 2))]},
        {"type": "pool", "method": "avg", "pool": 2},
    ]
    normalization = {"imageSize": (8, 8, 1), "averageImage": 3}
    return {
        "net": {"layers": layers, "meta": {"classes": ["a", "b"], "normalization": normalization}},
        "rows": StructArray([{"z": random_array(rng, 2, "complex64")}, {"z": np.zeros((0, 2))}]),
    }


def write_hdf5(path, rng, libver):
    with h5py.File(path, "w", libver=libver) as file:
        for name in ("a", "b", "g/a", "g/b"):
            file[name] = random_array(rng, (2, 3))
        file["link"] = h5py.SoftLink("/a")
        values = random_array(rng, (5, 5), "int16")
        file.create_dataset("plain", data=values, chunks=(2, 3))
        file.create_dataset("packed", data=values, chunks=(2, 3), compression=1, shuffle=True)
        file.create_dataset("lzf", data=values, compression="lzf", fletcher32=True)
        file.create_dataset("checked", data=values, chunks=(5, 5), fletcher32=True)


WRITERS = {
    "hdf5": lambda path, rng: write_hdf5(path, rng, "earliest"),
    "hdf5-latest": lambda path, rng: write_hdf5(path, rng, "latest"),
    "v4": lambda path, rng: scipy.io.savemat(
        path, {"a": random_array(rng, (2, 2)), "t": "ab", "z": np.array([[1j]])}, format="4"
    ),
    "v5": lambda path, rng: write_v5(path, network(rng)),
    "v7": lambda path, rng: write_v7(path, network(rng)),
    "v7.3": lambda path, rng: write_v73(path, network(rng)),
    "octave": lambda path, rng: shutil.copy(ROOT / "tests/fixtures/octave.txt", path),
}


def mutants(data, rng):
    """One byte changed, mostly in or beside one that is in use; or the end cut off."""
    used = np.flatnonzero(np.frombuffer(data, "u1"))
    for _ in range(ROUNDS):
        place = min(rng.choice(used) + rng.choice([0, 0, 0, 1, 3]), len(data) - 1)
        byte = rng.choice([0, 255, rng.integers(256), data[place] ^ 1 << rng.integers(8)])
        rest = bytes([byte]) + data[place + 1 :] if rng.random() < 0.9 else b""
        yield data[:place] + rest


def read(path):
    """What is small enough to compare. A changed length may rightly call for many fill values."""
    with bw.open(path, verbatim=True) as weights:
        found = {name: weights[name] for name in weights if weights.info(name).nbytes < 1 << 20}
        return found, len(found) == len(weights)


@pytest.fixture
def deadline():
    """A hang inside a library cannot be interrupted, so this ends the process."""
    faulthandler.dump_traceback_later(120 + ROUNDS, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.mark.parametrize("kind", WRITERS)
def test_mutations(kind, tmp_path, rng, deadline):
    path = tmp_path / "weights.mat"
    WRITERS[kind](path, rng)
    original, _ = read(path)
    refusals = 0
    for data in mutants(path.read_bytes(), rng):
        path.write_bytes(data)
        try:
            found, small = read(path)
            if small:
                bw.convert(path, tmp_path / "out.bin")
        except bw.BinweightsError as error:
            refusals += path.name in str(error)
            continue
        changed = {
            name: values
            for name, values in found.items()
            if name in original and values.tobytes() != original[name].tobytes()
        }
        if kind.startswith("hdf5") and changed:
            with h5py.File(path) as file:
                assert_same(changed, {name: file[name][...] for name in changed})
        else:
            assert len(changed) <= (kind != "v7")  # Its checksums cover every value.
    assert refusals > ROUNDS / 10
