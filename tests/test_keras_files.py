"""Files that real Keras 3 and tf_keras wrote, against the models that they came from."""

import json
import zipfile

import h5py
import numpy as np
import pytest

import binweights as bw
import keras_models
from binweights.architecture import ACTIVATIONS, KINDS, Activation
from binweights.roles import axes_of
from binweights.shapes import infer_shapes
from keras_models import graph, randomize, stack
from keras_mutations import check_mutations
from support import assert_same, code_blocks, flip_bit, manifest_of, need, read_by_manifest

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return need(request.param)


@pytest.fixture
def keras3():
    return need("keras")


def save(model, path):
    (model.save_weights if "weights" in path.name else model.save)(str(path))
    return path


def read(source, **options):
    """The arrays, their roles and the architecture."""
    with bw.open(source, **options) as weights:
        roles = {name: weights.info(name).role for name in weights}
        return dict(weights), roles, weights.source.architecture


def layers_of(source, **options):
    return {layer.name: layer for layer in read(source, **options)[2].layers}


def keras_layers(model, prefix=""):
    for layer in model.layers:
        if hasattr(layer, "layers"):
            yield from keras_layers(layer, f"{prefix}{layer.name}/")
        else:
            yield prefix + layer.name, layer


def assert_holds_the_weights(arrays, model):
    """Each of Keras's variables is there once, in its layer and under its own name, in order."""
    variables = [(path, v) for path, layer in keras_layers(model) for v in layer.weights]
    assert len(arrays) == len(variables)
    for (name, values), (path, variable) in zip(arrays.items(), variables, strict=True):
        assert name.startswith(f"{path}/")
        assert name.split("/")[-1] == variable.name.split("/")[-1].removesuffix(":0")
        assert_same(values, variable.numpy())


def shapes_of(tensors):
    return tuple(
        tuple(x.shape[1:]) for x in (tensors if isinstance(tensors, list | tuple) else [tensors])
    )


@pytest.mark.parametrize("case", keras_models.CASES)
def test_every_way_to_save_a_model_gives_its_weights_and_shapes(keras, case, rng, tmp_path):
    model = keras_models.build(keras, case, rng)
    arrays, roles, architecture = live = read(model)
    assert_holds_the_weights(arrays, model)
    layers = {layer.name: layer for layer in architecture.layers}
    for layer in layers.values():
        assert layer.kind != "unknown", layer
        assert set(layer.settings) == set(KINDS[layer.kind].settings)
        assert set(layer.weights) <= set(KINDS[layer.kind].slots)
        assert set(layer.weights.values()) <= set(arrays)
    assert infer_shapes(architecture.layers) == architecture.layers
    found = tuple(layers[name].shapes[index] for name, index in architecture.outputs)
    assert found == shapes_of(model.outputs)
    if case not in ("shared", "nested"):  # Their layers have several outputs.
        for layer in model.layers:
            assert layers[layer.name].shapes == shapes_of(layer.output)
    assert all(roles.values()) or case == "standardize"

    config = tmp_path / "model.json"
    config.write_text(model.to_json())
    ways = [("model.h5", {}), ("model.keras", {})]
    ways += [("model.weights.h5", {"config": config})] * bool(arrays)
    for name, options in ways:
        saved = read(save(model, tmp_path / name), **options)
        assert list(saved[0]) == list(arrays)
        assert_same(saved[0], arrays)
        if options:  # The text of to_json() does not say which Keras 3 wrote it.
            pairs = zip(saved[2].layers, architecture.layers, strict=True)
            saved[2].layers[:] = [a._replace(drops_mask=b.drops_mask) for a, b in pairs]
        assert saved[1:] == live[1:]


def legacy_weights(model, path):
    """Keras 3 no longer writes these by itself, but they are a whole model's `model_weights`."""
    whole = save(model, path.with_name("whole.h5"))
    with h5py.File(whole) as source, h5py.File(path, "w") as file:
        file.attrs.update(source["model_weights"].attrs)
        for name, group in source["model_weights"].items():
            source.copy(group, file, name)
    return path


