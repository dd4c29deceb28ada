"""docs/format.md, held against the files that we write by a reader made from that page alone."""

import struct
from itertools import pairwise

import numpy as np
import pytest

import binweights as bw
from binweights._core import crc32c
from support import ROOT, assert_same, code_blocks, manifest_of, numpy_dtype, random_array

V1 = ROOT / "tests/fixtures/v1.bin"  # Written by the first release. Never regenerate it.
DTYPES = (  # noqa: SIM905
    "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 "
    "complex64 complex128 q8_0 q4_0 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e4m3b11fnuz "
    "float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn int4 uint4 int2 uint2"
).split()
PLAIN = [name for name in DTYPES if not name.startswith("q")]


def word_size(dtype):
    if dtype not in PLAIN:
        return 2
    return numpy_dtype(dtype).itemsize // (2 if dtype.startswith("complex") else 1)


def read_by_specification(data):
    """Returns the manifest that the file implies."""
    magic, version, flags, size, start, alignment, tensors, attachments, records, id_, *crcs = (
        struct.unpack_from("<8sIIQQIIIIQII", data)
    )
    index = data[start:]
    assert (magic, version, flags, size) == (bytes.fromhex("897F42494E570D0A"), 1, 0, len(data))
    assert crcs == [crc32c(index), crc32c(data[:60])]
    fnv = 0xCBF29CE484222325
    for byte in index:
        fnv = (fnv ^ byte) * 0x100000001B3 % 2**64
    assert id_ == fnv
    count = tensors + attachments
    entries, end, pool = [], 64, 36 * count + 12 * records
    for fields in struct.iter_unpack("<QQIIIHBB", index[: 32 * count]):
        offset, nbytes, crc, place, _, name_size, code, rank = fields
        assert data[end:offset] == bytes(-end % max(alignment, word_size(DTYPES[code])))
        end = offset + nbytes
        assert (place, crc) == (pool, crc32c(data[offset:end]))
        *shape, name = struct.unpack_from(f"<{rank}Q{name_size}sx", index, pool)
        pool += 8 * rank + name_size + 1
        entry = {"name": name.decode(), "dtype": DTYPES[code], "shape": shape}
        entries.append(entry | {"offset": offset, "nbytes": nbytes, "crc32c": crc})
    names = [entries[i]["name"] for i in struct.unpack_from(f"<{count}I", index, 32 * count)]
    assert all(a < b for group in (names[:tensors], names[tensors:]) for a, b in pairwise(group))
    metadata = {}
    for place, key_size, value_size in struct.iter_unpack(
        "<3I", index[36 * count :][: 12 * records]
    ):
        key, value = struct.unpack_from(f"{key_size}sx{value_size}sx", index, place)
        metadata[key.decode()] = value.decode()
        pool += key_size + value_size + 2
    assert (end, pool) == (start, len(index))
    return f"{id_:016x}", metadata, entries


def assert_follows_specification(path):
    id_, metadata, entries = read_by_specification(path.read_bytes())
    manifest = manifest_of(path)
    assert (manifest["id"], manifest["metadata"]) == (id_, metadata)
    listed = manifest["tensors"] + manifest["attachments"]
    assert [{key: row[key] for key in entries[0]} for row in listed] == entries


@pytest.mark.parametrize("align", [1, 4, 64, 4096])
def test_what_we_write_follows_the_specification(rng, out, align):
    tensors = {f'{name}/"é"\\\t': random_array(rng, (3,), name) for name in PLAIN}
    tensors |= {"scalar": np.float64(2), "empty": np.zeros((0, 3), "f4")}
    bw.save(tensors, out, align=align, metadata={"b": "two\nlines", "a": "", "é": "\x7f"})
    assert_follows_specification(out)
    assert_same(bw.load(out), tensors)


def test_the_version_1_fixture_opens_whole(out):
    assert_follows_specification(V1)
    loaded = bw.load(V1)
    assert len(loaded) == 4 + len(PLAIN) + 3
    assert_same(loaded["conv1/kernel"], np.arange(72, dtype="f4").reshape(3, 3, 1, 8) / 4)
    assert_same(loaded["scalar"], np.int64(-7))
    assert_same(loaded["empty"], np.zeros((0, 3), "f4"))
    assert_same(loaded["层/é"], np.uint8([42]))
    for name in PLAIN:
        dtype = numpy_dtype(name)
        assert_same(loaded[f"dtypes/{name}"], np.frombuffer(b"\0\1" * dtype.itemsize, dtype))
    bw.convert(V1, out)
    assert out.read_bytes() == V1.read_bytes()


def test_the_documented_loader_reads_a_file_and_notices_a_stale_manifest(
    rng, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (loader,) = code_blocks("docs/format.md", "python")
    tensors = {"w": random_array(rng, (4, 4)), "n": np.int64(3)}
    bw.save(tensors, "model.bin")
    scope = {}
    exec(loader, scope)
    assert_same(scope["tensors"], tensors)
    bw.save(tensors | {"n": np.int64(4)}, "other.bin")
    (tmp_path / "other.bin").replace("model.bin")
    with pytest.raises(AssertionError, match="another"):
        exec(loader, {})


def test_every_flipped_bit_and_truncation_is_refused(rng, out, tmp_path):
    bw.save({"a": np.int8([1, 2, 3]), "b": random_array(rng, (2,))}, out, metadata={"k": "v"})
    good = out.read_bytes()
    number = int.from_bytes(good, "little")
    flipped = [(number ^ 1 << bit).to_bytes(len(good), "little") for bit in range(8 * len(good))]
    bad = tmp_path / "bad.bin"
    with bad.open("wb", buffering=0) as file:
        for data in [*flipped, good + b"\0", *(good[:size] for size in range(len(good)))]:
            file.seek(0)
            file.truncate(file.write(data))
            with pytest.raises(bw.SourceError, match=r"bad\.bin"):
                bw.load(bad)
