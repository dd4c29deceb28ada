"""PyTorch and MindSpore networks that compute what the Keras cases do, as a user would write them.

A twin is its layers by name, and optionally a function that connects them. Images arrive with
their channels first. MindSpore runs in a process of its own: python twins.py FOLDER CASE...
"""

import sys
from pathlib import Path

import numpy as np

BN = 1e-3  # Keras's epsilon.


def shared_twins(nn, conv, dense, norm, transposed, tanh):
    """The twins that read the same in both frameworks."""
    rnn = {"batch_first": True}
    return {
        "conv1d": lambda: {"l0": conv(1, 4, 4, 4, stride=2, padding=1)},
        "conv2d": lambda: {"l0": conv(2, 4, 4, 4)},
        "conv2d_dilated": lambda: {"l0": conv(2, 4, 4, 3, dilation=2, padding=2)},
        "conv2d_grouped": lambda: {"l0": conv(2, 4, 4, 2, groups=2)},
        "conv3d": lambda: {"l0": conv(3, 4, 4, 4)},
        "depthwise1d": lambda: {"l0": conv(1, 4, 8, 4, groups=4)},
        "depthwise2d": lambda: {"l0": conv(2, 4, 16, 4, stride=2, groups=4)},
        "separable1d": lambda: {
            "l0": {
                "depthwise": conv(1, 4, 4, 4, groups=4, bias=False),
                "pointwise": conv(1, 4, 4, 1),
            }
        },
        "separable2d": lambda: {
            "l0": {
                "depthwise": conv(2, 4, 8, 3, groups=4, padding=1, bias=False),
                "pointwise": conv(2, 8, 4, 1),
            }
        },
        "transpose1d": lambda: {"l0": transposed(1, 4, 4, 4, 2)},
        "transpose2d": lambda: {"l0": transposed(2, 4, 4, (2, 3), 2)},
        "transpose3d": lambda: {"l0": transposed(3, 4, 4, 2, 1)},
        "batch_norm": lambda: {"l0": norm(2, 4, BN)},
        "batch_norm_3d": lambda: {"l0": norm(3, 4, BN)},
        "batch_norm_no_gamma": lambda: {"l0": norm(2, 4, 0.1)},
        "batch_norm_no_beta": lambda: {"l0": norm(1, 4, BN)},
        "prelu": lambda: {"l0": nn.PReLU(4)},
        "embedding": lambda: {"l0": nn.Embedding(4, 4)},
        "time_distributed": lambda: {"fc": dense(4, 4)},
        "rnn": lambda: {"l0": nn.RNN(4, 4, **rnn)},
        "lstm_sequences": lambda: {"l0": nn.LSTM(4, 4, **rnn)},
        "gru": lambda: {"l0": nn.GRU(4, 4, **rnn)},
        "bidirectional_lstm": lambda: {"bi": nn.LSTM(4, 4, bidirectional=True, **rnn)},
        "bidirectional_gru_sequences": lambda: {"bi": nn.GRU(4, 4, bidirectional=True, **rnn)},
        "self_attention": lambda: {"mha": nn.MultiheadAttention(4, 2, **rnn)},
        "cross_attention": lambda: {"mha": nn.MultiheadAttention(4, 2, **rnn)},
        "unequal_attention": lambda: {"mha": nn.MultiheadAttention(4, 2, kdim=3, vdim=5, **rnn)},
        "lenet": lambda: {
            "l0": conv(2, 4, 3, 3), "a": nn.ReLU(), "b": nn.MaxPool2d(2, 2), "c": nn.Flatten(),
            "l3": dense(27, 4), "d": nn.ReLU(), "l4": dense(4, 4),
        },
        "flatten_then_norm": lambda: {
            "l0": conv(2, 4, 3, 6), "a": nn.Flatten(), "l3": norm(1, 27, BN), "b": tanh(),
            "l5": dense(27, 4),
        },
        "flatten_1d": lambda: {"l0": conv(1, 4, 3, 6), "a": nn.Flatten(), "l2": dense(9, 4)},
        "flatten_3d": lambda: {"l0": conv(3, 4, 2, 4), "a": nn.Flatten(), "l2": dense(16, 4)},
        "flatten_reshape": lambda: {"l0": conv(2, 4, 3, 6), "a": nn.Flatten(), "l2": dense(27, 4)},
        "flatten_tokens": lambda: {"l0": nn.Embedding(4, 5), "a": nn.Flatten(), "l2": dense(25, 4)},
        "generator": lambda: {
            "l0": dense(4, 27), "l1": norm(1, 27, BN), "a": nn.Unflatten(1, (3, 3, 3)),
            "l3": transposed(2, 3, 4, 2, 1),
        },
    }  # fmt: skip


