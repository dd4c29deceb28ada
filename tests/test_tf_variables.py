"""What a checkpoint's variables are called, and which of them are weights."""

import numpy as np
import pytest

import binweights as bw
from support import assert_same, manifest_of, need, random_array, write_checkpoint
from tf_files import read, roles


@pytest.fixture
def tf():
    return need("tensorflow")


def test_averaged_weights(tmp_path, out, cli):
    names = ["w", "w/ExponentialMovingAverage", "w/Adam", "bn/moving_mean"]
    prefix = write_checkpoint(tmp_path / "m", {n: np.float32(i) for i, n in enumerate(names, 1)})
    printed = cli("convert", prefix, out)
    assert bw.load(out) == {"w": 1, "bn/moving_mean": 4}
    assert "--ema" in printed.out + printed.err
    assert cli("convert", prefix, out, "--ema").status == 0
    assert bw.load(out) == {"w": 2, "bn/moving_mean": 4}
    assert manifest_of(out)["tensors"][1]["source_name"] == names[1]
    assert sorted(item["source_name"] for item in manifest_of(out)["skipped"]) == ["w", "w/Adam"]
    assert cli("convert", prefix, out, "--keep-training-state").status == 0
    assert sorted(bw.load(out)) == sorted(read(prefix, verbatim=True)) == sorted(names)


@pytest.mark.parametrize(
    ("suffixes", "options", "cause"),
    [
        ([], {}, "needs a TensorFlow checkpoint with moving averages"),
        (["", "_1"], {}, "several moving averages"),
        ([""], {"verbatim": True}, "interprets nothing"),
    ],
)
def test_ema_is_refused_rather_than_ignored(tmp_path, suffixes, options, cause):
    names = ["w", *(f"w/ExponentialMovingAverage{suffix}" for suffix in suffixes)]
    write_checkpoint(tmp_path / "m", dict.fromkeys(names, np.float32(1)))
    with pytest.raises(bw.BinweightsError, match=cause):
        read(tmp_path / "m", ema=True, **options)


def test_the_slots_of_every_tf1_optimizer_are_left_out(tf, tmp_path):
    v1, train = tf.compat.v1, tf.compat.v1.train
    with tf.Graph().as_default(), v1.Session() as session:
        w = v1.get_variable("net/w", (4, 2), partitioner=v1.fixed_size_partitioner(2))
        loss = tf.reduce_sum(tf.convert_to_tensor(w) * v1.get_variable("optimizer/scale", ()))
        step = train.get_or_create_global_step()
        for name in "Adam Adam Adagrad Adadelta Ftrl RMSProp ProximalAdagrad".split():  # noqa: SIM905
            getattr(train, f"{name}Optimizer")(0.1).minimize(loss, step)
        with v1.variable_scope("train"):
            train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        session.run(v1.global_variables_initializer())
        train.Saver().save(session, str(tmp_path / "m"), write_meta_graph=False)
        expected = session.run(tf.convert_to_tensor(w))
    found = read(tmp_path)
    assert list(found) == ["net/w", "optimizer/scale"]
    assert_same(found["net/w"], expected)


@pytest.mark.parametrize(
    ("shapes", "dropped"),
    [
        ({"w": (2,), "w/Adam": (3,), "x/Momentum": (2,), "global_step": (), "beta1_power": ()}, []),
        ({"attention": (2,), "attention/v": (2,), "w/ExponentialMovingAverage": (2,)}, []),
        ({"w": (2,), "w/adam_m": (2,), "global_step": ()}, ["w/adam_m", "global_step"]),
        ({"w": (2,), "a/Adam/w/m": (2,), "a/Adam/iter": ()}, ["a/Adam/w/m", "a/Adam/iter"]),
    ],
)
def test_a_name_alone_proves_nothing(tmp_path, shapes, dropped):
    write_checkpoint(tmp_path / "m", {name: np.zeros(shape) for name, shape in shapes.items()})
    assert set(shapes) - set(read(tmp_path / "m")) == set(dropped)


