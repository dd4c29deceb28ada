"""Inputs for the benchmarks: real shapes, random values, and the real libraries' writers."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Shapes = dict[str, tuple[int, ...]]


def _with_biases(kernels: Shapes) -> Shapes:
    shapes: Shapes = {}
    for layer, shape in kernels.items():
        shapes |= {f"{layer}/kernel": shape, f"{layer}/bias": shape[-1:]}
    return shapes


def vgg19_shapes(tiny: bool = False) -> Shapes:
    kernels: Shapes = {}
    channels = 3
    for block, (width, depth) in enumerate([(64, 2), (128, 2), (256, 4), (512, 4), (512, 4)], 1):
        for layer in range(1, depth + 1):
            kernels[f"conv{block}_{layer}"] = (3, 3, channels, width)
            channels = width
    kernels |= {"fc6": (25088, 4096), "fc7": (4096, 4096), "fc8": (4096, 1000)}
    if tiny:
        kernels = {name: tuple(min(n, 32) for n in shape) for name, shape in kernels.items()}
    return _with_biases(kernels)


def lenet_shapes() -> Shapes:
    convolutions = {"conv1": (5, 5, 1, 6), "conv2": (5, 5, 6, 16)}
    return _with_biases(convolutions | {"fc1": (400, 120), "fc2": (120, 84), "fc3": (84, 10)})


def many_shapes(count: int) -> Shapes:
    return _with_biases({f"layer{i}": (4 + i % 5, 8) for i in range(count // 2)})


def weights(shapes: Shapes) -> Iterator[tuple[str, Any]]:
    import numpy as np

    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        yield name, rng.standard_normal(shape, np.float32) * np.float32(0.05)


def write_h5(path: Path, tensors: Iterable[tuple[str, Any]], **storage: Any) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        for name, values in tensors:
            file.create_dataset(name, data=values, **storage)


def write_checkpoint(prefix: Path, tensors: Iterable[tuple[str, Any]]) -> None:
    import tensorflow as tf

    names, values = zip(*tensors, strict=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
    )


def vgg19_h5(path: Path, tiny: bool) -> None:
    write_h5(path, weights(vgg19_shapes(tiny)))


def vgg19_checkpoint(path: Path, tiny: bool) -> None:
    write_checkpoint(path, weights(vgg19_shapes(tiny)))


def lenet_checkpoint(path: Path, tiny: bool) -> None:
    write_checkpoint(path, weights(lenet_shapes()))


def many_h5(path: Path, tiny: bool) -> None:
    write_h5(path, weights(many_shapes(10 if tiny else 20_000)))


def many_checkpoint(path: Path, tiny: bool) -> None:
    write_checkpoint(path, weights(many_shapes(10 if tiny else 20_000)))


def very_many_h5(path: Path, tiny: bool) -> None:
    write_h5(path, weights(many_shapes(10 if tiny else 200_000)))


def very_many_checkpoint(path: Path, tiny: bool) -> None:
    write_checkpoint(path, weights(many_shapes(10 if tiny else 200_000)))


def odd_h5(path: Path, tiny: bool) -> None:
    shapes = {
        "fc_wide/kernel": (3, 4_000_000),
        "fc_tall/kernel": (4_000_037, 5),
        "fc_prime/kernel": (4099, 3001),
        "conv_1x1/kernel": (1, 1, 2053, 1531),
        "conv_7x7/kernel": (7, 7, 331, 509),
    }
    if tiny:
        shapes = {name: tuple(min(n, 9) for n in shape) for name, shape in shapes.items()}
    write_h5(path, weights(shapes))


def _square_h5(path: Path, side: int, band: int) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("fc/kernel", (side, side), "f4")
        bands = weights({str(row): (band, side) for row in range(0, side, band)})
        for row, values in bands:
            dataset[int(row) : int(row) + band] = values


def big_h5(path: Path, tiny: bool) -> None:
    """One tensor of 580 MB."""
    _square_h5(path, *((64, 8) if tiny else (12_040, 1204)))


def huge_h5(path: Path, tiny: bool) -> None:
    """One tensor of 5.8 GB."""
    _square_h5(path, *((64, 8) if tiny else (38_080, 1120)))
