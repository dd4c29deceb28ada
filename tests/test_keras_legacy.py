"""Keras files that no installed Keras writes: public ones, old layouts, and damaged configs."""

import hashlib
import json

import h5py
import numpy as np
import pytest

import binweights as bw
from keras_mutations import check_mutations
from support import (
    assert_same,
    corpus,
    flip_bit,
    random_array,
    read_by_manifest,
    run_command,
    write_h5,
)


def write_legacy(path, layers, config=None, **marks):
    """`layers` maps a layer's name to its named arrays."""
    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights") if config else file
        if config:
            file.attrs["model_config"] = config if isinstance(config, str) else json.dumps(config)
        file.attrs.update(marks)
        root.attrs["layer_names"] = np.array([name.encode() for name in layers])
        for name, arrays in layers.items():
            group = root.require_group(name)
            group.attrs["weight_names"] = np.array([key.encode() for key in arrays])
            group.update(arrays)
    return path


def layer(class_name, name, **config):
    return {"class_name": class_name, "config": {"name": name, **config}}


def sequential(*layers, name="model"):
    return {"class_name": "Sequential", "config": {"name": name, "layers": list(layers)}}


def described(path, **options):
    with bw.open(path, **options) as weights:
        tensors = {name: weights.info(name) for name in weights}
        layers = {layer.name: layer for layer in weights.source.architecture.layers}
        return dict(weights), tensors, layers


# The number of weights, the layers that stay unknown, and the model's output shape.
PUBLIC = {
    "dot-keras-is-hdf5": (5, 0, (23,)),
    "keras0-nb-layers": (4, 3, None),
    "keras1-full-lstm": (14, 0, (87,)),
    "keras1-theano-cnn": (8, 0, None),
    "keras1-theano-nested": (35, 1, None),
    "keras2-embedding": (14, 0, (1,)),
    "keras2-gru": (5, 0, None),
    "keras2-lstm-attention-weights": (10, 5, None),
    "keras2-mlp": (6, 0, (4,)),
    "keras2-mobilenet-vww": (164, 0, (2,)),
    "keras2-resnet8": (48, 0, (10,)),
    "keras214-wakeword": (26, 0, (3,)),
    "keras215-zip-windows-attention": (26, 0, (1,)),
    "keras215-zip-windows-conv1d": (26, 0, (1,)),
    "keras3-legacy-bilstm": (14, 0, (1,)),
    "keras3-weights": (8, 0, None),
    "keras3-zip-transformer": (34, 3, (1,)),
}


@pytest.mark.parametrize("case", PUBLIC)
def test_a_public_file_keeps_all_but_its_training_state(case, out):
    folder = corpus() / "h5" / case
    expected = json.loads((folder / "expected.json").read_text())
    hashes = {
        tensor["name"]: tensor["sha256"]
        for tensor in expected["tensors"]
        if not tensor["name"].startswith(("optimizer", "metrics"))
    }
    arrays, tensors, layers = described(folder / expected["open"])
    assert hashes == {
        tensors[name].source_name: hashlib.sha256(values.tobytes()).hexdigest()
        for name, values in arrays.items()
    }
    assert not any(word in name for name in arrays for word in (":", "\\", "vars", "model_weights"))
    unknown = [layer for layer in layers.values() if layer.kind == "unknown"]
    shapes = list(layers.values())[-1].shapes
    assert (len(arrays), len(unknown), shapes and shapes[0]) == PUBLIC[case]
    bw.convert(folder / expected["open"], out)
    assert_same(read_by_manifest(out), arrays)


def keras_1_conv(order, **more):
    shape = [None, 2, 6, 6] if order == "th" else [None, 6, 6, 2]
    settings = {"nb_filter": 2, "nb_row": 2, "nb_col": 2, "dim_ordering": order, "bias": False}
    settings |= {"subsample": [1, 1], "border_mode": "valid", "batch_input_shape": shape}
    return {"class_name": "Sequential", "config": [layer("Convolution2D", "c", **settings | more)]}