@pytest.mark.parametrize("layout", ["legacy", "numbered"])
def test_without_a_config_a_role_is_right_or_absent(keras, layout, rng, tmp_path):
    absent = set()
    for case in keras_models.CASES:
        model = keras_models.build(keras, case, rng)
        if not model.weights:
            continue
        arrays, roles, _ = read(model)
        truth = {arrays[name].tobytes(): role for name, role in roles.items()}
        path = tmp_path / f"{case}.weights.h5"
        arrays, roles, architecture = read(
            (legacy_weights if layout == "legacy" else save)(model, path)
        )
        assert architecture.outputs == ()
        assert {values.tobytes() for values in arrays.values()} == set(truth)
        for name, role in roles.items():
            assert role in (None, truth[arrays[name].tobytes()]), (case, name)
            if role != truth[arrays[name].tobytes()]:
                absent.add(case)
    if layout == "numbered":
        assert absent <= {"batch_norm_no_beta", "batch_norm_no_gamma", "time_distributed"}
    else:  # Equal axes and names like "l0" leave only these in doubt.
        doubtful = ("conv", "transpose", "depthwise", "layer_norm", "prelu", "merges", "nested")
        assert all(case.startswith(doubtful) for case in absent)
        assert {"conv2d", "transpose2d", "layer_norm"} <= absent


def test_roles_name_the_axes_as_keras_uses_them(keras, rng):
    model = stack(
        (9, 9, 2),
        ("Conv2D", 3, (4, 5)),
        ("Conv2DTranspose", 6, (1, 2)),
        ("DepthwiseConv2D", (1, 2), {"depth_multiplier": 7}),
        ("Dense", 8),
    )(keras)
    with bw.open(model) as weights:
        kernels = [weights.info(name) for name in weights if name.endswith("kernel")]
    assert [(t.role, dict(zip(t.axes, t.shape, strict=True))) for t in kernels] == [
        ("conv_kernel", {"height": 4, "width": 5, "in": 2, "out": 3}),
        ("conv_transpose_kernel", {"height": 1, "width": 2, "in": 3, "out": 6}),
        ("depthwise_kernel", {"height": 1, "width": 2, "in": 6, "multiplier": 7}),
        ("dense_kernel", {"in": 42, "out": 8}),
    ]
    assert all(t.axes == axes_of(t.role, len(t.shape)) for t in kernels)


def evaluate(activation, x):
    """By the formula that ACTIVATIONS promises."""
    erf = need("scipy.special").erf
    known = {"min": np.minimum, "max": np.maximum, "sum": np.sum, "erf": erf, "x": x}
    known |= {name: getattr(np, name) for name in ("exp", "log", "tanh", "sqrt", "pi", "abs")}
    for name in ("sigmoid", "softplus", "softmax"):
        known[name] = lambda x, name=name: evaluate(Activation(name), x)
    formula = ACTIVATIONS[activation.function].removesuffix(", over the last axis")
    if " if " in formula:
        each = [eval(formula, known | activation._asdict() | {"x": value}) for value in x]
        return np.array(each)
    return eval(formula, known | activation._asdict())


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_activations_compute_what_keras_computes(keras, name, tmp_path):
    layers = keras.layers
    names = [*keras_models.ACTIVATIONS, *(["hard_silu"] if keras.__name__ == "keras" else [])]
    made = [layers.Activation(function) for function in names]
    made += [layers.LeakyReLU(), layers.ELU(0.3), layers.ReLU(2.5), layers.ReLU(negative_slope=0.1)]
    model = graph((9,))(lambda keras, x: [layer(x) for layer in made])(keras)
    x = np.float32([-7, -2.7, -1, -0.1, 0, 1, 2.7, 4, 7])
    found = layers_of(save(model, tmp_path / name))
    for layer in made:
        activation = found[layer.name].settings["activation"]
        np.testing.assert_allclose(evaluate(activation, x), layer(x[None])[0], 1e-4, 1e-6)


def test_hard_sigmoid_of_one_follows_the_version_that_saved_it(keras, tmp_path):
    path = save(stack((1,), ("Dense", 1, "hard_sigmoid"))(keras), tmp_path / "model.h5")
    expected = 0.667 if keras.__name__ == "keras" else 0.7
    assert evaluate(layers_of(path)["l0"].settings["activation"], 1) == pytest.approx(
        expected, 1e-3
    )


