"""Keras files, where names, roles and the architecture are read as well as the values."""

import io
import zipfile
from pathlib import Path

from harness import Row, converting
from peers import copy_bytes, dump, h5_tensors, with_numpy


def vgg19_archive(path: Path, tiny: bool) -> None:
    import keras

    if tiny:
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    else:
        model = keras.applications.VGG19(weights=None)
    model.save(f"{path}.keras")
    Path(f"{path}.keras").rename(path)


def deep_h5(path: Path, tiny: bool) -> None:
    import keras

    layers = [keras.layers.Dense(4) for _ in range(2 if tiny else 2000)]
    model = keras.Sequential()
    for layer in layers:
        layer.build((None, 4))
        model.add(layer, rebuild=False)  # A rebuild for each would take minutes.
    model.save(f"{path}.h5")
    Path(f"{path}.h5").rename(path)


def with_zipfile(src: str, dst: str) -> None:
    """h5py on the open member is several times slower: each seek backwards reads it again."""
    with zipfile.ZipFile(src) as archive:
        dump(h5_tensors(io.BytesIO(archive.read("model.weights.h5"))), dst)


ROWS = [
    Row(
        "keras-large",
        "Large .keras archive, unchanged",
        "call",
        vgg19_archive,
        converting(),
        {"h5py": with_zipfile},
        floor=copy_bytes,
    ),
    Row(
        "keras-deep",
        "Keras .h5 of 2,000 layers",
        "call",
        deep_h5,
        converting(),
        {"h5py": with_numpy},
    ),
]
