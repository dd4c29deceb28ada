"""How checkpoints are stored and found."""

import os
import shutil

import numpy as np
import pytest

import binweights as bw
from support import assert_same, flip_bit, need, random_array, write_checkpoint
from tf_files import (
    block,
    masked_crc,
    only_block,
    read,
    slice_spec,
    table,
    write_slices,
    write_v1,
)

V1_DTYPES = "bool int8 uint8 int16 uint16 int32 int64 float16 float32 float64 complex64 complex128"
DTYPES = f"{V1_DTYPES} uint32 uint64 bfloat16 float8_e5m2 float8_e4m3fn int4"
S = np.s_


@pytest.fixture
def tensors(rng):
    return {"fc/kernel": random_array(rng, (3, 3)), "fc/bias": random_array(rng, (3,))}


@pytest.fixture
def prefix(tmp_path, tensors):
    return write_checkpoint(tmp_path / "model.ckpt", tensors)


def test_every_dtype_and_shape_of_a_bundle(tmp_path, rng):
    shapes = [(), (0, 3), (2, 3, 5)]
    tensors = {f"{d}/{s}": random_array(rng, s, d) for d in DTYPES.split() for s in shapes}
    write_checkpoint(tmp_path / "m", {**tensors, "words": np.array([b"a", b"bc"])})
    assert_same(read(tmp_path / "m"), tensors)
    assert bw.convert(tmp_path / "m", tmp_path / "m.bin").skipped == [("words", "text")]


def test_quantised_dtypes_are_their_integers(tmp_path):
    tf = need("tensorflow")
    write_checkpoint(tmp_path / "m", {"q": tf.bitcast(np.int8([-3, 4]), tf.qint8)})
    assert_same(read(tmp_path / "m"), {"q": np.int8([-3, 4])})


def test_an_index_of_several_blocks_comes_in_natural_order(tmp_path):
    tensors = {f"layer{i}/{'w' * 300}": np.int32(i) for i in range(1200)}
    write_checkpoint(tmp_path / "m", tensors)
    assert (tmp_path / "m.index").stat().st_size > 1 << 18
    found = read(tmp_path / "m")
    assert list(found) == list(tensors)
    assert_same(found, tensors)


def test_shards(tmp_path, tensors):
    parts = [str(write_checkpoint(tmp_path / n[3:], {n: v})) for n, v in tensors.items()]
    need("tensorflow").raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "m")
    )
    assert_same(read(tmp_path / "m.data-00001-of-00002"), tensors)
    os.remove(tmp_path / "m.data-00001-of-00002")
    with pytest.raises(bw.BinweightsError, match=r"m\.data-00001-of-00002 is missing"):
        read(tmp_path / "m")


@pytest.mark.parametrize(
    ("shape", "boxes"),
    [
        ((9000, 2), [S[0:63, :], S[63:64, :], S[64:8192, :], S[8192:9000, :]]),
        ((4, 4), [S[:, 0:1], S[0:4, 1:4]]),
        ((10, 6, 6), [S[0:10, 0:2, :], S[0:5, 2:6, :], S[5:10, 2:3, :], S[5:10, 3:6, :]]),
    ],
)
def test_slices_are_put_together(tmp_path, rng, out, shape, boxes):
    values = random_array(rng, shape)
    write_slices(tmp_path / "m", "模型/w", values, boxes)
    assert_same(read(tmp_path / "m"), {"模型/w": values})
    bw.convert(tmp_path / "m", out, transpose={"*": range(len(shape))[::-1]})
    assert_same(bw.load(out), {"模型/w": values.T})


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [([S[0:1, :], S[2:4, :]], "do not fill"), ([S[0:2, :], S[:, 0:2]], "overlap")],
)
def test_slices_must_cover_their_tensor_once(tmp_path, rng, boxes, cause):
    write_slices(tmp_path / "m", "w", random_array(rng, (4, 4)), boxes)
    with pytest.raises(bw.BinweightsError, match=cause):
        read(tmp_path / "m")