def test_epsilon_travels_with_the_layer(keras, tmp_path):
    model = stack((1,), ("BatchNormalization",), ("BatchNormalization", {"epsilon": 1e-5}))(keras)
    layers = layers_of(save(model, tmp_path / "model.keras"))
    assert [layers[name].settings["epsilon"] for name in ("l0", "l1")] == [1e-3, 1e-5]


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_a_transposed_convolution_is_cropped_as_in_keras(keras, padding, rng):
    tried = 0
    for size, stride, extra in np.ndindex(5, 4, 3):
        too_short = (padding, size % 2, extra) == ("same", 0, 1)  # TensorFlow cannot run it.
        if min(size, stride) == 0 or extra > stride or too_short:
            continue
        options = {"padding": padding, "use_bias": False}
        options |= {"output_padding": extra - 1} if extra else {}
        model = stack((3, 3, 1), ("Conv2DTranspose", 1, size, stride, options))(keras)
        x, kernel = rng.random((3, 3), np.float32), model.get_weights()[0][:, :, 0, 0]
        full = np.zeros((2 * stride + size + 8,) * 2)  # With a margin of 4.
        for i, j in np.ndindex(3, 3):
            full[4 + i * stride :, 4 + j * stride :][:size, :size] += x[i, j] * kernel
        layer = layers_of(model)["l0"]
        window = tuple(slice(4 + before, -4 - after) for before, after in layer.settings["crop"])
        expected = np.asarray(model(x[None, :, :, None]))[0]
        assert layer.shapes == (expected.shape,)
        np.testing.assert_allclose(full[window], expected[..., 0], atol=1e-5)
        tried += 1
    assert tried >= 26


def test_channels_first_shapes(keras):
    first = {"data_format": "channels_first"}
    model = stack(
        (3, 10, 12),
        ("ZeroPadding2D", (1, 2), first),
        ("Conv2D", 5, 3, first),
        ("BatchNormalization", 1),
        ("MaxPooling2D", first),
        ("UpSampling2D", (1, 3), first),
        ("Flatten", first),
    )(keras)
    layers = layers_of(model)
    assert [layers[x.name].shapes for x in model.layers] == [
        shapes_of(x.output) for x in model.layers
    ]
    assert (layers["l2"].settings["axis"], layers["l5"].settings) == (0, {"channels_first": True})


def test_arithmetic_on_tensors_becomes_layers(keras, rng):
    layers = list(layers_of(keras_models.build(keras, "arithmetic", rng)).values())
    assert [layer.settings for layer in layers if layer.kind in ("rescale", "elementwise")] == [
        {"scale": (1 / 127.5,), "offset": (0,)},
        {"scale": (1,), "offset": (-1,)},
        {"scale": (-1,), "offset": (2,)},
        {"operation": "multiply"},
        {"operation": "add"},
    ]


def test_a_shared_layer_is_listed_for_each_call_and_stored_once(keras, rng):
    layers = layers_of(keras_models.build(keras, "shared", rng))
    calls = {layers[name].inputs[0][0]: name for name in ("fc", "fc@2", "fc@3")}
    assert layers["between"].inputs == ((calls["in0"], 0),)
    assert list(layers.values())[-1].inputs == ((calls["between"], 0), (calls["in1"], 0))
    assert (
        layers["fc"].weights == layers["fc@3"].weights == {"kernel": "fc/kernel", "bias": "fc/bias"}
    )


@pytest.mark.parametrize("name", ["model.h5", "model.keras", None])
def test_a_layer_that_two_models_share(keras, name, rng, tmp_path):
    @graph((4,))
    def build(keras, x):
        fc = keras.layers.Dense(4, name="fc")
        for tower in "ab":
            own = keras.layers.Dense(4, name="own" + tower)
            x = keras.Sequential([keras.Input((4,)), fc, own], name=tower)(x)
        return x

    model = randomize(build(keras), rng)
    arrays, _, architecture = read(save(model, tmp_path / name) if name else model)
    for layer, (_, original) in zip(
        architecture.layers[1:], list(keras_layers(model))[1:], strict=True
    ):
        assert_same(arrays[layer.weights["kernel"]], original.get_weights()[0])


@pytest.mark.parametrize("other", [["tanh"], ["tanh", "sigmoid"]])
def test_nested_models_of_one_name_keep_their_own_layers(keras, other, tmp_path):
    @graph((4,))
    def build(keras, x):
        for tower, functions in (("a", ["relu"]), ("b", other)):
            steps = [keras.layers.Activation(f, name=f"f{i}") for i, f in enumerate(functions)]
            inner = keras.Sequential([keras.Input((4,), name="x"), *steps], name="same")
            x = keras.Sequential([keras.Input((4,)), inner, keras.layers.Dense(4)], name=tower)(x)
        return x

    layers = layers_of(save(build(keras), tmp_path / "model.keras")).values()
    found = [layer.settings["activation"] for layer in layers if layer.kind == "activation"]
    assert found == list(map(Activation, ["relu", *other]))


