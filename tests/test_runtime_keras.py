"""The runtime gives what Keras gives."""

import sys

import numpy as np
import pytest

import binweights as bw
import keras_models
from binweights.graph.proof import compare_with_keras
from keras_models import CASES, IMAGE, SAME, SEQUENCE, SEQUENCES, graph, predict, randomize, stack
from running import assert_close, assert_runs_as, networks
from support import manifest_of, need

UNSUPPORTED = ("conv3d", "transpose3d", "self_attention", "cross_attention")
FIRST = {"data_format": "channels_first"}
MASKED = ("Embedding", 3, 4, {"mask_zero": True})


@graph((9, 9, 20))
def residual(keras, x):
    """Each thing that a convolution absorbs, and a branch that must not be absorbed."""
    layers = keras.layers
    y = layers.Conv2D(20, 3, name="a")(layers.ZeroPadding2D(((2, 0), (1, 1)), name="pad")(x))
    shared = layers.BatchNormalization(name="a_bn")(layers.Dropout(0.5)(y))
    y = layers.ReLU(6.0, name="a_relu")(layers.Add(name="a_add")([shared, x]))
    y = layers.BatchNormalization(name="b_bn")(layers.DepthwiseConv2D(3, **SAME, name="b")(y))
    y = layers.BatchNormalization(name="c_bn")(layers.ReLU()(layers.Add()([y, shared])))
    return [layers.Add()([y, y]), layers.Activation("tanh")(shared)]


@graph((23, 40, 30))
def in_place(keras, x):
    """Outputs that replace their input over several bands, or their residual, or neither."""
    layers = keras.layers
    x = layers.Conv2D(30, 3, dilation_rate=3, **SAME)(layers.Conv2D(30, (4, 3), **SAME)(x))
    x = layers.Add()([x, layers.Conv2D(30, 2, **SAME)(x)])
    for size in (1, 5):
        x = layers.Add()([x, layers.Conv2D(30, size, **SAME)(layers.Conv2D(12, 1)(x))])
    return x


@graph((30, 5))
def bidirectional_states(keras, x):
    lstm = keras.layers.LSTM(19, return_state=True, **SEQUENCES)
    _, *states = keras.layers.Bidirectional(lstm)(x)
    again = keras.layers.Bidirectional(keras.layers.LSTM(19, **SEQUENCES), merge_mode="ave")
    return [again(x, initial_state=states), *states]


@graph((6,))
def masked_bidirectional(keras, x):
    y = keras.layers.Embedding(3, 4, mask_zero=True)(x)
    y = keras.layers.Bidirectional(keras.layers.GRU(4, **SEQUENCES))(y)
    return [y, keras.layers.GlobalAveragePooling1D()(keras.layers.Dense(3)(y))]


