"""Whole models from files: public ones, MatConvNet's, and the faults that other tools had."""

import json
import runpy
import zipfile

import h5py
import numpy as np
import pytest

import binweights as bw
from binweights.graph.proof import compare_with_keras
from keras_models import predict, randomize, stack
from mat_files import VGG19_MEAN, vgg19, write_v7
from running import assert_close, assert_runs_as
from support import ROOT, corpus, need

TRANSPOSED = ("Conv2DTranspose", 2, (2, 3), {"strides": 2})


@pytest.mark.parametrize(
    ("shape", "layers", "weights", "x", "expected"),
    [
        ((2,), [("Dense", 2)], [[[1, 2], [3, 4]], [0, 0]], [1, 0], [1, 2]),
        ((2, 3, 2), [("Flatten",), ("Dense", 1)], [range(1, 13), [0]], range(1, 13), [650]),
        (
            (1, 1, 2),
            [("DepthwiseConv2D", 1, {"depth_multiplier": 2})],
            [[1, 2, 3, 4], [0] * 4],
            [1, 10],
            [1, 2, 30, 40],
        ),
        ((1,), [("BatchNormalization", {"epsilon": 1e-3})], [1, 0, 0, 1e-4], [1], [30.1511]),
        ((1,), [("BatchNormalization", {"epsilon": 1e-5})], [1, 0, 0, 1e-4], [1], [95.3463]),
        (
            (4, 1),
            [("Conv1D", 1, 3, {"strides": 2, "padding": "same"})],
            [[1, 1, 1], 0],
            [1, 2, 3, 4],
            [6, 7],
        ),
    ],
    ids=["dense", "flatten", "multiplier", "epsilon", "smaller epsilon", "uneven padding"],
)
def test_known_pitfalls(shape, layers, weights, x, expected, out):
    model = stack(shape, *layers)(need("keras"))
    model.set_weights([np.reshape(w, v.shape) for w, v in zip(weights, model.weights, strict=True)])
    bw.convert(model, out)
    assert_close(bw.Model(out).run(np.reshape(x, (1, *shape))).ravel(), expected, 1e-5)


def test_a_transposed_convolution_with_as_many_inputs_as_outputs(rng, out):
    model = randomize(stack((2, 2, 2), TRANSPOSED)(need("keras")), rng)
    bw.convert(model, out)
    one_hot = np.eye(8, dtype=np.float32).reshape(8, 2, 2, 2)
    assert_runs_as(out, [one_hot], predict(model, [one_hot]))


@pytest.mark.parametrize(("package", "expected"), [("tf_keras", 0.7), ("keras", 2 / 3)])
def test_hard_sigmoid_is_that_of_the_keras_that_saved_it(package, expected, out, tmp_path):
    model = stack((1,), ("Dense", 1, "hard_sigmoid"))(need(package))
    model.set_weights([np.ones((1, 1)), np.zeros(1)])
    model.save(source := str(tmp_path / "model.h5"))
    bw.convert(source, out)
    assert_close(bw.Model(out).run([[1]]), [[expected]], 1e-6)


def test_theanos_kernels_are_flipped_as_they_run(out, tmp_path):
    model = stack((3, 3, 1), ("Conv2D", 1, 2, {"use_bias": False}))(need("tf_keras"))
    model.set_weights([kernel := np.float32([[1, 2], [3, 4]]).reshape(2, 2, 1, 1)])
    model.save(source := str(tmp_path / "model.h5"))
    with h5py.File(source, "r+") as file:
        file.attrs["backend"] = file["model_weights"].attrs["backend"] = "theano"
    bw.convert(source, out)
    impulse = np.pad([[1]], 1).reshape(1, 3, 3, 1)
    assert bw.Model(out).run(impulse).ravel().tolist() == [1, 2, 3, 4]
    assert np.array_equal(bw.load(out)["l0/kernel"], kernel)


def simplenn(path, out, *layers, **options):
    bw.convert(write_v7(path / "net.mat", {"layers": list(layers)}), out, **options)
    return bw.Model(out)


@pytest.mark.parametrize("fold", [False, True])
def test_matconvnet_stores_sigma(fold, tmp_path, out):
    one, zero = np.float32([1]), np.float32([0])
    conv = {"type": "conv", "weights": [one, zero]}
    norm = {"type": "bnorm", "weights": [one, zero, np.float32([[0, 2]])]}
    model = simplenn(tmp_path, out, conv, norm, fold_batch_norm=fold)
    assert model.run([[[[2]]]]).item() == 1
    assert len(bw.load(out)) == (2 if fold else 5)