def test_a_mask_that_a_layer_computes_is_refused_by_that_layers_name(keras, tmp_path):
    x, mask = keras.Input((5, 2)), keras.Input((5,), dtype="bool", name="valid")
    model = keras.Model([x, mask], keras.layers.LSTM(2, name="lstm")(x, mask=mask))
    settings = layers_of(save(model, tmp_path / "model.keras"))["lstm"].settings
    assert settings == {"reason": "its mask comes from the layer 'valid'"}


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_rarer_ways_to_build_known_layers(keras, name, rng, tmp_path):
    @graph((5,))
    def build(keras, x):
        layers = keras.layers
        x = layers.Embedding(7, 4, mask_zero=True, name="embed")(x)
        x = layers.RNN(layers.GRUCell(3), return_sequences=True, name="cell")(x)
        x = layers.LSTM(2, dropout=0.5, name="lstm")(x)
        x = layers.Normalization(mean=[1.0, 2.0], variance=[4.0, 16.0], name="given")(x)
        return layers.Dense(3, activation=layers.LeakyReLU(0.25), name="fc")(x)

    model = build(keras)
    layers = layers_of(save(model, tmp_path / name))
    kinds = [layer.kind for layer in layers.values()]
    assert kinds == ["input", "embedding", "gru", "lstm", "rescale", "dense"]
    assert layers["given"].settings == {"scale": (0.5, 0.25), "offset": (-0.5, -0.5)}
    assert layers["fc"].settings["activation"] == ("leaky_relu", 0.25, 0)


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_stateful_layer(keras, name, tmp_path):
    lstm = keras.layers.LSTM(2, stateful=True, name="lstm")
    model = keras.Sequential([keras.Input((3, 4), batch_size=1), lstm])
    layer = layers_of(save(model, tmp_path / name))["lstm"]
    assert (layer.kind, layer.settings["stateful"], len(layer.weights)) == ("lstm", True, 3)


def test_whether_a_recurrent_layer_hands_its_mask_on(keras, rng, tmp_path):
    lstm = ("LSTM", 2, {"return_sequences": True})
    model = randomize(stack((3,), ("Embedding", 4, 2, {"mask_zero": True}), lstm)(keras), rng)
    dropped = getattr(model(np.array([[1, 0, 2]])), "_keras_mask", None) is None
    assert layers_of(save(model, tmp_path / "model.keras"))["l1"].drops_mask == dropped
    (tmp_path / "model.json").write_text(model.to_json())
    path = save(model, tmp_path / "model.weights.h5")
    found = layers_of(path, config=tmp_path / "model.json")["l1"].drops_mask
    assert found is (None if keras.__name__ == "keras" else False)


def custom_block(keras):
    class Block(keras.layers.Layer):
        def __init__(self, **keywords):
            super().__init__(**keywords)
            self.attention = keras.layers.MultiHeadAttention(2, 2)
            self.stack = keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(4)])
            self.gain = self.add_weight(name="gain", shape=(4, 4))

        def call(self, x):
            return self.stack(self.attention(x, x)) @ self.gain

    return Block(name="block")


@pytest.mark.parametrize("name", ["model.h5", "model.keras", None])
def test_unknown_layers_are_listed_and_their_weights_convert(keras, name, rng, tmp_path, out):
    @graph((5, 4))
    def build(keras, x):
        x = keras.layers.Lambda(lambda x: x * x, name="square")(custom_block(keras)(x))
        x = keras.layers.ReLU(threshold=1.0, name="relu")(x)
        return keras.layers.Conv1D(3, 2, name="conv")(
            keras.layers.Dropout(0.5, name="mc")(x, training=True)
        )

    model = randomize(build(keras), rng)
    source = save(model, tmp_path / name) if name else model
    bw.convert(source, out)
    assert sorted(x.tobytes() for x in read_by_manifest(out).values()) == sorted(
        x.tobytes() for x in model.get_weights()
    )
    _, roles, architecture = read(source)
    unknown = {x.name: x for x in architecture.layers if x.kind == "unknown"}
    assert list(unknown) == ["block", "square", "relu", "mc"]
    assert "threshold" in unknown["relu"].settings["reason"]
    inside = [roles[name] for name in unknown["block"].weights.values()]
    assert [inside.count(role) for role in (None, "dense_kernel", "attention_kernel")] == [1, 2, 3]
    assert architecture.layers[-1].shapes[0][1] == 3


