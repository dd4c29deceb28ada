"""Small Keras models of each layer kind, with random weights.

`keras` is the module to build with: need("keras") or need("tf_keras"). Axes have equal lengths
wherever they can, so that a wrong permutation still fits and shows in the values.
"""

import numpy as np

ROW, IMAGE, VOLUME, SEQUENCE = (8, 4), (8, 8, 4), (5, 5, 5, 4), (5, 4)


def stack(shape, *layers):
    """A case from (class name, arguments..., keywords) for each layer. They are named l0, l1..."""

    def build(keras):
        built = [keras.Input(shape)]
        for index, (kind, *arguments) in enumerate(layers):
            keywords = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
            built.append(getattr(keras.layers, kind)(*arguments, **keywords, name=f"l{index}"))
        return keras.Sequential(built)

    return build


def graph(*shapes):
    """A case from a function of (keras, inputs...) that returns the outputs."""

    def decorate(connect):
        def build(keras):
            inputs = [keras.Input(shape, name=f"in{i}") for i, shape in enumerate(shapes)]
            return keras.Model(inputs if len(inputs) > 1 else inputs[0], connect(keras, *inputs))

        return build

    return decorate


def bidirectional(kind, merge_mode="concat", **keywords):
    @graph(SEQUENCE)
    def build(keras, x):
        layer = getattr(keras.layers, kind)(4, **keywords)
        return keras.layers.Bidirectional(layer, merge_mode=merge_mode, name="bi")(x)

    return build


@graph(SEQUENCE)
def time_distributed(keras, x):
    return keras.layers.TimeDistributed(keras.layers.Dense(4), name="fc")(x)


@graph(SEQUENCE)
def encoder_decoder(keras, x):
    _, *state = keras.layers.LSTM(4, return_state=True, name="encoder")(x)
    return keras.layers.LSTM(4, return_sequences=True, name="decoder")(x, initial_state=state)


@graph(SEQUENCE)
def self_attention(keras, x):
    return keras.layers.MultiHeadAttention(2, 2, name="mha")(x, x)


@graph(SEQUENCE, (3, 4), (3, 4))
def cross_attention(keras, query, value, key):
    return keras.layers.MultiHeadAttention(2, 2, name="mha")(query, value=value, key=key)


@graph(IMAGE, IMAGE)
def merges(keras, a, b):
    layers = keras.layers
    a = layers.Conv2D(4, 1, name="conv")(a)
    gate = layers.GlobalAveragePooling2D(keepdims=True)(b)
    kinds = (layers.Add, layers.Subtract, layers.Average, layers.Maximum, layers.Minimum)
    merged = [kind()([a, b]) for kind in kinds]
    return [layers.Concatenate()(merged), layers.Multiply()([a, gate])]


@graph((4,), (4,))
def shared(keras, a, b):
    fc = keras.layers.Dense(4, activation="tanh", name="fc")
    return keras.layers.Subtract()([fc(keras.layers.Dense(4, name="between")(fc(a))), fc(b)])


@graph(IMAGE)
def nested(keras, x):
    """Two levels, with a frozen layer and moving statistics, which both reorder a legacy file."""
    layers = keras.layers
    block = keras.Sequential(
        [
            keras.Input(IMAGE),
            layers.Conv2D(4, 3, padding="same", name="frozen", trainable=False),
            layers.BatchNormalization(name="bn"),
            layers.Conv2D(4, 3, padding="same", name="conv"),
        ],
        name="block",
    )
    inner = keras.Input(IMAGE)
    joined = layers.Add()([block(inner), layers.Conv2D(4, 3, padding="same", name="skip")(inner)])
    base = keras.Model(inner, joined, name="base")
    return layers.Dense(4, name="fc")(layers.Flatten()(base(base(x))))


@graph((4,))
def arithmetic(keras, x):
    y = keras.layers.Dense(4, name="fc")(x / 127.5 - 1.0)
    return (2.0 - y) * x + y


SAME = {"padding": "same"}
SEQUENCES = {"return_sequences": True}
ACTIVATIONS = (
    "relu", "relu6", "leaky_relu", "sigmoid", "hard_sigmoid", "tanh", "swish", "elu", "selu",
    "gelu", "softplus", "softsign", "mish", "exponential", "softmax", "log_softmax",
)  # fmt: skip