def test_a_matconvnet_filter_of_one_row_slides_along_rows(tmp_path, out):
    conv = {"type": "conv", "weights": [np.float32([[1, 2, 3]]), np.float32([0])]}
    y = simplenn(tmp_path, out, conv).run(np.arange(9).reshape(1, 3, 3, 1))
    assert y.reshape(y.shape[1:3]).tolist() == [[8], [26], [44]]


@pytest.mark.parametrize("size", [4, 5])
def test_local_response_normalisation(size, rng, tmp_path, out):
    conv = {"type": "conv", "weights": [np.eye(19, dtype="f")[None, None], np.zeros(19, "f")]}
    simplenn(tmp_path, out, conv, {"type": "lrn", "param": (size, 2, 0.3, 0.75)})
    x = rng.standard_normal((1, 2, 3, 19), np.float32) * 3
    padded = np.pad(x**2, [(0, 0)] * 3 + [((size - 1) // 2, size // 2)])
    sums = np.lib.stride_tricks.sliding_window_view(padded, size, -1).sum(-1)
    assert_runs_as(out, [x], [x / (2 + 0.3 * sums) ** 0.75], 1e-5)


def vgg19_in_tensorflow(weights, x, last):
    nn, found = need("tensorflow").nn, {}
    names = list(weights)
    for name, following in zip(names, [*names[1:], ""], strict=True):
        kernel, bias = weights[name]
        x = found[name] = nn.conv2d(x, kernel, 1, "SAME" if "conv" in name else "VALID") + bias
        x = found[name.replace("conv", "relu").replace("fc", "relu")] = nn.relu(x)
        if last in found:
            return found
        if "conv" in name and following[:5] != name[:5]:
            x = nn.max_pool2d(x, 2, 2, "SAME")
    raise KeyError(last)


@pytest.mark.parametrize("release", ["current", "beta16"])
def test_the_vgg19_example_and_command(release, rng, tmp_path, cli):
    variables, weights = vgg19(rng, release, narrow=16)
    mat = write_v7(tmp_path / "imagenet-vgg-verydeep-19.mat", variables)
    photos = {"odd": (45, 70, 3), "usual": (224, 224, 3)}
    pixels = {name: rng.integers(0, 256, shape, np.uint8) for name, shape in photos.items()}
    for name in photos:
        need("PIL.Image").fromarray(pixels[name]).save(tmp_path / f"{name}.png")
    centred = {name: pixels[name][None] - np.float32(VGG19_MEAN) for name in photos}

    example = runpy.run_path(str(ROOT / "examples" / "vgg19_features.py"))
    example["main"](str(mat), str(tmp_path / "odd.png"), str(tmp_path / "features.npz"))
    expected = vgg19_in_tensorflow(weights, centred["odd"], "relu5_1")
    with np.load(tmp_path / "features.npz") as features:
        for name in example["LAYERS"]:
            assert_close(features[name], expected[name])

    logits = np.asarray(vgg19_in_tensorflow(weights, centred["usual"], "fc8")["fc8"])
    assert_runs_as(tmp_path / "vgg19.bin", [centred["usual"]], [logits], layers=["fc8"])
    best = cli("run", tmp_path / "vgg19.bin", tmp_path / "usual.png").out.splitlines()[1]
    assert best.endswith(f"class {logits.argmax()}, kind {logits.argmax()}")


@pytest.mark.parametrize(
    "path",
    [
        "dot-keras-is-hdf5/model.keras",
        "keras2-embedding/model_lite.h5",
        "keras2-mlp/point_history_classifier.hdf5",
        "keras2-mobilenet-vww/vww_96.h5",
        "keras2-resnet8/pretrainedResnet.h5",
        "keras214-wakeword/str_ww_ref_model.h5",
        "keras3-legacy-bilstm/bilstm_model.h5",
    ],
)
def test_public_keras_models_agree_at_every_layer(path, out):
    need("tf_keras")
    bw.convert(corpus() / "h5" / path, out)
    proof = compare_with_keras(out, corpus() / "h5" / path)
    assert proof.ok, str(proof)
    assert len(proof.layers) >= 3


def test_a_public_model_from_windows_that_keras_cannot_load_here(out, tmp_path):
    """Its groups have backslashes in their names. Keras is given a copy that has slashes."""
    path = corpus() / "h5/keras215-zip-windows-conv1d/cnn_model.keras"
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(tmp_path / "m.keras", "w") as mended:
        with h5py.File(archive.extract("model.weights.h5", tmp_path), "r+") as file:
            for name in [name for name in file if "\\" in name]:
                file.move(name, name.replace("\\", "/"))
        mended.write(tmp_path / "model.weights.h5", "model.weights.h5")
        for name in ("config.json", "metadata.json"):
            mended.writestr(name, archive.read(name))
    need("tf_keras")
    bw.convert(path, out)
    proof = compare_with_keras(out, tmp_path / "m.keras")
    assert proof.ok, str(proof)


def test_a_public_keras_1_model_with_an_array_for_each_gate(rng, out):
    """Keras can no longer load it, so its arrays are put into new layers."""
    keras, path = need("tf_keras"), corpus() / "h5/keras1-full-lstm/neural_char.h5"
    layers, weights = [], []
    with h5py.File(path) as file:
        for entry in json.loads(file.attrs["model_config"])["config"]:
            config, kind = entry["config"], entry["class_name"]
            stem = f"model_weights/{config['name']}/{config['name']}"
            group = file[stem.rpartition("/")[0]]
            arrays = {
                key.removesuffix(":0")[len(config["name"]) + 1 :]: group[key][()] for key in group
            }
            if kind == "LSTM":
                settings = {"recurrent_activation": config["inner_activation"]}
                settings["return_sequences"] = config["return_sequences"]
                layers.append(("LSTM", config["output_dim"], settings))
                weights += [np.hstack([arrays[f"{w}_{gate}"] for gate in "ifco"]) for w in "WUb"]
            elif kind == "Dense":
                layers.append(("Dense", config["output_dim"]))
                weights += [arrays["W"], arrays["b"]]
                last = config["name"]
    model = stack((None, 97), *layers)(keras)
    model.set_weights(weights)
    bw.convert(path, out)
    x = np.eye(97, dtype=np.float32)[rng.integers(0, 97, (2, 30))]
    assert_runs_as(out, [x], predict(model, [x]), layers=[last])


def in_pytorch(weights, layer, x, *more):
    """One of a MatConvNet model's layers, on a planar image."""
    torch = need("torch")
    functions, settings = torch.nn.functional, layer.settings
    own = {slot: torch.tensor(weights[name]) for slot, name in layer.weights.items()}
    (top, bottom), (left, right) = settings.get("padding") or settings.get("crop") or [(0, 0)] * 2
    if layer.kind in ("conv", "conv_transpose"):
        kernel, bias = own["kernel"].permute(3, 2, 0, 1), own.get("bias")
        keywords = {"stride": settings["strides"], "groups": settings["groups"]}
        if layer.kind == "conv":
            return functions.conv2d(
                functions.pad(x, (left, right, top, bottom)), kernel, bias, **keywords
            )
        y = functions.conv_transpose2d(x, kernel, bias, **keywords)
        return functions.pad(y, (-left, -right, -top, -bottom))
    if layer.kind == "pool" and settings["method"] == "max":
        x = functions.pad(x, (left, right, top, bottom), value=-np.inf)
        return functions.max_pool2d(x, settings["size"], settings["strides"])
    if layer.kind == "lrn":
        size = settings["size"]
        return functions.local_response_norm(
            x, size, settings["alpha"] * size, settings["beta"], settings["bias"]
        )
    if layer.kind == "batch_norm":
        mean, sigma = own["moments"].T
        return functions.batch_norm(x, mean, sigma**2, own["gamma"], own["beta"], eps=1e-30)
    if layer.kind == "activation":
        return functions.leaky_relu(x, settings["activation"].alpha)
    return {
        "elementwise": lambda: sum(more, x),
        "softmax": lambda: x.softmax(1),
        "identity": lambda: x,
    }[layer.kind]()


@pytest.mark.parametrize(
    "path",
    [
        "dagnn-lapsrn/MSLapSRN_D5R2.mat",
        "simplenn-dcfnet/DCFNet-net-7-125-2.mat",
        "simplenn-old-filters/charscnn.mat",
        "simplenn-training-state/net-epoch-50.mat",
    ],
)
def test_public_matconvnet_models_agree_at_every_layer(path, rng, out):
    bw.convert(corpus() / "mat" / path, out)
    model = bw.Model(out)
    inputs = {
        name: rng.random((1, *(length or 32 for length in shape)), np.float32)
        for name, shape in model.inputs.items()
    }
    values = {name: need("torch").tensor(x).permute(0, 3, 1, 2) for name, x in inputs.items()}
    with bw.open(corpus() / "mat" / path) as weights:
        for layer in weights.source.architecture.layers:
            if layer.name in model.layers and layer.kind != "input":
                given = (values[name] for name, _ in layer.inputs)
                values[layer.name] = in_pytorch(weights, layer, *given)
    for name, found in zip(model.layers, model.run(inputs, model.layers), strict=True):
        assert_close(found, values[name].permute(0, 2, 3, 1))
