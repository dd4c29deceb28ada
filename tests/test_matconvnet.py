"""MatConvNet's networks: names, shapes, roles, training state and architecture."""

import numpy as np
import pytest

import binweights as bw
from binweights.architecture import KINDS, Activation
from mat_files import VGG19_MEAN, StructArray, vgg19, write_v5, write_v7, write_v73
from support import (
    assert_same,
    code_blocks,
    corpus,
    follow,
    manifest_of,
    random_array,
    read_by_manifest,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.mat"


def layers_of(path):
    with bw.open(path) as weights:
        layers = weights.source.architecture.layers
    for layer in layers:
        assert set(layer.settings) == set(KINDS[layer.kind].settings)
    return {layer.name: layer for layer in layers}


def dag_layer(name, kind, inputs, outputs, params=(), **block):
    lists = {"inputs": list(inputs), "outputs": list(outputs), "params": list(params)}
    return {"name": name, "type": f"dagnn.{kind}", **lists, "block": block or {"opts": []}}


def dag(layers, **params):
    rows = ({"name": name, "value": value, "learningRate": 1} for name, value in params.items())
    return {"layers": StructArray(layers), "params": StructArray(rows)}


@pytest.mark.parametrize("write", [write_v5, write_v7, write_v73])
@pytest.mark.parametrize("under_net", [False, True])
@pytest.mark.parametrize("layout", ["filters", "weights", "dag"])
def test_every_structure_gives_the_same_tensors(path, out, rng, write, under_net, layout):
    kernel, bias = random_array(rng, (3, 3, 3, 3)), random_array(rng, 3)
    net = {
        "filters": {"layers": [{"filters": kernel, "biases": bias, "name": "c", "type": "conv"}]},
        "weights": {"layers": [{"name": "c", "type": "conv", "weights": [kernel, bias[:, None]]}]},
        "dag": dag([dag_layer("c", "Conv", "x", "y", "fb", pad=0)], f=kernel, b=bias),
    }[layout]
    bw.convert(write(path, {"net": net} if under_net else net), out)
    assert_same(read_by_manifest(out), {"c/kernel": kernel, "c/bias": bias})
    assert [(t["role"], t["axes"]) for t in manifest_of(out)["tensors"]] == [
        ("conv_kernel", ["height", "width", "in", "out"]),
        ("bias", ["out"]),
    ]
    assert layers_of(path)["c"].weights == {"kernel": "c/kernel", "bias": "c/bias"}


@pytest.mark.parametrize("write", [write_v7, write_v73])
def test_a_row_filter_slides_along_a_row_and_regains_its_trailing_axes(path, write):
    layer = {"type": "conv", "weights": [np.float32([[1, 2, 3]]), np.zeros((0, 0), "f4")]}
    write(path, {"layers": [layer], "meta": {"inputSize": (5, 5, 1)}})
    with bw.open(path) as weights:
        assert_same(dict(weights), {"layer1/kernel": np.float32([1, 2, 3]).reshape(1, 3, 1, 1)})
    assert layers_of(path)["layer1"].shapes == ((5, 3, 1),)
    with bw.open(path, verbatim=True) as weights:
        assert weights["layers/0/weights/0"].shape == (1, 3)
        assert weights.source.architecture is None


@pytest.mark.parametrize(("release", "write"), [("current", write_v7), ("beta16", write_v73)])
def test_vgg19(path, out, rng, release, write):
    variables, weights = vgg19(rng, release, narrow=32, classes=20)
    bw.convert(write(path, variables), out)
    expected = {
        f"{layer}/{slot}": values
        for layer, pair in weights.items()
        for slot, values in zip(("kernel", "bias"), pair, strict=True)
    }
    found = read_by_manifest(out)
    assert list(found) == list(expected)
    assert_same(found, expected)
    metadata = manifest_of(out)["metadata"]
    assert tuple(map(float, metadata["mean_pixel"].split(","))) == VGG19_MEAN
    assert (
        metadata["labels"].split("\n") == variables.get("meta", variables)["classes"]["description"]
    )
    layers = layers_of(path)
    assert len(layers) == 44
    assert [layers[name].shapes[0] for name in ("input", "relu3_1", "pool5", "prob")] == [
        (224, 224, 3),
        (56, 56, 8),
        (7, 7, 16),
        (1, 1, 20),
    ]


def test_settings_follow_matconvnets_conventions(path, rng):
    def ones(*shape):
        return np.ones(shape, "f4")

    moments = random_array(rng, (6, 2))
    layers = [
        {
            "type": "conv",
            "weights": [ones(3, 2, 2, 6)],
            "pad": (1, 2, 3, 4),
            "stride": (2, 1),
            "dilate": (1, 2),
        },
        {"type": "bnorm", "weights": [ones(6, 1), ones(1, 6), moments], "epsilon": 0.25},
        {"type": "relu", "leak": 0.5},
        {"type": "normalize", "param": (4, 2, 0.125, 0.75)},
        {"type": "pool", "method": "avg", "pool": (2, 3), "stride": 2, "pad": (0, 1, 0, 1)},
        {
            "type": "convt",
            "weights": [ones(4, 4, 5, 6), ones(10)],
            "upsample": 2,
            "crop": 1,
            "numGroups": 2,
        },
        {"type": "dropout", "rate": 0.5},
        {"type": "softmaxloss", "class": (1, 2)},
    ]
    write_v7(path, {"layers": layers, "meta": {"inputSize": (10, 9, 4)}})
    _, conv, norm, relu, lrn, pool, up, dropout, last = layers_of(path).values()
    assert (conv.settings["padding"], conv.settings["groups"]) == (((1, 2), (3, 4)), 2)
    assert (norm.settings["epsilon"], list(norm.weights)) == (0.25, ["gamma", "beta", "moments"])
    assert relu.settings["activation"] == Activation("leaky_relu", 0.5)
    assert lrn.settings == {"size": 4, "bias": 2, "alpha": 0.125, "beta": 0.75}
    assert (pool.settings["method"], dropout.kind, last.kind) == ("average", "identity", "softmax")
    assert [layer.shapes[0] for layer in (conv, pool, up)] == [(6, 14, 6), (3, 7, 6), (6, 14, 10)]
    with bw.open(path) as weights:
        assert_same(weights["layer2/moments"], moments)
        assert weights.info("layer2/moments").role == "batch_norm_moments"
        assert weights.info("layer6/kernel").axes == ("height", "width", "out", "in")


def test_a_dag_is_sorted_shares_parameters_and_loses_its_losses(path, rng):
    layers = [
        dag_layer("error", "Loss", "ol", "e", loss="classerror"),
        dag_layer("join", "Concat", "sa", "o", dim=3),
        dag_layer("first", "Conv", "x", "a", "w", pad=1),
        dag_layer("second", "Conv", "a", "b", "w", pad=1),
        dag_layer("add", "Sum", "ab", "s"),
    ]
    params = {"w": random_array(rng, (3, 3, 2, 2)), "spare": random_array(rng, (2, 2))}
    write_v7(path, dag(layers, **params))
    found = layers_of(path)
    assert list(found) == ["x", "first", "second", "add", "join"]
    assert found["first"].weights == found["second"].weights == {"kernel": "first/kernel"}
    assert found["join"].inputs == (("add", 0), ("first", 0))
    assert found["join"].shapes == ((None, None, 4),)
    with bw.open(path) as weights:
        assert weights.source.architecture.outputs == (("join", 0),)
        assert_same(dict(weights), {"first/kernel": params["w"], "params/1/value": params["spare"]})


def test_layers_that_feed_each_other_keep_their_weights(path):
    layers = [dag_layer("c", "Conv", "a", "b", "w"), dag_layer("r", "ReLU", "b", "a")]
    with bw.open(write_v7(path, dag(layers, w=np.ones((2, 2))))) as weights:
        assert (list(weights), weights.source.architecture) == (["c/kernel"], None)
        assert "circle" in weights.source.notes[0]


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ({"type": "mystery", "weights": [np.ones((2, 2))]}, "not known"),
        ({"type": "concat"}, "not known"),
        ({"type": "bnorm", "weights": [np.ones(2), np.ones(2)]}, "no stored moments"),
        ({"type": "conv", "weights": [np.ones((1, 1, 3, 2))]}, "does not fit 2 channels"),
        ({"type": "conv", "weights": [np.ones((1, 1, 2, 2)), np.ones(3)]}, "not have 2 values"),
        ({"type": "conv", "weights": ["text"]}, "kernel is missing"),
        ({"type": "pool", "pool": 2, "stride": 0}, "'stride' is not valid"),
        ({"type": "pool", "pool": 2, "pad": (1.5, 1, 1, np.nan)}, "'pad' is not valid"),
        ({"type": "pool", "pool": 2, "opts": ["Stride", 2]}, "override 'Stride'"),
    ],
)
def test_a_layer_that_cannot_be_described_says_why_and_keeps_its_weights(path, layer, reason):
    write_v7(path, {"layers": [{"type": "conv", "weights": [np.ones((1, 1, 1, 2))]}, layer]})
    assert reason in layers_of(path)["layer2"].settings["reason"]
    arrays = [weight for weight in layer.get("weights", ()) if not isinstance(weight, str)]
    with bw.open(path) as weights:
        assert sum(name.startswith("layer2/") for name in weights) == len(arrays)


