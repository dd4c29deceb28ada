"""Files built to be wrong in one way each, which mutations seldom reach."""

import json
import os
import struct
import zipfile
import zlib

import h5py
import numpy as np
import pytest

import binweights as bw
from binweights.sources import Source, expansion, matlab
from binweights.sources.tf_schema import MESSAGES
from binweights.sources.wire import encode_varint
from mat_files import V5, write_v7, write_v73
from support import assert_same, write_h5
from tf_files import block, masked_crc, read, table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m"


def refused(path, cause, content=None):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(bw.BinweightsError, match=cause):
        read(path)


def n_bit():
    """Settings for 20-bit integers, packed by HDF5's N-bit filter."""
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_filter(h5py.h5z.FILTER_NBIT, h5py.h5z.FLAG_OPTIONAL)
    kind = h5py.h5t.STD_I32LE.copy()
    kind.set_precision(20)
    return {"dcpl": plist, "dtype": h5py.Datatype(kind)}


LIBRARY_STORAGE = {
    "lzf": lambda: {"compression": "lzf"},
    "shuffled lzf": lambda: {"compression": "lzf", "shuffle": True, "fletcher32": True},
    "szip": lambda: {"compression": "szip"},
    "scale-offset": lambda: {"scaleoffset": 0},
    "scale-offset of every bit": lambda: {"scaleoffset": 32},
    "scale-offset and gzip": lambda: {"scaleoffset": 0, "shuffle": True, "compression": 1},
    "n-bit": n_bit,
    "growing": lambda: {"maxshape": (99, None)},
    "growing gzip": lambda: {"maxshape": (99, None), "compression": 1},
}


def library_dataset(file, name, storage, values, rows=8):
    if storage == "szip" and "szip" not in h5py.filters.encode:
        pytest.skip("this h5py has no SZIP")
    settings = {"dtype": "i4", **LIBRARY_STORAGE[storage]()}
    return file.create_dataset(name, data=values, chunks=(rows, 64), **settings)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("storage", LIBRARY_STORAGE)
def test_sound_chunks_for_the_library_pass(path, rng, storage, libver):
    with h5py.File(path, "w", libver=libver, userblock_size=512) as file:
        for bits in (0, 1, 3, 11, 31):
            library_dataset(file, str(bits), storage, rng.integers(0, 1 << bits, (21, 150)))
        file.create_dataset("floats", data=rng.random((9, 9)), scaleoffset=3)
    with h5py.File(path) as file:
        assert_same(read(path), {name: file[name][...] for name in file})


@pytest.mark.parametrize("storage", LIBRARY_STORAGE)
def test_the_library_is_not_given_a_short_chunk(path, rng, storage):
    """It would fill the rest from whatever lies next in memory."""
    values = rng.integers(0, 9, (8, 64))
    with h5py.File(path, "w") as file:
        mask, half = library_dataset(file, "a", storage, values, 4).id.read_direct_chunk((0, 0))
        library_dataset(file, "w", storage, values).id.write_direct_chunk((0, 0), half, mask)
    refused(path, "a chunk of 'w' (has the wrong size|does not have the size)")


def test_the_library_is_not_given_a_long_chunk(path):
    with h5py.File(path, "w") as file:
        dataset = library_dataset(file, "w", "scale-offset and gzip", np.zeros((8, 64)))
        dataset.id.write_direct_chunk((0, 0), zlib.compress(bytes(1 << 20)))
    refused(path, "a chunk of 'w' has the wrong size")


@pytest.mark.parametrize(("place", "value"), [(1, 9), (2, 0), (3, 0)])
def test_the_library_is_not_given_szip_settings_that_crash_it(path, place, value):
    with h5py.File(path, "w") as file:
        library_dataset(file, "w", "szip", np.ones((8, 64)))
    content = bytearray(path.read_bytes())
    content[content.index(b"szip") + 8 + 4 * place] = value
    refused(path, "impossible SZIP settings", content)


