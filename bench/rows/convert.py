"""The main job: a checkpoint or an HDF5 file to a .bin."""

from functools import partial

import models
from harness import Row, command, converting
from peers import TRANSPOSE, copy_bytes, with_numpy, with_tensorflow, with_torch


def checkpoint_row(name: str, title: str, make, target: float) -> Row:
    ours = command("convert", "{src}", "{dst}")
    return Row(name, title, "process", make, ours, {"TensorFlow": with_tensorflow}, target)


def h5_row(name: str, title: str, make, target: float, dtype="float32", transpose=False) -> Row:
    ours = converting(dtype=dtype, transpose=TRANSPOSE if transpose else None)
    scripts = {"NumPy": with_numpy, "PyTorch": with_torch}
    peers = {label: partial(f, dtype=dtype, transpose=transpose) for label, f in scripts.items()}
    floor = partial(copy_bytes, share=0.5 if dtype == "float16" else 1)
    return Row(name, title, "call", make, ours, peers, target, floor)


ROWS = [
    checkpoint_row("ckpt-large", "Large checkpoint, unchanged", models.vgg19_checkpoint, 20),
    checkpoint_row("ckpt-lenet", "LeNet checkpoint", models.lenet_checkpoint, 20),
    checkpoint_row("ckpt-many", "Checkpoint of 20,000 tiny tensors", models.many_checkpoint, 8),
    h5_row("h5-large", "Large H5, unchanged", models.vgg19_h5, 2),
    h5_row("h5-half", "Large H5 to float16", models.vgg19_h5, 4, "float16"),
    h5_row("h5-turned", "Large H5 to float16, transposed", models.vgg19_h5, 3, "float16", True),
    h5_row("h5-many", "H5 of 20,000 tiny tensors", models.many_h5, 3),
    h5_row("h5-odd-half", "Odd shapes to float16, transposed", models.odd_h5, 3, "float16", True),
    h5_row("h5-odd", "Odd shapes in float32, transposed", models.odd_h5, 2, "float32", True),
]
