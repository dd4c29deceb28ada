"""One zlib stream on one thread and on several, against zlib."""

import threading
import zlib
from contextlib import closing

import numpy as np
import pytest

import binweights as bw
from binweights.files import Inputs
from binweights.sources import inflate, inflate_ahead


@pytest.fixture
def inflated(tmp_path, monkeypatch):
    monkeypatch.setattr(inflate, "LONG_BYTES", 0)
    monkeypatch.setattr(inflate_ahead, "SEGMENT_BYTES", 400_003)

    def run(data, threads, bare=False):
        (tmp_path / "stream").write_bytes(b"abc" + data + b"defgh")
        with closing(Inputs()) as inputs:
            file = inputs.open(tmp_path / "stream")
            return b"".join(inflate.inflate(file, 3, len(data), "it", threads, bare=bare))

    return run


def weights(rng, count=1_000_000):
    return rng.standard_normal(count, np.float32).tobytes()


CONTENTS = {
    "weights": weights,
    "pruned": lambda rng: (rng.random(1 << 21, np.float32) * (rng.random(1 << 21) < 0.2)).tobytes(),
    "noise": lambda rng: rng.bytes(2_000_000),
    "mixed": lambda rng: b"".join(weights(rng, 250_000) + bytes(3_000_000) for _ in range(3)),
    "nested": lambda rng: zlib.compress(weights(rng, 600_000), 1),  # Stored, with true headers.
    "zeros": lambda rng: bytes(20_000_000),
    "repeats": lambda rng: b"".join(rng.bytes(900) * 3 for _ in range(1500)),
    "nothing": lambda rng: b"",
}


@pytest.mark.parametrize("strategy", [zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY])
@pytest.mark.parametrize("kind", CONTENTS)
def test_any_content_comes_back_and_its_checksum_is_verified(inflated, rng, kind, strategy):
    content = CONTENTS[kind](rng)
    stream = zlib.compressobj(0 if kind == "nested" else 2, strategy=strategy)
    data = stream.compress(content) + stream.flush()
    for threads in (1, 3):
        assert zlib.crc32(inflated(data, threads)) == zlib.crc32(content)
        assert zlib.crc32(inflated(data[2:-4], threads, bare=True)) == zlib.crc32(content)
        with pytest.raises(bw.BinweightsError, match="checksum"):
            inflated(data[:-1] + bytes([data[-1] ^ 1]), threads)


@pytest.mark.parametrize("size", [17_000, 40_000, 200_000, (1 << 20) + 100])
def test_output_that_remains_after_the_last_input_is_taken(inflated, size):
    data = zlib.compress(bytes(size))
    assert inflated(data, 1) == inflated(data[2:-4], 1, bare=True) == bytes(size)


def test_other_threads_do_most_of_the_work_on_weights(inflated, rng, monkeypatch):
    in_order = []

    class Counted(inflate.Inflater):
        def until(self, end):
            if threading.current_thread() is threading.main_thread():
                in_order.append(end - self.position)
            return super().until(end)

    monkeypatch.setattr(inflate_ahead, "Inflater", Counted)
    data = zlib.compress(weights(rng))
    inflated(data, 2)
    assert 0 < sum(in_order) < len(data) / 3


@pytest.mark.parametrize("past_the_segment", range(-1, 7))
def test_the_checksum_may_straddle_two_segments(inflated, rng, monkeypatch, past_the_segment):
    data = zlib.compress(content := weights(rng, 1000))
    monkeypatch.setattr(inflate_ahead, "SEGMENT_BYTES", len(data) - 2 - past_the_segment)
    assert inflated(data, 2) == inflated(data + bytes(7), 2) == content


@pytest.mark.parametrize("threads", [1, 3])
def test_damage_anywhere_is_found(inflated, rng, threads):
    data = zlib.compress(weights(rng, 500_000), 1)
    for place in (0, 1, *rng.integers(2, len(data) - 5, 12), len(data) - 4, len(data) - 1):
        flipped = data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]
        for damaged in (flipped, data[:place]):
            with pytest.raises(bw.BinweightsError, match="stream: "):
                inflated(damaged, threads)
