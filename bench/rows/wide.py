"""Inputs far from the large model: odd strides and types, a cold cache and one CPU."""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import models
from harness import Row, converting, flush
from peers import ORDERS, TRANSPOSE, copy_bytes, dump, h5_tensors, with_numpy, with_torch
from rows.arrays import our_save


def int8_kernels(path: Path, tiny: bool) -> None:
    shapes = {"conv_7x7/kernel": (7, 7, 1021, 1291), "fc/kernel": (8191, 7919)}
    _write(path, shapes, tiny, lambda values: (values * 400).astype("i1"))


def big_endian_doubles(path: Path, tiny: bool) -> None:
    _write(path, {"fc/kernel": (4099, 4001)}, tiny, lambda values: values.astype(">f8"))


def long_integers(path: Path, tiny: bool) -> None:
    _write(path, {"ids": (16_000_057,)}, tiny, lambda values: (values * 1e6).astype("i8"))


def halves(path: Path, tiny: bool) -> None:
    _write(path, {"w": (5003, 4999)}, tiny, lambda values: values.astype("f2"))


def flags(path: Path, tiny: bool) -> None:
    _write(path, {"mask": (5003, 4999)}, tiny, lambda values: (values > 0).astype("f4"))


def triples(path: Path, tiny: bool) -> None:
    _write(path, {"w": (4099, 2731, 3)}, tiny, lambda values: values)


def eight_axes(path: Path, tiny: bool) -> None:
    _write(path, {"w": (2,) * 8 if tiny else (7, 11, 5, 13, 9, 6, 10, 12)}, False, lambda v: v)


def _write(path: Path, shapes: models.Shapes, tiny: bool, change: Any) -> None:
    if tiny:
        shapes = {name: tuple(min(n, 9) for n in shape) for name, shape in shapes.items()}
    models.write_h5(path, ((name, change(values)) for name, values in models.weights(shapes)))


def cold(script: Any, src: str, dst: str) -> float:
    with open(src, "rb") as file:
        flush(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return _timed(script, src, dst)


def alone(script: Any, src: str, dst: str) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    script(src, dst)


def saving_view(view: Any, save: Any, src: str, dst: str) -> float:
    return _timed(save, {name: view(values) for name, values in h5_tensors(src)}, dst)


def _timed(script: Any, *arguments: Any) -> float:
    started = time.perf_counter()
    script(*arguments)
    return time.perf_counter() - started


def numpy_packs(arrays: Any, dst: str) -> None:
    dump(((name, values.copy()) for name, values in arrays.items()), dst)


def torch_packs(arrays: Any, dst: str) -> None:
    import torch

    dump(((name, torch.from_numpy(a).contiguous().numpy()) for name, a in arrays.items()), dst)


def file_row(name: str, title: str, make, peer: str, dtype: str, transpose: bool, how=None) -> Row:
    ours = converting(dtype=dtype, transpose=TRANSPOSE if transpose else None)
    script = {"NumPy": with_numpy, "PyTorch": with_torch}[peer]
    theirs = partial(script, dtype=dtype, transpose=transpose)
    if how:
        return Row(name, title, "call", make, partial(how, ours), {peer: partial(how, theirs)}, 2)
    return Row(name, title, "call", make, ours, {peer: theirs}, 2)


def view_row(name: str, title: str, view, peer: str) -> Row:
    saving = partial(partial, saving_view, view)
    theirs = saving({"NumPy": numpy_packs, "PyTorch": torch_packs}[peer])
    return Row(name, title, "call", triples, saving(our_save), {peer: theirs}, 2, memory=None)


ROWS = [
    file_row("wide-int8", "int8 kernels, transposed", int8_kernels, "PyTorch", "int8", True),
    Row(
        "wide-swapped",
        "Big-endian float64 to float32, transposed",
        "call",
        big_endian_doubles,
        converting(dtype="float32", transpose={"*": (1, 0)}),
        {"NumPy": partial(with_numpy, transpose=True)},
        2,
        partial(copy_bytes, share=0.5),
    ),
    file_row("wide-ids", "int64 to int32, checked", long_integers, "NumPy", "int32", False),
    file_row("wide-widened", "float16 to float32", halves, "PyTorch", "float32", False),
    file_row("wide-flags", "float32 to bool, checked", flags, "NumPy", "bool", False),
    file_row(
        "wide-cold", "Odd shapes, cold cache", models.odd_h5, "PyTorch", "float16", True, cold
    ),
    file_row("wide-alone", "Odd shapes, one CPU", models.odd_h5, "PyTorch", "float16", True, alone),
    view_row(
        "wide-inner",
        "`save`, transposed around an axis of 3",
        lambda a: a.swapaxes(0, 1),
        "PyTorch",
    ),
    view_row("wide-flipped", "`save`, with two axes reversed", lambda a: a[::-1, :, ::-1], "NumPy"),
    view_row(
        "wide-stepped", "`save` of every second row and column", lambda a: a[::2, ::2], "PyTorch"
    ),
    Row(
        "wide-rank",
        "Eight axes, reversed",
        "call",
        eight_axes,
        converting(transpose={"*": ORDERS[8]}),
        {
            "NumPy": partial(with_numpy, transpose=True),
            "PyTorch": partial(with_torch, transpose=True),
        },
        2,
        copy_bytes,
    ),
]