def trained(keras, rng, optimizer):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((3, 3, 2)),
            layers.Conv2D(3, 2, name="z"),
            layers.Conv2DTranspose(2, 1, name="up"),
            layers.BatchNormalization(name="bn"),
            layers.Flatten(),
            layers.Dense(2, name="optimizer"),
        ]
    )
    model.compile(optimizer, "mse", metrics=["mae"], run_eagerly=True)
    for _ in range(2):
        model.train_on_batch(random_array(rng, (2, 3, 3, 2)), random_array(rng, (2, 2)))
    return model


def weights_of(model):
    names = (getattr(w, "path", w.name).removesuffix(":0") for w in model.weights)
    names = (name.removeprefix(f"{model.name}/") for name in names)
    return {name: w.numpy() for name, w in zip(names, model.weights, strict=True)}


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_keras_checkpoints_give_the_models_weights_or_their_averages(tf, tmp_path, rng, library):
    optimizer = need(library).optimizers.Adam(0.1, use_ema=True, ema_momentum=0.5)
    model = trained(need(library), rng, optimizer)
    prefix = tf.train.Checkpoint(model=model, optimizer=optimizer).save(str(tmp_path / "m"))
    expected = weights_of(model)
    assert list(read(prefix)) == list(expected)
    assert_same(read(prefix), expected)
    assert [role for role in roles(prefix).values() if "kernel" in role] == [
        "conv_kernel",
        "conv_transpose_kernel",
        "dense_kernel",
    ]
    assert len(read(prefix, keep_training_state=True)) == len(tf.train.list_variables(prefix)) - 1
    optimizer.finalize_variable_values(model.trainable_variables)
    assert not np.array_equal(model.weights[0].numpy(), next(iter(expected.values())))
    assert_same(read(prefix, ema=True), weights_of(model))


@pytest.mark.parametrize("name", ["Adam", "SGD"])
def test_a_keras_2_saved_model_loses_its_optimizer_and_metrics(tf, tmp_path, rng, out, name):
    keras = need("tf_keras")
    model = trained(keras, rng, getattr(keras.optimizers.legacy, name)())
    model.save(tmp_path / "saved")
    for path in ("", "saved", "saved/saved_model.pb", "saved/variables"):
        assert_same(read(tmp_path / path), weights_of(model))
    reasons = {item.reason for item in bw.convert(tmp_path / "saved", out).skipped}
    assert reasons == {"optimizer state", "metric", "text"}


def test_a_keras_3_export(tmp_path, rng):
    model = trained(need("keras"), rng, "sgd")
    model.export(str(tmp_path), verbose=False)
    found = read(tmp_path)
    assert list(found) == list(weights_of(model))
    assert_same(found, weights_of(model))


def test_variables_without_a_name_of_their_own_go_by_their_path(tf, tmp_path):
    net = tf.Module()
    net.blocks = [tf.Module() for _ in range(11)]
    for number, module in enumerate(net.blocks):
        module.w = tf.Variable(float(number), name="same/w")
    net.iter, net.learning_rate, net.decay = (tf.Variable(value) for value in (11.0, 12.0, 13.0))
    net.odd = {"a.b/c": tf.Variable(14.0)}
    net.shared, net.cycle = net.iter, net
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0)
    table.insert(np.int64([15]), [16.0])
    tf.train.Checkpoint(net=net, table=table).save(str(tmp_path / "m"))
    names = [f"net/blocks/{number}/w" for number in range(11)]
    names += ["net/iter", "net/learning_rate", "net/decay", "net/odd/a.b/c"]
    names += ["table/table-keys", "table/table-values"]
    found = [(name, values.item()) for name, values in read(tmp_path).items()]
    assert found == [(name, number) for number, name in enumerate(names)]


