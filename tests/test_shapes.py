"""Shape inference on layers from no framework. Keras's own shapes are in test_keras_files.py."""

import pytest

from binweights.architecture import LINEAR, Layer
from binweights.shapes import infer_shapes, padding_of

CONV = {
    "filters": 5, "groups": 1, "kernel_size": (3,), "strides": (2,), "dilation": (1,),
    "padding": ((0, 0),), "channels_first": False, "activation": LINEAR,
}  # fmt: skip


def chain(shape, *steps):
    layers = [Layer("x", "input", {"shape": shape, "dtype": "float32"}, (), {}, None, "")]
    for kind, settings in steps:
        layers.append(Layer(kind, kind, settings, ((layers[-1].name, 0),), {}, None, ""))
    return layers


@pytest.mark.parametrize(("length", "expected"), [(4, (0, 1)), (5, (1, 1))])
def test_same_padding_puts_the_odd_cell_last(length, expected):
    assert padding_of(CONV | {"padding": "same"}, [length]) == (expected,)


def test_an_open_length_stays_open():
    layers = chain((None, 2), ("conv", CONV), ("flatten", {"channels_first": False}))
    assert [x.shapes for x in infer_shapes(layers)[1:]] == [((None, 5),), ((None,),)]


def test_a_layer_that_does_not_fit_is_named():
    problems = []
    assert infer_shapes(chain((2, 2), ("conv", CONV)), problems=problems)[1].shapes is None
    assert problems == ["layer 'conv' cannot take [(2, 2)]: nothing would be left"]
