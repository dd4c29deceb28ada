"""Masks and dtypes change what Keras computes without changing a weight or a shape."""

import numpy as np
import pytest

import binweights as bw
from keras_models import SEQUENCES, predict, randomize
from running import assert_runs_as
from support import need

TOKENS = np.array([[1, 0, 2, 1, 0, 0], [0, 0, 1, 2, 0, 1]], np.float32)
ZEROED = {"zero_output_for_mask": True}
AFTER_A_MASK = {
    "rescaling": lambda layers, x: layers.Rescaling(2.0)(x),
    "normalization": lambda layers, x: layers.Normalization()(x),
    "given_normalization": lambda layers, x: layers.Normalization(mean=1.0, variance=2.0)(x),
    "identity": lambda layers, x: layers.Identity()(x),
    "add_layer": lambda layers, x: layers.Add()([x, x]),
    "sum": lambda layers, x: x + x,
    "product": lambda layers, x: x * x,
    "scaled": lambda layers, x: x * 2.0,
    "zeroed_gru": lambda layers, x: layers.GRU(4, **ZEROED, **SEQUENCES)(x),
    "zeroed_last": lambda layers, x: layers.RepeatVector(2)(layers.LSTM(4, **ZEROED)(x)),
    "zeroed_both_ways": lambda layers, x: layers.RepeatVector(2)(
        layers.Bidirectional(layers.SimpleRNN(4, **ZEROED))(x)
    ),
    "first_state": lambda layers, x: layers.GRU(4, **SEQUENCES)(
        x, initial_state=layers.GlobalMaxPooling1D()(x)
    ),
    "first_states": lambda layers, x: layers.Bidirectional(layers.GRU(4, **SEQUENCES))(
        x, initial_state=[layers.GlobalMaxPooling1D()(x) for _ in range(2)]
    ),
}


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return need(request.param)


def masked(keras, build, rng):
    """The second output shows whether the mask got through."""
    tokens = keras.Input(TOKENS.shape[1:])
    y = build(keras.layers, keras.layers.Embedding(3, 4, mask_zero=True)(tokens))
    return randomize(keras.Model(tokens, [y, keras.layers.GlobalAveragePooling1D()(y)]), rng)


@pytest.mark.parametrize("case", AFTER_A_MASK)
def test_a_mask_goes_where_keras_takes_it(keras, case, rng, out):
    model = masked(keras, AFTER_A_MASK[case], rng)
    bw.convert(model, out)
    assert_runs_as(out, [TOKENS], predict(model, [TOKENS]))


@pytest.mark.parametrize("with_state", [False, True])
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_mask_that_a_call_names_is_used(with_state, suffix, rng, out, tmp_path):
    keras = need("keras")
    tokens = keras.Input(TOKENS.shape[1:])
    embedding = keras.layers.Embedding(3, 4, mask_zero=True)
    x = keras.layers.Conv1D(4, 1)(embedding(tokens))  # It drops the mask.
    state = keras.layers.GlobalMaxPooling1D()(x) if with_state else None
    y = keras.layers.GRU(4)(x, initial_state=state, mask=embedding.compute_mask(tokens))
    model = randomize(keras.Model(tokens, y), rng)
    model.save(source := tmp_path / f"model{suffix}")
    bw.convert(source, out)
    assert_runs_as(out, [TOKENS], predict(model, [TOKENS]))


@pytest.mark.parametrize("merge", ["Multiply", "Maximum", "Minimum"])
def test_merges_that_skip_masked_steps_get_no_graph(keras, merge, rng, out):
    model = masked(keras, lambda layers, x: getattr(layers, merge)()([x, layers.Dense(4)(x)]), rng)
    report = bw.convert(model, out)
    if keras.__name__ == "keras":
        assert f"{merge} (a mask)" in str(report)
    else:
        assert_runs_as(out, [TOKENS], predict(model, [TOKENS]))


def test_a_layer_that_truncates_its_input_gets_no_graph(out):
    keras = need("keras")
    layers = [keras.layers.Activation("linear", dtype="int32"), keras.layers.Dense(2)]
    report = bw.convert(keras.Sequential([keras.Input((3,)), *layers]), out)
    assert "Activation (it computes in integers)" in str(report)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_can_be_proved(keras, policy, rng, out, tmp_path):
    for name, activation in (("right", "tanh"), ("wrong", "relu")):
        layers = [keras.Input((6,)), keras.layers.Dense(9, activation, dtype=policy, name="fc")]
        model = randomize(keras.Sequential(layers, name="m"), np.random.default_rng(0))
        model.save(str(tmp_path / f"{name}.h5"))
    bw.convert(tmp_path / "right.h5", out, self_test=True)
    assert 0 < bw.Model(out).self_test() < 0.1
    assert bw.verify(out, tmp_path / "right.h5", run=True).ok
    assert "diverge from Keras is 'fc'" in str(bw.verify(out, tmp_path / "wrong.h5", run=True))