CONVENTIONS = {
    "conv1/weight": ((5, 5, 1, 6), "conv_kernel"),
    "conv1d/kernel": ((3, 4, 4), "conv_kernel"),
    "fc1/dense/kernel": ((4, 4), "dense_kernel"),
    "fc1/dense/bias": ((4,), "bias"),
    "fc2/weights": ((4, 4), "dense_kernel"),
    "Conv2d_1_depthwise/depthwise_weights": ((3, 3, 4, 1), "depthwise_kernel"),
    "conv_dw_1/kernel": ((3, 3, 4, 1), "depthwise_kernel"),
    "conv2d_transpose/kernel": ((3, 3, 4, 4), "conv_transpose_kernel"),
    "words/embeddings": ((9, 4), "embedding"),
    "BatchNorm/beta": ((4,), "batch_norm_beta"),
    "BatchNorm/moving_mean": ((4,), "batch_norm_mean"),
    "BatchNorm/moving_variance": ((4,), "batch_norm_variance"),
    "LayerNorm/gamma": ((4,), "layer_norm_gamma"),
    "rnn/cell_0/basic_lstm_cell/kernel": ((8, 8), "fused_lstm_kernel"),
    "rnn/cell_0/basic_lstm_cell/bias": ((8,), "fused_lstm_bias"),
    "rnn/gru_cell/gates/kernel": ((4, 4), "fused_gru_kernel"),
    "rnn/gru_cell/gates/bias": ((4,), "fused_gru_bias"),
    "rnn/dense/kernel": ((4, 4), "dense_kernel"),
    "gru/gru_cell/kernel": ((6, 6), "gru_kernel"),
    "gru/gru_cell/recurrent_kernel": ((2, 6), "gru_recurrent_kernel"),
    "gru/gru_cell/bias": ((2, 6), "gru_bias"),
    # Each of these could be something else.
    "Variable_4": ((4, 4), None),
    "deconv1/weights": ((3, 3, 4, 4), None),
    "upconv/kernel": ((3, 3, 4, 4), None),
    "layer3/kernel": ((3, 3, 4, 4), None),
    "einsum/kernel": ((4, 4, 4), None),
    "target_embedding/kernel": ((9, 4), None),
    "group_norm/gamma": ((4,), None),
    "softmax/weights": ((9, 4), None),
    "softmax/biases": ((9,), "bias"),
    "rnn/my_unit/kernel": ((8, 8), None),
    "rnn/my_unit/bias": ((8,), None),
    "cudnn_compatible_lstm_cell/kernel": ((8, 8), None),
    "cudnn_compatible_lstm_cell/bias": ((8,), None),
    "peeping/lstm_cell/kernel": ((8, 8), None),
    "peeping/lstm_cell/bias": ((8,), None),
    "peeping/lstm_cell/w_f_diag": ((2,), None),
    "projected/lstm_cell/kernel": ((8, 8), None),
    "projected/lstm_cell/bias": ((8,), None),
    "projected/lstm_cell/projection/kernel": ((2, 2), None),
}


def test_roles_come_from_conventional_names_and_only_when_they_are_sure(tmp_path):
    tensors = {name: np.zeros(shape, "f4") for name, (shape, _) in CONVENTIONS.items()}
    prefix = write_checkpoint(tmp_path / "m", tensors)
    assert roles(prefix) == {name: role for name, (_, role) in CONVENTIONS.items()}
    assert set(roles(prefix, verbatim=True).values()) == {None}
    with bw.open(prefix) as weights:
        assert weights.info("conv2d_transpose/kernel").axes == ("height", "width", "out", "in")


def test_a_keras_3_checkpoint_names_weights_as_the_keras_file_does(tf, tmp_path):
    keras = need("keras")
    dense = keras.layers.Dense

    def sequential(name, *layers):
        return keras.Sequential([keras.Input((3,)), *layers], name=name)

    inner = keras.Sequential([dense(3, name="fc")], name="inner")
    model = sequential("mine", inner, dense(2, name="out"))
    model.save(tmp_path / "m.keras")
    alone = tf.train.Checkpoint(model=model).write(str(tmp_path / "alone"))
    assert list(read(alone)) == ["inner/fc/kernel", "inner/fc/bias", "out/kernel", "out/bias"]
    assert_same(read(alone), read(tmp_path / "m.keras"))
    other = sequential("other", dense(2, name="last"))
    both = tf.train.Checkpoint(a=model, b=other).write(str(tmp_path / "both"))
    assert list(read(both)) == [weight.path for weight in (*model.weights, *other.weights)]
