"""TFRecord files, against TensorFlow's reader, writer and messages."""

import gzip
import hashlib
import json
import zlib

import numpy as np
import pytest

import binweights as bw
from binweights import records
from support import assert_same, code_blocks, corpus, flip_bit, need, random_array

COMPRESSIONS = [None, "GZIP", "ZLIB"]


@pytest.fixture
def tf():
    return need("tensorflow")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.tfrecords"


def write_with_tensorflow(path, payloads, compression=None):
    with need("tensorflow").io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def fill(feature, values):
    if isinstance(values, list):
        feature.bytes_list.value.extend(values)
    else:
        kind = feature.float_list if values.dtype.kind == "f" else feature.int64_list
        kind.SetInParent()
        kind.value.extend(values.tolist())


def message_of(tf, example):
    message = tf.train.SequenceExample()
    message.context.SetInParent()
    for name, values in example.items():
        if isinstance(values, records.Sequence):
            for step in values:
                fill(message.feature_lists.feature_list[name].feature.add(), step)
        else:
            fill(message.context.feature[name], values)
    return message


def random_example(rng):
    example = {
        "bytes": [rng.bytes(rng.choice([0, 5, 200, 70_000])) for _ in range(rng.integers(1, 3))],
        "floats": random_array(rng, rng.choice([0, 1, 40])),
        "整数": random_array(rng, rng.choice([0, 1, 40]), "int64") >> rng.integers(64),
    }
    if rng.random() < 0.3:
        example["steps"] = records.Sequence(random_array(rng, n) for n in (2, 0, 3))
    return example


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_tensorflow_parses_what_we_write(tf, rng, path, compression):
    examples = [random_example(rng) for _ in range(100)]
    assert records.write(path, iter(examples), compression) == 100
    payloads = tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator()
    found = [tf.train.SequenceExample.FromString(payload) for payload in payloads]
    assert found == [message_of(tf, example) for example in examples]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_we_parse_what_tensorflow_writes(tf, rng, path, compression):
    messages = [message_of(tf, random_example(rng)) for _ in range(100)]
    payloads = [message.SerializeToString() for message in messages]
    write_with_tensorflow(path, payloads, compression)
    path.write_bytes(path.read_bytes() * 2)  # As `cat` joins shards.
    assert list(records.read_raw(path)) == payloads * 2
    assert [message_of(tf, example) for example in records.read(path)] == messages * 2


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("é", [b"\xc3\xa9"]),
        (bytearray(b"a\0"), [b"a\0"]),
        ([[b"a\0"], ["b"]], [b"a\0", b"b"]),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
        (True, [1]),
        (np.bool_(True), [1]),
        (np.uint8(200), [200]),
        (-(2**63), [-(2**63)]),
        (np.arange(4, dtype=">i2").reshape(2, 2).T, [0, 2, 1, 3]),
        (np.arange(6)[::2], [0, 2, 4]),
        (np.array(5), [5]),
        (range(2), [0, 1]),
        ([1, 2.5], [1.0, 2.5]),
        (0.1, [0.1]),
        (np.float16([1.5, np.inf]), [1.5, np.inf]),
    ],
)
def test_values_take_the_kind_that_tensorflows_parser_expects(tf, path, value, expected):
    records.write(path, [{"x": value}])
    dtype = {bytes: tf.string, int: tf.int64, float: tf.float32}[type(expected[0])]
    (payload,) = tf.data.TFRecordDataset(str(path))
    parsed = tf.io.parse_single_example(
        payload, {"x": tf.io.FixedLenFeature([len(expected)], dtype)}
    )
    assert parsed["x"].numpy().tolist() == tf.constant(expected, dtype).numpy().tolist()


@pytest.mark.parametrize(
    "value",
    [
        2**63,
        2**70,
        1e39,
        [1e39],
        [16777217, 0.5],
        [-1, 2**63],
        [b"a", 1],
        None,
        1j,
        "\ud800",
        {},
        np.ma.masked_less([1, 2], 2),
    ],
    ids=ascii,
)
def test_a_value_that_would_change_is_refused_and_the_old_file_stays(path, value):
    path.write_bytes(b"old")
    with pytest.raises(bw.CastError, match="record 1: feature 'x'"):
        records.write(path, [{"x": 1}, {"x": value}])
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "examples", [{"x": 1}, [b"payload"], [{1: 2}], [{"\ud800": 1}], 5], ids=ascii
)
def test_examples_must_be_dicts_with_text_keys(path, examples):
    with pytest.raises(bw.OptionError, match=r"data\.tfrecords"):
        records.write(path, examples)


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_a_file_of_many_pieces_is_whole(tf, rng, path, compression):
    images = [rng.bytes(rng.integers(900_000, 1_100_000)) for _ in range(30)]
    records.write(path, ({"x": image} for image in images), compression)
    payloads = tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator()
    found = [
        tf.train.Example.FromString(p).features.feature["x"].bytes_list.value[0] for p in payloads
    ]
    same = found == images
    assert same


