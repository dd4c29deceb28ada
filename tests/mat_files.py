"""Writes .mat files. A dict stands for a struct, a list for a cell and a str for characters."""

import itertools
import struct
import zlib

import h5py
import numpy as np
import scipy.io

VGG19_MEAN = (123.68, 116.779, 103.939)
CLASSES = ["float64", "float32", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
CLASSES += ["uint64"]
_STORAGE = dict(zip(CLASSES, (9, 7, 1, 2, 3, 4, 5, 6, 12, 13), strict=True))


class StructArray(list):
    """Dicts with the same keys."""


def as_matlab_holds(value):
    """With at least two axes, and none of length 1 trailing after those."""
    values = np.atleast_2d(value if isinstance(value, np.ndarray) else np.asarray(value, float))
    while values.ndim > 2 and values.shape[-1] == 1:
        values = values[..., 0]
    return values


def _for_scipy(value):
    if isinstance(value, dict):
        return {key: _for_scipy(item) for key, item in value.items()}
    if isinstance(value, StructArray):
        records = np.empty((1, len(value)), [(key, object) for key in value[0]])
        for i, item in enumerate(value):
            for key in item:
                records[key][0, i] = _for_scipy(item[key])
        return records
    if isinstance(value, list):
        cell = np.empty((1, len(value)), object)
        for i, item in enumerate(value):
            cell[0, i] = _for_scipy(item)
        return cell
    return value if isinstance(value, str) else as_matlab_holds(value)


def write_v5(path, variables, compress=False):
    scipy.io.savemat(path, _for_scipy(variables), appendmat=False, do_compression=compress)
    return path


def write_v7(path, variables):
    return write_v5(path, variables, compress=True)


def write_v73(path, variables):
    """In MATLAB's layout, with its compressed chunks for all but small arrays."""
    numbers = itertools.count()

    def references(group, name, values):
        found = [put(file.require_group("#refs#"), str(next(numbers)), v).ref for v in values]
        return group.create_dataset(name, data=[[ref] for ref in found], dtype=h5py.ref_dtype)

    def array(group, name, values):
        if values.size == 0:
            item = group.create_dataset(name, data=values.shape, dtype="u8")
            item.attrs["MATLAB_empty"] = np.uint8(1)
            return item
        data = np.ascontiguousarray(values.T)
        if data.dtype.kind == "c":
            data = data.view([("real", data.real.dtype), ("imag", data.real.dtype)])
        data = data.view("u1") if data.dtype == bool else data
        return group.create_dataset(name, data=data, compression=3 if data.nbytes > 4096 else None)

    def put(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for key in value:
                put(item, key, value[key])
        elif isinstance(value, StructArray):
            item, kind = group.create_group(name), "struct"
            for key in value[0]:
                references(item, key, [element[key] for element in value])
        elif isinstance(value, list):
            item = references(group, name, value) if value else array(group, name, np.empty((0, 0)))
            kind = "cell"
        elif isinstance(value, str):
            item = array(group, name, np.frombuffer(value.encode("utf-16-le"), "<u2")[None])
            kind = "char"
        else:
            values = as_matlab_holds(value)
            item, kind = array(group, name, values), values.real.dtype.name
            kind = {"float64": "double", "float32": "single", "bool": "logical"}.get(kind, kind)
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


class V5:
    """Builds by hand what scipy does not write: either byte order, and narrow storage."""

    def __init__(self, order="<"):
        self.order = order

    def element(self, kind, data):
        return struct.pack(f"{self.order}II", kind, len(data)) + data + bytes(-len(data) % 8)

    def numbers(self, values):
        stored = values.astype(values.dtype.newbyteorder(self.order))
        return self.element(_STORAGE[values.dtype.name], stored.tobytes("F"))

    def matrix(self, name, flags, shape, content):
        header = self.numbers(np.uint32([flags, 0])) + self.numbers(np.int32(shape))
        return self.element(14, header + self.element(1, name.encode()) + content)

    def array(self, name, values, storage=None):
        content = self.numbers(values.astype(storage or values.dtype))
        return self.matrix(name, 6 + CLASSES.index(values.dtype.name), values.shape, content)

    def compressed(self, element):
        data = zlib.compress(element)
        return struct.pack(f"{self.order}II", 15, len(data)) + data

    def write(self, path, *elements):
        end = b"\0\1IM" if self.order == "<" else b"\1\0MI"
        path.write_bytes(b"MATLAB 5.0 MAT-file".ljust(124) + end + b"".join(elements))
        return path


def vgg19(rng, release="current", narrow=1, classes=1000):
    """The variables of imagenet-vgg-verydeep-19.mat, with random weights, and those by layer.

    `release` is "current" or "beta16". `narrow` divides each hidden layer's number of channels.
    """
    layers, weights, channels = [], {}, 3

    def conv(name, side, filters, pad, relu):
        nonlocal channels
        kernel = rng.standard_normal((side, side, channels, filters), np.float32)
        kernel *= np.float32((2 / (side * side * channels)) ** 0.5)
        bias = rng.standard_normal(filters, np.float32) / np.float32(10)
        weights[name], channels = (kernel, bias), filters
        geometry = {"pad": (pad,) * 4, "stride": (1, 1)}
        if release == "beta16":
            layers.append(
                {"weights": [kernel, bias[None]], **geometry, "type": "conv", "name": name}
            )
        else:
            own = {"weights": [kernel, bias[:, None]], "size": kernel.shape, **geometry}
            layers.append(
                {"name": name, "type": "conv", **own, "precious": 0, "dilate": 1, "opts": []}
            )
        if relu:
            other(relu, "relu", **({} if release == "beta16" else {"leak": 0}))

    def other(name, kind, **fields):
        tidied = {} if release == "beta16" else {"weights": [], "precious": 0}
        layers.append({"name": name, "type": kind, **fields, **tidied})

    for block, (width, depth) in enumerate([(64, 2), (128, 2), (256, 4), (512, 4), (512, 4)], 1):
        for i in range(1, depth + 1):
            conv(f"conv{block}_{i}", 3, width // narrow, 1, f"relu{block}_{i}")
        other(f"pool{block}", "pool", method="max", pool=(2, 2), stride=(2, 2), pad=(0, 1, 0, 1))
    conv("fc6", 7, 4096 // narrow, 0, "relu6")
    conv("fc7", 1, 4096 // narrow, 0, "relu7")
    conv("fc8", 1, classes, 0, None)
    other("prob", "softmax")
    mean = np.broadcast_to(VGG19_MEAN, (224, 224, 3) if release == "beta16" else (1, 1, 3))
    meta = {
        "classes": {
            "name": [f"n{i:08}" for i in range(classes)],
            "description": [f"class {i}, kind {i}" for i in range(classes)],
        },
        "normalization": {
            "imageSize": (224, 224, 3) if release == "beta16" else (224, 224, 3, 10),
            "averageImage": mean,
            "keepAspect": 1,
            "border": (32, 32),
            "interpolation": "bilinear",
        },
    }
    if release == "beta16":
        return {"layers": layers, **meta}, weights
    meta["inputs"] = {"name": "data", "size": (224, 224, 3, 10)}
    return {"layers": layers, "meta": meta}, weights
