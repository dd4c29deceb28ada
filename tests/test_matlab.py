"""MATLAB's and Octave's formats, against scipy and files that MATLAB and Octave wrote."""

import gc
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import binweights as bw
from binweights.sources import expansion, octave
from binweights.sources.matlab import Tree
from mat_files import CLASSES, V5, StructArray, write_v5, write_v7, write_v73
from support import ROOT, assert_same, flip_bit, random_array

WRITERS = [write_v5, write_v7, write_v73]
OCTAVE = ROOT / "tests/fixtures/octave.txt"
SCIPY_FILES = Path(scipy.io.__file__).parent / "matlab/tests/data"


def read(path, **options):
    with bw.open(path, **options) as weights:
        return dict(weights)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.mat"


@pytest.mark.parametrize("write", WRITERS)
def test_every_class_keeps_its_shape_and_order(path, rng, write):
    variables = {
        f"{dtype}_{i}": random_array(rng, shape, dtype)
        for dtype in (*CLASSES, "bool", "complex64", "complex128")
        for i, shape in enumerate([(1, 1), (3, 3), (2, 1, 4), (9, 9, 9, 9)])
    }
    variables |= {"none": np.zeros((0, 3), "f4"), "no_flags": np.zeros((2, 0), bool)}
    assert_same(read(write(path, variables)), variables)


@pytest.mark.parametrize("write", WRITERS)
def test_structs_and_cells_are_named_by_their_paths(path, write):
    variables = {
        "s": {"a": 1, "cell": [2, "text", [3], []], "one": {"b": 4}},
        "many": StructArray({"x": 10 + i, "y": [30 + i]} for i in range(11)),
    }
    expected = {f"many/{i}/{f}": n + i for i in range(11) for f, n in (("x", 10), ("y/0", 30))}
    expected |= {"s/a": 1, "s/cell/0": 2, "s/cell/2/0": 3, "s/one/b": 4}
    with bw.open(write(path, variables)) as weights:
        assert [(name, values.item()) for name, values in weights.items()] == [*expected.items()]
        assert dict(weights.source.skipped) == {"s/cell/1": "text", "s/cell/3": "empty"}


def _scipy_arrays(name, value, exact):
    """`value` was loaded with its class, which drops imaginary parts; `exact` as it is stored."""
    if type(value) not in (np.ndarray, scipy.io.matlab.MatlabObject):
        return
    pairs = list(enumerate(zip(value.ravel("F"), exact.ravel("F"), strict=True)))
    if value.dtype.names:
        for i, (item, other) in pairs:
            for field in value.dtype.names:
                child = f"{name}/{field}" if value.size == 1 else f"{name}/{i}/{field}"
                yield from _scipy_arrays(child, item[field], other[field])
    elif value.dtype == object:
        for i, (item, other) in pairs:
            yield from _scipy_arrays(f"{name}/{i}", item, other)
    elif value.dtype.kind in "biufc":
        yield name, exact if exact.dtype.kind == "c" else value


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_files_from_many_releases_of_matlab():
    files = [file for file in SCIPY_FILES.glob("test*_[4-8]*.mat") if "hdf5" not in file.name]
    assert len(files) > 60
    for file in files:
        classed, exact = scipy.io.loadmat(file, mat_dtype=True), scipy.io.loadmat(file)
        expected = {}
        for name in classed:
            if not name.startswith("__"):
                expected |= _scipy_arrays(name, classed[name], exact[name])
        assert_same(read(file), expected)


def test_fields_that_share_a_name_are_all_kept():
    names = read(SCIPY_FILES / "nasty_duplicate_fieldnames.mat")
    with bw.open(SCIPY_FILES / "nasty_duplicate_fieldnames.mat") as weights:
        listed = [*names, *(item.source_name for item in weights.source.skipped)]
    assert len({name for name in listed if name.startswith("Summary/Station_Q")}) == 4


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compress", [False, True])
def test_either_byte_order_and_narrow_storage_give_the_class(path, rng, order, compress):
    v5 = V5(order)
    variables = {dtype: random_array(rng, (3, 3), dtype) for dtype in CLASSES}
    elements = [v5.array(name, values) for name, values in variables.items()]
    for dtype in CLASSES:
        for storage in ("uint8", "int16", "int32"):
            variables[name := f"{dtype}_in_{storage}"] = np.array([[1, 2], [3, 127]], dtype)
            elements.append(v5.array(name, variables[name], storage))
    v5.write(path, *(map(v5.compressed, elements) if compress else elements))
    by_scipy = scipy.io.loadmat(path, mat_dtype=True)
    assert_same(read(path), {name: by_scipy[name] for name in variables})
    assert_same(read(path), variables)


