"""The ends of the range: one small array, 200,000 tiny ones, and a tensor of 5.8 GB."""

import os
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import models
from harness import Row, command, converting, flush
from peers import copy_bytes, dump, with_numpy, with_tensorflow
from rows.arrays import our_open, our_save, safetensors_read, safetensors_save, saving
from rows.wide import cold


def _save_both(arrays: dict, path: Path) -> None:
    our_save(arrays, f"{path}.bin")
    safetensors_save(arrays, f"{path}.safetensors")


def tiny_arrays(path: Path, tiny: bool) -> None:
    _save_both(dict(models.weights(models.many_shapes(10 if tiny else 200_000))), path)


def lenet_arrays(path: Path, tiny: bool) -> None:
    _save_both(dict(models.weights(models.lenet_shapes())), path)


def repeated(script: Any, src: str, dst: str) -> float:
    """A single call this short would mostly time cold caches."""
    return min(timeit.repeat(partial(script, src, dst), number=1, repeat=100))


def repeated_save(save: Any, src: str, dst: str) -> float:
    return min(saving(save, src, dst) for _ in range(100))


def replace_pair(arrays: Any, dst: str) -> None:
    """The floor: a payload and a manifest that replace the old ones, and survive a power cut."""
    contents = {dst: arrays.values(), f"{dst}.json": [bytes(200 * len(arrays))]}
    for path, pieces in contents.items():
        with open(f"{path}.new", "wb") as file:
            file.writelines(pieces)
            flush(file)
    for path in contents:
        os.replace(f"{path}.new", path)
    folder = os.open(os.path.dirname(dst), os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def our_stream(arrays: Any, dst: str) -> None:
    our_save(iter(arrays.items()), dst)


def our_load(src: str, dst: str) -> None:
    import binweights

    binweights.load(f"{src}.bin")


def our_conversion(options: dict, src: str, dst: str) -> None:
    converting(**options)(f"{src}.safetensors", dst)


def safetensors_conversion(change: Any, src: str, dst: str) -> None:
    from safetensors.numpy import load_file

    dump(((name, change(a)) for name, a in load_file(f"{src}.safetensors").items()), dst)


def array_row(name: str, title: str, make, ours, theirs, floor=None) -> Row:
    return Row(name, title, "call", make, ours, {"safetensors": theirs}, 1, floor, memory=None)


def conversion_row(name: str, how: str, change: Any, **options: object) -> Row:
    ours, theirs = partial(our_conversion, options), partial(safetensors_conversion, change)
    return array_row(name, f"safetensors of 200,000 tiny tensors, {how}", tiny_arrays, ours, theirs)


def square_row(name: str, size: str, make, transposed: bool) -> Row:
    ours = command("convert", "{src}", "{dst}", *(("--transpose", "*=1,0") if transposed else ()))
    title = f"One tensor of {size}, {'transposed' if transposed else 'unchanged'}"
    return Row(name, title, "process", make, ours, {}, floor=copy_bytes)


OURS, STREAM, THEIRS = (partial(saving, f) for f in (our_save, our_stream, safetensors_save))
MANY = "200,000 tiny arrays"
ROWS = [
    array_row(
        "small-save",
        "`save` of LeNet",
        lenet_arrays,
        *(partial(repeated_save, save) for save in (our_save, safetensors_save, replace_pair)),
    ),
    array_row(
        "small-load",
        "`load` of LeNet",
        lenet_arrays,
        *(partial(repeated, load) for load in (our_load, safetensors_read)),
    ),
    array_row("many-save", f"`save` of {MANY}", tiny_arrays, OURS, THEIRS),
    array_row("many-stream", f"`save` of {MANY} from an iterator", tiny_arrays, STREAM, THEIRS),
    array_row("many-load", f"`load` of {MANY}", tiny_arrays, our_load, safetensors_read),
    array_row("many-open", f"`open`, and read {MANY}", tiny_arrays, our_open, safetensors_read),
    conversion_row("many-plain", "unchanged", lambda a: a),
    conversion_row("many-half", "to float16", lambda a: a.astype("float16"), dtype="float16"),
    conversion_row(
        "many-turned", "transposed", lambda a: a.T.copy(), transpose={"*/kernel": (1, 0)}
    ),
    Row(
        "many-h5",
        "H5 of 200,000 tiny tensors",
        "call",
        models.very_many_h5,
        converting(),
        {"NumPy": with_numpy},
        3,
        memory=None,
    ),
    Row(
        "many-ckpt",
        "Checkpoint of 200,000 tiny tensors",
        "process",
        models.very_many_checkpoint,
        command("convert", "{src}", "{dst}"),
        {"TensorFlow": with_tensorflow},
        2,
        memory=None,
    ),
    square_row("big", "580 MB", models.big_h5, False),
    square_row("huge", "5.8 GB", models.huge_h5, False),
    square_row("big-turned", "580 MB", models.big_h5, True),
    square_row("huge-turned", "5.8 GB", models.huge_h5, True),
    Row(
        "huge-cold",
        "One tensor of 5.8 GB, transposed, cold cache",
        "call",
        models.huge_h5,
        partial(cold, converting(transpose={"*": (1, 0)})),
        {},
        floor=partial(cold, copy_bytes),
    ),
]