def torch_twins():
    from torch import nn

    def conv(rank, *arguments, **keywords):
        return getattr(nn, f"Conv{rank}d")(*arguments, **keywords)

    def norm(rank, channels, epsilon):
        return getattr(nn, f"BatchNorm{rank}d")(channels, epsilon)

    def transposed(rank, *arguments):
        return getattr(nn, f"ConvTranspose{rank}d")(*arguments)

    return shared_twins(nn, conv, nn.Linear, norm, transposed, nn.Tanh) | {
        "dense": lambda: {"l0": nn.Linear(4, 4), "a": nn.ReLU(), "l2": nn.Linear(4, 4, False)},
        "layer_norm": lambda: {"l0": nn.LayerNorm(4, BN)},
        "layer_norm_of_maps": lambda: {"l0": conv(2, 4, 3, 6), "l1": nn.LayerNorm((3, 3, 3), BN)},
    }


def mindspore_tanh():
    """On the CPU nn.Tanh is off by up to 1e-4, near 5. The sigmoid is good to 1e-6."""
    from mindspore import nn, ops

    class Tanh(nn.Cell):
        def construct(self, x):
            return 2 * ops.sigmoid(2 * x) - 1

    return Tanh()


def mindspore_twins():
    from mindspore import nn

    def conv(rank, *arguments, groups=1, bias=True, **keywords):
        layer = getattr(nn, f"Conv{rank}d")
        return layer(*arguments, pad_mode="pad", group=groups, has_bias=bias, **keywords)

    def norm(rank, channels, epsilon):
        return getattr(nn, f"BatchNorm{rank}d")(channels, epsilon)

    def transposed(rank, *arguments):
        return getattr(nn, f"Conv{rank}dTranspose")(*arguments, pad_mode="pad", has_bias=True)

    return shared_twins(nn, conv, nn.Dense, norm, transposed, mindspore_tanh) | {
        "dense": lambda: {
            "l0": nn.Dense(4, 4), "a": nn.ReLU(), "l2": nn.Dense(4, 4, has_bias=False)
        },
        "layer_norm": lambda: {"l0": nn.LayerNorm((4,), epsilon=BN)},
        "layer_norm_of_maps": lambda: {
            "l0": conv(2, 4, 3, 6), "l1": nn.LayerNorm((3, 3, 3), 1, 1, epsilon=BN)
        },
    }  # fmt: skip


def attention_inputs(inputs):
    """Query, key and value, from Keras's query, value and key."""
    return inputs * 3 if len(inputs) == 1 else [inputs[0], inputs[2], inputs[1]]


def run_torch(layers, weights, inputs):
    import torch

    def sequence(layers):
        net = torch.nn.Sequential()
        for name, layer in layers.items():
            net.add_module(name, sequence(layer) if isinstance(layer, dict) else layer)
        return net

    net = sequence(layers).eval()
    net.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    inputs = [torch.tensor(x) for x in inputs]
    with torch.no_grad():
        output = net.mha(*attention_inputs(inputs)) if "mha" in layers else net(*inputs)
    return (output[0] if isinstance(output, tuple) else output).numpy()


def run_mindspore(layers, checkpoint, inputs):
    from collections import OrderedDict

    import mindspore as ms

    def sequence(layers):
        cells = {k: sequence(v) if isinstance(v, dict) else v for k, v in layers.items()}
        return ms.nn.SequentialCell(OrderedDict(cells))

    net = sequence(layers).set_train(False)
    unloaded, unused = ms.load_param_into_net(net, ms.load_checkpoint(checkpoint), strict_load=True)
    assert not unloaded, unloaded
    assert not unused, unused
    inputs = [ms.Tensor(x) for x in inputs]
    output = net[0](*attention_inputs(inputs)) if "mha" in layers else net(*inputs)
    return (output[0] if isinstance(output, tuple) else output).asnumpy()


if __name__ == "__main__":
    import traceback

    import mindspore

    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    x = mindspore.Tensor(np.linspace(-9, 9, 1001, dtype=np.float32))
    curves = (x, mindspore.nn.Tanh()(x), mindspore_tanh()(x))
    np.save(Path(sys.argv[1], "tanh"), [curve.asnumpy() for curve in curves])
    for case in sys.argv[2:]:
        stem = Path(sys.argv[1], case)
        try:
            given = list(np.load(f"{stem}.inputs.npz").values())
            np.save(stem, run_mindspore(mindspore_twins()[case](), f"{stem}.ckpt", given))
        except Exception:  # One case's failure is reported by that case's test.
            stem.with_suffix(".error").write_text(traceback.format_exc())
