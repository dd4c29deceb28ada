"""A Keras model as a tree of layer objects, to which the file's arrays are then attached."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from ...tensor import Tensor

# Classes go by family: "Conv" stands for Conv1D, Conv2D and Conv3D, which differ in `rank`.
FAMILIES = {
    "input": "InputLayer",
    "identity": "Dropout SpatialDropout AlphaDropout GaussianNoise GaussianDropout Identity "
    "ActivityRegularization RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast "
    "RandomBrightness",
    "dense": "Dense",
    "conv": "Conv",
    "depthwise_conv": "DepthwiseConv",
    "separable_conv": "SeparableConv",
    "conv_transpose": "ConvTranspose",
    "pool": "MaxPooling AveragePooling",
    "global_pool": "GlobalMaxPooling GlobalAveragePooling",
    "upsample": "UpSampling",
    "batch_norm": "BatchNormalization",
    "layer_norm": "LayerNormalization",
    "standardize": "Normalization",
    "activation": "Activation ReLU LeakyReLU ELU",
    "softmax": "Softmax",
    "prelu": "PReLU",
    "elementwise": "Add Subtract Multiply Average Maximum Minimum",
    "concatenate": "Concatenate",
    "pad": "ZeroPadding Cropping",
    "reshape": "Reshape",
    "flatten": "Flatten",
    "permute": "Permute",
    "repeat": "RepeatVector",
    "rescale": "Rescaling",
    "embedding": "Embedding",
    "rnn": "SimpleRNN",
    "lstm": "LSTM",
    "gru": "GRU",
    "attention": "MultiHeadAttention",
    "unknown": "Bidirectional TimeDistributed GroupNormalization Merge RNN",
}
KIND_OF = {family: kind for kind, families in FAMILIES.items() for family in families.split()}
_SPELLINGS = {
    **{family.lower(): family for family in KIND_OF},
    "convolution": "Conv",
    "atrousconvolution": "Conv",
    "deconvolution": "ConvTranspose",
    "separableconvolution": "SeparableConv",
    "timedistributeddense": "Dense",
    "batchnormalizationv1": "BatchNormalization",
    "syncbatchnormalization": "BatchNormalization",
}
_RANKED = re.compile("Conv|Pooling|UpSampling|ZeroPadding|Cropping")
_RANK = re.compile("([123])d")
_COUNTER = re.compile(r"_[0-9]+$")


class Dialect(NamedTuple):
    """What the meaning of a file depends on, besides its layers."""

    version: tuple[int, int]  # (3, 0) also stands for a Keras 3 that the file does not name.
    flipped: bool | None = False  # Whether Theano made it. None if the file does not say.


class Weight(NamedTuple):
    name: str  # Within its layer.
    slot: str | None  # None if the layer's kind has no use for it.
    tensor: Tensor

    def plain(self) -> Weight:
        return Weight(self.name, None, self.tensor._replace(role=None, axes=None))


@dataclass(slots=True, eq=False)
class Node:
    name: str
    class_name: str = ""  # As the file spells it.
    family: str = ""  # Empty for a class that is not known.
    rank: int = 0
    config: dict[str, Any] = field(default_factory=dict)  # With Keras 2's keys, also for Keras 1.
    entry: dict[str, Any] = field(default_factory=dict)  # What surrounds the config.
    children: list[Node] | None = None  # The layers of a model.
    inner: Node | None = None  # What a wrapper wraps.
    weights: list[Weight] = field(default_factory=list)
    problem: str | None = None  # How its arrays contradict its config.

    @property
    def kind(self) -> str:
        """As far as the class tells."""
        if self.inner and (self.family == "Bidirectional" or self.inner.family == "Dense"):
            return self.inner.kind
        return KIND_OF.get(self.family, "unknown")

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Node]]:
        """All the nodes below this one, each with its full name."""
        for child in self.children or ():
            yield prefix + child.name, child
            if child.children:
                yield from child.walk(f"{prefix}{child.name}/")

    def keep_plain(self, problem: str) -> None:
        """Keep the arrays, but claim nothing about them."""
        self.problem = problem
        self.weights = [weight.plain() for weight in self.weights]

    def as_parts(self) -> list[Weight]:
        """All the weights, for a custom layer: only those of the layers inside it keep a role."""
        inner = ((path, weight) for path, child in self.walk() for weight in child.weights)
        own = [weight.plain() for weight in self.weights]
        return own + [Weight(f"{path}/{w.name}", None, w.tensor) for path, w in inner]


@lru_cache(maxsize=1024)
def family_of(class_name: str) -> tuple[str, int]:
    """The family and rank of a class, in any of its spellings: Conv2D, conv2d, Convolution2D."""
    spelling = class_name.replace("_", "").lower()
    rank = _RANK.search(spelling)
    family = _SPELLINGS.get(_RANK.sub("", spelling, 1), "")
    if not rank and _RANKED.search(family):
        return "", 0
    return family, int(rank[1]) if rank and family else 0


def without_counter(name: str) -> str:
    """Keras names a layer after its class, and adds a number to make the name unique."""
    return _COUNTER.sub("", name)