MORE = {
    "residual": residual,
    "in_place": in_place,
    "padded_pools": stack(
        IMAGE,
        ("Conv2D", 4, 1, {"activation": "relu"}),
        *[("ZeroPadding2D", 1), ("MaxPooling2D", 2), ("Rescaling", -1.0)] * 2,
        ("Conv2D", 4, 1, {"activation": "relu"}),
        ("ZeroPadding2D", 1),
        ("AveragePooling2D", 2),
    ),
    "bidirectional_states": bidirectional_states,
    "masked_bidirectional": masked_bidirectional,
    "masked": stack((6,), MASKED, ("LSTM", 4, SEQUENCES), ("Dense", 3), ("SimpleRNN", 4)),
    "masked_sequence": stack((6,), MASKED, ("GRU", 4, {"go_backwards": True, **SEQUENCES})),
    "wide": stack((31, 37, 35), ("Conv2D", 83, 3, SAME), ("Conv2D", 130, 1), ("Dense", 70)),
    "many_taps": stack((12, 12, 6), ("Conv2D", 10, 5, {"groups": 2, **SAME})),
    "whole_window": stack((3, 3, 40), ("Conv2D", 1100, 3), ("Flatten",), ("Dense", 21)),
    "depthwise_3x3": stack(
        (13, 14, 21),
        ("DepthwiseConv2D", 3, SAME),
        ("DepthwiseConv2D", 3, {"strides": 2, **SAME}),
        ("DepthwiseConv2D", 3),
    ),
    "depthwise_dilated": stack((9, 19, 5), ("DepthwiseConv2D", 5, {"dilation_rate": 2, **SAME})),
    "one_group_a_channel": stack(IMAGE, ("Conv2D", 8, 3, {"groups": 4})),
    "transpose_wide": stack((5, 6, 300), ("Conv2DTranspose", 70, 3, {"strides": 2, **SAME})),
    "long_gru": stack((50, 70), ("GRU", 67, {"reset_after": False, **SEQUENCES}), ("GRU", 35)),
    "other_axes": stack(
        IMAGE,
        ("BatchNormalization", {"axis": 1}),
        ("LayerNormalization", {"axis": [2, 3]}),
        ("LayerNormalization", {"axis": 2}),
        ("Softmax", 1),
    ),
    "rescale_by_channel": stack(
        SEQUENCE, ("Rescaling", [1.0, 2.0, 3.0, 4.0], [0.0, 1.0, 0.0, 2.0])
    ),
}
CHANNELS_FIRST = stack(
    (4, 8, 8),
    ("ZeroPadding2D", 1, FIRST),
    ("Conv2D", 5, 3, {"activation": "relu", **FIRST}),
    ("MaxPooling2D", FIRST),
    ("UpSampling2D", FIRST),
    ("Flatten", FIRST),
)


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return need(request.param)


def check(model, rng, out, **options):
    inputs = keras_models.random_inputs(model, rng)
    report = bw.convert(model, out, **options)
    assert "No graph" not in str(report)
    assert_runs_as(out, inputs, predict(model, inputs))
    return report


@pytest.mark.parametrize("case", [case for case in CASES | MORE if case not in UNSUPPORTED])
def test_each_kind_of_layer(keras, case, rng, out):
    model = (CASES | MORE)[case](keras)
    if not model.weights:  # A conversion must have a tensor to write.
        model.add(keras.layers.Dense(5))
    check(randomize(model, rng), rng, out)


def test_channels_first(rng, out):
    check(randomize(CHANNELS_FIRST(need("keras")), rng), rng, out)


@pytest.mark.parametrize("name", [*keras_models.ACTIVATIONS, "hard_silu"])
@pytest.mark.parametrize("scale", [1e-2, 1, 20])
def test_activations_over_small_and_large_values(name, scale, out, rng):
    keras = need("keras")
    model = stack((1, 1), ("Dense", 1), ("Permute", (2, 1)), ("Activation", name))(keras)
    model.set_weights([np.ones((1, 1)), np.zeros(1)])
    bw.convert(model, out)
    x = (np.linspace(-4, 4, 1001) * scale).astype(np.float32)
    expected = keras.activations.get(name)(keras.ops.convert_to_tensor(x[None, None]))
    assert_runs_as(out, [x[None, :, None]], [expected], 2e-6 if scale >= 1 else 1e-4)


@pytest.mark.parametrize("name", networks.NETWORKS)
def test_the_benchmarked_networks_before_softmax(name, rng, out):
    model = networks.NETWORKS[name](need("keras"), side=64)
    inputs = keras_models.random_inputs(model, rng, batch=1)
    bw.convert(model, out)
    assert_runs_as(out, inputs, predict(model, inputs))


def test_every_layer_can_be_asked_for_though_it_was_fused(keras, rng, out):
    model = randomize(residual(keras), rng)
    bw.convert(model, out)
    names = [layer.name for layer in model.layers]
    probe = keras.Model(model.input, [layer.output for layer in model.layers])
    inputs = keras_models.random_inputs(model, rng)
    ours = bw.Model(out)
    assert sorted(ours.layers) == sorted(names)
    for name, expected in zip(names, predict(probe, inputs), strict=True):
        assert_close(ours.run(inputs[0], name), expected)
    assert "pad" not in [node.name for node in ours.graph().needed()]


