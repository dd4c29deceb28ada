"""Sources that are compressed or column-major: HDF5 chunks and MATLAB's formats."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import models
from harness import Row, converting
from peers import copy_bytes, dump, h5_tensors, with_numpy


def vgg19_gzip(path: Path, tiny: bool) -> None:
    models.write_h5(path, models.weights(models.vgg19_shapes(tiny)), compression="gzip")


def vgg19_lzf(path: Path, tiny: bool) -> None:
    tensors = models.weights(models.vgg19_shapes(tiny))
    models.write_h5(path, tensors, compression="lzf", shuffle=True)


def many_mat(path: Path, tiny: bool, in_cell: bool = False) -> None:
    import numpy as np
    import scipy.io

    arrays = [values for _, values in models.weights(models.many_shapes(10 if tiny else 20_000))]
    cell = np.fromiter(arrays, object)
    variables = {"cell": cell} if in_cell else {f"v{i}": values for i, values in enumerate(arrays)}
    scipy.io.savemat(path, variables, appendmat=False, do_compression=True)


def many_in_cell_mat(path: Path, tiny: bool) -> None:
    many_mat(path, tiny, True)


def many_in_structs_mat(path: Path, tiny: bool) -> None:
    import scipy.io

    arrays = (values for _, values in models.weights(models.many_shapes(10 if tiny else 20_000)))
    layers = [{"name": f"l{i}", "w": w, "b": next(arrays)} for i, w in enumerate(arrays)]
    scipy.io.savemat(path, {"layers": layers}, appendmat=False, do_compression=True)


def octave_text(path: Path, tiny: bool) -> None:
    import numpy as np

    rows, columns = (3, 3) if tiny else (1021, 2053)
    head = f"Created by Octave\nname: w\ntype: matrix\nrows: {rows}\ncolumns: {columns}"
    np.savetxt(
        path, np.random.default_rng(0).standard_normal((rows, columns)), "%.17g", header=head
    )


def many_with_scipy(src: str, dst: str) -> None:
    import scipy.io

    found = scipy.io.loadmat(src, appendmat=False)
    named = enumerate(found["cell"].flat) if "cell" in found else list(found.items())[3:]
    dump(((name, values.copy("C")) for name, values in named), dst)


def structs_with_scipy(src: str, dst: str) -> None:
    import scipy.io

    layers = enumerate(cell[0, 0] for cell in scipy.io.loadmat(src, appendmat=False)["layers"].flat)
    dump(((f"{i}/{key}", layer[key].copy("C")) for i, layer in layers for key in "wb"), dst)


def text_with_numpy(src: str, dst: str) -> None:
    import numpy as np

    dump([("w", np.loadtxt(src))], dst)


def _matconvnet_weights(tiny: bool) -> Iterator[tuple[str, Any]]:
    """There a dense layer is a convolution that covers its input."""
    shapes = models.vgg19_shapes(tiny)
    if not tiny:
        shapes["fc6/kernel"] = (7, 7, 512, 4096)
    for name, values in models.weights(shapes):
        yield (
            name,
            values.reshape((1,) * (4 - values.ndim) + values.shape if values.ndim > 1 else (1, -1)),
        )


def _write_mat(path: Path, tiny: bool, compress: bool) -> None:
    import numpy as np
    import scipy.io

    tensors = dict(_matconvnet_weights(tiny))
    layers = []
    for name in dict.fromkeys(name.partition("/")[0] for name in tensors):
        weights = np.empty(2, object)
        weights[0] = tensors[f"{name}/kernel"]
        weights[1] = tensors[f"{name}/bias"]
        layers.append({"name": name, "type": "conv", "weights": weights})
    scipy.io.savemat(path, {"layers": layers}, appendmat=False, do_compression=compress)


def vgg19_mat_v6(path: Path, tiny: bool) -> None:
    _write_mat(path, tiny, False)


def vgg19_mat_v7(path: Path, tiny: bool) -> None:
    _write_mat(path, tiny, True)


def vgg19_mat_v73(path: Path, tiny: bool) -> None:
    """As MATLAB stores it: axes reversed, in compressed chunks of up to 64 KiB."""
    import h5py
    import numpy as np

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in _matconvnet_weights(tiny):
            chunk: list[int] = []
            for length in values.shape:
                chunk.insert(0, max(min(length, 16384 // int(np.prod(chunk))), 1))
            dataset = file.create_dataset(name, data=values.T, chunks=tuple(chunk), compression=3)
            dataset.attrs["MATLAB_class"] = np.bytes_("single")
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def _row_major(values: Any, torch: bool) -> Any:
    if torch:
        from torch import from_numpy

        return from_numpy(values).contiguous().numpy()
    return values.copy("C")


def with_scipy(src: str, dst: str, torch: bool = False) -> None:
    import scipy.io

    layers = [layer[0, 0] for layer in scipy.io.loadmat(src, appendmat=False)["layers"].flat]
    tensors = (
        (f"{layer['name'][0]}/{i}", _row_major(values, torch))
        for layer in layers
        for i, values in enumerate(layer["weights"].flat)
    )
    dump(tensors, dst)


def with_h5py(src: str, dst: str, torch: bool = False) -> None:
    dump(((name, _row_major(values.T, torch)) for name, values in h5_tensors(src)), dst)


def inflate_variable(src: str, dst: str) -> None:
    """The floor: one zlib stream can only be inflated from its start, on one thread."""
    from isal import igzip_lib

    stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
    with open(src, "rb") as file:
        file.seek(136)
        while not stream.eof:
            stream.decompress(file.read(1 << 20) if stream.needs_input else b"", 2 << 20)


def mat_row(name: str, title: str, make, label: str, peer, target: float, floor=None) -> Row:
    peers = {label: peer, f"{label} and PyTorch": partial(peer, torch=True)}
    return Row(name, title, "call", make, converting(), peers, target, floor)


def plain_row(name: str, title: str, make, label: str, peer, target: float) -> Row:
    return Row(name, title, "call", make, converting(), {label: peer}, target)


ROWS = [
    plain_row("h5-gzip", "Large H5, gzip chunks", vgg19_gzip, "h5py", with_numpy, 2),
    plain_row("h5-lzf", "Large H5, LZF chunks", vgg19_lzf, "h5py", with_numpy, 1),
    plain_row(
        "mat-cell", ".mat v7, 20,000 tiny cells", many_in_cell_mat, "scipy", many_with_scipy, 1
    ),
    plain_row("mat-many", ".mat v7, 20,000 tiny variables", many_mat, "scipy", many_with_scipy, 1),
    plain_row(
        "mat-structs",
        ".mat v7, 10,000 tiny structs",
        many_in_structs_mat,
        "scipy",
        structs_with_scipy,
        1,
    ),
    plain_row(
        "octave", "Octave text of 2 million values", octave_text, "NumPy", text_with_numpy, 1
    ),
    mat_row("mat-v6", "Large .mat, uncompressed", vgg19_mat_v6, "scipy", with_scipy, 2, copy_bytes),
    mat_row(
        "mat-v7",
        "Large .mat v7, one variable",
        vgg19_mat_v7,
        "scipy",
        with_scipy,
        1.8,
        inflate_variable,
    ),
    mat_row("mat-v73", "Large .mat v7.3", vgg19_mat_v73, "h5py", with_h5py, 2),
]
