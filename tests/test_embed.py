"""`binweights embed`: what it writes is compiled and run."""

import os
import re
import zlib

import numpy as np
import pytest

import binweights as bw
from support import ROOT, flip_bit, manifest_of, random_array
from toolchains import CORTEX_M4, STRICT, attempt, run

# Writes out the embedded bytes, once it knows that they are aligned.
DUMP = """
#include <stdint.h>
#include <stdio.h>
#include "out.h"
int main(void) {
  const unsigned char* volatile start = out_data;
  if ((uintptr_t)start % OUT_ALIGNMENT != 0 || out_size != OUT_SIZE) return 1;
  FILE* file = fopen("dump", "wb");
  return fwrite(out_data, 1, out_size, file) != sizeof out_data || fclose(file) != 0;
}
"""

NAMES = [
    *("a/b", "a.b", "A_B", "a b", "a/b/offset", "0", "层", "é", "_", "int", "size", "1a"),
    *('"); abort(); ("', "*/ oops /*", "line\n#error", "back\\", "??/", "%s", "\x1b[2J", "\x017"),
    f"a_b_{zlib.crc32(b'a/b'):08x}",
]

FORMS = pytest.mark.parametrize("array", [False, True], ids=["incbin", "array"])


@pytest.fixture
def model(rng, out):
    bw.save({"w": random_array(rng, (300, 70)), "odd": random_array(rng, 3, "int8")}, out)
    return out


def dumped(folder, compiler, source, *flags):
    (folder / "main.c").write_text(DUMP)
    run(compiler, *STRICT, *flags, "-c", source, "-o", "model.o", cwd=folder)
    assert run("gcc", "-std=c99", *STRICT, "main.c", "model.o", "-o", "main", cwd=folder) == ""
    run(folder / "main", cwd=folder)
    return (folder / "dump").read_bytes()


def macros(header):
    return dict(re.findall(r"^#define (\w+) (.*)$", header.read_text("ascii"), re.MULTILINE))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("source", "options"),
    [("m.c", []), ("m.cpp", []), ("m.S", []), ("m.c", ["--array"]), ("m.cc", ["--array"])],
)
def test_the_program_holds_the_file(cli, model, tmp_path, compiler, source, options):
    result = cli("embed", model, tmp_path / source, "--header", tmp_path / "out.h", *options)
    assert (result.status, result.err) == (0, "")
    assert "out_data and out_size" in result.out
    flags = ["-std=c99"] if source == "m.c" else []
    assert dumped(tmp_path, compiler, source, *flags) == model.read_bytes()
    kinds = run("nm", tmp_path / "model.o")
    assert "R out_data" in kinds
    assert "R out_size" in kinds


@FORMS
def test_the_section_and_a_large_alignment_are_kept(model, tmp_path, array):
    bw.convert(model, large := tmp_path / "large.bin", align=4096)
    options = {"name": "out", "header": tmp_path / "out.h", "section": ".ext_flash"}
    assert bw.embed(large, tmp_path / "m.c", array=array, **options).alignment == 4096
    assert dumped(tmp_path, "gcc", "m.c") == large.read_bytes()
    run("arm-none-eabi-gcc", *CORTEX_M4, *STRICT, "-c", "m.c", cwd=tmp_path)
    size = large.stat().st_size
    section = rf"\.ext_flash +PROGBITS +\w+ \w+ {size:06x} 00 +A +0 +0 4096"
    assert re.search(section, run("readelf", "-SW", tmp_path / "m.o"))


def test_an_array_needs_no_gnu_extension(model, tmp_path):
    bw.embed(model, tmp_path / "m.c", header=tmp_path / "out.h", array=True)
    assert dumped(tmp_path, "gcc", "m.c", "-std=c11", "-U__GNUC__") == model.read_bytes()
    plain = attempt("gcc", "-std=c99", "-U__GNUC__", "-c", "m.c", cwd=tmp_path)
    assert "Define OUT_PLACEMENT so that it aligns an array to 64 bytes" in plain.stdout


@pytest.mark.parametrize("source", ["m.c", "m.S"])
def test_other_object_formats(model, tmp_path, source):
    bw.embed(model, tmp_path / source)
    run("clang", "--target=arm64-apple-macos11", "-c", source, cwd=tmp_path)
    assert model.read_bytes() in (tmp_path / "m.o").read_bytes()
    assert b"\0_out_data\0" in (tmp_path / "m.o").read_bytes()
    windows = attempt("clang", "--target=x86_64-windows-gnu", "-c", source, cwd=tmp_path)
    assert "--array" in windows.stdout


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("source", ["m.c", "m.S"])
def test_a_path_stays_text(model, tmp_path, monkeypatch, compiler, source):
    folder = tmp_path / os.fsdecode(b'it\'s "a" \\ ??/ *%s;#\n\xff\xc3\xa91'.replace(b"/", b"="))
    folder.mkdir()
    monkeypatch.chdir(folder)
    model = model.rename(folder / "out.bin")
    bw.embed("out.bin", tmp_path / source, header=tmp_path / "out.h")
    assert dumped(tmp_path, compiler, source) == model.read_bytes()