def test_training_state_is_left_out_and_what_is_in_doubt_is_kept(path, out):
    one = np.ones((2, 2), "f4")
    layer = {"type": "conv", "filters": one, "filtersMomentum": one, "stride": 1, "mask": one}
    variables = {
        "net": {"layers": [layer], "meta": {"trainOpts": {"batchSize": 8}, "scale": 2}},
        "state": {"solverState": [[one]]},
        "stats": {"train": {"objective": 1}},
        "info": one,
    }
    bw.convert(write_v7(path, variables), out)
    assert list(read_by_manifest(out)) == [
        "layer1/kernel",
        "info",
        "net/layers/0/mask",
        "net/meta/scale",
    ]
    assert {item["source_name"]: item["reason"] for item in manifest_of(out)["skipped"]} == {
        "net/layers/0/type": "text",
        "net/layers/0/stride": "layer setting",
        "net/layers/0/filtersMomentum": "optimizer state",
        "net/meta/trainOpts/batchSize": "training setting",
        "state/solverState/0/0": "optimizer state",
        "stats/train/objective": "training statistics",
    }
    with bw.open(path, keep_training_state=True) as weights:
        assert "state/solverState/0/0" in weights


def test_a_mean_image_that_varies_is_kept_and_labels_may_be_any_text(path):
    mean = np.arange(12.0).reshape(2, 2, 3)
    meta = {"normalization": {"averageImage": mean}, "classes": {"name": ["two\nlines", "猫"]}}
    for write in (write_v7, write_v73):
        write(
            path, {"layers": [{"type": "conv", "weights": [np.ones((1, 1, 3, 2))]}], "meta": meta}
        )
        with bw.open(path) as weights:
            assert weights.metadata == {"labels": "two lines\n猫", "mean_pixel": "4.5,5.5,6.5"}
            assert_same(weights["average_image"], mean)


