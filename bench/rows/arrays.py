"""The large model between NumPy arrays and a file. No peer computes a checksum."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import Row, flush
from peers import dump
from rows.reader import vgg19_in_three_formats


def saving(save, src: str, dst: str) -> float:
    from safetensors.numpy import load_file

    tensors = load_file(f"{src}.safetensors")
    started = time.perf_counter()
    save(tensors, dst)
    return time.perf_counter() - started


def our_save(tensors, dst: str) -> None:
    import binweights

    binweights.save(tensors, dst)


def safetensors_save(tensors, dst: str) -> None:
    from safetensors.numpy import save_file

    save_file(tensors, dst)
    with open(dst, "rb") as file:
        flush(file)


def numpy_save(tensors, dst: str) -> None:
    dump(tensors.items(), dst)


def our_open(src: str, dst: str) -> None:
    import binweights

    with binweights.open(f"{src}.bin") as weights:
        dict(weights)


def safetensors_read(src: str, dst: str) -> None:
    from safetensors.numpy import load_file

    load_file(f"{src}.safetensors")


def numpy_read(src: str, dst: str) -> None:
    import numpy as np

    with open(f"{src}.manifest.json") as manifest:
        tensors = json.load(manifest)["tensors"]
    [np.fromfile(f"{src}.bin", np.uint8, t["nbytes"], offset=t["offset"]) for t in tensors]


def read_floor(src: str, dst: str) -> None:
    """The whole file into one new array, half on each of two threads."""
    import numpy as np

    with open(f"{src}.bin", "rb") as file, ThreadPoolExecutor(2) as pool:
        first, second = np.array_split(np.empty(os.path.getsize(file.name), np.uint8), 2)
        list(pool.map(partial(os.preadv, file.fileno()), ([first], [second]), (0, len(first))))


READERS = {"safetensors": safetensors_read, "NumPy": numpy_read}
WRITERS = {"safetensors": partial(saving, safetensors_save), "NumPy": partial(saving, numpy_save)}

# The arrays themselves are the memory here.
ROWS = [
    Row(name, title, "call", vgg19_in_three_formats, *rest, memory=None)
    for name, title, *rest in (
        ("arrays-save", "`save` of large arrays", partial(saving, our_save), WRITERS, 2),
        ("arrays-open", "`open`, and read all into new arrays", our_open, READERS, 1, read_floor),
    )
]
