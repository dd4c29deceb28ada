"""More tensors than go into one batch, through the paths that handle them in bulk."""

import json
import re
import weakref

import numpy as np
import pytest

import binweights as bw
from binweights.names import natural_key
from support import assert_same, flip_bit, manifest_of, read_by_manifest

COUNT = 9001


@pytest.fixture
def tensors(rng):
    """A few forms, which differ only in their dtype, byte order, shape or strides."""
    forms = [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[::-1],
        lambda a: a.reshape(2, 8),
        lambda a: a.astype(">f4"),
        lambda a: a.view("i4"),
        lambda a: a[:0],
        lambda a: a[1, 1, ...],
        lambda a: a.view(np.recarray),
    ]
    values = rng.standard_normal((COUNT, 4, 4), np.float32)
    return {f"t{i}": forms[rng.integers(len(forms))](a) for i, a in enumerate(values)}


@pytest.mark.parametrize("streamed", [False, True])
def test_each_array_keeps_its_own_form_and_values(tensors, out, streamed):
    report = bw.save(iter(tensors.items()) if streamed else tensors, out)
    assert [(t.name, t.shape, t.nbytes) for t in report.tensors] == [
        (name, a.shape, a.nbytes) for name, a in tensors.items()
    ]
    assert_same(read_by_manifest(out), tensors)
    assert_same(bw.load(out), tensors)
    with bw.open(out) as weights:
        assert_same(weights, tensors)


def test_a_stream_holds_no_large_array_when_it_asks_for_the_next(out):
    made = []

    def make(size):
        assert all(earlier() is None for earlier in made)
        made.append(weakref.ref(array := np.full(size, size)))
        return array

    sizes = [3, 50_000, 50_000, 3, 3, 50_000, 3]
    bw.save(((f"t{i}", make(size)) for i, size in enumerate(sizes)), out, dtype="int32")
    assert_same(bw.load(out), {f"t{i}": np.full(n, n, "i4") for i, n in enumerate(sizes)})


def test_a_name_that_returns_in_a_later_batch_is_refused(tensors, out):
    with pytest.raises(bw.OptionError, match="'t5' is used twice"):
        bw.save(iter([*tensors.items(), ("t5", np.ones(1))]), out)
    assert not list(out.parent.iterdir())


def test_scales_and_steps_stay_with_their_tensor(rng, out):
    arrays = {
        f"t{i}": np.float32(rng.standard_normal((2, 3)) * 2.0 ** (i % 9)) for i in range(2500)
    }
    bw.save(iter(arrays.items()), out, quantize="fixed16", transpose={"*7": (1, 0)})
    found = bw.load(out, dequantize=True)
    for entry, (name, a) in zip(manifest_of(out)["tensors"], arrays.items(), strict=True):
        assert entry["scales"] == f"scales/{name}"
        assert (entry["steps"][0]["op"] == "transpose") == name.endswith("7")
        expected = a.T if name.endswith("7") else a
        assert np.abs(found[name] - expected).max() <= np.abs(a).max() / 2**14
    assert bw.verify(out, arrays)


def test_damage_is_put_down_to_the_right_tensor(tensors, rng, out):
    bw.save(tensors, out)
    entries = [entry for entry in manifest_of(out)["tensors"] if entry["nbytes"] == 4]
    for entry in (entries[0], entries[len(entries) // 2], entries[-2]):
        for at, cause in ((3, f"'{entry['name']}' fails"), (4, "padding")):
            flip_bit(out, entry["offset"] + at)
            with pytest.raises(bw.SourceError, match=cause):
                bw.load(out)
            with pytest.raises(bw.SourceError, match=cause), bw.open(out) as weights:
                weights[entry["name"]]
            flip_bit(out, entry["offset"] + at)


def test_diff_and_statistics_reach_the_last_batch(tensors, out, cli):
    bw.save(tensors | {"last": np.float32([1, 5])}, out)
    result = bw.diff(out, tensors | {"last": np.float32([1, 2])})
    assert [(t.name, t.largest_error) for t in result.tensors if not t.ok] == [("last", 3)]
    last = json.loads(cli("inspect", out, "--stats", "--json").out)["tensors"][-1]
    assert (last["name"], last["stats"]["mean"]) == ("last", 3)


def test_names_sort_by_folder_and_by_the_value_of_their_numbers(rng):
    def parts(name):
        pieces = re.split("([0-9]+)", name.replace("/", "\1"))
        return "".join(f"{int(p):020}" if i % 2 else p for i, p in enumerate(pieces))

    letters = [*"0123456789//._aé٣", "\U0001f600", "\udc80"]
    names = [
        "".join(letters[i] for i in rng.integers(len(letters), size=n % 9)) for n in range(999)
    ]
    assert sorted(names, key=natural_key) == sorted(names, key=parts)
    assert sorted(["a.b", "a10", "a/z", "a9"], key=natural_key) == ["a/z", "a.b", "a9", "a10"]


def test_an_iterator_that_has_ended_is_not_asked_again(out):
    class Epochs:
        """Starts over once it has ended, as data loaders do."""

        step = -1

        def __iter__(self):
            return self

        def __next__(self):
            self.step = (self.step + 1) % 3
            if self.step == 2:
                raise StopIteration
            return f"t{self.step}", np.zeros(2)

    assert [tensor.name for tensor in bw.save(Epochs(), out).tensors] == ["t0", "t1"]


def test_rows_of_a_report_hash_as_equal_tuples_do(out):
    (row,) = bw.save({"a": np.zeros(2)}, out).tensors
    assert hash(row) == hash(tuple(row))
