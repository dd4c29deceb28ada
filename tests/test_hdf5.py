"""HDF5's ways of storing a dataset, against h5py."""

import itertools
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import h5py
import ml_dtypes
import numpy as np
import pytest

import binweights as bw
from binweights.engine import Engine
from binweights.sources import Source, hdf5, hdf5_chunks
from binweights.sources.hdf5_file import _Window
from support import assert_same, flip_bit, random_array, read_by_manifest, write_h5

DTYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?", "c8", "c16"]
FILTERS = [
    {"compression": gzip, "shuffle": shuffle, "fletcher32": checked}
    for gzip, shuffle, checked in itertools.product((None, "gzip"), (False, True), (False, True))
]


def read(path):
    with bw.open(path) as weights:
        return dict(weights)


def skipped(path):
    with bw.open(path) as weights:
        return dict(weights.source.skipped)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.h5"


@pytest.fixture(params=["joined", "single", "spooled"])
def chunk_route(request, monkeypatch):
    """Sends chunks of a few hundred bytes down the roads that larger ones take."""
    monkeypatch.setattr(hdf5_chunks, "_PIECE_BYTES", 2048 if request.param == "joined" else 32)
    if request.param == "spooled":
        monkeypatch.setattr(hdf5_chunks, "MAX_CHUNK_BYTES", 0)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 3)}, FILTERS[-1], {"compression": "lzf"}])
def test_every_dtype_in_either_byte_order(path, rng, order, storage):
    tensors = {
        f"{dtype}/{copy}": random_array(rng, (5, 5), dtype).astype(order + dtype)
        for dtype in DTYPES
        for copy in "ab"
    }
    assert_same(read(write_h5(path, tensors, **storage)), tensors)


@pytest.mark.parametrize("filters", FILTERS)
def test_chunks_with_ragged_edges_convert_and_transpose(path, out, rng, filters, chunk_route):
    tensors = {dtype: random_array(rng, (11, 9, 13), dtype) for dtype in ("u1", "f2", "f4", "c16")}
    bw.convert(
        write_h5(path, tensors, chunks=(3, 5, 7), **filters), out, transpose={"f*": (2, 0, 1)}
    )
    turned = {name: tensors[name].transpose(2, 0, 1) for name in ("f2", "f4")}
    assert_same(read_by_manifest(out), tensors | turned)


@pytest.mark.parametrize("chunks", [(64, 100), (700, 600), (1500, 1000)])
def test_chunks_of_real_sizes_on_several_threads(path, out, rng, chunks):
    tensors = {"w": rng.integers(0, 9, (1600, 1100)).astype("f4")}
    write_h5(path, tensors, chunks=chunks, compression=1, shuffle=True, fletcher32=True)
    bw.convert(path, out, threads=4)
    assert_same(read_by_manifest(out), tensors)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("growing", list(itertools.product((False, True), repeat=3)))
def test_every_kind_of_chunk_index(path, rng, libver, growing):
    values = random_array(rng, (6, 6, 6))
    with h5py.File(path, "w", libver=libver) as file:
        limits = [None if grows else 9 for grows in growing]
        for name, chunks in {"many": (2, 2, 2), "one": (6, 6, 6), "larger": (9, 9, 9)}.items():
            file.create_dataset(name, data=values, chunks=chunks, maxshape=limits, compression=1)
    assert_same(read(path), dict.fromkeys(("many", "one", "larger"), values))


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("written", [np.s_[:], np.s_[:, 5:40]])
def test_chunks_along_a_growing_last_axis(path, rng, libver, written, chunk_route):
    values = np.zeros((7, 45), "f4")
    values[written] = random_array(rng, values[written].shape)
    with h5py.File(path, "w", libver=libver, userblock_size=512) as file:
        storage = {"chunks": (2, 4), "maxshape": (11, None), "fletcher32": True, "compression": 1}
        file.create_dataset("w", values.shape, "f4", **storage)[written] = values[written]
    assert_same(read(path), {"w": values})


def test_threads_enter_the_library_one_at_a_time(path, rng, monkeypatch):
    values = random_array(rng, (8, 64))
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("w", data=values, chunks=(4, 16), maxshape=(8, None), compression="lzf")
    readinto, inside = _Window.readinto, threading.Lock()

    def slowly(window, buffer):
        assert inside.acquire(blocking=False)
        time.sleep(0.001)
        inside.release()
        return readinto(window, buffer)

    monkeypatch.setattr(_Window, "readinto", slowly)
    with bw.open(path) as weights, ThreadPoolExecutor(4) as pool:
        for found in pool.map(weights.get, "wwww"):
            np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize("shuffle", [False, True])
