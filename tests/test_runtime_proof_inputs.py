"""A proof takes every config that a conversion takes, and finds an input that fits."""

import json

import pytest

import binweights as bw
import keras_models
from support import need

SAVED = {
    "bom": lambda model: model.to_json().encode("utf-8-sig"),
    "utf16": lambda model: model.to_json().encode("utf-16"),
    "dumped_twice": lambda model: json.dumps(model.to_json()).encode(),
    "get_config": lambda model: json.dumps(model.get_config()).encode(),
}


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("case", ["dense", "merges"])
@pytest.mark.parametrize("form", SAVED)
def test_each_form_of_config(package, case, form, rng, out, tmp_path):
    model = keras_models.build(need(package), case, rng)
    model.save_weights(weights := str(tmp_path / "m.weights.h5"))
    (config := tmp_path / "m.json").write_bytes(SAVED[form](model))
    bw.convert(weights, out, config=config)
    assert bw.verify(out, weights, run=True, config=config).ok


def test_open_lengths_grow_until_the_layers_fit(rng, out):
    model = keras_models.stack((None, None, 1), ("Conv2D", 2, (70, 3)))(need("keras"))
    bw.convert(keras_models.randomize(model, rng), out, self_test=True)
    ours = bw.Model(out)
    assert ours.sample_shapes() == ((128, 128, 1),)
    assert ours.self_test() < 1e-5
