"""Quantising, comparing and summarising the large model."""

from functools import partial

import models
from harness import Row, converting
from peers import copy_bytes, dump, h5_tensors

ROLES = {"conv*/kernel": "conv_kernel", "fc*/kernel": "dense_kernel"}


def with_gguf(src: str, dst: str, scheme: str) -> None:
    import gguf

    def encode(values):
        if values.ndim < 2 or values.shape[-1] % 32:
            return values
        return gguf.quantize(values, gguf.GGMLQuantizationType[scheme.upper()])

    dump(((name, encode(values)) for name, values in h5_tensors(src)), dst)


def scaled(src: str, dst: str, scheme: str, library: str) -> None:
    """In place, in float32 and without measuring the error, which all favour the peer."""
    import numpy as np

    if library == "torch":
        import torch

    dtype, most = ("int16", 32767) if scheme == "fixed16" else ("int8", 127)

    def encode():
        for name, values in h5_tensors(src):
            if values.ndim < 2:
                yield name, values
                continue
            rows = values.reshape(-1, values.shape[-1])
            if library == "torch":
                rows = torch.from_numpy(rows)
                low, high = (rows.amin(0), rows.amax(0)) if scheme == "int8" else rows.aminmax()
            else:
                axis = 0 if scheme == "int8" else None
                low, high = rows.min(axis), rows.max(axis)
            scales = np.atleast_1d(np.maximum(-np.asarray(low), np.asarray(high)) / most)
            scales = scales if scheme == "int8" else np.exp2(np.ceil(np.log2(scales)))
            if library == "torch":
                codes = (
                    rows.div_(torch.from_numpy(scales)).round_().to(getattr(torch, dtype)).numpy()
                )
            else:
                codes = np.rint(np.divide(rows, scales, out=rows), out=rows).astype(dtype)
            yield name, codes
            yield f"scales/{name}", scales

    dump(encode(), dst)


def quantise_row(scheme: str, share: float, target: float) -> Row:
    if scheme.startswith("q"):
        peers = {"gguf": partial(with_gguf, scheme=scheme)}
    else:
        libraries = {"NumPy": "numpy", "PyTorch": "torch"}
        peers = {label: partial(scaled, scheme=scheme, library=x) for label, x in libraries.items()}
    ours = converting(quantize=scheme, role=ROLES if scheme == "int8" else None)
    title = f"Large H5 to {scheme.upper() if scheme.startswith('q') else scheme}"
    floor = partial(copy_bytes, share=share)
    return Row(f"quantise-{scheme}", title, "call", models.vgg19_h5, ours, peers, target, floor)


def our_diff(src: str, dst: str) -> None:
    import binweights

    assert binweights.diff(src, src).ok


def torch_diff(src: str, dst: str) -> None:
    import torch

    for (_, a), (_, b) in zip(h5_tensors(src), h5_tensors(src), strict=True):
        a, b = torch.from_numpy(a), torch.from_numpy(b)
        error = (a - b).abs_()
        assert error.max() == 0
        relative = error.div_(torch.maximum(a.abs_(), b.abs_(), out=a))
        assert relative.nansum() == 0


def numpy_diff(src: str, dst: str) -> None:
    import numpy as np

    for (_, a), (_, b) in zip(h5_tensors(src), h5_tensors(src), strict=True):
        error = a - b
        assert np.abs(error, out=error).max() == 0
        size = np.maximum(np.abs(a, out=a), np.abs(b, out=b), out=a)
        assert np.divide(error, np.maximum(size, 1e-45, out=size), out=error).sum() == 0


def our_statistics(src: str, dst: str) -> None:
    from binweights.engine import Engine
    from binweights.sources import open_source
    from binweights.statistics import statistics

    with open_source(src, {}) as source:
        statistics(Engine(src), source.tensors)


def numpy_statistics(src: str, dst: str) -> None:
    """Weights without NaN or infinity show that in their range, and need no count of them."""
    import numpy as np

    for _, values in h5_tensors(src):
        flat = values.ravel()
        assert np.isfinite([flat.min(), flat.max(), flat.sum(), flat @ flat]).all()
        np.count_nonzero(flat == 0)


def torch_statistics(src: str, dst: str) -> None:
    import torch

    for _, values in h5_tensors(src):
        flat = torch.from_numpy(values).ravel()
        assert torch.stack([*flat.aminmax(), flat.sum(), flat @ flat]).isfinite().all()
        flat.count_nonzero()


ROWS = [
    quantise_row("q8_0", 34 / 128, 8),
    quantise_row("q4_0", 18 / 128, 8),
    quantise_row("int8", 1 / 4, 2),
    quantise_row("fixed8", 1 / 4, 2),
    quantise_row("fixed16", 1 / 2, 2),
    Row(
        "diff",
        "`diff` of two large H5 files",
        "call",
        models.vgg19_h5,
        our_diff,
        {"NumPy": numpy_diff, "PyTorch": torch_diff},
        2,
    ),
    Row(
        "stats",
        "Statistics of a large H5",
        "call",
        models.vgg19_h5,
        our_statistics,
        {"NumPy": numpy_statistics, "PyTorch": torch_statistics},
        2,
    ),
]