def test_lzf_with_copies_of_every_length_and_distance(path, rng, shuffle):
    data = bytearray(rng.bytes(9000))
    while len(data) < 400_000:
        distance = int(rng.integers(1, rng.choice([4, 9000])))
        for _ in range(rng.integers(1, rng.choice([12, 600]))):
            data.append(data[-distance])
        data += rng.bytes(int(rng.integers(70)))
    tensors = {"repeats": np.frombuffer(data[:400_000], "u4"), "noise": random_array(rng, (999,))}
    with h5py.File(path, "w") as file:
        for name, values in tensors.items():
            file.create_dataset(name, data=values, compression="lzf", shuffle=shuffle)
        assert file["repeats"].id.get_storage_size() < 400_000
    assert_same(read(path), tensors)


@pytest.mark.parametrize(
    "stream",
    [b"\x08abc", b"\0a\xa0\1", b"\0a\xe0", b"\0a\xe0\0", b"\0a\xc0\0", b"\0a\x80\0", b"\xc0\0"],
)
def test_lzf_that_is_cut_off_or_reaches_outside(path, stream):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", (8,), "u1", compression="lzf").id.write_direct_chunk((0,), stream)
    with pytest.raises(bw.SourceError, match="has the wrong size"):
        read(path)


@pytest.mark.parametrize("dtype", ["<f4", ">i2"])
def test_what_was_never_written_is_the_fill_value_and_is_noted(path, rng, dtype, chunk_route):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("flat", (3, 4), dtype)
        file.create_dataset("filled", (3, 4), dtype, fillvalue=7)
        file.create_dataset("scalar", (), dtype, fillvalue=3)
        file.create_dataset("chunked", (8, 8), dtype, chunks=(4, 4), fillvalue=-2)
        part = file.create_dataset(
            "part", (40, 40), dtype, chunks=(4, 8), fillvalue=5, compression=1
        )
        part[:7, :19] = rng.integers(0, 99, (7, 19))
        expected = {name: file[name][...] for name in file}
    with bw.open(path) as weights:
        assert_same(dict(weights), expected)
        assert "and 4 more was never written" in weights.source.notes[0]


def test_a_chunk_may_skip_a_filter(path, rng, chunk_route):
    values = random_array(rng, (3, 32))
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            "w", (3, 32), "f4", chunks=(1, 32), compression=1, shuffle=True
        )
        dataset[0] = values[0]
        dataset.id.write_direct_chunk((1, 0), zlib.compress(values[1].tobytes()), 0b01)
        dataset.id.write_direct_chunk((2, 0), values[2].tobytes(), 0b11)
    assert_same(read(path)["w"], values)


def test_scalar_empty_and_compact_datasets(path, rng):
    tensors = {"step": np.int64(7), "again": np.int64(8), "none": np.zeros((0, 3), "f4")}
    compact = {
        "small": random_array(rng, (2, 3)),
        "large": random_array(rng, (90, 90)).astype(">f4"),
    }
    with h5py.File(write_h5(path, tensors), "a") as file:
        for name, values in compact.items():
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            layout.set_layout(h5py.h5d.COMPACT)
            file.create_dataset(name, data=values, dcpl=layout)
    assert_same(read(path), tensors | compact)


def test_what_only_the_library_can_decode(path, rng):
    values = rng.integers(-2000, 2000, (40, 30)).astype("i2")
    with h5py.File(path, "w") as file:
        file.create_dataset("scaled", data=values, scaleoffset=0, compression=1)
        twelve_bits = h5py.h5t.STD_I16LE.copy()
        twelve_bits.set_precision(12)
        twelve_bits.set_offset(3)
        twelve_bits.commit(file.id, b"type")
        for name in ("packed", "packed_too"):
            file.create_dataset(name, data=values, dtype=file["type"])
    assert_same(read(path), dict.fromkeys(("scaled", "packed", "packed_too"), values))


@pytest.mark.parametrize("storage", [{}, FILTERS[-1], {"compression": "lzf"}])
def test_two_opaque_bytes_are_bfloat16(path, rng, storage):
    values = random_array(rng, (4, 5)).astype(ml_dtypes.bfloat16)
    assert_same(read(write_h5(path, {"w": values.view("V2")}, **storage))["w"], values)