def test_large_variables_inflate_side_by_side(path, rng):
    variables = {f"w{i}": random_array(rng, (600, 500)) for i in range(5)} | {"b": np.ones((1, 2))}
    assert_same(read(write_v7(path, variables)), variables)
    flip_bit(path, path.stat().st_size // 2)
    with pytest.raises(bw.BinweightsError, match=r"weights.mat: .*the variable at byte"):
        bw.open(path)


def test_octaves_wrong_size_for_a_small_character_matrix(path):
    v5 = V5()
    text = v5.matrix("rows", 4, (2, 2), b"\x10\0\4\0acbd" + bytes(4))[:-8]
    v5.write(path, v5.compressed(text), v5.compressed(v5.array("w", np.ones((1, 2)))))
    assert list(scipy.io.loadmat(path)["rows"]) == ["ab", "cd"]
    assert_same(read(path), {"w": np.ones((1, 2))})


@pytest.mark.parametrize("compress", [False, True])
def test_cells_of_one_size_keep_their_own_class_shape_and_values(path, rng, compress):
    forms = [((2, 3), "float32"), ((3, 2), "float32"), ((2, 3), "int32"), ((1, 3), "float64")]
    forms += [((1, 1), "int32"), ((1, 1), "float32"), ((1, 2), "complex64"), ((0, 3), "float32")]
    arrays = [random_array(rng, *forms[i]) for i in rng.integers(len(forms), size=200)]
    cell = np.fromiter(arrays, object)
    scipy.io.savemat(path, {"c": cell, "d": cell[::-1]}, do_compression=compress)
    expected = {f"c/{i}": a for i, a in enumerate(arrays)}
    assert_same(read(path), expected | {f"d/{i}": a for i, a in enumerate(arrays[::-1])})


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compress", [False, True])
def test_variables_that_start_alike_keep_their_own_names_and_values(path, rng, order, compress):
    v5 = V5(order)
    variables, elements = {}, []
    for i in range(3000):  # Enough for several runs of tiny streams, with larger ones between.
        name = f"v{i}".ljust(rng.choice([2, 4, 5, 8, 9, 63, 200]), "_")
        shape = [(1, 1), (2, 3), (3, 2), (1, 2, 3), (40, 40)][rng.integers(5)]
        variables[name] = rng.integers(128, size=shape).astype(rng.choice(["f4", "i4"]))
        storage = rng.choice(["int32", "float32", "uint32", "int8", "uint8"])
        elements.append(v5.array(name, variables[name], storage))
    v5.write(path, *(map(v5.compressed, elements) if compress else elements))
    assert_same(read(path), variables)


@pytest.mark.parametrize("write", [write_v5, write_v7])
def test_structs_that_start_alike_keep_their_own_fields(path, rng, write):
    fields = [str(field) for field in rng.choice(["a", "b"], 50)]
    structs = [{field: i, "text": f"{i:02}", "cell": [-i]} for i, field in enumerate(fields)]
    variables = {"c": structs} | {f"s{i}": item for i, item in enumerate(structs)}
    expected = {
        f"{prefix}{i}/{key}": np.full((1, 1), value, float)
        for prefix in ("c/", "s")
        for i, field in enumerate(fields)
        for key, value in ((field, i), ("cell/0", -i))
    }
    assert_same(read(write(path, variables)), expected)


def test_the_tree_goes_without_a_collection_of_cycles(path):
    write_v7(path, {"c": [{"w": 1}, {"w": 2}], "s": {"w": 3, "name": "text"}})
    gc.collect()
    gc.disable()
    try:
        assert len(read(path)) == 3
        assert not any(type(item) is Tree for item in gc.get_objects())
    finally:
        gc.enable()


def test_a_tiny_variable_is_checked_like_any_other(path, monkeypatch):
    v5 = V5()
    whole = v5.compressed(v5.array("w", np.ones((2, 2))))
    short = struct.pack("<II", 15, len(whole) - 10) + whole[8:-2]
    for element, message in [(short, "ends early"), (whole[:-1] + b"?", "cannot be inflated")]:
        with pytest.raises(bw.BinweightsError, match=f"the variable at byte 128 {message}"):
            bw.open(v5.write(path, element))
    monkeypatch.setattr(expansion, "FREE_BYTES", 1 << 20)
    monkeypatch.setattr(expansion, "MAX_RATIO", 1)
    zeros = [v5.compressed(v5.array(f"w{i}", np.zeros((100, 100)))) for i in range(14)]
    assert len(read(v5.write(path, *zeros[:13]))) == 13
    with pytest.raises(bw.BinweightsError, match="would expand past the limit"):
        bw.open(v5.write(path, *zeros))


def test_octave_text_gives_the_nearest_double(path, rng):
    values = rng.integers(0, 0x7FF << 52, 5000, np.uint64).view("f8")
    words = [*map(repr, values.tolist()), *(f"{-value:.25g}" for value in values)]
    words += ["4.9e-324", "1e-400", "-1e999", "+1.5", "Inf", "-Inf", "-0", ".5", "5.", "1E3"]
    head = f"# name: w\n# type: matrix\n# rows: 1\n# columns: {len(words)}\n"
    path.write_text(f"{head} {' '.join(words)}\n")
    assert_same(read(path), {"w": np.array([list(map(float, words))])})


def test_a_later_variable_replaces_an_earlier_one(path):
    v5 = V5()
    v5.write(path, v5.array("w", np.ones((1, 1))), v5.array("w", np.zeros((2, 2))))
    with bw.open(path) as weights:
        assert_same(dict(weights), {"w": np.zeros((2, 2))})
        assert weights.source.skipped == [("w", "replaced by a later variable")]


def test_v4_matrices(path, rng):
    floats = {
        dtype: random_array(rng, (3, 3), dtype) for dtype in ("float32", "float64", "complex128")
    }
    whole = {
        dtype: random_array(rng, (2, 5), dtype) for dtype in ("int32", "int16", "uint16", "uint8")
    }
    others = {
        "text": "words",
        "holes": scipy.sparse.eye(3, format="csc") * 1j,
        "last": np.ones((0, 2)),
    }
    scipy.io.savemat(path, floats | whole | others, format="4")
    expected = floats | {name: values.astype(float) for name, values in whole.items()}
    with bw.open(path) as weights:
        assert_same(dict(weights), expected | {"last": others["last"]})
        assert dict(weights.source.skipped) == {"text": "text", "holes": "sparse matrix"}


def test_v73_lists_what_is_not_numbers_and_survives_circles(path):
    write_v73(path, {"w": 1, "loop": [0], "holes": {"jc": 0}, "thing": np.uint32([[1, 2]])})
    with h5py.File(path, "a") as file:
        file["loop"][0, 0] = file["loop"].ref
        file["holes"].attrs["MATLAB_sparse"] = np.uint64(3)
        file["thing"].attrs["MATLAB_object_decode"] = np.int32(3)
        file["outside"] = h5py.ExternalLink("other.h5", "/")
    with bw.open(path) as weights:
        assert list(weights) == ["w"]
        assert dict(weights.source.skipped) == {
            "loop/0": "second link to a group",
            "holes": "sparse matrix",
            "thing": "object",
            "outside": "link",
        }


@pytest.mark.parametrize("write", [write_v5, write_v73])
def test_nesting_has_a_limit(path, write):
    value = 1
    for _ in range(100):
        value = [value]
    assert len(read(write(path, {"deep": value}))) == 1
    with pytest.raises(bw.BinweightsError, match="nested too deeply"):
        bw.open(write(path, {"deep": [[value]]}))


def test_counts_and_sizes_are_checked_before_they_are_used(path, monkeypatch):
    v5 = V5()
    array = v5.array("w", np.zeros((2, 2)))
    for element, message in [
        (v5.matrix("c", 1, (1 << 15, 1 << 15), b""), "too many entries"),
        (v5.matrix("w", 6, (1 << 30, 1 << 30), b""), "too many elements"),
        (v5.matrix("w", 6, (3, 3), v5.numbers(np.zeros(8))), r"does not fit \[3, 3\]"),
        (v5.matrix("c", 1, (1, 1), array + array), "holds more than its header says"),
        (v5.compressed(array + bytes(1 << 20)), "the size that it declares"),
        (v5.compressed(array[:-8]), "the size that it declares"),
        (array[:-8], "cut off"),
        (array + bytes(20 << 20), f"no variable at byte {128 + len(array)}"),
        (array + bytes(12), f"no variable at byte {128 + len(array)}"),
    ]:
        with pytest.raises(bw.BinweightsError, match=message):
            bw.open(v5.write(path, element))
    monkeypatch.setattr(expansion, "FREE_BYTES", 1 << 20)
    with pytest.raises(bw.BinweightsError, match="would expand past the limit"):
        bw.open(v5.write(path, v5.compressed(struct.pack("<II", 14, 1 << 31))))


OCTAVE_VALUES = {
    "matrix": np.arange(1, 7).reshape(2, 3) / 7,
    "cube": np.arange(1, 25).reshape(2, 3, 4, order="F") / 7,
    "narrow": np.float32([[1, 2], [3, 4]]) / np.float32(3),
    "special": [[np.inf, -np.inf, np.nan, np.nan, -0.0, 5e-324]],
    "one": [[np.pi]],
    "one_single": np.float32([[0.1]]),
    "small": np.int8([[-128, 2, 3], [4, 5, 127]]),
    "large": np.uint64([[2**64 - 1, 1]]),
    "one_integer": np.int32([[-7]]),
    "flag": [[True]],
    "flags": [[True, False, False], [True, True, False]],
    "waves": [[1 + 2j, 3 - 4j], [5j, 6]],
    "wave": np.complex64([[1 - 2j]]),
    "nothing": np.zeros((0, 0)),
    "no_rows": np.zeros((0, 3)),
    "steps": [[7.0, 5, 3, 1]],
    "wide_eye": 2 * np.eye(2, 3),
    "tall_eye": np.eye(3, 2, dtype="f4"),
    "cells/0": [[1.0]],
    "cells/1/0": [[3.0]],
    "cells/3": [[4.0, 5]],
    "record/w": [[1.0, 2]],
    "record/inner/b": [[3.0]],
    "records/0/w": [[1.0]],
    "records/1/w": [[2.0, 3]],
    "shared": [[8.0, 9]],
    "zlast": [[5.0]],
}


@pytest.mark.parametrize("block", [7, 1 << 18])
@pytest.mark.parametrize(("start", "line_end"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_octave_text_as_octave_wrote_it(path, monkeypatch, block, start, line_end):
    monkeypatch.setattr(octave, "_BLOCK_BYTES", block)
    path.write_bytes(start + OCTAVE.read_bytes().replace(b"\n", line_end))
    with bw.open(path) as weights:
        assert_same(dict(weights), OCTAVE_VALUES)
        skipped = dict(weights.source.skipped)
    assert [skipped[name] for name in ("text", "holes", "handle", "fractions")] == [
        "text",
        "sparse matrix",
        "function handle",
        "range",
    ]


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        ("matrix", " 1 2\n 3\n", "does not fit"),
        ("matrix", " 1 2\n 3 4 5\n", "does not fit"),
        ("matrix", " 1 2\n 3 4.12", "cut off"),
        ("matrix", " 1 2\n 3 four\n", "other than float64"),
        ("int8 matrix", " 1 2\n 3 128\n", "other than int8"),
        ("bool matrix", " 1 0\n 2 1\n", "does not fit"),
    ],
)
def test_octave_text_must_hold_what_it_declares(path, kind, data, message):
    path.write_text(f"# name: w\n# type: {kind}\n# rows: 2\n# columns: 2\n{data}")
    with pytest.raises(bw.BinweightsError, match=f"weights.mat: .*'w' .*{message}"):
        bw.open(path)
