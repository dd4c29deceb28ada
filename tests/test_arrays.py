"""save, load and open, with arrays in memory."""

import weakref

import numpy as np
import pytest

import binweights as bw
from binweights import records
from support import (
    assert_same,
    flip_bit,
    need,
    numpy_dtype,
    random_array,
    read_by_manifest,
    write_h5,
)


def test_any_numpy_layout_is_flattened_row_major(rng, out):
    base = random_array(rng, (6, 6, 6))
    records = np.zeros(9, [("pad", "u1"), ("value", "f8")])
    records["value"] = rng.random(9)
    tensors = {
        "fortran": np.asfortranarray(base),
        "stepped": base[::2, 1:, ::-3],
        "broadcast": np.broadcast_to(base[0, :, :1], (4, 6, 5)),
        "windows": np.lib.stride_tricks.sliding_window_view(base[0, 0], 3),
        "big-endian": base.astype(">f4").T,
        "big-endian complex": random_array(rng, (5,), "complex64").astype(">c8"),
        "unaligned": records["value"],
        "bfloat16": base.astype(numpy_dtype("bfloat16")).T,
        "list": [[1, 2], [3, 4]],
        "number": 1.5,
    }
    report = bw.save(tensors, out)
    assert_same(read_by_manifest(out), tensors)
    assert [tensor.name for tensor in report.tensors] == list(bw.load(out)) == list(tensors)


def test_a_generator_may_reuse_its_buffer(out):
    def layers():
        buffer = np.empty(5)
        for k in range(11):
            buffer[:] = k
            yield f"layer{k}", buffer

    bw.save(layers(), out, dtype="float16", exclude="layer3")
    expected = {f"layer{k}": np.full(5, k, "f2") for k in range(11) if k != 3}
    assert_same(read_by_manifest(out), expected)


def test_a_generators_arrays_are_dropped_one_by_one(out):
    made = []

    def make():
        assert all(earlier() is None for earlier in made)
        array = np.ones(10)
        made.append(weakref.ref(array))
        return array

    bw.save(((str(k), make()) for k in range(4)), out)
    assert len(bw.load(out)) == 4


def test_a_generators_own_error_passes_through_and_writes_nothing(out):
    def failing():
        yield "a", np.ones(3)
        raise OSError("mine")

    with pytest.raises(OSError, match="mine"):
        bw.save(failing(), out)
    assert not list(out.parent.iterdir())


def test_dlpack_and_torch_tensors(rng, out):
    torch = need("torch")
    values = random_array(rng, (4, 4))

    class OnlyDlpack:
        __dlpack__ = values.T.__dlpack__
        __dlpack_device__ = values.T.__dlpack_device__

    tensor = torch.from_numpy(values)
    bw.save({"d": OnlyDlpack(), "p": torch.nn.Parameter(tensor).T, "b": tensor.bfloat16().T}, out)
    expected = {"d": values.T, "p": values.T, "b": values.T.astype(numpy_dtype("bfloat16"))}
    assert_same(read_by_manifest(out), expected)


def test_tensorflow_variables_and_tensors(rng, out):
    tf = need("tensorflow")
    tensors = {"fc/w": random_array(rng, (3, 3)), "h": random_array(rng, (2,), "bfloat16")}
    tensors["step"] = np.int64(7)
    bw.save([tf.Variable(values, name=name) for name, values in tensors.items()], out)
    assert_same(read_by_manifest(out), tensors)
    bw.save({name: tf.constant(values) for name, values in tensors.items()}, out)
    assert_same(read_by_manifest(out), tensors)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({}, "no tensor to write"),
        ({"t": np.array(["text"])}, "'t' has dtype"),
        ({"t": None}, "'t' has dtype object"),
        ({"t": [[1], [2, 3]]}, "'t' is not an array"),
        ({"t": np.ma.masked_less([1, 2], 2)}, "masked"),
        ({3: np.ones(1)}, "the name 3"),
        ({"": np.ones(1)}, "is empty"),
        ({"a\0b": np.ones(1)}, "NUL"),
        ({"a\ud800": np.ones(1)}, "UTF-8"),
        ({"é" * 2049: np.ones(1)}, "longer than 4096"),
        ([("a", np.ones(1)), ("a", np.ones(1))], "'a' is used twice"),
        ([np.ones(2)], "a string and an array"),
        (np.ones(2), "cannot take weights"),
    ],
)
def test_what_is_not_named_numbers_is_refused(out, tensors, message):
    with pytest.raises(bw.BinweightsError, match=message):
        bw.save(tensors, out)
    assert not list(out.parent.iterdir())


def test_common_slips_get_the_way_out(out):
    arrays = {"conv/kernel": np.ones(2)}
    with pytest.raises(bw.OptionError, match=r"Did you mean 'conv/\*'"):
        bw.save(arrays, out, include="conv")
    with pytest.raises(bw.OptionError, match="binweights embed"):
        bw.save(arrays, out.with_suffix(".c"))
    with pytest.raises(bw.SourceError, match=r"Give its \.state_dict"):
        bw.save(need("torch").nn.Sequential(need("torch").nn.Linear(2, 2)), out)