def test_a_short_chunk_of_references(path):
    with h5py.File(write_v73(path, {"a": 1.0}), "a") as file:
        cell = file.create_dataset("c", (64, 1), h5py.ref_dtype, compression=1)
        cell.id.write_direct_chunk((0, 0), zlib.compress(bytes(8)))
    refused(path, "a chunk of 'c' has the wrong size")


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_chunks_that_overhang_count_though_never_written(path, compression):
    with h5py.File(path, "w") as file:
        settings = {"chunks": (1 << 20, 1), "maxshape": (None, None), "compression": compression}
        file.create_dataset("w", (1, 1 << 13), "u1", **settings)[0, 0] = 1
    with pytest.raises(bw.BinweightsError, match="expand past the limit"):
        bw.open(path)


@pytest.mark.parametrize("key", ["model_config", "backend", "layer_names0"])
def test_a_keras_attribute_longer_than_its_file(path, key):
    with h5py.File(write_h5(path, {"w": np.ones(1)}), "a") as file:
        file.attrs.update({"layer_names0": [], key: "x" * 0x1234})
    content = path.read_bytes().replace(b"\x34\x12\0\0", b"\x34\x12\0\x7f", 1)
    refused(path, "an attribute's text is longer than the file", content)


def test_hdf5_names(path):
    refused(write_h5(path, {b"\xff": np.ones(1), "\\xff": np.zeros(1)}), "two of its links")
    refused(write_h5(path, {"g" * 5000 + "/w": np.ones(1)}), "too long; the limit is 4,096")


def write_unwritten(path, name, nbytes, padding=0):
    with h5py.File(path, "w") as file:
        file.create_dataset(f"{name}/vars/0", (nbytes,), "u1")
    return path.read_bytes() + bytes(padding)


def write_archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


def test_the_parts_of_a_keras_model_share_one_limit_on_expansion(path, tmp_path):
    weights = write_unwritten(path, "a", 5 << 30, padding=8 << 20)
    write_archive(path, [("config.json", "{}"), ("model.weights.h5", weights)])
    for name in "ab":
        write_unwritten(tmp_path / name, name, 3 << 30)
    (tmp_path / "index").write_text('{"weight_map": {"/a/vars": "a", "/b/vars": "b"}}')
    for model in (path, tmp_path / "index"):
        with pytest.raises(bw.BinweightsError, match="expand past the limit"):
            bw.open(model)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_keras_archive_with_two_sets_of_weights(path):
    weights = ("model.weights.h5", write_unwritten(path, "a", 1))
    refused(write_archive(path, [("config.json", "{}"), weights, weights]), "the same name")


def test_a_keras_index_that_gives_a_key_twice(path):
    refused(path, "a key twice", b'{"weight_map": {"/a/vars": "a", "/a/vars": "b"}}')


def test_a_keras_config_whose_names_add_up(path):
    layer = {"class_name": "Dense", "config": {"name": "d"}}
    for _ in range(3):
        layer = {"class_name": "Sequential", "config": {"name": "m" * 4000, "layers": [layer]}}
    members = [("config.json", json.dumps(layer))]
    write_archive(path, [*members, ("model.weights.h5", write_unwritten(path, "a", 1))])
    with bw.open(path) as weights:
        assert "is too long" in weights.source.notes[1]
        assert len(weights) == 1


def test_mat_names(path):
    v5, one = V5(), np.ones((1, 1))
    cell = v5.matrix("a", 1, (1, 1), v5.array("", one))
    refused(v5.write(path, v5.array("a/0", one), cell), "two of its arrays are called 'a/0'")
    refused(v5.write(path, v5.array("a", one), v5.array("", one)), "a variable has no name")
    refused(v5.write(path, v5.matrix("n" * 5000, 1, (1, 1), v5.array("", one))), "is too long")
    fields = v5.numbers(np.int32([5000])) + v5.element(1, b"f" * 5000)
    refused(v5.write(path, v5.matrix("s", 2, (1, 1), fields + v5.array("", one))), "is too long")


def test_the_text_of_a_network_has_a_limit(path, monkeypatch):
    monkeypatch.setattr(matlab, "_MAX_TEXT_READ", 1000)
    net = {"layers": [{"type": "conv", "filters": np.ones((3, 3))}], "notes": "x" * 2000}
    assert list(read(write_v7(path, net))) == ["layer1/kernel"]
    refused(write_v7(path, net | {"classes": ["x" * 100] * 20}), "too many bytes of text")