def test_names_become_distinct_identifiers_and_stay_text(out, tmp_path):
    bw.save({name: np.full(2, i, "i4") for i, name in enumerate(NAMES)}, out)
    bw.embed(out, tmp_path / "m.c", header=tmp_path / "out.h")
    stems = [key[:-5] for key in macros(tmp_path / "out.h") if key.endswith("_NAME")]
    assert not any("__" in stem for stem in stems)  # C++ reserves those.
    lines = [f'printf("%s|%d|", {stem}_NAME, out_data[{stem}_OFFSET]);' for stem in stems]
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "out.h"\nint main(void) {{ {" ".join(lines)} }}\n'
    )
    run("gcc", "-std=c99", *STRICT, "main.c", "m.c", "-o", "main", cwd=tmp_path)
    assert run(tmp_path / "main") == "".join(f"{name}|{i}|" for i, name in enumerate(NAMES))


def test_a_constant_never_passes_to_another_tensor(out, tmp_path):
    header = tmp_path / "out.h"
    owners = {}
    for names in (["a/b"], ["a.b", "a/b"], ["a b", "a/b", "a.b"]):
        bw.save(dict.fromkeys(names, np.zeros(1)), out)
        bw.embed(out, tmp_path / "m.c", header=header)
        for key, value in macros(header).items():
            assert not key.endswith("_NAME") or owners.setdefault(key, value) == value
    assert owners["OUT_A_B_NAME"] == '"a/b"'


def test_the_header_agrees_with_the_manifest(tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "v1.bin"
    bw.embed(fixture, tmp_path / "m.c", name="kws", header=tmp_path / "m.h")
    found, manifest = macros(tmp_path / "m.h"), manifest_of(fixture)
    assert found["KWS_ID"] == f"0x{manifest['id']}ULL"
    tensors = {t["name"]: t for t in manifest["tensors"] if t["name"].isascii()}
    for name, tensor in (tensors | {"scaled/scales": manifest["attachments"][0]}).items():
        stem = "KWS_" + name.replace("/", "_").upper()
        for key in ("offset", "nbytes"):
            assert int(found[f"{stem}_{key.upper()}"]) == tensor[key]
        rank = int(found[f"{stem}_RANK"])
        assert [int(found[f"{stem}_DIM{axis}"]) for axis in range(rank)] == tensor["shape"]
    assert found["KWS_CONV1_KERNEL_SHAPE"] == "{3, 3, 1, 8}"
    assert found["KWS_CONV1_KERNEL_DTYPE"] == "11 /* float32 */"


@pytest.mark.parametrize(
    ("stem", "name"), [("kws-v1.2", "kws_v1_2"), ("8bit", "model_8bit"), ("层", "model")]
)
def test_the_name_defaults_to_the_stem(model, tmp_path, stem, name):
    assert bw.embed(model.rename(tmp_path / f"{stem}.bin"), tmp_path / "m.c").name == name


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["out.bin", "m.h"], "--header"),
        (["out.bin", "m.txt"], ".c, .cpp or .S"),
        (["out.bin", "m.S", "--array"], "for --array"),
        (["out.bin", "m.c", "--name", "a-b"], "--name must be"),
        (["out.bin", "m.c", "--name", "a\n"], "--name must be"),
        (["out.bin", "m.c", "--section", 'a"\n.byte 0'], "--section must be"),
        (["out.bin", "m.c", "--header", "m.c"], "two outputs"),
        (["out.bin", "m.c", "--header", "out.bin"], "this is an input"),
        (["out.bin", "m.c", "--header", "absent/m.h"], "Create its folder"),
        (["absent.bin", "m.c"], "no such file"),
        (["out.manifest.json", "m.c"], "Convert it first"),
    ],
)
def test_a_bad_request_writes_nothing(cli, model, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    result = cli("embed", *words)
    assert result.status == 2
    assert message in result.err
    assert sorted(os.listdir()) == ["out.bin", "out.manifest.json"]


@FORMS
def test_damage_anywhere_is_not_embedded(tmp_path, array):
    fixture = ROOT / "tests" / "fixtures" / "v1.bin"
    manifest = manifest_of(fixture)
    arrays = manifest["tensors"] + manifest["attachments"]
    for offset in [20, 360, -3, *(array["offset"] for array in arrays)]:
        (bad := tmp_path / "bad.bin").write_bytes(fixture.read_bytes())
        flip_bit(bad, offset)
        with pytest.raises(bw.SourceError, match="damaged"):
            bw.embed(bad, tmp_path / "m.c", array=array)
