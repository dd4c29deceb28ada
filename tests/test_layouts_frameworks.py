"""Keras models, converted by each layout, against real PyTorch, MindSpore and TFLite."""

import platform
import subprocess
import sys
import zlib
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import binweights as bw
import keras_models as models
import twins
from keras_models import IMAGE, ROW, SEQUENCE, SEQUENCES, VOLUME, graph, stack
from support import assert_same, need, read_by_manifest

CONV, FLATTEN, DENSE, NORM = ("Conv2D", 3, 6), ("Flatten",), ("Dense", 4), ("BatchNormalization",)


@graph(SEQUENCE, (3, 5), (3, 3))
def unequal_attention(keras, query, value, key):
    return keras.layers.MultiHeadAttention(2, 2, name="mha")(query, value=value, key=key)


@graph(IMAGE, (2,))
def two_branches(keras, image, extra):
    layers = keras.layers
    a = layers.Flatten()(layers.Conv2D(3, 6, name="a")(image))
    b = layers.Flatten()(layers.Conv2D(2, 7, name="b")(image))
    steps = layers.RepeatVector(2)(layers.Concatenate()([a, extra, b]))
    return layers.GRU(4, return_sequences=True, name="gru")(steps)


CASES = models.CASES | {
    "batch_norm_3d": stack(VOLUME, NORM),
    "layer_norm_of_maps": stack(IMAGE, CONV, ("LayerNormalization", {"axis": [1, 2, 3]})),
    "lstm_sequences": stack(SEQUENCE, ("LSTM", 4, SEQUENCES)),
    "bidirectional_gru_sequences": models.bidirectional("GRU", **SEQUENCES),
    "unequal_attention": unequal_attention,
    "wide_attention": graph(SEQUENCE)(
        lambda keras, x: keras.layers.MultiHeadAttention(2, 4, name="mha")(x, x)
    ),
    "flatten_then_norm": stack(
        IMAGE, CONV, FLATTEN, ("Dropout", 0.5), NORM, ("Activation", "tanh"), DENSE
    ),
    "flatten_1d": stack(ROW, ("Conv1D", 3, 6), FLATTEN, DENSE),
    "flatten_3d": stack(VOLUME, ("Conv3D", 2, 4), FLATTEN, DENSE),
    "flatten_reshape": stack(IMAGE, CONV, ("Reshape", (-1,)), DENSE),
    "flatten_tokens": stack((5,), ("Embedding", 4, 5), FLATTEN, DENSE),
    "generator": stack(
        (4,), ("Dense", 27), NORM, ("Reshape", (3, 3, 3)), ("Conv2DTranspose", 4, 2)
    ),
    "two_branches": two_branches,
    "prelu_by_position": stack(IMAGE, ("PReLU",)),
}
TWINNED = [*twins.shared_twins(*[None] * 6), "dense", "layer_norm", "layer_norm_of_maps"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A case's file, with inputs and Keras's output, both with channels first where they apply."""
    keras, folder = need("keras"), tmp_path_factory.mktemp("cases")

    @cache
    def save(case):
        rng = np.random.default_rng(zlib.crc32(case.encode()))
        model = models.randomize(CASES[case](keras), rng)
        model.save(folder / f"{case}.keras")
        inputs = models.random_inputs(model, rng)
        output = models.predict(model, inputs)[0]
        kinds = " ".join(type(layer).__name__ for layer in model.layers)
        if "Conv1D" in kinds or max(x.ndim for x in (*inputs, output)) > 3:
            inputs = [np.moveaxis(x, -1, 1).copy() for x in inputs]
            output = output if "GRU" in kinds else np.moveaxis(output, -1, 1)
        if "Embedding" in kinds:
            inputs = [x.astype(np.int32) for x in inputs]
        return SimpleNamespace(path=folder / f"{case}.keras", inputs=inputs, output=output)

    return save


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() < 1e-5


@pytest.mark.parametrize("case", TWINNED)
def test_pytorch_gives_keras_output(saved, out, case):
    need("torch")
    model = saved(case)
    bw.convert(model.path, out, layout="torch")
    layers = twins.torch_twins()[case]()
    assert_close(twins.run_torch(layers, read_by_manifest(out), model.inputs), model.output)


def test_pytorch_gives_keras_output_for_concatenated_flattens(saved, out):
    torch, model = need("torch"), saved("two_branches")
    nn = torch.nn
    layers = {
        "a": nn.Conv2d(4, 3, 6),
        "b": nn.Conv2d(4, 2, 7),
        "gru": nn.GRU(37, 4, batch_first=True),
    }
    net = nn.ModuleDict(layers)
    bw.convert(model.path, out, layout="torch", like=net.state_dict())
    net.load_state_dict({k: torch.tensor(v) for k, v in read_by_manifest(out).items()})
    image, extra = map(torch.tensor, model.inputs)
    features = torch.cat([net.a(image).flatten(1), extra, net.b(image).flatten(1)], 1)
    assert_close(net.gru(torch.stack([features] * 2, 1))[0].detach().numpy(), model.output)


@pytest.fixture(scope="module")
def mindspore_outputs(saved, tmp_path_factory):
    need("mindspore")
    folder = tmp_path_factory.mktemp("mindspore")
    for case in TWINNED:
        bw.convert(saved(case).path, folder / f"{case}.ckpt", layout="mindspore", to="mindspore")
        np.savez(folder / f"{case}.inputs", *saved(case).inputs)
    subprocess.run([sys.executable, twins.__file__, folder, *TWINNED], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("case", TWINNED)
def test_mindspore_gives_keras_output(saved, mindspore_outputs, case):
    error = mindspore_outputs / f"{case}.error"
    assert not error.exists(), error.read_text()
    assert_close(np.load(mindspore_outputs / f"{case}.npy"), saved(case).output)


def test_mindspores_own_tanh_is_too_coarse_for_these_comparisons(mindspore_outputs):
    """The reason for the twins' tanh, and for the warning in docs/layouts.md."""
    x, own, exact = np.load(mindspore_outputs / "tanh.npy")
    assert np.abs(exact - np.tanh(x)).max() < 3e-6
    if platform.machine() == "x86_64":
        assert 1e-5 < np.abs(own - np.tanh(x)).max() < 2e-4


@pytest.mark.parametrize("layout", ["torch", "mindspore"])
@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("gru_reset_before", "layer 'l0' .* resets before"),
        ("lstm_hard_sigmoid", "layer 'l0' .* recurrent_activation is hard_sigmoid"),
        ("wide_attention", "layer 'mha' .* as wide as the query, 4"),
        ("prelu_by_position", "layer 'l0' .* vary by position"),
    ],
)
def test_what_a_framework_cannot_express_is_refused_by_name(saved, out, layout, case, message):
    with pytest.raises(bw.OptionError, match=message) as refusal:
        bw.convert(saved(case).path, out, layout=layout)
    glob = str(refusal.value).split("--role '")[1].split("=none")[0]
    bw.convert(saved(case).path, out, layout=layout, role={glob: "none"})
    with bw.open(saved(case).path) as weights:
        assert_same(read_by_manifest(out), weights)


