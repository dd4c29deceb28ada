"""Layouts together with other options, other sources and other routes to the same file."""

import json
import re

import numpy as np
import pytest

import binweights as bw
import keras_models as models
from consumers import DST
from keras_models import IMAGE, SEQUENCE, SEQUENCES, graph, stack
from support import assert_same, manifest_of, need, read_by_manifest
from test_layouts import LAYOUTS, offered_options
from test_layouts_frameworks import CASES, NORM

# Each axis that a block quantiser may get last is a multiple of 32.
WIDE = stack(
    (5, 5, 32), ("Conv2D", 32, 3, {"use_bias": False}), NORM,
    ("DepthwiseConv2D", 2, {"depth_multiplier": 2}), NORM, ("Flatten",), ("Dense", 64), NORM,
    ("RepeatVector", 2), ("GRU", 32, SEQUENCES), ("LSTM", 32),
)  # fmt: skip


@pytest.fixture
def saved(tmp_path, rng):
    def save(build):
        models.randomize(build(need("keras")), rng).save(tmp_path / "model.keras")
        return tmp_path / "model.keras"

    return save


@pytest.mark.parametrize(
    "build",
    [
        *map(CASES.get, ("generator", "layer_norm_of_maps", "two_branches", "nested", "lenet")),
        *map(CASES.get, ("bidirectional_gru", "batch_norm_3d", "standardize", "conv1d_causal")),
        stack(IMAGE, ("Flatten",), ("Dense", 4, "leaky_relu")),
        stack(SEQUENCE, ("GRU", 4, {"use_bias": False})),
    ],
)
def test_a_bin_takes_a_layout_as_its_model_does(saved, tmp_path, out, build):
    src, first, second = saved(build), tmp_path / "first.bin", tmp_path / "second.bin"
    names = [tensor.name for tensor in bw.convert(src, first).tensors if tensor.shape]
    bw.convert(first, second, map=dict(zip(names, reversed(names), strict=True)))
    for layout in LAYOUTS:
        bw.convert(src, out, layout=layout)
        expected, metadata = read_by_manifest(out), manifest_of(out)["metadata"]
        for packed in (first, second):
            bw.convert(packed, out, layout=layout)
            assert_same(read_by_manifest(out), expected)
            assert manifest_of(out)["metadata"] == metadata


def test_a_bin_is_refused_as_its_model_is_and_so_is_a_damaged_record(saved, tmp_path, out):
    packed, again = tmp_path / "packed.bin", tmp_path / "again.bin"
    bw.convert(saved(CASES["lstm_hard_sigmoid"]), packed, quantize="int8")
    with pytest.raises(bw.OptionError, match=r"layer 'l0' .* is hard_sigmoid"):
        bw.convert(packed, out, layout="torch")
    manifest = manifest_of(packed)
    entry = manifest["architecture"]
    for damaged in (entry | {"text": entry["text"].replace("hard_", "")}, None, {"text": 1}):
        text = json.dumps(manifest | {"architecture": damaged})
        packed.with_suffix(".manifest.json").write_text(text)
        bw.convert(packed, again, dtype="float16")
        for src in (packed, again):
            with pytest.raises(bw.SourceError, match="architecture is damaged"):
                bw.convert(src, out, layout="torch")


def test_a_weight_that_a_bin_lacks_is_not_replaced_by_a_default(saved, tmp_path, out):
    bw.convert(saved(CASES["batch_norm"]), tmp_path / "packed.bin", exclude="*/gamma")
    bw.convert(tmp_path / "packed.bin", out, layout="torch")
    assert list(read_by_manifest(out)) == ["l0.bias", "l0.running_mean", "l0.running_var"]


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_a_map_and_each_quantiser_verify(saved, out, layout, fold):
    src, options = saved(WIDE), {"layout": layout, "fold_batch_norm": fold, "map": {"l5": "fc"}}
    bw.convert(src, out, **options)
    floats = read_by_manifest(out)
    for scheme, steps in {"int8": 254, "q8_0": 200, "q4_0": 7, "fixed8": 126}.items():
        assert "fc.weight" in bw.convert(src, out, quantize=scheme, **options).losses
        for name, values in bw.load(out, dequantize=True).items():
            assert np.abs(values - floats[name]).max() <= 1.001 * np.abs(floats[name]).max() / steps
        assert bw.verify(out, src).problems == []