def field(number, *parts):
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


def test_every_legal_encoding_reads_as_protobuf_reads_it(tf, path):
    def entry(name, *feature):
        return field(1, field(2, *feature), field(1, name))  # The value first.

    one = np.float32(1).tobytes()
    payload = field(
        1,
        entry(
            b"runs", field(3, field(1, b"\1\2"), b"\x08\3", field(1, b"\4")), field(3, b"\x08\5")
        ),
        entry(b"unpacked", field(2, b"\x0d" + one, field(1, one * 2))),
        entry(b"twice", field(3, b"\x08\1")),
        entry(b"changed", field(3, b"\x08\1"), field(1, field(1, b"text"))),
    ) + field(1, entry(b"twice", field(3, b"\x08\2")))
    (example,) = records.read(write_with_tensorflow(path, [payload]))
    assert message_of(tf, example) == tf.train.SequenceExample.FromString(payload)
    (batch,) = records.batches(path, {"runs": ("int64", (5,)), "twice": ("int64", ())})
    assert_same(batch, {"runs": np.int64([[1, 2, 3, 4, 5]]), "twice": np.int64([2])})


def test_a_plain_file_that_starts_like_gzip_is_plain(path):
    write_with_tensorflow(path, [bytes(559_903)])
    assert path.read_bytes().startswith(b"\x1f\x8b\x08\0")
    assert [len(payload) for payload in records.read_raw(path)] == [559_903]


@pytest.fixture
def shards(rng, tmp_path):
    """Eleven files, so that their order as text is not their natural order."""
    data = {
        "img_raw": random_array(rng, (110, 4, 4, 3), "uint8"),
        "raw_floats": random_array(rng, (110, 2)),
        "floats": random_array(rng, (110, 3, 3)),
        "label": np.arange(110),
    }
    rows = [
        {name: v[i].tobytes() if "raw" in name else v[i] for name, v in data.items()}
        for i in range(110)
    ]
    for k in range(11):
        records.write(tmp_path / f"part{k}", rows[10 * k : 10 * k + 10], COMPRESSIONS[k % 3])
    return tmp_path / "part*", {name: (v.dtype, v.shape[1:]) for name, v in data.items()}, data


def joined(batches):
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def test_batches_make_one_pass_in_order_and_keep_the_short_one(shards):
    pattern, features, data = shards
    batches = list(records.batches(pattern, features, batch_size=30))
    assert [len(batch["label"]) for batch in batches] == [30, 30, 30, 20]
    assert_same(joined(batches), data)
    assert len(list(records.batches(pattern, features, batch_size=30, drop_remainder=True))) == 3


@pytest.mark.parametrize("size", [2, 25, 2000])
def test_shuffling_is_seeded_and_yields_each_record_once(shards, size):
    pattern, features, data = shards
    first, again, other = (
        joined(list(records.batches(pattern, features, 16, size, seed))) for seed in (0, 0, 1)
    )
    order = first["label"]
    assert sorted(order) == list(range(110)) != list(order) != list(other["label"])
    assert (order < np.arange(110) + size).all()
    assert_same(first, again)
    assert_same(first, {name: values[order] for name, values in data.items()})


def test_batches_cast_numbers_and_keep_bytes(path):
    records.write(path, [{"n": [1, 255], "f": 0.1, "s": b"a\0"}])
    (batch,) = records.batches(path, {"n": ("uint8", 2), "f": ("float16", ()), "s": ("bytes", ())})
    assert batch.pop("s").tolist() == [b"a\0"]
    assert_same(batch, {"n": np.uint8([[1, 255]]), "f": np.float16([0.1])})


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"y": 1}, "is missing"),
        ({"x": [1, 2, 3]}, "has 3 values, not 2"),
        ({"x": b"abc"}, "has 3 bytes, not 2"),
        ({"x": [1, 256]}, "has a value that uint8 cannot hold"),
        ({"x": [1, 0.5]}, "has a value that uint8 cannot hold"),
        ({"x": records.Sequence([1, 2])}, "is a sequence"),
    ],
)
def test_a_feature_that_does_not_fit_names_its_record_even_when_shuffled(path, bad, cause):
    records.write(path, [{"x": b"ab"}] * 7 + [bad] + [{"x": b"ab"}] * 7)
    with pytest.raises(
        bw.SourceError, match=rf"data\.tfrecords: record 7 \(at byte 217\).*'x' {cause}"
    ):
        list(records.batches(path, {"x": ("uint8", (2,))}, shuffle_buffer=5))


