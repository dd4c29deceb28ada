"""Sending weights back to TensorFlow, and keeping a folder of checkpoints as Saver does."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import binweights as bw
from consumers import contents, read_tensorflow
from support import assert_same, need, numpy_dtype, random_array


@pytest.fixture
def tf():
    return need("tensorflow")


def save(prefix, step, **options):
    return bw.save({"w": np.float32(step)}, prefix, to="tensorflow", save_step=step, **options)


def files_of(*names):
    return {f"{name}.{part}" for name in names for part in ("index", "data-00000-of-00001")}


def listed(tf, folder):
    paths = tf.train.get_checkpoint_state(str(folder)).all_model_checkpoint_paths
    return [os.path.relpath(path, folder) for path in paths]


def test_training_goes_on_from_weights_that_passed_through_a_bin(tmp_path, rng, tf):
    v1 = tf.compat.v1
    x = random_array(rng, (32, 3))
    y = x @ random_array(rng, (3, 1)) + 0.5
    with tf.Graph().as_default():
        w, b = v1.get_variable("w", (3, 1)), v1.get_variable("b", ())
        loss = tf.reduce_mean((tf.matmul(x, w) + b - y) ** 2)
        train = v1.train.AdamOptimizer(0.05).minimize(loss, v1.train.get_or_create_global_step())
        variables = {variable.name: variable for variable in v1.global_variables()}
        saver = v1.train.Saver()

        def trained(session):
            for _ in range(20):
                session.run(train)
            return {name: np.asarray(value) for name, value in session.run(variables).items()}

        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            trained(session)
            saver.save(session, str(tmp_path / "first" / "model"))
            uninterrupted = trained(session)
        bw.convert(tmp_path / "first", tmp_path / "model.bin", keep_training_state=True)
        back = tmp_path / "back"
        options = {"to": "tensorflow", "save_step": 20, "keep_training_state": True}
        bw.convert(tmp_path / "model.bin", back / "model", **options)
        moved = back.rename(tmp_path / "moved")
        with v1.Session() as session:
            saver.restore(session, tf.train.latest_checkpoint(str(moved)))
            assert_same(trained(session), uninterrupted)
    assert uninterrupted["global_step:0"] == 40


def test_narrow_dtypes_restore(tmp_path, rng, tf):
    floats = ["e4m3fn", "e5m2", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz"]
    dtypes = [*(f"float8_{f}" for f in floats), "float4_e2m1fn", "int4", "uint4", "int2", "uint2"]
    tensors = {dtype: rng.integers(-7, 7, 9).astype(numpy_dtype(dtype)) for dtype in dtypes}
    bw.save(tensors, tmp_path / "model", to="tensorflow")
    found = tf.raw_ops.RestoreV2(
        prefix=str(tmp_path / "model"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        dtypes=list(map(tf.as_dtype, tensors)),
    )
    assert_same(dict(zip(tensors, map(np.asarray, found), strict=True)), tensors)


@pytest.mark.parametrize("keep", [None, 0, 1, 2])
def test_the_folder_ends_as_savers_does(tmp_path, tf, keep):
    steps = [0, 5, 10, 5, 200]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.get_variable("w", ()).initializer)
        saver = tf.compat.v1.train.Saver(max_to_keep=keep or 99, save_relative_paths=True)
        for step in steps:
            saver.save(session, str(tmp_path / "theirs" / '模 "m"'), step, write_meta_graph=False)
            save(tmp_path / "ours" / '模 "m"', step, keep=keep)
    ours, theirs = contents(tmp_path / "ours"), contents(tmp_path / "theirs")
    assert sorted(ours) == sorted(theirs)
    assert ours["checkpoint"] == theirs["checkpoint"]
    assert read_tensorflow(tmp_path / "ours") == {"w": 200}


def test_a_plain_conversion_leaves_the_state_file_alone(tmp_path):
    save(tmp_path / "model", 1)
    before = contents(tmp_path)
    bw.convert(tmp_path, tmp_path / "edited", to="tensorflow")
    after = contents(tmp_path)
    assert set(after) - set(before) == files_of("edited")
    assert before.items() <= after.items()


def test_keep_deletes_only_listed_files_of_its_own_prefix(tmp_path, tf):
    run, elsewhere = tmp_path / "run", tmp_path / "elsewhere"
    for prefix in (run / "model-1", run / "model-2", run / "model-best", elsewhere / "model-2"):
        bw.save({"w": np.ones(1)}, prefix, to="tensorflow")
    for name in ("model-1.meta", "model-1.index.bak", "model-1.txt", "model-10.meta"):
        (run / name).touch()
    names = [str(run / "model-1"), "../elsewhere/model-2", str(elsewhere / "model-2"), "model-best"]
    (run / "checkpoint").write_text("".join(f'all_model_checkpoint_paths: "{n}"\n' for n in names))
    assert "Deleted the old checkpoint model-1." in str(save(run / "model", 3, keep=1))
    others = {"checkpoint", "model-1.index.bak", "model-1.txt", "model-10.meta"}
    assert set(os.listdir(run)) == files_of("model-2", "model-best", "model-3") | others
    assert set(os.listdir(elsewhere)) == files_of("model-2")
    assert listed(tf, run) == ["../elsewhere/model-2"] * 2 + ["model-best", "model-3"]


def test_keep_spares_the_input_and_deletes_nothing_after_a_failure(tmp_path, tf):
    for step in (1, 2):
        save(tmp_path / "model", step * 100_000)
    before = contents(tmp_path)
    options = {"to": "tensorflow", "save_step": 3, "keep": 1}
    with pytest.raises(bw.CastError):
        bw.convert(tmp_path, tmp_path / "model", dtype="float16", **options)
    assert contents(tmp_path) == before
    assert "it is the input" in str(bw.convert(tmp_path, tmp_path / "model", **options))
    assert set(os.listdir(tmp_path)) == {"checkpoint", *files_of("model-200000", "model-3")}
    assert listed(tf, tmp_path) == ["model-200000", "model-3"]


def test_a_checkpoint_manager_takes_over_again(tmp_path, tf):
    def manager():
        checkpoint = tf.train.Checkpoint(w=tf.Variable(1.0))
        return tf.train.CheckpointManager(checkpoint, str(tmp_path), max_to_keep=5)

    manager().save(1)
    manager().save(2)
    save(tmp_path / "ckpt", 3, keep=2)
    assert manager().checkpoints == [str(tmp_path / "ckpt-2"), str(tmp_path / "ckpt-3")]


def test_simultaneous_saves_are_all_listed(tmp_path, tf):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda step: save(tmp_path / "new" / "model", step), range(16)))
    assert sorted(listed(tf, tmp_path / "new")) == sorted(f"model-{step}" for step in range(16))


def test_a_state_file_edited_on_windows_is_continued(tmp_path, tf):
    save(tmp_path / "model", 1)
    state = tmp_path / "checkpoint"
    state.write_bytes(b"\xef\xbb\xbf" + state.read_bytes().replace(b"\n", b"\r\n"))
    save(tmp_path / "model", 2)
    assert listed(tf, tmp_path) == ["model-1", "model-2"]


def test_a_foreign_file_called_checkpoint_is_not_replaced(tmp_path):
    (tmp_path / "checkpoint").write_text("my notes")
    with pytest.raises(bw.BinweightsError, match="checkpoint"):
        save(tmp_path / "model", 1)
    assert contents(tmp_path) == {"checkpoint": b"my notes"}


@pytest.mark.parametrize("dst", ["", "new/", "model.index"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_the_destination_must_be_a_prefix(tmp_path, dst, dry_run):
    with pytest.raises(bw.OutputError, match="prefix"):
        save(f"{tmp_path}/{dst}", 1, dry_run=dry_run)
    assert os.listdir(tmp_path) == []