@pytest.mark.parametrize("block", ["reserved", "prepended"])
def test_user_blocks(path, rng, block):
    tensors = {name: random_array(rng, (6, 6)) for name in ("a", "b", "chunked")}
    with h5py.File(path, "w", userblock_size=2048 if block == "reserved" else 0) as file:
        for name, values in tensors.items():
            file.create_dataset(name, data=values, compression=1 if name == "chunked" else None)
    if block == "prepended":
        path.write_bytes(bytes(1024) + path.read_bytes())
    assert_same(read(path), tensors)


def test_a_file_inside_another(path, rng):
    tensors = {name: random_array(rng, (6, 6)) for name in ("a", "g/b")}
    inner = write_h5(path, tensors).read_bytes()
    path.write_bytes(b"x" * 37 + inner + b"y" * 50)
    with Source(path) as source:
        file = source.inputs.open(path)
        root = hdf5.add_datasets(source, file, 37, len(inner))
        assert_same({t.name: Engine("").read(t) for t in source.tensors}, tensors)
        assert hdf5.member(root, "g/b").shape == (6, 6)
        with pytest.raises(bw.BinweightsError, match="cut off"):
            hdf5.add_datasets(source, file, 37, len(inner) - 1)


@pytest.mark.parametrize("settings", [{}, {"libver": "latest"}, {"track_order": True}])
def test_large_groups_are_listed_whole_and_h5pys_order_is_kept(path, rng, settings):
    names = [f"layer{i}" for i in rng.permutation(700)] + ["Ünïcode", "a b"]
    with h5py.File(path, "w", **settings) as file:
        for i, name in enumerate(names):
            file[name] = np.full(2, i, "f4" if i % 3 else "i4")
            file[name].attrs["pushes_messages_to_another_block"] = np.zeros(i % 2 * 50)
        expected = {name: file[name][...] for name in file}
    with bw.open(path) as weights:
        assert_same(dict(weights), expected)
        assert weights.source.hdf5_order == list(expected)
        assert list(weights)[1:-1] == [f"layer{i}" for i in range(700)]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_nothing_outside_the_file_is_read_and_all_else_is_listed(path, tmp_path, libver):
    other = write_h5(tmp_path / "other.h5", {"secret": np.arange(4.0)})
    with h5py.File(path, "w", libver=libver) as file:
        file["g/w"] = np.arange(4.0)
        file["g/same"] = file["g/w"]
        file["g/circle"] = file["g"]
        file["g/soft"] = h5py.SoftLink("/g")
        file["h/external"] = h5py.ExternalLink(str(other), "secret")
        file.create_dataset("raw", (4,), "f8", external=[(str(other), 0, 32)])
        layout = h5py.VirtualLayout((4,), "f8")
        layout[:] = h5py.VirtualSource(str(other), "secret", (4,))
        file.create_virtual_dataset("virtual", layout)
        file["text"] = "words"
        file["null"] = h5py.Empty("f4")
        file["table"] = np.zeros(2, "f4,i4")
        assert hdf5.member(file, "g/soft/w") is hdf5.member(file, "h/external") is None
    assert_same(read(path), {"g/w": np.arange(4.0), "g/same": np.arange(4.0)})
    assert skipped(path) == {
        "g/circle": "second link to a group",
        "g/soft": "link",
        "h/external": "link",
        "raw": "stored in another file",
        "virtual": "stored in another file",
        "text": "not numeric",
        "null": "no data",
        "table": "not numeric",
    }


def test_an_unknown_filter_is_named_and_its_dataset_can_be_left_out(path, out):
    with h5py.File(write_h5(path, {"plain": np.ones(2)}), "a") as file:
        dataset = file.create_dataset("w", (4,), "f4", compression=32015, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"sixteen bytes ..")
    with pytest.raises(bw.BinweightsError, match=r"weights.h5: 'w' .* filter 32015 \('zstd'\)"):
        bw.convert(path, out)
    bw.convert(path, out, exclude="w")
    assert list(read_by_manifest(out)) == ["plain"]