def test_octave_lines_and_fields(path):
    scalar = b"# name: a\n# type: scalar\n1\n"
    path.write_bytes(scalar + b"# note: x" + b" " * 900_000 + b"y\n")  # In linear time.
    assert_same(read(path), {"a": np.ones((1, 1))})
    struct_of_two = b"# name: s\n# type: scalar struct\n# ndims: 2\n1 1\n# length: 2\n"
    refused(path, "'s' has the field 'a' twice", struct_of_two + 2 * scalar)


def gguf_field(key, kind, value):
    return struct.pack("<Q", len(key)) + key + struct.pack("<I", kind) + value


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ([gguf_field(b"a", 0, b"1")] * 2, "gives 'a' twice"),
        ([gguf_field(b"general.alignment", 10, struct.pack("<Q", 64))], "not a uint32"),
        ([gguf_field(b"general.alignment", 4, struct.pack("<I", 48))], "not a power of two"),
        ([gguf_field(b"general.alignment", 4, struct.pack("<I", 1 << 31))], "up to 2,097,152"),
        ([gguf_field(b"a", 9, struct.pack("<IQ", 0, 1 << 60))], "its metadata needs bytes"),
        ([gguf_field(b"a" * 5000, 0, b"1")], "the limit is 4,096"),
    ],
)
def test_gguf_metadata(path, fields, cause):
    refused(path, cause, b"GGUF" + struct.pack("<IQQ", 3, 0, len(fields)) + b"".join(fields))


def test_npy_headers(path):
    def npy(descr, length):
        header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': ({length},)}}".encode()
        return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(4)

    refused(path, "the header of 'm' is malformed", npy("<f4", "0x" + "f" * 5000))
    path.write_bytes(npy("<f4junk", 1))
    assert read(path) == {}


def field(number, content):
    return encode_varint(number << 3 | 2) + encode_varint(len(content)) + content


def test_protobuf_names_and_lists(path):
    def node(name):
        return field(1, field(1, name) + field(2, b"NoOp"))

    def record(kind, dims=b"\x08\1"):
        return field(1, field(1, b"w") + field(2, dims + field(2, kind) + field(3, bytes(4))))

    refused(path, "the limit is 4,096", node(b"a") + node(b"n" * 5000))
    refused(path, "'w' has 33 axes", record(b"Float32", b"\x08\1" * 1000))
    refused(path, "differ in type or shape", record(b"str") + record(b"Float32"))


def test_keys_of_a_table_that_share_too_much(path):
    text = b"\x08\x07"  # An entry of the dtype string, which needs no data file.
    entries = [b"\0\0\0", b"\0" + encode_varint(4000) + b"\2" + b"k" * 4000 + text]
    entries += [encode_varint(4000) + b"\3\2" + b"%03d" % i + text for i in range(999)]
    end = struct.pack("<II", 0, 1)
    path.write_bytes(table(b"".join(entries[:17]) + end))
    assert read(path) == {}
    refused(path, "an entry of its table is malformed", table(b"".join(entries) + end))


def test_threads_go_by_the_cpus_that_may_be_used():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(allowed)])
        assert expansion.Expansion(Source("m"), 1).threads_for(1) == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("second", "byte_order", "cause"), [(4, 0, None), (2, 0, "overlap"), (4, 7, "byte order, 7")]
)
def test_a_checkpoint_whose_tensors_overlap_or_have_no_byte_order(path, second, byte_order, cause):
    data = b"12345678"[: second + 4]
    header = MESSAGES["BundleHeader"](num_shards=1, endianness=byte_order)
    rows = [(b"", header.SerializeToString())]
    for name, offset in ((b"a", 0), (b"b", second)):
        crc = masked_crc(data[offset : offset + 4])
        entry = MESSAGES["BundleEntry"](dtype=4, offset=offset, size=4, crc32c=crc)
        entry.shape.dim.add(size=4)
        rows.append((name, entry.SerializeToString()))
    path.with_suffix(".data-00000-of-00001").write_bytes(data)
    path.with_suffix(".index").write_bytes(table(block(rows)))
    if cause:
        refused(path, cause)
    else:
        assert read(path)["b"].tobytes() == b"5678"


def test_a_manifest_that_gives_a_key_two_values(out):
    bw.save({"a": np.ones(2)}, out)
    manifest = out.with_suffix(".manifest.json")
    manifest.write_text(manifest.read_text().replace('"offset"', '"offset": 0, "offset"'))
    assert "the key 'offset' has two values" in bw.verify(out).problems[0]
