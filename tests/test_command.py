"""The command line: its summary, its options, and its answer to bad input."""

import os
import pty
import shutil
import subprocess
import sys

import numpy as np
import pytest

import binweights as bw
from support import (
    ROOT,
    assert_same,
    flip_bit,
    manifest_of,
    random_array,
    read_by_manifest,
    run_command,
    write_checkpoint,
    write_h5,
)


@pytest.fixture
def tensors(rng):
    shapes = {"conv/kernel": (3, 3, 3, 3), "fc/kernel": (5, 5), "fc/bias": (5,)}
    return {name: random_array(rng, shape) for name, shape in shapes.items()}


@pytest.fixture
def model(tmp_path, tensors):
    return write_h5(tmp_path / "model.h5", tensors)


def test_options_select_transpose_cast_and_are_recorded(cli, model, tensors, out):
    options = "--dtype float16 --transpose conv*=3,2,0,1 --transpose fc/k*=1,0 --exclude */bias"
    result = cli("convert", model, out, *options.split(), "--metadata", "url=a=b", "--align", 256)
    assert (result.status, result.err) == (0, "")
    assert "Wrote 2 tensors (212 B)" in result.out
    assert "excluded (1)" in result.out
    expected = {
        "conv/kernel": tensors["conv/kernel"].transpose(3, 2, 0, 1).astype("f2"),
        "fc/kernel": tensors["fc/kernel"].T.astype("f2"),
    }
    assert_same(read_by_manifest(out), expected)
    manifest = manifest_of(out)
    assert manifest["metadata"] == {"url": "a=b"}
    assert manifest["skipped"] == [{"source_name": "fc/bias", "reason": "excluded"}]
    assert [tensor["offset"] for tensor in manifest["tensors"]] == [256, 512]
    assert [step["op"] for step in manifest["tensors"][0]["steps"]] == ["transpose", "cast"]


def test_the_output_does_not_depend_on_where_the_files_are(model, tmp_path, out):
    (tmp_path / "far").mkdir()
    bw.convert(model, out)
    bw.convert(shutil.copy(model, tmp_path / "far/other.h5"), tmp_path / "far/out.bin")
    for name in ("out.bin", "out.manifest.json"):
        assert (tmp_path / name).read_bytes() == (tmp_path / "far" / name).read_bytes()


def test_values_flushed_to_zero_are_counted(cli, tmp_path, out):
    path = write_h5(tmp_path / "m.h5", {"w": np.float32([1e-9, 0, 1, -1e-10])})
    assert "2 values in 1 tensor" in cli("convert", path, out, "--dtype", "float16").out


def assert_refused(cli, words, out, *phrases):
    """One message, status 2, and the old destination as it was."""
    bw.save({"old": np.ones(2)}, out)
    before = {path: path.read_bytes() for path in out.parent.iterdir() if path.is_file()}
    result = cli("convert", *words)
    assert (result.status, result.out, result.err.count("binweights: ")) == (2, "", 1)
    for phrase in phrases:
        assert phrase in result.err
    assert {path: path.read_bytes() for path in out.parent.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--dtype flaot16", "Did you mean 'float16'?"),
        ("--dtype int8", "--quantize"),
        ("--include fc/kernal", "Did you mean 'fc/kernel'?"),
        ("--exclude *", "no tensor to write"),
        ("--dtpe=float16", "Did you mean '--dtype'? See `binweights convert --help`"),
        ("--transpose fc/kernel", "GLOB=3,2,0,1"),
        ("--transpose fc/kernel=1,1", "each axis once"),
        ("--transpose */kernel=1,0", "'conv/kernel' has shape [3, 3, 3, 3]"),
        ("--transpose fc/k*=1,0 --transpose fc/kernel=0,1", "different orders"),
        ("--align 48", "power of two"),
        ("--threads 0", "--threads"),
        ("--metadata =x", "is empty"),
        ("--metadata a=1 --metadata a=2", "two values"),
        ("--to onnx", "--to"),
    ],
)
def test_a_bad_option_is_named(cli, model, out, options, phrase):
    assert_refused(cli, [model, out, *options.split()], out, phrase)


@pytest.mark.parametrize(
    ("spoil", "phrase"),
    [
        (os.unlink, "no such file"),
        (lambda path: os.truncate(path, 0), "empty"),
        (lambda path: os.truncate(path, path.stat().st_size - 9), "cut off"),
        (lambda path: path.write_bytes(b"\x01\x02 nothing known" * 40), "not a weights file"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "pipe"),
    ],
)
def test_a_bad_file_is_named(cli, model, out, spoil, phrase):
    spoil(model)
    assert_refused(cli, [model, out], out, "model.h5", phrase)


def test_a_damaged_checkpoint_is_named(cli, tensors, tmp_path, out):
    prefix = write_checkpoint(tmp_path / "ckpt", tensors)
    flip_bit(f"{prefix}.data-00000-of-00001", 10)
    assert_refused(cli, [prefix, out], out, "ckpt.data-00000-of-00001", "'conv/kernel' fails")


def test_a_float16_overflow_names_the_tensor_and_the_way_out(cli, tmp_path, out):
    path = write_h5(tmp_path / "m.h5", {"bn/variance": np.float32([1, 146335])})
    phrases = ("m.h5", "'bn/variance'", "[1] is 146335.0", "65504", "bfloat16")
    assert_refused(cli, [path, out, "--dtype", "float16"], out, *phrases)


def test_a_bad_destination_is_named(cli, model, out):
    assert_refused(cli, [model, out.parent / "absent/m.bin"], out, "absent/m.bin", "folder")
    assert_refused(cli, [out, model], out, "model.h5", "--to")
    assert_refused(cli, [out, out], out, "is an input")


def test_a_name_cannot_drive_the_terminal(cli, tmp_path, out):
    path = write_h5(tmp_path / "m.h5", {"a\x1b[2J[red]\nb": np.float32([1e6, 1e-9])})
    for words in (["inspect", path], ["convert", path, out, "--dtype", "float16"]):
        result = cli(*words)
        assert r"a\x1b[2J[red]\nb" in result.out + result.err


def test_a_checkpoint_converts_without_the_heavy_imports(tensors, tmp_path, out):
    prefix = write_checkpoint(tmp_path / "ckpt", tensors)
    result = run_command("convert", prefix, out, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "binweights.engine" in imported
    assert not imported & {"tensorflow", "numpy", "h5py", "scipy", "rich"}
    assert_same(read_by_manifest(out), tensors)


def test_a_slow_job_shows_a_bar_on_a_terminal_only():
    script = (
        "import time\n"
        "from binweights.cli.terminal import progress_bar\n"
        "with progress_bar() as progress:\n"
        "    time.sleep(0.25)\n"
        "    progress and progress(3_000_000, 4_000_000)\n"
    )
    command = [sys.executable, "-c", script]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run(command, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"})
        assert b"3.0/4.0 MB" in screen.read(1 << 16)


def test_the_headers_are_where_the_command_says(cli):
    folder = cli("--include-dir").out.strip()
    for header in (ROOT / "cpp/include").rglob("*.h*"):
        assert os.path.isfile(os.path.join(folder, header.relative_to(ROOT / "cpp/include")))
