"""TFRecord files, beside a tuned tf.data pipeline and TensorFlow's writer."""

import time
from functools import partial
from pathlib import Path

from harness import Row, flush

SMALL, LARGE = ((28, 28, 1), 60_000), ((224, 224, 3), 3000)
BATCH = 30


def examples(shape: tuple[int, ...], count: int) -> list[dict]:
    import numpy as np

    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, shape, np.uint8).tobytes() for _ in range(min(count, 300))]
    return [{"img_raw": images[i % len(images)], "label": i % 1000} for i in range(count)]


def write_with_tensorflow(items: list[dict], dst: str) -> None:
    import tensorflow as tf

    example = tf.train.Example()  # Reusing one message is faster than building each anew.
    image = example.features.feature["img_raw"].bytes_list.value
    label = example.features.feature["label"].int64_list.value
    image.append(b"")
    label.append(0)
    with tf.io.TFRecordWriter(dst) as writer:
        for item in items:
            if len(item["img_raw"]) > 10_000:  # A reused message never frees its old strings.
                example = tf.train.Example()
                example.features.feature["img_raw"].bytes_list.value.append(item["img_raw"])
                example.features.feature["label"].int64_list.value.append(item["label"])
            else:
                image[0], label[0] = item["img_raw"], item["label"]
            writer.write(example.SerializeToString())
    with open(dst, "ab") as file:
        flush(file)


def write_with_binweights(items: list[dict], dst: str) -> None:
    from binweights import records

    records.write(dst, items)


def timed_write(write, shape, count, src: str, dst: str) -> float:
    items = examples(shape, 10 if "-tiny" in src else count)
    started = time.perf_counter()
    write(items, dst)
    return time.perf_counter() - started


def small_records(path: Path, tiny: bool) -> None:
    write_with_tensorflow(examples(SMALL[0], 100 if tiny else SMALL[1]), str(path))


def large_records(path: Path, tiny: bool) -> None:
    write_with_tensorflow(examples(LARGE[0], 100 if tiny else LARGE[1]), str(path))


def read_with_binweights(shape, src: str, dst: str) -> None:
    from binweights import records

    features = {"img_raw": ("uint8", shape), "label": ("int64", ())}
    for _ in records.batches(src, features, BATCH):
        pass


def read_with_tensorflow(shape, group: int, src: str, dst: str) -> None:
    """Parses `group` batches at a time, in parallel, and prefetches."""
    import tensorflow as tf

    features = {
        "img_raw": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(payloads):
        parsed = tf.io.parse_example(payloads, features)
        images = tf.reshape(tf.io.decode_raw(parsed["img_raw"], tf.uint8), (-1, *shape))
        return images, parsed["label"]

    data = tf.data.TFRecordDataset(src).batch(BATCH * group)
    for images, labels in data.map(parse, tf.data.AUTOTUNE).prefetch(2).as_numpy_iterator():
        for start in range(0, len(labels), BATCH):
            _ = images[start : start + BATCH], labels[start : start + BATCH]


def rows(name: str, title: str, make, shape, count, read_target, write_target) -> list[Row]:
    readers = {
        "tf.data": partial(read_with_tensorflow, shape, 1),
        "tf.data, grouped": partial(read_with_tensorflow, shape, 32 if count > 10_000 else 4),
    }
    ours, theirs = (
        partial(timed_write, write, shape, count)
        for write in (write_with_binweights, write_with_tensorflow)
    )
    reader = partial(read_with_binweights, shape)
    return [
        Row(
            f"records-read-{name}",
            f"Batches of {title}",
            "call",
            make,
            reader,
            readers,
            read_target,
        ),
        Row(
            f"records-write-{name}",
            f"Writing {title}",
            "call",
            make,
            ours,
            {"TensorFlow": theirs},
            write_target,
        ),
    ]


ROWS = [
    *rows("small", "60,000 records of 28 x 28", small_records, *SMALL, 4, 2),
    *rows("large", "3,000 records of 224 x 224 x 3", large_records, *LARGE, 2, 1),
]
