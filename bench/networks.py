"""The networks that the runtime is timed and tested on: random weights, and no final softmax.

Each takes the Keras module, and a `side` for the image where the network allows any.
"""

from typing import Any


def _randomised(model: Any) -> Any:
    """Weights under which values neither die away nor blow up from layer to layer."""
    import numpy as np

    rng = np.random.default_rng(0)
    for variable in model.weights:
        shape = tuple(variable.shape)
        if len(shape) > 1:
            depthwise = len(shape) == 4 and shape[3] == 1
            fan_in = np.prod(shape[:2] if depthwise else shape[:-1])
            values = rng.standard_normal(shape, np.float32) * np.float32((1.5 / fan_in) ** 0.5)
        elif "gamma" in variable.name or "variance" in variable.name:
            values = rng.uniform(0.7, 1.3, shape)
        else:
            values = rng.uniform(-0.1, 0.1, shape)
        variable.assign(values.astype(np.float32))
    return model


def lenet(keras: Any, side: int = 0) -> Any:
    layers = keras.layers
    stack = [keras.Input((32, 32, 1))]
    for filters in (6, 16):
        stack += [layers.Conv2D(filters, 5, activation="relu"), layers.MaxPooling2D()]
    stack += [layers.Flatten(), layers.Dense(120, "relu"), layers.Dense(84, "relu")]
    return _randomised(keras.Sequential([*stack, layers.Dense(10)]))


def keyword_spotter(keras: Any, side: int = 0) -> Any:
    """A DS-CNN over 49 frames of 10 coefficients, with 64 channels and 12 words."""
    layers = keras.layers
    convolutions = [layers.Conv2D(64, (10, 4), strides=2, padding="same")]
    for _ in range(4):
        convolutions += [layers.DepthwiseConv2D(3, padding="same"), layers.Conv2D(64, 1)]
    stack = [keras.Input((49, 10, 1))]
    for convolution in convolutions:
        stack += [convolution, layers.BatchNormalization(), layers.ReLU()]
    stack += [layers.Dropout(0.4), layers.AveragePooling2D((25, 5)), layers.Flatten()]
    return _randomised(keras.Sequential([*stack, layers.Dense(12)]))


def lstm(keras: Any, side: int = 0) -> Any:
    """Two layers of 128 units, over 100 steps of 40 features."""
    layers = keras.layers
    stack = [layers.LSTM(128, return_sequences=True), layers.LSTM(128), layers.Dense(10)]
    return _randomised(keras.Sequential([keras.Input((100, 40), batch_size=1), *stack]))


def _application(build: Any, side: int, **settings: Any) -> Any:
    return _randomised(build(weights=None, input_shape=(side, side, 3), **settings))


def mobilenet_v2(keras: Any, side: int = 224) -> Any:
    return _application(keras.applications.MobileNetV2, side, classifier_activation=None)


def resnet50(keras: Any, side: int = 224) -> Any:
    return _application(keras.applications.ResNet50, side, classifier_activation=None)


def vgg19_convolutions(keras: Any, side: int = 224) -> Any:
    return _application(keras.applications.VGG19, side, include_top=False)


NETWORKS = {
    "lenet": lenet,
    "kws": keyword_spotter,
    "lstm": lstm,
    "mobilenet": mobilenet_v2,
    "resnet": resnet50,
    "vgg": vgg19_convolutions,
}