@pytest.mark.parametrize(
    "options",
    [{"dtype": "float16"}, {"dtype": "bfloat16"}, {"quantize": "int8"}, {"quantize": "fixed8"}],
)
@pytest.mark.parametrize(
    "case",
    ["wide", "whole_window", "residual", "transpose_wide", "long_gru", "masked", "separable2d"],
)
def test_narrow_weights_are_used_exactly(case, options, rng, out):
    """Keras is given the rounded weights, so the usual tolerance holds."""
    model = randomize((CASES | MORE)[case](need("keras")), rng)
    bw.convert(model, out, **options)
    with bw.open(model) as exact, bw.open(out) as rounded:
        by_value = {exact[name].tobytes(): rounded[name].astype(np.float32) for name in exact}
        assert {rounded.info(name).dtype for name in exact} != {"float32"}
    model.set_weights([by_value[weight.tobytes()] for weight in model.get_weights()])
    inputs = keras_models.random_inputs(model, rng)
    assert_runs_as(out, inputs, predict(model, inputs))


def test_stateful_layers_carry_each_sequence_of_the_batch(keras, rng, out):
    layers = [keras.layers.LSTM(5, stateful=True, **SEQUENCES), keras.layers.GRU(5)]
    model = randomize(keras.Sequential([keras.Input(SEQUENCE, batch_size=2), *layers]), rng)
    bw.convert(model, out)
    ours = bw.Model(out)
    chunks = rng.standard_normal((3, 2, *SEQUENCE), np.float32)
    expected = [predict(model, [chunk])[0] for chunk in chunks]
    for _ in range(2):
        for chunk, wanted in zip(chunks, expected, strict=True):
            assert_close(ours.run(chunk), wanted)
        with pytest.raises(bw.OptionError, match="state of 2 sequences"):
            ours.run(chunks[0][:1])
        ours.reset()


def test_carried_state_makes_pieces_of_any_length_one_sequence(rng, out):
    model = stack((None, 4), ("LSTM", 5, SEQUENCES), ("GRU", 3, SEQUENCES))(need("keras"))
    bw.convert(randomize(model, rng), out)
    x = rng.standard_normal((1, 40, 4), np.float32)
    ours = bw.Model(out, carry_state=True)
    pieces = [ours.run(piece) for piece in np.split(x, [1, 8], axis=1)]
    assert_close(np.concatenate(pieces, 1), predict(model, [x])[0])
    plain = bw.Model(out)
    assert np.array_equal(plain.run(x), plain.run(x))


def test_the_image_size_is_set_when_running(rng, out):
    layers = (("Conv2D", 4, 3, {"strides": 2, **SAME}), ("MaxPooling2D", 3, 2, SAME))
    model = randomize(stack((None, None, 3), *layers)(need("keras")), rng)
    bw.convert(model, out)
    for size in ((1, 1), (7, 12), (32, 9)):
        x = rng.standard_normal((1, *size, 3), np.float32)
        assert_runs_as(out, [x], predict(model, [x]))