CASES = {
    "dense": stack((4,), ("Dense", 4, "relu"), ("Dropout", 0.5), ("Dense", 4, {"use_bias": False})),
    "conv1d": stack(ROW, ("Conv1D", 4, 4, {"strides": 2, **SAME})),
    "conv1d_causal": stack(ROW, ("Conv1D", 4, 3, {"padding": "causal", "dilation_rate": 2})),
    "conv2d": stack(IMAGE, ("Conv2D", 4, 4)),
    "conv2d_same": stack(IMAGE, ("Conv2D", 4, (3, 2), {"strides": (2, 3), **SAME})),
    "conv2d_dilated": stack(IMAGE, ("Conv2D", 4, 3, {"dilation_rate": 2, **SAME})),
    "conv2d_grouped": stack(IMAGE, ("Conv2D", 4, 2, {"groups": 2})),
    "conv3d": stack(VOLUME, ("Conv3D", 4, 4)),
    "depthwise1d": stack(ROW, ("DepthwiseConv1D", 4, {"depth_multiplier": 2})),
    "depthwise2d": stack(IMAGE, ("DepthwiseConv2D", 4, {"depth_multiplier": 4, "strides": 2})),
    "separable1d": stack(ROW, ("SeparableConv1D", 4, 4)),
    "separable2d": stack(IMAGE, ("SeparableConv2D", 4, 3, {"depth_multiplier": 2, **SAME})),
    "transpose1d": stack(ROW, ("Conv1DTranspose", 4, 4, {"strides": 2})),
    "transpose2d": stack(IMAGE, ("Conv2DTranspose", 4, (2, 3), {"strides": 2})),
    "transpose2d_same": stack(IMAGE, ("Conv2DTranspose", 4, (3, 4), {"strides": 2, **SAME})),
    "transpose2d_sparse": stack(IMAGE, ("Conv2DTranspose", 4, 2, {"strides": 3})),
    "transpose3d": stack(VOLUME, ("Conv3DTranspose", 4, 2)),
    "pools": stack(IMAGE, ("MaxPooling2D", 3, 2, SAME), ("AveragePooling2D", 3, 1, SAME)),
    "pools1d": stack(ROW, ("AveragePooling1D", 2), ("MaxPooling1D",), ("GlobalMaxPooling1D",)),
    "upsample": stack(IMAGE, ("UpSampling2D", (2, 3)), ("GlobalAveragePooling2D",)),
    "upsample_bilinear": stack(IMAGE, ("UpSampling2D", {"interpolation": "bilinear"})),
    "batch_norm": stack(IMAGE, ("BatchNormalization",)),
    "batch_norm_no_gamma": stack(IMAGE, ("BatchNormalization", {"scale": False, "epsilon": 0.1})),
    "batch_norm_no_beta": stack((4,), ("BatchNormalization", {"center": False})),
    "layer_norm": stack(SEQUENCE, ("LayerNormalization",)),
    "standardize": stack(IMAGE, ("Rescaling", 0.5, -1.0), ("Normalization",)),
    "activations": stack((4,), ("LeakyReLU", 0.1), ("ELU", 0.5), ("ReLU", 0.5), ("Softmax",)),
    "prelu": stack(IMAGE, ("PReLU", {"shared_axes": [1, 2]})),
    "reshaping": stack(
        IMAGE,
        ("ZeroPadding2D", ((1, 2), (0, 3))),
        ("Cropping2D", ((2, 0), (1, 1))),
        ("Permute", (3, 1, 2)),
        ("Reshape", (-1, 3)),
        ("Flatten",),
        ("RepeatVector", 2),
    ),
    "lenet": stack(
        IMAGE, ("Conv2D", 3, 3, {"activation": "relu"}), ("MaxPooling2D",), ("Flatten",),
        ("Dense", 4, "relu"), ("Dense", 4),
    ),
    "embedding": stack((5,), ("Embedding", 4, 4)),
    "rnn": stack(SEQUENCE, ("SimpleRNN", 4, SEQUENCES)),
    "lstm": stack(SEQUENCE, ("LSTM", 4, SEQUENCES), ("LSTM", 4, {"use_bias": False})),
    "lstm_hard_sigmoid": stack(SEQUENCE, ("LSTM", 4, {"recurrent_activation": "hard_sigmoid"})),
    "lstm_backwards": stack(SEQUENCE, ("LSTM", 4, {"go_backwards": True, **SEQUENCES})),
    "gru": stack(SEQUENCE, ("GRU", 4, SEQUENCES)),
    "gru_reset_before": stack(SEQUENCE, ("GRU", 4, {"reset_after": False})),
    "bidirectional_lstm": bidirectional("LSTM", **SEQUENCES),
    "bidirectional_gru": bidirectional("GRU", "sum"),
    "time_distributed": time_distributed,
    "encoder_decoder": encoder_decoder,
    "self_attention": self_attention,
    "cross_attention": cross_attention,
    "merges": merges,
    "shared": shared,
    "nested": nested,
    "arithmetic": arithmetic,
}  # fmt: skip


def randomize(model, rng):
    """Give every float weight distinct values. Variances are positive."""
    for variable in model.weights:
        current = np.asarray(variable.numpy())
        if current.dtype.kind not in "iub":
            values = rng.uniform(-0.5, 0.5, current.shape) + ("variance" in variable.name)
            variable.assign(values.astype(current.dtype))
    for layer in model.layers:
        if hasattr(layer, "finalize_state"):  # Normalization keeps copies of its statistics.
            layer.finalize_state()
    return model


def build(keras, case, rng):
    return randomize(CASES[case](keras), rng)


def random_inputs(model, rng, batch=2):
    """One array for each of the model's inputs. Tokens, if it has an embedding."""
    tokens = [layer.input_dim for layer in model.layers if type(layer).__name__ == "Embedding"]
    shapes = [(batch, *x.shape[1:]) for x in model.inputs]
    arrays = [rng.integers(0, min(tokens), s) if tokens else rng.standard_normal(s) for s in shapes]
    return [array.astype(np.float32) for array in arrays]


def predict(model, inputs):
    """A list of the model's outputs, for a list of inputs."""
    outputs = model(inputs if len(inputs) > 1 else inputs[0], training=False)
    return [np.asarray(y) for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]