@pytest.mark.parametrize(
    ("marks", "name", "role"),
    [
        ({}, "c_W", "unmarked_conv_kernel"),
        ({}, "c_W_1:0", "conv_kernel"),
        ({"backend": "theano"}, "c_W", "flipped_conv_kernel"),
        ({"backend": "tensorflow"}, "c_W", "conv_kernel"),
    ],
)
@pytest.mark.parametrize("order", ["th", "tf"])
def test_keras_1_kernels_carry_their_order_and_backend(marks, name, role, order, rng, tmp_path):
    kernel = random_array(rng, (2, 2, 2, 2))
    path = write_legacy(tmp_path / "m.h5", {"c": {name: kernel}}, keras_1_conv(order), **marks)
    arrays, tensors, layers = described(path)
    assert_same(arrays, {"c/kernel": kernel})
    axes = ("out", "in", "height", "width") if order == "th" else ("height", "width", "in", "out")
    assert (tensors["c/kernel"].role, tensors["c/kernel"].axes) == (role, axes)
    assert layers["c"].shapes == ((2, 5, 5) if order == "th" else (5, 5, 2),)


def test_theano_pads_an_even_kernel_before_and_an_unmarked_file_cannot_say(rng, tmp_path):
    weights = {"c": {"c_W": random_array(rng, (2, 2, 2, 2))}}
    config = keras_1_conv("tf", border_mode="same")
    layers = described(write_legacy(tmp_path / "a.h5", weights, config, backend="theano"))[2]
    assert layers["c"].settings["padding"] == ((1, 0), (1, 0))
    assert described(write_legacy(tmp_path / "b.h5", weights, config))[2]["c"].kind == "unknown"


def test_keras_2_on_theano_is_flipped_but_in_the_usual_order(rng, tmp_path):
    weights = {"conv2d_1": {"conv2d_1/kernel": random_array(rng, (3, 3, 3, 3))}}
    path = write_legacy(tmp_path / "m.h5", weights, backend="theano", keras_version="2.1.6")
    tensor = described(path)[1]["conv2d_1/kernel"]
    assert (tensor.role, tensor.axes[-1]) == ("flipped_conv_kernel", "out")


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3, 1, 2, 4), ("width", "in", "out")), ((4, 2, 3, 1), ("out", "in", "width"))],
)
def test_a_keras_1_conv1d_loses_its_dummy_axis(shape, axes, rng, tmp_path):
    kernel = random_array(rng, shape)
    settings = {"nb_filter": 4, "filter_length": 3, "batch_input_shape": [None, 9, 2]}
    weights = {"c": {"c_W:0": kernel, "c_b:0": random_array(rng, 4)}}
    config = sequential(layer("Convolution1D", "c", **settings))
    arrays, tensors, layers = described(write_legacy(tmp_path / "m.h5", weights, config))
    assert_same(arrays["c/kernel"], kernel.squeeze())
    assert (tensors["c/kernel"].axes, layers["c"].shapes) == (axes, ((7, 4),))


@pytest.mark.parametrize("with_config", [True, False])
@pytest.mark.parametrize(("class_name", "gates"), [("LSTM", "icfo"), ("GRU", "zrh")])
def test_keras_1_gates_get_a_slot_each(class_name, gates, with_config, rng, tmp_path):
    shapes = {"W": (2, 2), "U": (2, 2), "b": (2,)}
    stored = {
        f"{side}_rnn_{name}_{gate}": random_array(rng, shape)
        for side in ("forward", "backward")
        for gate in gates
        for name, shape in shapes.items()
    }
    inner = layer(class_name, "rnn", output_dim=2, inner_activation="hard_sigmoid", dropout_W=0.2)
    config = sequential(layer("Bidirectional", "bi", layer=inner, merge_mode="concat"))
    path = write_legacy(tmp_path / "m.h5", {"bi": stored}, config if with_config else None)
    arrays, _, layers = described(path)
    assert layers["bi"].kind == class_name.lower()
    for gate in gates:
        slots = layers["bi"].weights
        assert_same(arrays[slots[f"recurrent_kernel_{gate}"]], stored[f"forward_rnn_U_{gate}"])
        assert_same(arrays[slots[f"backward_kernel_{gate}"]], stored[f"backward_rnn_W_{gate}"])


def test_keras_0_takes_its_roles_from_a_config(tmp_path):
    path = corpus() / "h5/keras0-nb-layers/my_model_weights.h5"
    dense = [layer("Dense", name, output_dim=units) for name, units in (("a", 100), ("b", 20))]
    (tmp_path / "m.json").write_text(json.dumps(sequential(*dense)))
    tensors = described(path, config=tmp_path / "m.json")[1]
    assert (tensors["b/kernel"].source_name, tensors["b/kernel"].role) == (
        "layer_2/param_0",
        "dense_kernel",
    )