@pytest.mark.parametrize("storage", [{"fletcher32": True}, {"compression": "gzip"}])
def test_a_flipped_bit_in_a_chunk_is_found(path, rng, storage, chunk_route):
    write_h5(path, {"w": random_array(rng, (20, 20))}, chunks=(10, 10), **storage)
    with h5py.File(path) as file:
        chunk = file["w"].id.get_chunk_info(2)
    flip_bit(path, chunk.byte_offset + chunk.size // 2)
    with pytest.raises(bw.BinweightsError, match=r"weights.h5: .*a chunk of 'w'"):
        read(path)


@pytest.mark.parametrize("byte", [0, 255])
@pytest.mark.parametrize("size", [1, 2, 511, 512, 513, 100_001])
def test_fletcher32_at_its_extremes(path, byte, size):
    tensors = {"w": np.full(size, byte, "u1")}
    assert_same(read(write_h5(path, tensors, chunks=(size,), fletcher32=True)), tensors)


@pytest.mark.parametrize("size", [399, 401, 200_000])
def test_a_chunk_must_inflate_to_its_size(path, size, chunk_route):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("w", (200,), "f4", chunks=(100,), compression=1)
        dataset.id.write_direct_chunk((0,), zlib.compress(bytes(size)))
    with pytest.raises(bw.BinweightsError, match="does not have the size that it declares"):
        read(path)


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("compression", [None, "lzf"])
def test_a_chunk_too_short_for_its_checksum(path, size, compression):
    write_h5(path, {"w": np.arange(9.0)}, chunks=(9,), fletcher32=True, compression=compression)
    data = bytearray(path.read_bytes())
    data[data.index(b"TREE\1") + 24] = size
    path.write_bytes(data)
    with pytest.raises(bw.BinweightsError, match="a chunk of 'w' has the wrong size"):
        read(path)


def test_a_damaged_heap_of_strings_is_refused(path):
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = ["first", "second"]
    data = bytearray(path.read_bytes())
    start = data.index(b"GCOL") + 16
    data[start : start + 16] = bytes(16)  # Free space of no size, which HDF5 never gets past.
    path.write_bytes(data)
    with pytest.raises(bw.BinweightsError, match="heap of strings"):
        read(path)


def test_a_small_file_cannot_claim_to_be_huge(path):
    with h5py.File(path, "w") as file:
        for i in range(3):
            file.create_dataset(f"w{i}", (1 << 29,), "f4", chunks=(1 << 10,))
    with pytest.raises(bw.BinweightsError, match=r"'w2'.* expand past the limit of 4 GiB"):
        bw.open(path)


def test_nesting_has_a_limit(path):
    assert len(read(write_h5(path, {"g/" * 100 + "w": np.ones(1)}))) == 1
    with pytest.raises(bw.BinweightsError, match="nested too deeply"):
        bw.open(write_h5(path, {"g/" * 101 + "w": np.ones(1)}))


def test_the_shortcut_never_gives_values_that_h5py_does_not(path, rng):
    """After any damage to the structures, a dataset that both can read is the same in both."""
    kinds = itertools.product("ab", ("<f4", ">f4", "<i4"), ((2, 3), (3, 2)), "xy")
    tensors = {f"{g}/{i}": random_array(rng, s).astype(d) for i, (g, d, s, _) in enumerate(kinds)}
    whole = write_h5(path, tensors).read_bytes()
    assert_same(read(path), tensors)
    compared = 0
    for offset in rng.choice(np.flatnonzero(np.frombuffer(whole, "u1")), 300):
        path.write_bytes(whole)
        flip_bit(path, offset, int(rng.integers(8)))
        try:
            found = read(path)
        except bw.BinweightsError:
            continue
        with h5py.File(path) as file:
            for name, values in found.items():
                with suppress(KeyError, OSError, RuntimeError):
                    assert_same(values, file[name][...])
                    compared += 1
    assert compared > 50 * len(tensors)


def test_a_name_that_h5py_cannot_find_is_damage(path):
    write_h5(path, {f"name{i}": np.full(2, i) for i in range(4)})
    path.write_bytes(path.read_bytes().replace(b"name2", b"name7"))
    with pytest.raises(bw.BinweightsError, match="impossible names"):
        read(path)


@pytest.mark.parametrize("block", [0, 512])
def test_quickly_read_strings_are_h5pys(path, block):
    many = [f"é{'x' * (i % 19)}{i}" for i in range(900)]  # They fill several heaps.
    quick = {"one": "a", "many": many, "fixed": np.array([b"ab", b"c", b"defghijkl"]), "none": []}
    others = {"numbers": [1.5], "table": [["a"], ["b"]], "null": h5py.Empty("S1")}
    with h5py.File(path, "w", userblock_size=block) as file:
        group = file.create_group("a/b")
        group.attrs.update(dict.fromkeys(quick, "to be replaced"))
        group.attrs.update(others | quick)
        expected = {key: np.atleast_1d(group.attrs[key]).tolist() for key in quick}
    with Source(path) as source:
        root = hdf5.add_datasets(source, source.inputs.open(path))
        for key, texts in expected.items():
            encoded = [text.encode() if isinstance(text, str) else text for text in texts]
            assert root.quick_strings("a/b", key.encode()) == encoded
        for key in (*others, "absent", "on"):
            assert root.quick_strings("a/b", key.encode()) is None