@pytest.mark.parametrize("to", [to for to in DST if to != "raw"])
def test_a_second_layout_is_refused_or_changes_nothing(saved, tmp_path, cli, to):
    once, twice = tmp_path / DST[to], tmp_path / "twice.bin"
    bw.convert(saved(WIDE), once, to=to, layout="mindspore")
    refusal = cli("convert", once, twice, "--layout", "torch")
    assert refusal.status == 2
    if to in ("mindspore", "tensorflow"):  # These have no metadata.
        options = [word for option in offered_options(refusal.err) for word in option]
        assert cli("convert", once, twice, "--layout", "torch", *options).status == 0
        assert bw.diff(once, twice).ok
    else:
        assert "already has the mindspore layout" in refusal.err


def test_metadata_cannot_hide_a_layout(saved, tmp_path, out):
    src = saved(CASES["dense"])
    bw.convert(src, out, layout="torch")
    for given, options in ((src, {"layout": "torch"}), (out, {})):
        with pytest.raises(bw.OptionError, match="Choose another key"):
            bw.convert(given, tmp_path / "other.bin", metadata={"layout": "NCHW"}, **options)


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({"map": {"l3/bias": "l4/bias", "l4/bias": "l3/bias"}}, True),
        ({"dtype": "float64"}, False),
        ({"transpose": {"l4/kernel": (1, 0)}}, False),
        ({"rules": [{"match": "l4/kernel", "reshape": [2, 8]}]}, False),
        ({"exclude": "l4/bias"}, False),
        *(({"layout": layout}, False) for layout in LAYOUTS),
    ],
)
def test_a_stored_graph_survives_only_what_leaves_it_right(
    saved, tmp_path, out, rng, options, runs
):
    packed, x = tmp_path / "packed.bin", rng.standard_normal((2, *IMAGE), "float32")
    bw.convert(saved(CASES["lenet"]), packed, self_test=True)
    bw.convert(packed, out, **options)
    if runs:
        assert_same(bw.Model(out).run(x), bw.Model(packed).run(x))
    else:
        assert manifest_of(out)["attachments"] == []
        assert "graph" not in manifest_of(out)


@graph(SEQUENCE)
def unequal_directions(keras, x):
    backward = keras.layers.LSTM(4, activation="relu", go_backwards=True)
    return keras.layers.Bidirectional(keras.layers.LSTM(4), backward_layer=backward, name="l0")(x)


@pytest.mark.filterwarnings("ignore:You passed `rms_scaling")
@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (stack(SEQUENCE, ("GRU", 4, {"activation": "hard_tanh"})), "hard_tanh"),
        (stack(SEQUENCE, ("LayerNormalization", {"rms_scaling": True})), "rms_scaling"),
        (unequal_directions, "its two directions differ"),
    ],
)
def test_a_setting_that_is_not_understood_is_refused_by_name(saved, out, build, cause):
    src = saved(build)
    with pytest.raises(bw.OptionError, match=f"layer 'l0.* {cause}|layer 'l0.*'{cause}") as refusal:
        bw.convert(src, out, layout="torch")
    roles = dict(re.findall(r"\(--role (\S+)=(\S+) says", str(refusal.value)))
    assert all(
        ".weight" in t.name or ".bias" in t.name
        for t in bw.convert(src, out, layout="torch", role=roles).tensors
    )


@pytest.mark.parametrize(
    ("build", "metadata"),
    [
        (stack(SEQUENCE, ("SimpleRNN", 4, {"activation": "relu"})), {"l0.nonlinearity": "relu"}),
        (CASES["bidirectional_gru"], {"bi.merge": "add"}),
        (CASES["lstm_backwards"], {"l0.go_backwards": "true"}),
    ],
)
def test_recurrent_settings_travel(saved, out, build, metadata):
    report = bw.convert(saved(build), out, layout="torch")
    assert manifest_of(out)["metadata"] == {"layout": "torch", **metadata}
    assert any(note.startswith("In PyTorch, give") for note in report.notes)


@pytest.mark.parametrize("module", ["tf_keras", "keras"])
def test_the_slope_of_a_hard_sigmoid_travels_if_it_is_not_pytorchs(out, module):
    keras, torch = need(module), need("torch")
    model = stack((1,), ("Dense", 1, "hard_sigmoid"))(keras)
    model.set_weights([np.ones((1, 1)), np.zeros(1)])
    model.save(out.with_name("model.h5"))
    bw.convert(out.with_name("model.h5"), out, layout="torch")
    stated = manifest_of(out)["metadata"].get("l0.hard_sigmoid_slope")
    assert (stated is None) == (module == "keras")
    found = 0.5 + float(stated) if stated else torch.nn.Hardsigmoid()(torch.ones(1)).item()
    assert found == pytest.approx(np.asarray(model(np.ones((1, 1)))).item())