def test_all_unsupported_layers_are_listed_and_the_weights_kept(out):
    layers = (("Conv3D", 4, 2), ("Lambda", lambda x: x), ("Conv3D", 4, 2), ("Dense", 2))
    report = bw.convert(stack(keras_models.VOLUME, *layers)(need("keras")), out)
    (note,) = [note for note in report.notes if "No graph" in note]
    assert all(f"'l{i}'" in note for i in range(3))
    assert "'l3'" not in note
    assert len(bw.load(out)) == 6
    assert "graph" not in manifest_of(out)
    with pytest.raises(bw.SourceError, match="no graph"):
        bw.Model(out)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transpose": {"l0/kernel": (1, 0)}}, "'l0/kernel'"),
        ({"layout": "torch"}, "original layout"),
        ({"exclude": "l0/bias"}, "'l0/bias'"),
        ({"dtype": "float64"}, "as float64"),
        ({"quantize": "fixed16"}, "as int16"),
    ],
)
def test_no_graph_is_stored_over_weights_that_it_would_misread(options, cause, rng, out):
    report = bw.convert(keras_models.build(need("keras"), "dense", rng), out, **options)
    assert any("No graph" in note and cause in note for note in report.notes)
    with pytest.raises(bw.SourceError, match="no graph"):
        bw.Model(out)


def test_the_graph_follows_renames_and_a_second_conversion(rng, out, tmp_path):
    model = keras_models.build(need("keras"), "lenet", rng)
    check(model, rng, out, map={"l0/kernel": "z", "l3/kernel": "l0/kernel"})
    assert manifest_of(out)["graph"]["nodes"][1]["operands"]["kernel"] == "z"
    inputs = keras_models.random_inputs(model, rng)
    for options in ({}, {"dtype": "float16", "map": {"z": "y"}}):
        bw.convert(out, tmp_path / "again.bin", **options)
        assert_runs_as(tmp_path / "again.bin", inputs, predict(model, inputs), 1e-2)
    bw.convert(out, tmp_path / "again.bin", transpose={"l4/kernel": (1, 0)})
    with pytest.raises(bw.SourceError, match="no graph"):
        bw.Model(tmp_path / "again.bin")


def test_folding_keeps_the_result_and_only_folds_what_it_may(keras, rng, out, tmp_path):
    norm = ("BatchNormalization", {"epsilon": 0.1})
    layers = (
        ("Conv2D", 4, 3, {"use_bias": False}), norm,
        ("DepthwiseConv2D", 2, {"depth_multiplier": 2}), ("BatchNormalization", {"scale": False}),
        ("SeparableConv2D", 4, 2), norm,
        ("Conv2DTranspose", 4, 2), norm,
        ("Dense", 4), norm,
        ("Dense", 4, "relu"), norm,
        ("Conv2D", 5, 1), ("BatchNormalization", {"axis": 1}),
    )  # fmt: skip
    model = randomize(stack(IMAGE, *layers)(keras), rng)
    model.save(source := str(tmp_path / "model.h5"))
    report = bw.convert(source, out, fold_batch_norm=True)
    assert "Folded 5 of 7 batch normalisations. No kernel feeds 'l11' and 'l13'" in str(report)
    assert {name.split("/")[0] for name in bw.load(out) if "moving" in name} == {"l11", "l13"}
    inputs = keras_models.random_inputs(model, rng)
    assert_runs_as(out, inputs, predict(model, inputs))
    assert bw.verify(out, source, run=True).ok


def test_folding_needs_an_architecture(out):
    with pytest.raises(bw.OptionError, match="how the layers connect"):
        bw.save({"w": np.ones(2)}, out, fold_batch_norm=True)


@pytest.mark.parametrize("case", ["nested", "shared", "encoder_decoder", "arithmetic", "masked"])
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_verify_compares_every_layer(keras, case, suffix, rng, out, tmp_path):
    if (keras.__name__, case, suffix) == ("keras", "arithmetic", ".h5"):
        pytest.skip("Keras 3 cannot load its own operations from a legacy file")
    model = randomize((CASES | MORE)[case](keras), rng)
    model.save(source := str(tmp_path / f"model{suffix}"))
    bw.convert(source, out)
    proof = compare_with_keras(out, source)
    assert proof.ok, str(proof)
    ours = bw.Model(out)
    assert [row.layer for row in proof.layers] == ours.layers[len(ours.inputs) :]