def test_a_variable_cut_by_the_shard_size_policy(tmp_path, rng):
    tf = need("tensorflow")
    values = random_array(rng, (10, 6, 10))
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=900)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    tf.train.Checkpoint(w=tf.Variable(values)).write(str(tmp_path / "m"), options)
    assert len(list(tmp_path.glob("m.data-*"))) > 2
    assert_same(read(tmp_path / "m"), {"w": values})


def test_a_big_endian_bundle_with_a_snappy_index(tmp_path):
    tf = need("tensorflow")
    from tensorflow.core.protobuf import tensor_bundle_pb2 as bundle

    data = np.array([1, 2], ">f4").tobytes()
    header = bundle.BundleHeaderProto(num_shards=1, endianness=1)
    shape = tf.TensorShape([2]).as_proto()
    entry = bundle.BundleEntryProto(dtype=1, shape=shape, size=8, crc32c=masked_crc(data))
    entries = [(b"", header.SerializeToString()), (b"w", entry.SerializeToString())]
    (tmp_path / "m.index").write_bytes(table(block(entries), snappy=True))
    (tmp_path / "m.data-00000-of-00001").write_bytes(data)
    expected = tf.train.load_variable(str(tmp_path / "m"), "w")
    assert expected.tolist() == [1, 2]
    assert_same(read(tmp_path / "m"), {"w": expected})


@pytest.mark.parametrize("snappy", [False, True])
def test_every_dtype_and_shape_of_a_v1_file(tmp_path, rng, snappy):
    shapes = [(), (0, 3), (2, 3, 5)]
    tensors = {f"{d}/{s}": random_array(rng, s, d) for d in V1_DTYPES.split() for s in shapes}
    path = write_v1(tmp_path / "m.ckpt", {**tensors, "words": np.array([b"a"])})
    if snappy:
        path.write_bytes(table(only_block(path), snappy=True))
        assert_same(
            need("tensorflow").train.load_variable(str(path), "int8/()"), tensors["int8/()"]
        )
    assert_same(read(path), tensors)


@pytest.mark.parametrize("name", ["", "m-7", "m-7-00001-of-00002", "m-7-?????-of-00002"])
def test_v1_shards_with_a_variable_across_them(tmp_path, rng, name):
    values = random_array(rng, (400, 400))  # More than a block.
    for shard, box in enumerate([S[:, 0:250], S[:, 250:400]]):
        tensors = {"w": values[box], f"b{shard}": np.int64(shard)}
        write_v1(tmp_path / f"m-7-0000{shard}-of-00002", tensors, [slice_spec((400, 400), box), ""])
    assert_same(read(tmp_path / name), {"w": values, "b0": np.int64(0), "b1": np.int64(1)})
    os.remove(tmp_path / "m-7-00000-of-00002")
    with pytest.raises(bw.BinweightsError, match="m-7-00000-of-00002 is missing"):
        read(tmp_path / name)


@pytest.mark.parametrize("suffix", ["", ".index", ".data-00000-of-00001", ".meta", "/.."])
def test_every_way_to_name_a_checkpoint(prefix, tensors, suffix, monkeypatch):
    prefix.with_name("model.ckpt.meta").write_bytes(b"\n\0")
    assert_same(read(os.path.normpath(f"{prefix}{suffix}")), tensors)
    monkeypatch.chdir(prefix.parent)
    assert_same(read(os.path.normpath(f"model.ckpt{suffix}")), tensors)


@pytest.mark.parametrize("name", ["", "model.ckpt", "model.ckpt.data-00000-of-00001"])
def test_data_without_its_index(prefix, name):
    os.remove(f"{prefix}.index")
    with pytest.raises(bw.BinweightsError, match=r"model\.ckpt\.index, which is missing"):
        read(prefix.parent / name)


def test_a_data_file_that_links_out_of_the_folder_is_not_followed(tmp_path, prefix):
    (tmp_path / "inner").mkdir()
    shutil.copy(f"{prefix}.index", tmp_path / "inner")
    (tmp_path / "inner/model.ckpt.data-00000-of-00001").symlink_to(f"{prefix}.data-00000-of-00001")
    with pytest.raises(bw.BinweightsError, match="leads out of the folder"):
        read(tmp_path / "inner")


