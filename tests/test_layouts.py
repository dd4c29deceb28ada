"""Layouts of sources without an architecture, names, and faults known from other converters."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

import binweights as bw
from keras_models import randomize, stack
from support import (
    assert_same,
    manifest_of,
    need,
    random_array,
    read_by_manifest,
    write_checkpoint,
    write_h5,
)

LAYOUTS = ["torch", "mindspore", "tflite"]
LENET = {
    "conv1/weight": (3, 3, 1, 4),
    "conv1/bias": (4,),
    "fc1/dense/kernel": (36, 36),
    "fc1/dense/bias": (36,),
    "fc2/dense/kernel": (36, 5),
}


def arrays(rng, shapes):
    return {name: random_array(rng, shape) / 3 for name, shape in shapes.items()}


def converted(src, out, layout="torch", **options):
    bw.convert(src, out, layout=layout, **options)
    return read_by_manifest(out)


def loaded(module, weights, prefix):
    torch = need("torch")
    own = {k.removeprefix(prefix): torch.tensor(v) for k, v in weights.items() if prefix in k}
    module.load_state_dict(own)
    return lambda *inputs: module.eval()(*map(torch.tensor, inputs))


def offered_options(message):
    """The options in an error, as a shell would read them."""
    lines = re.findall(r"^ +(--.*)", message, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def keras_file(tmp_path):
    """Saves a model of one or more layers, the last with these weights."""
    keras = need("keras")

    def save(shape, layers, weights=None):
        model = keras.Sequential([keras.Input(shape), *layers(keras.layers)])
        if weights is not None:
            model.layers[-1].set_weights([np.float32(values) for values in weights])
        model.save(tmp_path / "model.keras")
        return tmp_path / "model.keras"

    return save


def test_a_checkpoint_stops_at_a_possible_flatten_and_then_gives_tensorflows_output(rng, out, cli):
    tf, torch = need("tensorflow"), need("torch")
    w = arrays(rng, LENET)
    src = write_checkpoint(out.with_name("lenet"), w)
    refusal = cli("convert", src, out, "--layout", "torch")
    options = offered_options(refusal.err)
    assert (refusal.status, options[0]) == (2, ["--flatten", "fc1/dense/kernel=3,3,4"])
    result = cli("convert", src, out, "--layout", "torch", *options[0])
    assert re.search(r"conv_kernel +'conv1/weight'", result.out)
    assert "Reordered 'fc1/dense/kernel' for features flattened from 3x3x4." in result.out

    x = random_array(rng, (2, 5, 5, 1))
    features = (tf.nn.conv2d(x, w["conv1/weight"], 1, "VALID") + w["conv1/bias"]).numpy()
    hidden = features.reshape(2, -1) @ w["fc1/dense/kernel"] + w["fc1/dense/bias"]
    t = {name: torch.tensor(values) for name, values in read_by_manifest(out).items()}
    f = torch.nn.functional
    y = f.conv2d(torch.tensor(x).permute(0, 3, 1, 2), t["conv1.weight"], t["conv1.bias"])
    y = f.linear(y.flatten(1), t["fc1.dense.weight"], t["fc1.dense.bias"])
    y = f.linear(y, t["fc2.dense.weight"])
    assert np.abs(y.numpy() - hidden @ w["fc2/dense/kernel"]).max() < 1e-5
    assert cli("verify", out, "--against", src).status == 0


def test_a_checkpoint_is_laid_out_without_numpy(rng, out):
    src = write_checkpoint(out.with_name("lenet"), arrays(rng, LENET))
    options = {"layout": "torch", "flatten": {"fc1/dense": "3,3,4"}, "map": {"conv1": "c"}}
    call = f"binweights.convert({str(src)!r}, {str(out)!r}, **{options})"
    script = f"import binweights, sys; {call}; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "c.weight" in read_by_manifest(out)


def test_no_flatten_is_asked_for_where_none_can_matter(rng, out):
    w = arrays(rng, LENET)
    src = write_checkpoint(out.with_name("lenet"), w)
    for options in ({"layout": "tflite"}, {"flatten": {"fc2/*": "none"}}):
        assert_same(converted(src, out, **options)["fc1.dense.weight"], w["fc1/dense/kernel"].T)
    assert list(converted(src, out, exclude="fc*")) == ["conv1.weight", "conv1.bias"]
    with pytest.raises(bw.OptionError, match="may follow a flatten"):
        converted(src, out, exclude="conv*")
    dense = {name: values for name, values in w.items() if "fc" in name}
    assert len(converted(write_checkpoint(src, dense), out)) == 3


@pytest.mark.parametrize(
    ("flatten", "message"),
    [
        ({"fc1/*": (3, 3, 5)}, "3x3x5 is 45 features, but it has 36"),
        ({"conv1/weight": (3, 3, 4)}, "no dense kernel"),
        ({"fc1/dense/kernal": (3, 3, 4)}, "Did you mean 'fc1/dense/kernel'"),
        ({"fc1/*": "3x3x4"}, "as in 5,5,16"),
    ],
)
def test_a_flatten_that_does_not_fit_is_refused(rng, out, flatten, message):
    src = write_checkpoint(out.with_name("lenet"), arrays(rng, LENET))
    with pytest.raises(bw.OptionError, match=message):
        converted(src, out, flatten=flatten)


def test_a_batch_norm_as_long_as_a_flatten_is_asked_about(rng, out):
    parts = ("gamma", "beta", "moving_mean", "moving_variance")
    w = arrays(rng, LENET | {f"bn/{part}": (36,) for part in parts})
    src = write_checkpoint(out.with_name("lenet"), w)
    with pytest.raises(bw.OptionError, match="--flatten bn/gamma=3,3,4"):
        converted(src, out, flatten={"fc1/*": (3, 3, 4)})
    found = converted(src, out, flatten={"fc1/*": (3, 3, 4), "bn": (3, 3, 4)})
    assert_same(found["bn.running_var"], w["bn/moving_variance"].reshape(9, 4).T.ravel())


def test_unknown_roles_stop_with_options_that_can_be_pasted(rng, out, cli):
    w = arrays(rng, {"Variable": (3, 3, 1, 4), "Variable_1": (4,), "it's a=b": (4, 4), "lr": ()})
    src = write_h5(out.with_name("m.h5"), w, compression=None)
    options = offered_options(cli("convert", src, out, "--layout", "torch").err)
    words = [word for option in options for word in option]
    assert cli("convert", src, out, "--layout", "torch", *words).status == 0
    expected = {
        "Variable.weight": w["Variable"].transpose(3, 2, 0, 1),
        "Variable_1.bias": w["Variable_1"],
        "it's a=b.weight": w["it's a=b"].T,
        "lr": w["lr"],
    }
    assert_same(read_by_manifest(out), expected)
    with pytest.raises(bw.OptionError, match=r"'Variable_1' has shape \[4\], but a conv_kernel"):
        converted(src, out, role={"Var*": "conv_kernel"})
    with pytest.raises(bw.OptionError, match="already has the torch layout"):
        converted(out, out.with_name("again.bin"))


def test_compressed_chunks_and_iterators_take_a_layout(rng, out):
    w = arrays(rng, {"fc/k": (7 * 7 * 30, 500)})
    src = write_h5(out.with_name("m.h5"), w, compression="gzip", chunks=(100, 64))
    options = {"role": {"*": "dense_kernel"}, "flatten": {"fc": (7, 7, 30)}, "dtype": "float16"}
    expected = w["fc/k"].reshape(49, 30, 500).T.reshape(500, -1).astype("float16")
    for source in (src, iter(w.items())):
        assert_same(converted(source, out, **options), {"fc.weight": expected})


GRU = {"a/gru/kernel": (4, 12), "a/gru/recurrent_kernel": (4, 12), "a/gru/bias": (2, 12)}
GRU_ROLES = {f"*/{slot}": f"gru_{slot}" for slot in ("kernel", "recurrent_kernel", "bias")}


@pytest.mark.parametrize(
    "options",
    [
        {"map": {"a/gru": "rnn"}},
        {"map": {"a.gru": "rnn"}},
        {"rules": [{"match": "a.gru.*", "rename": "rnn.*"}]},
        {
            "map": {
                "a/gru/kernel": "rnn.weight_ih_l0",
                "a.gru.weight_hh_l0": "rnn.weight_hh_l0",
                "a/gru/bias": "rnn.bias_ih_l0",
            }
        },
    ],
)
def test_layers_and_tensors_can_be_renamed_over_the_layout(rng, out, options):
    w = arrays(rng, GRU)
    before = converted(w, out, role=GRU_ROLES)
    expected = {name.replace("a.gru", "rnn"): values for name, values in before.items()}
    assert_same(converted(w, out, role=GRU_ROLES, **options), expected)


def test_one_name_for_a_tensor_that_is_split_is_refused(rng, out):
    with pytest.raises(bw.OptionError, match=r"'a/gru/bias' becomes .* not enough"):
        converted(arrays(rng, GRU), out, role=GRU_ROLES, map={"a/gru/bias": "b"})


def test_a_rule_that_acts_before_the_layout_cannot_match_its_names(rng, out):
    rules = [{"match": "a.gru.bias_*", "skip": True}]
    with pytest.raises(bw.OptionError, match="matches no tensor"):
        converted(arrays(rng, GRU), out, role=GRU_ROLES, rules=rules)


def test_a_bin_with_transposed_tensors_gets_the_same_layout(rng, out):
    w, middle = arrays(rng, GRU | {"conv/k": (3, 3, 4, 4), "fc/k": (8, 8)}), out.with_name("t.bin")
    roles = GRU_ROLES | {"conv/k": "conv_kernel", "fc/k": "dense_kernel"}
    bw.save(w, middle, role=roles, transpose={"[af]*": (1, 0), "conv/k": (3, 2, 0, 1)})
    with pytest.raises(bw.OptionError, match="may follow a flatten"):
        converted(middle, out)
    flatten = {"fc": (2, 4)}
    assert_same(
        converted(middle, out, flatten=flatten), converted(w, out, role=roles, flatten=flatten)
    )


def test_an_excluded_weight_is_not_replaced_by_a_default(rng, out):
    slots = ("gamma", "mean", "variance")
    w = arrays(rng, {f"bn/{slot}": (4,) for slot in slots})
    roles = {f"bn/{slot}": f"batch_norm_{slot}" for slot in slots}
    report = bw.convert(w, out, layout="torch", role=roles, exclude="bn/gamma")
    assert list(read_by_manifest(out)) == ["bn.bias", "bn.running_mean", "bn.running_var"]
    assert "does not record the epsilon of 'bn'" in str(report)


def test_int8_channels_follow_the_layout(rng, out):
    w = arrays(rng, {"dw/k": (3, 3, 3, 2)})
    for layout, shape in (("torch", [6, 1, 1, 1]), ("tflite", [1, 1, 1, 6])):
        bw.convert(w, out, layout=layout, role={"*": "depthwise_kernel"}, quantize="int8")
        assert [scales["shape"] for scales in manifest_of(out)["attachments"]] == [shape]


@pytest.mark.parametrize("forget_bias", [None, 0.0])
def test_tensorflow_1s_fused_lstm_gives_tensorflows_output(rng, out, forget_bias):
    tf, torch = need("tensorflow"), need("torch")
    w = arrays(rng, {"rnn/basic_lstm_cell/kernel": (8, 16), "rnn/basic_lstm_cell/bias": (16,)})
    kernel, bias = w.values()
    x = random_array(rng, (2, 1, 4))
    c = h = np.zeros((1, 4), np.float32)
    for step in x:
        _, c, *_, h = tf.raw_ops.LSTMBlockCell(
            x=step, cs_prev=c, h_prev=h, w=kernel, b=bias, cell_clip=-1,
            forget_bias=1.0 if forget_bias is None else forget_bias,
            **dict.fromkeys(("wci", "wcf", "wco"), np.zeros(4, np.float32)),
        )  # fmt: skip
    src = write_checkpoint(out.with_name("lstm"), w)
    found = converted(src, out, forget_bias=forget_bias)
    output, _ = loaded(torch.nn.LSTM(4, 4), found, "rnn.basic_lstm_cell.")(x)
    assert np.abs(output[-1].detach().numpy() - h.numpy()).max() < 1e-6


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_square_dense_kernel_is_transposed(keras_file, out, layout):
    src = keras_file((2,), lambda k: [k.Dense(2, use_bias=False, name="fc")], [[[1, 2], [3, 4]]])
    assert (converted(src, out, layout)["fc.weight"] @ [1, 0]).tolist() == [1, 2]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_flattened_feature_map_meets_its_own_weights(keras_file, out, layout):
    values = np.arange(1, 13)
    src = keras_file(
        (2, 3, 2), lambda k: [k.Flatten(), k.Dense(1, use_bias=False, name="fc")], [values[:, None]]
    )
    held = values if layout == "tflite" else values.reshape(2, 3, 2).transpose(2, 0, 1).ravel()
    assert converted(src, out, layout)["fc.weight"] @ held == [650]


def test_a_depth_multiplier_keeps_the_order_of_channels(keras_file, out):
    torch = need("torch")
    layers = lambda k: [k.DepthwiseConv2D(1, depth_multiplier=2, use_bias=False, name="dw")]  # noqa: E731
    src = keras_file((1, 1, 2), layers, [[[[[1, 2], [3, 4]]]]])
    conv = loaded(torch.nn.Conv2d(2, 4, 1, groups=2, bias=False), converted(src, out), "dw.")
    assert conv(np.float32([[[1]], [[10]]])).flatten().tolist() == [1, 2, 30, 40]


@pytest.mark.parametrize(("epsilon", "expected"), [(1e-3, 30.15), (1e-5, 95.35)])
def test_epsilon_travels_with_a_batch_norm(keras_file, out, epsilon, expected):
    torch = need("torch")
    layers = lambda k: [k.BatchNormalization(epsilon=epsilon, name="bn")]  # noqa: E731
    src = keras_file((1,), layers, [[1], [0], [0], [1e-4]])
    report = bw.convert(src, out, layout="torch", map={"bn": "features.1"})
    norm = torch.nn.BatchNorm1d(1, float(manifest_of(out)["metadata"]["features.1.epsilon"]))
    found = loaded(norm, read_by_manifest(out), "features.1.")(np.float32([[1]]))
    assert found.item() == pytest.approx(expected, abs=0.01)
    assert ("give 'bn' epsilon" in str(report)) == (epsilon != 1e-5)


def test_uneven_same_padding_travels_with_a_convolution(keras_file, out):
    torch = need("torch")
    layers = lambda k: [k.Conv1D(1, 3, 2, "same", use_bias=False, name="conv")]  # noqa: E731
    report = bw.convert(keras_file((4, 1), layers, [np.ones((3, 1, 1))]), out, layout="torch")
    (padding,) = json.loads(manifest_of(out)["metadata"]["conv.padding"])
    conv = loaded(torch.nn.Conv1d(1, 1, 3, 2, bias=False), read_by_manifest(out), "conv.")
    assert conv(np.pad(np.float32([1, 2, 3, 4]), padding)[None]).tolist() == [[6, 7]]
    assert "give 'conv' uneven padding" in str(report)


def test_a_live_model_is_folded_and_then_laid_out(rng, out):
    keras, torch = need("keras"), need("torch")
    layers = [("DepthwiseConv2D", 3, {"depth_multiplier": 2}), ("BatchNormalization",)]
    model = randomize(stack((5, 5, 2), *layers, ("Flatten",), ("Dense", 3))(keras), rng)
    nn, x = torch.nn, random_array(rng, (2, 5, 5, 2))
    net = nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.Flatten(), nn.Linear(36, 3))
    weights = converted(model, out, fold_batch_norm=True, map={"l0": "0", "l3": "2"})
    found = loaded(net, weights, "")(np.moveaxis(x, -1, 1)).detach().numpy()
    assert np.abs(found - np.asarray(model(x))).max() < 1e-5


def test_a_layer_that_may_flatten_is_asked_about(keras_file, out):
    def layers(k):
        flat = k.Lambda(lambda x: x, output_shape=(3, 3, 2), name="mystery")
        return [k.Conv2D(2, 2), flat, k.Flatten(), k.Dense(3, name="fc")]

    with pytest.raises(bw.OptionError, match=r"--flatten fc/kernel=3,3,2 .*'mystery'"):
        converted(keras_file((4, 4, 1), layers), out)


@pytest.mark.parametrize("flatten_format", ["channels_first", "channels_last"])
def test_a_channels_first_model_is_reordered_only_if_its_flatten_moves_them(
    keras_file, rng, out, flatten_format
):
    def layers(k):
        conv = k.Conv2D(2, 2, data_format="channels_first")
        return [conv, k.Flatten(flatten_format), k.Dense(1, use_bias=False, name="fc")]

    kernel, features = random_array(rng, (18, 1)), random_array(rng, (1, 2, 3, 3))
    flat = np.asarray(need("keras").layers.Flatten(flatten_format)(features))
    weight = converted(keras_file((1, 4, 4), layers, [kernel]), out)["fc.weight"]
    assert weight @ features.ravel() == pytest.approx((flat @ kernel)[0], abs=1e-5)


def keras_1_file(path, layer, weights, **attributes):
    import h5py

    write_h5(path, {f"{layer}/{name}": values for name, values in weights.items()})
    with h5py.File(path, "a") as file:
        file.attrs.update(layer_names=np.bytes_([layer]), **attributes)
        file[layer].attrs["weight_names"] = np.bytes_(list(weights))
    return path


def keras_1_config(kind, **settings):
    layers = [{"class_name": kind, "config": settings}]
    return json.dumps({"class_name": "Sequential", "config": layers})


def test_theanos_kernels_are_flipped_and_unmarked_ones_are_asked_about(out):
    kernel = np.float32([[1, 2], [3, 4]])
    weights = {"conv_W": kernel[..., None, None], "conv_b": np.zeros(1, "f4")}
    config = out.with_name("model.json")
    settings = {"nb_filter": 1, "nb_row": 2, "nb_col": 2, "dim_ordering": "tf"}
    config.write_text(
        keras_1_config("Convolution2D", name="conv", batch_input_shape=[None, 3, 3, 1], **settings)
    )
    src = keras_1_file(out.with_name("m.h5"), "conv", weights, backend="theano")
    impulse = np.pad([[1]], 1)
    signal = need("scipy.signal")
    expected = signal.convolve2d(impulse, kernel, "valid")

    def response(**options):
        weight = converted(src, out, config=config, **options)["conv.weight"][0, 0]
        return signal.correlate2d(impulse, weight, "valid")

    assert_same(response(), expected)
    keras_1_file(src, "conv", weights)
    with pytest.raises(bw.OptionError, match="--role conv/kernel=flipped_conv_kernel"):
        response()
    assert_same(response(role={"conv/kernel": "flipped_conv_kernel"}), expected)
    assert_same(response(role={"conv/kernel": "conv_kernel"}), expected[::-1, ::-1])


def test_keras_1s_gates_are_joined(rng, out):
    keras, torch = need("keras"), need("torch")
    shapes = {"W": (4, 4), "U": (4, 4), "b": (4,)}
    w = arrays(rng, {f"lstm_{k}_{gate}": shape for gate in "icfo" for k, shape in shapes.items()})
    layer, x = keras.layers.LSTM(4), random_array(rng, (1, 3, 4))
    layer.build(x.shape)
    layer.set_weights([np.hstack([w[f"lstm_{k}_{gate}"] for gate in "ifco"]) for k in shapes])
    found = converted(src := keras_1_file(out.with_name("m.h5"), "lstm", w), out)
    output, _ = loaded(torch.nn.LSTM(4, 4), found, "lstm.")(x[0])
    assert np.abs(output[-1].detach().numpy() - np.asarray(layer(x))[0]).max() < 1e-6
    assert bw.verify(out, against=src)


def test_matconvnets_sigma_becomes_a_variance_and_its_filters_keep_their_rows(out):
    torch, io = need("torch"), need("scipy.io")

    def cell(*items):
        cells = np.empty((1, len(items)), object)
        for number, item in enumerate(items):
            cells[0, number] = item if isinstance(item, dict) else np.float32(item)
        return cells

    conv = {"type": "conv", "name": "conv", "weights": cell([[1, 2, 3]], [[0]])}
    norm = {"type": "bnorm", "name": "bn", "weights": cell([[1]], [[0]], [[0, 2]])}
    io.savemat(out.with_name("net.mat"), {"layers": cell(conv | {"stride": 1, "pad": 0}, norm)})
    found = converted(out.with_name("net.mat"), out)
    assert found["conv.weight"].tolist() == [[[[1, 2, 3]]]]
    result = loaded(torch.nn.BatchNorm1d(1), found, "bn.")(np.float32([[2]]))
    assert result.item() == pytest.approx(1, abs=1e-6)
