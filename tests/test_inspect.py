"""`binweights inspect`."""

import json
import re

import numpy as np
import pytest

import binweights as bw
from support import need, random_array, write_checkpoint


@pytest.fixture
def prefix(tmp_path, rng):
    kernel = random_array(rng, (30, 20))
    kernel[0, :6] = [0, 0, 0, np.nan, np.inf, -np.inf]
    tensors = {"fc/kernel": kernel, "fc/kernel/Adam": kernel, "fc/bias": np.zeros(20, "f4")}
    return write_checkpoint(tmp_path / "m-7", {**tensors, "words": np.array(b"a")})


def test_the_tree_keeps_weights_apart_from_training_state(cli, prefix):
    lines = [" ".join(line.split()) for line in cli("inspect", prefix.parent).out.splitlines()]
    assert lines[1:] == [
        "Checkpoint: m-7",
        "Steps kept: 7",
        "",
        "Weights: 2 tensors, 620 values, 2.5 kB",
        "fc/ 2 tensors 2.5 kB",
        "fc/bias float32 [20] 80 B bias (out)",
        "fc/kernel float32 [30, 20] 2.4 kB dense_kernel (in, out)",
        "",
        "Training state, which convert leaves out: 1 tensor, 600 values, 2.4 kB",
        "fc/kernel/Adam float32 [30, 20] 2.4 kB optimizer state",
        "",
        "Not read:",
        "text: words",
    ]


def test_json_with_statistics(cli, prefix):
    text = cli("inspect", prefix.parent, "--json", "--stats").out
    listing = json.loads(text, parse_constant=pytest.fail)
    values = need("tensorflow").train.load_variable(str(prefix), "fc/kernel").astype("f8")
    finite = values[np.isfinite(values)]
    measures = {
        name: pytest.approx(getattr(finite, name)()) for name in ("min", "max", "mean", "std")
    }
    assert listing["tensors"][1] == {
        "name": "fc/kernel",
        "source_name": "fc/kernel",
        "dtype": "float32",
        "shape": [30, 20],
        "nbytes": 2400,
        "role": "dense_kernel",
        "axes": ["in", "out"],
        "state": None,
        "quantization": None,
        "stats": {**measures, "zeros": 3, "nans": 1, "infinities": 2},
    }
    assert [t["name"] for t in listing["training_state"]] == ["fc/kernel/Adam"]
    assert listing["checkpoints"] == [{"name": "m-7", "step": 7}]


def test_statistics_as_text(cli, prefix):
    text = cli("inspect", prefix, "--stats").out
    assert re.search(r"fc/bias .* 80 B +0 +0 +0 +0 +20 +0 +0 +bias", text)
    assert "NaN or infinity in 2 tensors: fc/kernel, fc/kernel/Adam" in text


@pytest.mark.parametrize(
    ("pattern", "alike"),
    [("net/layers/{0}/w{1}", True), ("w{0}_{1}", False), ("a.{1}.{0}.w", False)],
)
def test_15_000_entries_fold_and_every_one_is_accounted_for(cli, out, pattern, alike):
    tensors = {
        pattern.format(i, j): np.zeros(1 if alike else 1 + (i + j) % 5, "i1")
        for i in range(5000)
        for j in range(3)
    }
    bw.save(tensors, out)
    text = cli("inspect", out).out
    assert len(text.splitlines()) < (30 if alike else 220)
    folded = re.findall(r"\.\.\. .* ([\d,]+) tensors? ", text)
    assert text.count(" int8 ") + sum(int(n.replace(",", "")) for n in folded) == 15_000
    assert cli("inspect", out, "--all").out.count(" int8 ") == 15_000
    assert cli("inspect", out, "--include", pattern.format(4999, "*")).out.count(" int8 ") == 3


def test_names_and_metadata_stay_text(cli, out):
    names = ["a\x1b[2J\nb", "a", "a/", "a//b", "/", "d/" * 400]
    bw.save(dict.fromkeys(names, np.zeros(1, "i1")), out, metadata={"labels": "cat\n" * 1000})
    text = cli("inspect", out).out
    assert r"a\x1b[2J\nb" in text
    assert text.count(" int8 ") == len(names)
    assert re.search(r"labels: cat\\ncat.*\(4,000 characters\)", text)


def test_a_quantised_tensor_does_not_look_like_plain_integers(cli, prefix, out, rng):
    write_checkpoint(prefix, {"fc/kernel": random_array(rng, (4, 4))})
    bw.convert(prefix, out, quantize="fixed8")
    assert "quantised as fixed8" in cli("inspect", out).out


def test_a_stored_graph_and_its_arena(cli, tmp_path, out):
    keras = need("tf_keras")
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save(tmp_path / "m.keras")
    bw.convert(tmp_path / "m.keras", out)
    size = bw.Model(out).arena_size()
    assert f"Arena: {size:,} bytes" in cli("inspect", out).out
    assert json.loads(cli("inspect", out, "--json").out)["graph"]["arena_bytes"] == size


def test_plot_draws_each_histogram(cli, tmp_path, out, rng, monkeypatch):
    axes = need("matplotlib.axes").Axes
    drawn, stairs = [], axes.stairs
    monkeypatch.setattr(axes, "stairs", lambda *a, **k: (drawn.append(a[1:]), stairs(*a, **k)))
    values = random_array(rng, 1000, "float64")
    odd = {"$模型^": np.float32([np.nan]), "empty": np.zeros(0), "vast": np.array([-1e308, 1e308])}
    bw.save({"w": values, **odd}, out)
    assert cli("inspect", out, "--plot", tmp_path / "p.png").status == 0
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    counts, edges = np.histogram(values, 64)
    assert len(drawn) == 4
    assert drawn[0] == (counts.tolist(), pytest.approx(edges))


@pytest.mark.parametrize(
    ("words", "cause"), [(["--plot", "p.txt"], ".png"), (["--include", "fc/kernl"], "Did you mean")]
)
def test_mistaken_options(cli, prefix, words, cause):
    result = cli("inspect", prefix, *words)
    assert result.status == 2
    assert cause in result.err
