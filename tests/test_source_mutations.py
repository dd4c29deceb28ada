"""Seeded damage to each format. A file may be refused, but only with an error of ours.

Where a checksum covers the values, a file that is accepted must also give the right ones.
"""

import os
from contextlib import suppress

import numpy as np
import pytest

import binweights as bw
from support import assert_same, need, write_checkpoint
from test_array_files import save_safetensors, write_gguf
from test_mindspore_source import record
from tf_files import only_block, read, table, write_graph, write_slices, write_v1

ROUNDS = int(os.environ.get("BINWEIGHTS_MUTATIONS", "300"))
TENSORS = {
    "fc/kernel": np.arange(6, dtype="f4").reshape(2, 3),
    "fc/bias": np.float16([1, 2, 3]),
    "step": np.array(-7, "i8"),
}
EXTREMES = [b"\0", b"\x7f", b"\x80", b"\xff" * 4, b"\xff" * 9 + b"\1", b"\x80" * 5 + b"\x40", b"-1"]


def mutants(rng, data):
    for _ in range(ROUNDS):
        mutant = bytearray(data)
        for _ in range(rng.integers(1, 3)):
            at, size = rng.integers(len(mutant) + 1), rng.integers(1, 9)
            extreme = EXTREMES[rng.integers(len(EXTREMES))]
            match rng.integers(6):
                case 0:
                    mutant[at : at + 1] = bytes(b ^ 1 << size - 1 for b in mutant[at : at + 1])
                case 1:
                    mutant[at : at + 1] = rng.bytes(1)
                case 2:
                    mutant[at : at + len(extreme)] = extreme
                case 3:
                    mutant[at : at + 1] = extreme
                case 4:
                    mutant[at : at + size] = mutant[at : at + size] * 2 * rng.integers(2)
                case 5:
                    del mutant[at:]
        yield bytes(mutant)


def survive(path, contents, expected=None, opened=None):
    refused = 0
    for content in contents:
        path.write_bytes(content)
        try:
            found = read(opened or path)
        except bw.BinweightsError:
            refused += 1
            continue
        if expected:
            assert_same(found, {name: expected[name] for name in found})
    assert refused > ROUNDS // 10


def npz(path, save=np.savez):
    with path.open("wb") as file:
        save(file, **TENSORS)


def npy(path):
    with path.open("wb") as file:
        np.save(file, TENSORS["fc/kernel"])


def graph(path):
    filled = need("tensorflow").make_tensor_proto([1.0, 2.0], shape=(2, 3))
    write_graph(path, {**TENSORS, "filled": filled})


WRITERS = {
    "safetensors": lambda path: save_safetensors(path, TENSORS, {"a": "b"}),
    "npy": npy,
    "npz": npz,
    "deflated npz": lambda path: npz(path, np.savez_compressed),
    "gguf": lambda path: write_gguf(path, TENSORS),
    "mindspore": lambda path: path.write_bytes(
        record(b"w", [2, 3], bytes(16)) + record(b"w", [2, 3], bytes(8)) + record(b"b", [], b"1234")
    ),
    "graph": graph,
    "v1": lambda path: write_v1(path, TENSORS),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file(tmp_path, rng, kind):
    path = tmp_path / "m"
    WRITERS[kind](path)
    assert read(path)
    checked = kind.endswith(("npz", "v1"))
    survive(path, mutants(rng, path.read_bytes()), TENSORS if checked else None)


@pytest.mark.parametrize("snappy", [False, True])
@pytest.mark.parametrize("kind", ["v1", "bundle"])
def test_a_table_whose_checksums_are_true(tmp_path, rng, kind, snappy):
    if kind == "v1":
        path = write_v1(tmp_path / "m", TENSORS)
    else:
        write_slices(tmp_path / "m", "w", TENSORS["fc/kernel"], [np.s_[:, 0:1], np.s_[:, 1:3]])
        path = tmp_path / "m.index"
    survive(path, (table(mutant, snappy) for mutant in mutants(rng, only_block(path))))


def test_an_object_graph_whose_checksums_are_true(tmp_path, rng):
    tf, keras = need("tensorflow"), need("tf_keras")
    layer = keras.layers.Dense(1)
    layer.build((1, 1))
    optimizers = [keras.optimizers.SGD(use_ema=True), keras.optimizers.legacy.Adam()]
    for optimizer in optimizers:
        optimizer.apply_gradients((tf.ones_like(w), w) for w in layer.weights)
    prefix = tf.train.Checkpoint(layer=layer, optimizers=optimizers).save(str(tmp_path / "m"))
    tensors = {
        name: tf.train.load_variable(prefix, name) for name, _ in tf.train.list_variables(prefix)
    }
    graph = tensors.pop("_CHECKPOINTABLE_OBJECT_GRAPH")
    accepted = 0
    for mutant in mutants(rng, graph):
        write_checkpoint(prefix, {**tensors, "_CHECKPOINTABLE_OBJECT_GRAPH": mutant})
        with suppress(bw.BinweightsError), bw.open(prefix, keep_training_state=True) as weights:
            assert_same(
                {weights.info(name).source_name: weights[name] for name in weights}, tensors
            )
            accepted += 1
    assert 0 < accepted < ROUNDS


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")  # From protobuf's text parser.
def test_a_state_file(tmp_path, rng):
    for name in ("a-1", "a-2"):
        write_v1(tmp_path / name, TENSORS)
    text = b'model_checkpoint_path: "C:\\\\x\\346\\250\\241/a-1"\nlast_preserved_timestamp: 1.5\n'
    survive(tmp_path / "checkpoint", mutants(rng, text), TENSORS, tmp_path)


def test_a_safetensors_index(tmp_path, rng):
    save_safetensors(tmp_path / "a.safetensors", TENSORS)
    text = b'{"weight_map": {"fc/bias": "a.safetensors", "step": "a.safetensors"}}'
    survive(tmp_path / "index", mutants(rng, text), TENSORS)