@pytest.mark.parametrize("name", ["model.weights.h5", "model.keras", None])
def test_a_subclassed_model_with_a_layer_called_optimizer(keras, name, rng, tmp_path):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [keras.layers.Dense(4), keras.layers.Dense(4)]
            self.learned_optimizer = keras.layers.Dense(2)
            self.gain = self.add_weight(name="gain", shape=())

        def call(self, x):
            return self.learned_optimizer(self.blocks[1](self.blocks[0](x))) * self.gain

    model = Net()
    model(np.ones((1, 4), np.float32))
    randomize(model, rng)
    arrays, roles, _ = read(save(model, tmp_path / name) if name else model)
    assert sorted(x.tobytes() for x in arrays.values()) == sorted(
        x.tobytes() for x in model.get_weights()
    )
    assert list(roles.values()).count("dense_kernel") >= 2


@pytest.mark.parametrize("name", ["model.h5", "model.keras", "model.weights.h5"])
def test_training_state_is_left_out_and_listed(keras, name, rng, tmp_path, out):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, name="optimizer")])
    model.compile("adam", "mse", metrics=["mae"], run_eagerly=True)
    model.train_on_batch(rng.random((2, 4)), rng.random((2, 2)))
    path = save(model, tmp_path / name)
    bw.convert(path, out)
    for found, expected in zip(read_by_manifest(out).values(), model.get_weights(), strict=True):
        assert_same(found, expected)
    skipped = manifest_of(out)["skipped"]
    assert [entry["reason"] for entry in skipped].count("optimizer state") >= 5
    for options in ({"keep_training_state": True}, {"verbatim": True}):
        assert len(read(path, **options)[0]) == 2 + len(skipped)


@pytest.mark.parametrize("name", ["model.h5", "model.keras", "model.weights.h5"])
def test_layer_10_comes_after_layer_9(keras, name, tmp_path):
    model = stack((2,), *[("Dense", 2, {"use_bias": False})] * 12)(keras)
    model.set_weights([np.full((2, 2), k) for k in range(12)])
    assert [x[0, 0] for x in read(save(model, tmp_path / name))[0].values()] == list(range(12))


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_bfloat16(keras3, name, rng, tmp_path):
    model = randomize(stack((4,), ("Dense", 3, {"dtype": "bfloat16"}))(keras3), rng)
    arrays, roles, _ = read(save(model, tmp_path / name))
    assert (arrays["l0/kernel"].dtype.name, roles["l0/kernel"]) == ("bfloat16", "dense_kernel")
    assert_holds_the_weights(arrays, model)


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_a_quantized_kernel_and_its_scale_are_not_a_kernel_and_a_bias(keras3, name, tmp_path):
    model = stack((4,), ("Dense", 3, {"use_bias": False}))(keras3)
    model.quantize("int8")
    arrays, roles, architecture = read(save(model, tmp_path / name))
    assert [x.dtype.name for x in arrays.values()] == ["int8", "float32"]
    assert not any(roles.values())
    assert architecture.layers[-1].kind == "unknown"
    (tmp_path / "model.json").write_text(model.to_json())
    assert_same(read(tmp_path / name, config=tmp_path / "model.json")[0], arrays)


def test_a_config_from_a_model_that_was_built_again(keras, rng, tmp_path):
    """Keras numbers its automatic names, so the file's are then not the config's."""

    def build():
        layers = keras.layers
        inner = [layers.BatchNormalization(), layers.Dense(4, trainable=False), layers.Dense(4)]
        nested = keras.Sequential([keras.Input((4,)), *inner])
        return keras.Sequential([keras.Input((4,)), layers.Dense(4), nested, layers.Dense(4)])

    saved, again = randomize(build(), rng), build()
    again.set_weights(saved.get_weights())
    (tmp_path / "model.json").write_text(again.to_json())
    path = legacy_weights(saved, tmp_path / "weights.h5")
    assert_holds_the_weights(read(path, config=tmp_path / "model.json")[0], again)


@pytest.mark.parametrize("write", [save, legacy_weights])
@pytest.mark.parametrize(
    "other",
    [
        stack((4,), ("Dense", 5), ("Dense", 4)),
        stack((3,), ("Dense", 4), ("Dense", 4)),
        stack((4,), ("Dense", 4)),
        stack((4,), ("Dense", 4), ("Dense", 4), ("Dense", 4)),
        stack((4,), ("Dense", 4), ("LayerNormalization",)),
    ],
)
def test_another_models_config_is_refused(keras3, write, other, tmp_path):
    path = write(stack((4,), ("Dense", 4), ("Dense", 4))(keras3), tmp_path / "model.weights.h5")
    (tmp_path / "model.json").write_text(other(keras3).to_json())
    with pytest.raises(bw.BinweightsError, match=r"model\.json does not fit .*model\.weights\.h5"):
        bw.open(path, config=tmp_path / "model.json")