def test_nested_layers_whose_variables_tensorflow_renamed(rng, tmp_path):
    """After a reload, "dense" keeps its variables under "dense_1", its neighbour's name."""
    first, second = random_array(rng, (2, 2)), random_array(rng, (2, 2))
    inner = [layer("Dense", name, units=2, use_bias=False) for name in ("dense", "dense_1")]
    weights = {"inner": {"dense_1/kernel:0": first, "dense_1_1/kernel:0": second}}
    path = write_legacy(tmp_path / "m.h5", weights, sequential(sequential(*inner, name="inner")))
    assert_same(described(path)[0], {"inner/dense/kernel": first, "inner/dense_1/kernel": second})


def test_long_lists_slashes_and_the_models_own_weights(rng, tmp_path):
    values = random_array(rng, (3, 2, 2))
    weights = {
        name: {f"{name}/kernel:0": x} for name, x in zip(("z/conv", "a"), values, strict=False)
    }
    path = write_legacy(tmp_path / "m.h5", weights)
    with h5py.File(path, "a") as file:
        file.attrs["layer_names0"], file.attrs["layer_names1"] = file.attrs.pop("layer_names")[
            :, None
        ]
        file["top_level_model_weights/a/kernel:0"] = values[2]
        file["top_level_model_weights"].attrs["weight_names"] = ["a/kernel:0"]
        file["a/kernel"] = 7
    arrays = described(path)[0]
    assert list(arrays) == ["z/conv/kernel", "a/kernel", "kernel", "a/kernel_2"]
    assert_same(np.stack(list(arrays.values())[:3]), values)


@pytest.mark.parametrize(
    ("lost", "message"), [("fc/fc/bias:0", "the weight 'fc/fc/bias:0'"), ("fc", "the layer 'fc'")]
)
def test_something_listed_but_absent_is_an_error(lost, message, tmp_path):
    path = write_legacy(
        tmp_path / "m.h5", {"fc": {"fc/kernel:0": np.eye(2), "fc/bias:0": np.ones(2)}}
    )
    with h5py.File(path, "a") as file:
        del file[lost]
    with pytest.raises(bw.BinweightsError, match=f"{message} is listed, but is not there"):
        bw.open(path)


def test_a_layer_behind_a_link_is_not_followed(tmp_path):
    other = write_legacy(tmp_path / "other.h5", {"fc": {"kernel:0": np.eye(2)}})
    path = write_legacy(tmp_path / "m.h5", {"fc": {}})
    with h5py.File(path, "a") as file:
        del file["fc"]
        file["fc"] = h5py.ExternalLink(str(other), "fc")
    with pytest.raises(bw.BinweightsError, match="'fc' is listed, but is not there"):
        bw.open(path)


ONE_DENSE = json.dumps(
    sequential(layer("Dense", "fç", units=2, use_bias=False)), ensure_ascii=False
)


@pytest.fixture
def one_dense(tmp_path):
    return write_legacy(tmp_path / "m.h5", {"dense_7": {"dense_7/kernel:0": np.eye(2)}})