def tflite_constants(model, traced):
    """For each operator of the converted model, its inputs: an array for a constant, or None."""
    tf, schema = need("tensorflow"), need("ai_edge_litert.schema_py_generated")
    if traced:
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in model.inputs]
        function = tf.function(model, autograph=False).get_concrete_function(specs)
        data = tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()
    else:  # Several times slower, but only this way finds the LSTM operator.
        data = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    converted = schema.ModelT.InitFromPackedBuf(data, 0)

    def constant(tensor):
        data = converted.buffers[tensor.buffer].data
        if data is None or tensor.type != schema.TensorType.FLOAT32 or tensor.shape is None:
            return None
        return data.view(np.float32).reshape(tensor.shape)

    return [
        [constant(subgraph.tensors[number]) if number >= 0 else None for number in operator.inputs]
        for subgraph in converted.subgraphs
        for operator in subgraph.operators
    ]


def test_the_tflite_layout_equals_the_tensors_of_a_converted_model(rng, out):
    keras = need("tf_keras")  # TFLite makes its LSTM operator of this Keras only.
    layers = keras.layers
    shapes = (ROW, IMAGE, VOLUME, SEQUENCE)
    row, image, volume, sequence = (keras.Input(shape, batch_size=1) for shape in shapes)
    tokens = keras.Input((5,), batch_size=1, dtype="int32")
    outputs = [
        layers.Conv1D(4, 4)(row),
        layers.DepthwiseConv1D(4, depth_multiplier=2)(row),
        layers.Conv1DTranspose(4, 4)(row),
        layers.Dense(4)(layers.Flatten()(layers.Conv2D(4, 4)(image))),
        layers.Conv2D(4, 2, groups=2)(image),
        layers.DepthwiseConv2D(4, depth_multiplier=4)(image),
        layers.SeparableConv2D(4, 4)(image),
        layers.Conv2DTranspose(4, 4)(image),
        layers.Conv3D(4, 4)(volume),
        layers.Conv3DTranspose(4, 4)(volume),
        layers.PReLU()(image),
        layers.Embedding(4, 4)(tokens),
        layers.LayerNormalization()(sequence),
        layers.SimpleRNN(4)(sequence),
        layers.GRU(4)(sequence),
        layers.GRU(4, reset_after=False)(sequence),
        layers.MultiHeadAttention(2, 2)(sequence, sequence),
        layers.Bidirectional(layers.LSTM(4), name="bi")(sequence),
    ]
    model = models.randomize(keras.Model([row, image, volume, sequence, tokens], outputs), rng)
    model.save(out.with_name("model.h5"))
    bw.convert(out.with_name("model.h5"), out, layout="tflite")
    ours = read_by_manifest(out)
    operators = [
        *tflite_constants(keras.Model(model.inputs, outputs[:-1]), traced=True),
        *tflite_constants(keras.Model(sequence, outputs[-1]), traced=False),
    ]

    def key(values):
        return None if values is None else (values.shape, values.tobytes())

    theirs = {key(values) for operator in operators for values in operator}
    assert [name for name, values in ours.items() if key(values) not in theirs] == []
    assert sum(values.size for values in ours.values()) == model.count_params()
    gates = ("input", "forget", "cell", "output")
    for way in ("", "_reverse"):
        weights = [f"{side}_to_{gate}_weights" for side in ("input", "recurrent") for gate in gates]
        names = [*weights, *(f"{gate}_gate_bias" for gate in gates)]
        inputs = [key(ours[f"bi.{name}{way}"]) for name in names]
        assert inputs in [list(map(key, [*found[1:9], *found[12:16]])) for found in operators]