def test_verify_names_the_first_layer_that_diverges(keras, rng, out, tmp_path, cli):
    """The weights are equal, so only running shows the wrong epsilon."""
    for name, epsilon in (("right", 1e-3), ("wrong", 1e-2)):
        layers = (("Conv2D", 4, 3), ("BatchNormalization", {"epsilon": epsilon}), ("Dense", 3))
        model = randomize(stack(IMAGE, *layers)(keras), np.random.default_rng(0))
        model.save(str(tmp_path / f"{name}.h5"))
    bw.convert(tmp_path / "wrong.h5", out)
    assert cli("verify", out, "--against", tmp_path / "wrong.h5", "--run").status == 0
    proof = compare_with_keras(out, tmp_path / "right.h5")
    assert "first layer to diverge from Keras is 'l1'" in str(proof)
    assert cli("verify", out, "--against", tmp_path / "right.h5", "--run").status == 1


def test_weights_with_a_config_can_be_proved(keras, rng, out, tmp_path):
    model = keras_models.build(keras, "lenet", rng)
    model.save_weights(weights := str(tmp_path / "m.weights.h5"))
    (config := tmp_path / "m.json").write_text(model.to_json())
    assert "--config" in str(bw.convert(weights, out))
    bw.convert(weights, out, config=config, self_test=True)
    assert bw.Model(out).self_test() < 1e-5


def test_code_in_a_file_is_never_run(keras, rng, out, tmp_path):
    marker = tmp_path / "ran"
    path = str(marker)
    model = stack((4,), ("Dense", 4))(keras)
    bw.convert(model, out)
    model.add(keras.layers.Lambda(lambda x, path=path: (open(path, "w").close(), x)[1], (4,)))
    model.save(source := str(tmp_path / "model.h5"))
    marker.unlink(missing_ok=True)
    with pytest.raises(bw.OptionError, match="could run code"):
        compare_with_keras(out, source)
    assert not marker.exists()


def test_a_module_that_a_config_names_is_never_imported(rng, out, tmp_path):
    model = keras_models.build(need("keras"), "dense", rng)
    model.save_weights(weights := tmp_path / "m.weights.h5")
    (config := tmp_path / "m.json").write_text(
        model.to_json().replace("keras.initializers", "this")
    )
    bw.convert(weights, out, config=config)
    with pytest.raises(bw.OptionError, match="could run code"):
        compare_with_keras(out, weights, config)
    assert "this" not in sys.modules


@pytest.mark.parametrize("options", [{}, {"quantize": "int8"}])
def test_the_self_test_passes_until_a_weight_changes(options, rng, out):
    model = keras_models.build(need("keras"), "merges", rng)
    report = bw.convert(model, out, self_test=True, **options)
    assert "Stored a self-test" in str(report)
    assert bw.Model(out).self_test() < (1e-2 if options else 1e-5)
    (bias,) = [t for t in manifest_of(out)["tensors"] if t["name"] == "conv/bias"]
    with open(out, "r+b") as file:
        file.seek(bias["offset"])
        file.write(np.float32(1).tobytes())
    with pytest.raises(bw.BinweightsError, match="self-test failed"):
        bw.Model(out, verify=False).self_test()


def test_a_self_test_needs_a_graph(rng, out):
    with pytest.raises(bw.OptionError, match=r"--self-test needs a graph(.|\n)*Conv3D"):
        bw.convert(keras_models.build(need("keras"), "conv3d", rng), out, self_test=True)
    assert not out.exists()


def test_no_self_test_is_stored_that_could_hardly_fail(out):
    """The two weights differ by less than bfloat16 can tell, and only their difference counts."""
    model = stack((1,), ("Dense", 2), ("Dense", 1))(need("keras"))
    model.set_weights([np.array([[1, 1.001]]), np.zeros(2), np.array([[1], [-1]]), np.zeros(1)])
    with pytest.raises(bw.BinweightsError, match="rounded weights change the output by 100%"):
        bw.convert(model, out, dtype="bfloat16", self_test=True)