def test_names_stay_unique_across_layers_and_networks(path):
    net = {"layers": [{"name": "c", "type": "conv", "weights": [np.ones((2, 2))]}] * 2}
    with bw.open(write_v7(path, {"G": net, "D": net})) as weights:
        assert list(weights) == ["G/c/kernel", "G/c_2/kernel", "D/c/kernel", "D/c_2/kernel"]


def test_a_variable_called_params_does_not_make_a_dag(path):
    variables = {"layers": [{"type": "conv", "weights": [np.ones((2, 2))]}], "params": {"seed": 1}}
    with bw.open(write_v7(path, variables)) as weights:
        assert list(weights) == ["layer1/kernel", "params/seed"]


def test_another_toolboxs_layers_are_left_alone(path):
    with bw.open(
        write_v7(path, {"cnn": {"layers": [{"type": "conv", "W": 1, "pad": 0}]}})
    ) as weights:
        assert list(weights) == ["cnn/layers/0/W", "cnn/layers/0/pad"]


@pytest.mark.parametrize(
    ("file", "count", "name", "shape"),
    [
        ("dagnn-lapsrn/MSLapSRN_D5R2.mat", 17, "x2SR_level1_img_up/kernel", (4, 4, 1, 1)),
        ("simplenn-dcfnet/DCFNet-net-7-125-2.mat", 4, "conv2/bias", (32,)),
        ("simplenn-old-filters/charscnn.mat", 8, "layer1/kernel", (5, 5, 1, 20)),
        ("simplenn-training-state/net-epoch-50.mat", 6, "layer7/kernel", (3, 3, 100, 65)),
        ("simplenn-v73-ffdnet/FFDNet_gray.mat", 30, "layer3/kernel", (3, 3, 5, 64)),
    ],
)
def test_public_networks(file, count, name, shape):
    with bw.open(corpus() / "mat" / file) as weights:
        assert sum(weights.info(name).role is not None for name in weights) == count
        assert weights[name].shape == shape


def test_the_manuals_examples(tmp_path, monkeypatch, rng, cli):
    monkeypatch.chdir(tmp_path)
    variables, weights = vgg19(rng, narrow=64, classes=2)
    write_v7("imagenet-vgg-verydeep-19.mat", variables)
    follow(cli, "docs/matlab.md")
    assert_same(read_by_manifest("vgg19.bin")["conv1_1/kernel"], weights["conv1_1"][0])
    exec(code_blocks("docs/matlab.md", "python")[0], found := {})
    assert_same(found["kernel"], weights["conv1_1"][0])
    assert (tuple(found["mean"]), len(found["labels"])) == (VGG19_MEAN, 2)