@pytest.mark.parametrize(
    "content",
    [
        ONE_DENSE.encode(),
        ONE_DENSE.replace(", ", ",\r\n").encode("utf-8-sig"),
        ONE_DENSE.encode("utf-16"),
        json.dumps(ONE_DENSE).encode(),
        json.dumps(json.loads(ONE_DENSE)["config"]).encode(),
    ],
)
def test_a_config_as_people_save_it(content, one_dense, tmp_path):
    (tmp_path / "m.json").write_bytes(content)
    assert list(described(one_dense, config=tmp_path / "m.json")[0]) == ["fç/kernel"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("class_name: Sequential\n", "not JSON"),
        ("", "not JSON"),
        ("[1]", "not a JSON object"),
        ('{"hidden_size": 768}', "does not describe a model"),
        ('{"class_name": "Net", "config": {}}', "lists no layers"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_config_that_is_something_else(content, cause, one_dense, tmp_path):
    (tmp_path / "m.json").write_text(content)
    with pytest.raises(bw.BinweightsError, match=rf"--config .*m\.json: .*{cause}.*to_json"):
        bw.open(one_dense, config=tmp_path / "m.json")


def test_a_config_for_a_file_that_is_not_keras(tmp_path):
    (tmp_path / "m.json").write_text(ONE_DENSE)
    with pytest.raises(bw.BinweightsError, match="Keras did not write this file"):
        bw.open(write_h5(tmp_path / "m.h5", {"w": np.eye(2)}), config=tmp_path / "m.json")


def test_a_models_own_broken_config_costs_only_the_graph(tmp_path):
    path = write_legacy(tmp_path / "m.h5", {"fc": {"fc/kernel:0": np.eye(2)}}, ONE_DENSE[:30])
    with bw.open(path) as weights:
        assert (list(weights), weights.source.architecture.outputs) == (["fc/kernel"], ())
        assert "config is not used: it is not JSON" in weights.source.notes[0]


def functional(name, layers, output):
    first = layer("InputLayer", "x", batch_input_shape=[None, 2])
    config = {"layers": [first, *layers], "input_layers": [["x", 0, 0]], "output_layers": [output]}
    return layer("Model", name, **config)


def called(entry, *inputs):
    return entry | {"inbound_nodes": [[[*reference, 0, {}]] for reference in inputs]}


def test_an_old_sequential_that_starts_with_a_model_takes_its_input(tmp_path):
    capped = layer("ReLU", "relu", max_value={"type": "ndarray", "value": 6.0})
    config = sequential(functional("base", [called(capped, ("x", 0))], ["relu", 0, 0]))
    found = described(write_legacy(tmp_path / "m.h5", {"base": {}}, config))[2]["base/relu"]
    assert (found.shapes, found.settings["activation"]) == (((2,),), ("clip", 0, 6))


def test_a_keras_1_layer_with_a_slash_in_its_name(tmp_path):
    weights = {"loss/fc": {"loss/fc_W": np.eye(2), "loss/fc_b": np.ones(2)}}
    tensors = described(write_legacy(tmp_path / "m.h5", weights))[1]
    roles = {name: tensor.role for name, tensor in tensors.items()}
    assert roles == {"loss/fc/kernel": "dense_kernel", "loss/fc/bias": "bias"}


def test_thousands_of_layers_listed_last_to_first(tmp_path):
    chain = [called(layer("Dropout", f"d{i}"), (f"d{i - 1}" if i else "x", 0)) for i in range(5000)]
    config = functional("model", chain[::-1], ["d4999", 0, 0])
    layers = described(write_legacy(tmp_path / "m.h5", {"x": {}}, config))[2]
    assert list(layers) == ["x", *(f"d{i}" for i in range(5000))]


def test_a_cycle_and_an_explosion_of_calls_give_no_graph(tmp_path, monkeypatch):
    monkeypatch.setattr("binweights.sources.keras.graph.MAX_LAYERS", 1000)
    cycle = functional("m", [called(layer("Dropout", "a"), ("a", 0))], ["a", 0, 0])
    doubling = layer("Dropout", "m")
    for _ in range(40):
        doubling = functional("m", [called(doubling, ("x", 0), ("m", 0))], ["m", 1, 0])
    for config, cause in ((cycle, "its own output"), (doubling, "more than 1,000 layers")):
        with bw.open(write_legacy(tmp_path / "m.h5", {"x": {}}, config)) as weights:
            assert weights.source.architecture.outputs == ()
            assert cause in weights.source.notes[0]


@pytest.mark.parametrize("case", ["keras1-full-lstm", "keras2-embedding", "keras3-legacy-bilstm"])
def test_mutated_configs_of_public_files(case, tmp_path):
    [path] = (corpus() / "h5" / case).glob("*.h5")
    with h5py.File(path) as file:
        config = json.loads(file.attrs["model_config"])
    assert 10 < check_mutations(path, config, tmp_path, 100) < 100


def test_a_wrong_size_among_the_strings_is_an_error_and_not_an_endless_loop(tmp_path, out):
    path = write_legacy(tmp_path / "m.h5", {"fc": {"kernel:0": np.eye(2)}}, backend="tensorflow")
    flip_bit(path, path.read_bytes().index(b"GCOL") + 24, 6)  # The first string's size.
    result = run_command("convert", path, out, timeout=60)
    assert result.returncode == 2
    assert "impossible size" in " ".join(result.stderr.split())