def test_an_open_bin_keeps_the_roles_that_it_was_opened_with(out, tmp_path):
    arrays = {"w": np.ones((2, 2), "f4")}
    bw.save(arrays, out, role={"w": "dense_kernel"})
    with bw.open(out) as weights:
        bw.save(arrays, out, role={"w": "embedding"}, dtype="float16")
        assert bw.save(weights, tmp_path / "again.bin").tensors[0].role == "dense_kernel"
    assert weights.info("w").role == "dense_kernel"


def test_load_gives_aligned_read_only_views_of_the_file(rng, out):
    bw.save({"a": np.int8([1, 2, 3]), "b": random_array(rng, (1,))}, out)
    array = bw.load(out)["b"]
    assert (array.flags.writeable, array.flags.owndata, array.ctypes.data % 64) == (False, False, 0)


def test_open_is_a_lazy_mapping(rng, tmp_path, out):
    tensors = {"fc/kernel": random_array(rng, (4, 4)), "fc/bias": random_array(rng, (4,))}
    with bw.open(write_h5(tmp_path / "m.h5", tensors)) as weights:
        assert_same(weights, tensors)
        assert weights.info("fc/kernel").shape == (4, 4)
        with pytest.raises(KeyError):
            weights["absent"]
        bw.save(weights, out)
    assert_same(read_by_manifest(out), tensors)
    with pytest.raises(bw.BinweightsError, match="closed"):
        weights["fc/bias"]


def test_saving_an_open_file_over_itself_is_refused(rng, out):
    bw.save({"w": random_array(rng, (3,))}, out)
    with bw.open(out) as weights, pytest.raises(bw.OutputError, match="is an input"):
        bw.save(weights, out, dtype="float16")


def test_an_open_file_is_saved_as_its_path_would_be_and_stays_open(rng, tmp_path, out):
    path, direct = tmp_path / "in.bin", tmp_path / "direct.bin"
    tensors = {"fc/kernel": random_array(rng, (64, 64)), "fc/bias": random_array(rng, (64,))}
    role = {"fc/kernel": "dense_kernel", "fc/bias": "bias"}
    bw.save(tensors, path, role=role, quantize="int8", metadata={"note": "kept"})
    bw.convert(path, direct)
    with bw.open(path) as weights:
        bw.save(weights, tmp_path / "torch.safetensors", layout="torch", dtype="float32")
        assert weights.metadata == {"note": "kept"}
        bw.save(weights, out)
        assert np.array_equal(weights["fc/bias"], tensors["fc/bias"])
        with pytest.raises(bw.OptionError, match="--verbatim comes too late"):
            bw.save(weights, out, verbatim=True)
    assert out.read_bytes() == direct.read_bytes()
    assert bw.load(out)["fc/kernel"].scheme == "int8"
    with pytest.raises(bw.BinweightsError, match="closed"):
        bw.save(weights, out)


def test_an_opened_iterator_can_be_saved_and_opened_again(rng, out):
    tensors = {"a": random_array(rng, (3,)), "b": random_array(rng, (2, 2))}
    again = bw.open(bw.open(iter(tensors.items())))
    bw.save(again, out)
    assert_same(read_by_manifest(out), tensors)
    assert_same(again, tensors)


def test_a_line_break_in_a_name_or_path_cannot_forge_a_line(tmp_path):
    forged = "a\nWrote 9 tensors"
    report = bw.save({forged: np.ones(1)}, tmp_path / f"{forged}.bin")
    assert len(str(report).splitlines()) == 1
    with pytest.raises(bw.SourceError) as missing:
        bw.open(tmp_path / forged)
    assert len(str(missing.value).splitlines()) == 1
    with pytest.raises(bw.OptionError) as several:
        bw.convert(report.files[0], tmp_path / "out.bin", include=["x", "y"])
    assert len(str(several.value).splitlines()) == 3


@pytest.mark.parametrize("path", [None, 3, "", "a\0.bin"])
def test_what_is_no_path_is_refused(path):
    for call in (
        lambda: bw.save({"w": np.ones(1)}, path),
        lambda: bw.load(path),
        lambda: records.read(path),
        lambda: records.write(path, []),
    ):
        with pytest.raises(bw.OptionError, match="a path"):
            call()


@pytest.mark.parametrize("option", ["verbatim", "dry_run"])
def test_text_does_not_pass_for_true(out, option):
    with pytest.raises(bw.OptionError, match=f"{option} takes True or False"):
        bw.save({"w": np.ones(1)}, out, **{option: "false"})


def test_ten_thousand_tensors_keep_their_values_progress_and_names_in_errors(rng, out):
    tensors = {f"w{n}": row for n, row in enumerate(random_array(rng, (10_000, 3)))}
    calls = []
    bw.save(tensors, out, progress=lambda *call: calls.append(call))
    assert_same(read_by_manifest(out), tensors)
    assert calls == sorted(calls)
    assert calls[0][0] < calls[-1][0]
    assert {total for _, total in calls} == {120_000}
    flip_bit(out, 64 + 64 * 9000)
    with pytest.raises(bw.SourceError, match="'w9000' fails its checksum"):
        bw.load(out)
    with pytest.raises(bw.CastError, match="'w9999'"):
        bw.save(tensors | {"w9999": np.float32([1e9])}, out, dtype="float16")