@pytest.mark.parametrize("name", ["model.ckpt.index", "model.ckpt.data-00000-of-00001", "old"])
def test_no_flipped_bit_or_cut_changes_a_value_silently(tmp_path, prefix, tensors, name):
    write_v1(tmp_path / "old", tensors)
    path = tmp_path / name
    whole = path.read_bytes()
    # No reader uses the empty metaindex, its handle or the footer's padding.
    unused = 0 if "data" in name else 13 + 40 - 2
    accepted = 0
    for offset in range(len(whole)):
        path.write_bytes(whole[:offset])
        with pytest.raises(bw.BinweightsError, match=name):
            read(path)
        path.write_bytes(whole)
        flip_bit(path, offset, offset % 8)
        try:
            assert_same(read(path), tensors)
            accepted += 1
        except bw.BinweightsError as error:
            assert name in str(error)  # noqa: PT017
    assert accepted <= unused


@pytest.fixture
def run(tmp_path):
    """A folder with steps 5, 10 and 100, in which `w` is the step."""
    for step in (5, 10, 100):
        write_checkpoint(tmp_path / f"模型-{step}", {"w": np.int32(step)})
    return tmp_path


@pytest.mark.parametrize(
    "state",
    [
        'model_checkpoint_path: "模型-10"\n',
        '\ufeffmodel_checkpoint_path: "模型-10"\r\nall_model_checkpoint_paths: "模型-5"\r\n',
        'model_checkpoint_path: "/home/gone/模型-10"',
        'model_checkpoint_path: "../elsewhere/模型-10"',
        r'model_checkpoint_path: "C:\\Users\\new folder\\模型-10"',
        r'model_checkpoint_path: "\346\250\241\345\236\213-10"',
        'model_checkpoint_path: "模型-10-?????-of-00001"\nlast_preserved_timestamp: 1.5e9',
    ],
)
@pytest.mark.parametrize("name", ["", "checkpoint", "模型"])
def test_the_state_file_chooses_among_the_files_beside_it(run, state, name):
    (run / "checkpoint").write_bytes(state.encode())
    assert read(run / name)["w"] == 10


def test_a_moved_checkpoint_opens_and_its_old_place_is_never_used(tmp_path):
    tf = need("tensorflow")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        w = tf.compat.v1.get_variable("w", initializer=0)
        saver = tf.compat.v1.train.Saver()
        for step in (2, 1):
            session.run(w.assign(step))
            saver.save(session, str(tmp_path / "old/m"), step)
    (tmp_path / "old").rename(tmp_path / "new")
    write_checkpoint(tmp_path / "old/m-1", {"w": np.int32(99)})
    assert read(tmp_path / "new")["w"] == 1


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (None, "nothing says which"),
        (b'model_checkpoint_path: "m-7"', "names 'm-7', which is not there"),
        ('model_checkpoint_path: "m-7"'.encode("utf-16"), "cannot be read"),
    ],
)
def test_without_a_usable_state_file_only_a_lone_checkpoint_is_taken(run, out, state, cause):
    if state:
        (run / "checkpoint").write_bytes(state)
    with pytest.raises(bw.BinweightsError, match=f"{cause}.*--step.*模型-5, 模型-10, 模型-100"):
        read(run)
    for path in run.glob("模型-10*"):
        path.unlink()
    notes = bw.convert(run, out).notes
    assert bw.load(out)["w"] == 5
    assert any(cause in note for note in notes) == bool(state)


def test_step(run, out, cli):
    (run / "checkpoint").write_text('model_checkpoint_path: "模型-100"')
    for name in ("", "checkpoint", "模型", "模型-5", "模型-5.index"):
        assert read(run / name, step=5)["w"] == 5
    assert cli("convert", run, out, "--step", 10).status == 0
    assert bw.load(out)["w"] == 10
    assert "'模型-100', the latest of 3" in bw.convert(run, out).notes[0]
    assert "Steps kept: 5, 10, 100" in cli("inspect", run).out
    for path, step, cause in [
        (run, 0, "no checkpoint of step 0. There is 模型-5"),
        (run / "模型-10", 5, "not that of step 5"),
        (run, "5", "whole number"),
        (out, 5, "--step chooses among"),
    ]:
        with pytest.raises(bw.BinweightsError, match=cause):
            read(path, step=step)
