"""A small graph for each operator, made without a framework."""

from math import inf

import numpy as np

from binweights.graph.nodes import Graph, Node

FINISH = {"clamp": (-inf, inf)}
WINDOW = {"size": (3, 3), "stride": (1, 1), "dilation": (1, 1), "before": (1, 1), "after": (1, 1)}
NORM = dict.fromkeys(("bias", "gamma", "beta", "mean", "variance"), (2,))
CELL = {"sequences": 1, "function": "tanh", "gate_function": "sigmoid"}
IMAGE, SEQUENCE = (3, 5, 2), (3, 2)


def single(op, shape, weights=None, inputs=1, /, **parameters):
    """The graph of one node, and its tensors. `weights` gives a shape for each slot."""
    rng = np.random.default_rng(0)
    tensors = {slot: rng.random(s, np.float32) for slot, s in (weights or {}).items()}
    first = Node("input", "x", {}, {"rank": len(shape), "shape": (*shape, 0, 0, 0)[:4]})
    operands = dict.fromkeys(("input", "input_1")[:inputs], 0) | {slot: slot for slot in tensors}
    return Graph([first, Node(op, "y", operands, parameters)], [1]), tensors


def recurrent(cell, gates, bias_rows=1):
    shapes = {"kernel": (2, gates), "recurrent_kernel": (1, gates), "bias": (bias_rows, gates)}
    return single("recurrent", SEQUENCE, shapes, cell=cell, **CELL)


def expanding(shape, channels, first, window):
    """A convolution into a depthwise one, which it feeds if the image is large enough."""
    slots = {"kernel": (*first["size"], shape[2], channels), "bias": (channels,)}
    graph, tensors = single("conv", shape, slots, groups=1, **first, **FINISH)
    tensors["taps"] = np.random.default_rng(1).random((*window["size"], channels, 1), np.float32)
    last = Node("depthwise_conv", "z", {"input": 1, "kernel": "taps"}, window | FINISH)
    return Graph([*graph.nodes, last], [2]), tensors


GRAPHS = {
    "constant": single("constant", (2,), {"kernel": (2, 3)}, 0),
    "dense": single("dense", SEQUENCE, {"kernel": (2, 9), "bias": (9,)}, **FINISH),
    "conv": single(
        "conv", IMAGE, {"kernel": (3, 3, 2, 2), **NORM}, 2, groups=1, **WINDOW, **FINISH
    ),
    "grouped": single("conv", IMAGE, {"kernel": (3, 3, 1, 2)}, groups=2, **WINDOW, **FINISH),
    "depthwise": single("depthwise_conv", IMAGE, {"kernel": (3, 3, 2, 1)}, **WINDOW, **FINISH),
    "fed": expanding((30, 33, 1), 3, WINDOW, WINDOW | {"stride": (5, 9)}),
    "transpose": single(
        "conv_transpose", IMAGE, {"kernel": (3, 3, 1, 2)}, groups=1, **WINDOW, **FINISH
    ),
    "pool": single("pool", IMAGE, **WINDOW),
    "upsample": single("upsample", IMAGE, factors=(2, 2, 1), bilinear=1),
    "batch_norm": single("batch_norm", SEQUENCE, {"mean": (2, 2)}, moments=1, **FINISH),
    "layer_norm": single("layer_norm", SEQUENCE, {"gamma": (2,)}, axes=1, epsilon=0.1),
    "lrn": single("lrn", IMAGE, size=3, coefficients=(1.0, 0.1, 0.75)),
    "activation": single("activation", IMAGE, function="gelu"),
    "softmax": single("softmax", SEQUENCE),
    "elementwise": single("elementwise", IMAGE, {}, 2, operation="multiply"),
    "concatenate": single("concatenate", IMAGE, {}, 2, axis=2),
    "rearrange": single("rearrange", IMAGE, order=(0, 2, 1, 3), before=(0, 1, -1, 0), flips=2),
    "reshape": single("reshape", IMAGE, rank=2, shape=(-1, 3, 0, 0)),
    "embedding": single("embedding", (4,), {"kernel": (3, 2)}),
    "rnn": recurrent("rnn", 1),
    "lstm": recurrent("lstm", 4),
    "gru": recurrent("gru", 3),
    "gru_reset_after": recurrent("gru_reset_after", 3, 2),
}