@pytest.mark.parametrize(
    "arguments",
    [
        ({},),
        ({"x": "int64"},),
        ({"x": ("text", ())},),
        ({"x": (">i4", ())},),
        ({"x": ("int64", (-1,))},),
        ({"x": ("int64", ())}, 0),
    ],
)
def test_bad_arguments_are_refused_at_the_call(path, arguments):
    records.write(path, [{"x": 1}])
    with pytest.raises(bw.OptionError):
        records.batches(path, *arguments)
    with pytest.raises(bw.SourceError, match="no such file"):
        records.read(path.parent / "absent*")


def test_any_cut_or_flipped_bit_names_the_file_record_and_offset(path):
    good = write_with_tensorflow(path, [b"abcd"] * 3).read_bytes()
    for offset in range(60):
        where = rf"data\.tfrecords: record {offset // 20} \(at byte {offset // 20 * 20}"
        path.write_bytes(good)
        flip_bit(path, offset, offset % 8)
        with pytest.raises(bw.SourceError, match=where):
            list(records.read_raw(path))
        path.write_bytes(good[:offset])
        if offset % 20 == 0:
            assert list(records.read_raw(path)) == [b"abcd"] * (offset // 20)
        else:
            with pytest.raises(bw.SourceError, match=f"{where}.*cut off"):
                list(records.read_raw(path))


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_file_cut_anywhere_or_with_a_wrong_trailer_is_refused(path, compress):
    good = compress(write_with_tensorflow(path, [b"abcd"] * 3).read_bytes())
    for data in [
        *(good[:size] for size in range(1, len(good))),
        good[:-1] + b"\xff",
        good + b"junk",
    ]:
        path.write_bytes(data)
        with pytest.raises(bw.SourceError, match=r"data\.tfrecords: record \d"):
            list(records.read_raw(path))


def digest(chunks):
    return hashlib.sha256(b"".join(chunks)).hexdigest()


@pytest.mark.parametrize(
    "case",
    [
        "example-images",
        "example-pose-jpeg",
        "example-raw-bytes",
        "gzip-sequence",
        "gzip-taxi",
        "not-example-elwc",
    ],
)
def test_public_files_match_tensorflows_reading(cli, case):
    folder = corpus() / "tfrecord" / case
    expected = json.loads((folder / "expected.json").read_text())
    path = folder / expected["open"]
    payloads = list(records.read_raw(path))
    assert (len(payloads), digest(payloads)) == (expected["records"], expected["payload_sha256"])
    shown = cli("records", "show", path)
    assert (shown.status, shown.out.split("\n")[0]) == (0, f"{len(payloads):,} records")
    if expected["message"] == "other":
        assert "not a tf.train.Example" in shown.out
        with pytest.raises(bw.SourceError, match=r"record 0 .* not a tf\.train\.Example"):
            next(records.read(path))
        return
    examples = list(records.read(path))
    features = expected["features"] + expected.get("feature_lists", [])
    assert set().union(*examples) == {feature["name"] for feature in features}
    for feature in features:
        found = [example.get(feature["name"], []) for example in examples]
        steps = [
            s
            for value in found
            for s in (value if isinstance(value, records.Sequence) else [value])
        ]
        values = [v if isinstance(v, bytes) else v.tobytes() for step in steps for v in step]
        assert (len(values), digest(values)) == (feature["count"], feature["sha256"])
        assert feature["name"] in shown.out


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec(code_blocks("docs/records.md", "python")[0], scope)
    assert scope["batch"]["img_raw"].shape == (10, 28, 28, 3)


def test_raw_bytes_are_bools_only_if_they_are_0_or_1(tmp_path):
    records.write(tmp_path / "r", [{"mask": b"\0\1"}, {"mask": b"\0\xff"}])
    found = records.batches(tmp_path / "r", {"mask": ("bool", (2,))}, batch_size=1)
    assert next(found)["mask"].tolist() == [[False, True]]
    with pytest.raises(bw.SourceError, match=r"record 1 .* bool cannot hold"):
        next(found)