@pytest.fixture
def archive(keras3, rng, tmp_path):
    model = keras_models.build(keras3, "nested", rng)
    return model, save(model, tmp_path / "model.keras")


@pytest.mark.parametrize("folder", ["", "model/"])
def test_an_archive_that_was_packed_again(archive, folder, tmp_path):
    model, path = archive
    with (
        zipfile.ZipFile(path) as old,
        zipfile.ZipFile(tmp_path / "new.zip", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(folder + name, old.read(name))
    assert_holds_the_weights(read(tmp_path / "new.zip")[0], model)


def test_an_unpacked_archive(archive, tmp_path):
    model, _ = archive
    model.save(tmp_path / "folder", zipped=False)
    arrays, _, architecture = read(tmp_path / "folder")
    assert_holds_the_weights(arrays, model)
    assert architecture.outputs == (("fc", 0),)


def test_a_flipped_bit_in_an_archive_is_an_error(archive, out):
    model, path = archive
    flip_bit(path, path.read_bytes().index(model.get_weights()[0].tobytes()))
    with pytest.raises(bw.BinweightsError, match=r"model\.keras: .*checksum"):
        bw.convert(path, out)


@pytest.fixture
def sharded(keras3, rng, tmp_path):
    model = randomize(stack((16,), *[("Dense", 16)] * 4)(keras3), rng)
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=1050 / 2**30)
    assert len(list(tmp_path.glob("m_*.weights.h5"))) > 4  # So a layer spans two of them.
    return model, tmp_path / "m.weights.json"


def test_sharded_weights(sharded):
    model, path = sharded
    assert_holds_the_weights(read(path)[0], model)


def test_a_shard_that_is_missing_swapped_or_elsewhere_is_an_error(sharded, tmp_path):
    _, path = sharded
    first, last = tmp_path / "m_00000.weights.h5", max(tmp_path.glob("m_*.weights.h5"))
    first.unlink()
    with pytest.raises(bw.BinweightsError, match=r"m_00000\.weights\.h5' is missing"):
        bw.open(path)
    first.write_bytes(last.read_bytes())
    with pytest.raises(bw.BinweightsError, match=r"m_00000\.weights\.h5: it lacks"):
        bw.open(path)
    (tmp_path / "inner").mkdir()
    index = tmp_path / "inner" / "m.weights.json"
    index.write_text(json.dumps({"weight_map": {"/vars": f"../{last.name}"}}))
    with pytest.raises(bw.BinweightsError, match="leads out of the folder"):
        bw.open(index)


def test_a_single_layer_and_an_unbuilt_model(keras, rng):
    layer = keras.layers.Dense(3, name="fc")
    with pytest.raises(bw.BinweightsError, match="no weights yet"):
        bw.open(keras.Sequential([layer]))
    layer(np.ones((1, 2), np.float32))
    assert read(layer)[1] == {"fc/kernel": "dense_kernel", "fc/bias": "bias"}


@pytest.mark.parametrize("case", ["nested", "arithmetic", "cross_attention", "reshaping", "lenet"])
def test_mutated_configs(keras, case, rng, tmp_path):
    model = keras_models.build(keras, case, rng)
    for name in ("model.h5", "model.keras"):
        path = save(model, tmp_path / name)
        assert 0 < check_mutations(path, json.loads(model.to_json()), tmp_path, 40) < 40


def test_the_manuals_examples(keras3, tmp_path, monkeypatch, rng, cli):
    monkeypatch.chdir(tmp_path)
    model = keras3.Sequential([keras3.Input((3,)), keras3.layers.Dense(2, name="fc")])
    randomize(model, rng)
    for name in ("model.keras", "model.weights.h5", "model.h5"):
        save(model, tmp_path / name)
    (tmp_path / "model.json").write_text(model.to_json())
    for line in code_blocks("docs/keras.md", "sh")[0].splitlines():
        assert cli(*line.split()[1:]).status == 0
        assert_holds_the_weights(read_by_manifest("model.bin"), model)
        (tmp_path / "model.bin").unlink()
    exec(code_blocks("docs/keras.md", "python")[0], {"model": model})
    for name in ("model.bin", "live.bin"):
        assert_holds_the_weights(read_by_manifest(name), model)
