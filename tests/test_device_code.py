"""The headers as users compile them: warnings, size, and the plain example."""

import hashlib
import json
import platform
import sys
from math import prod

import gguf
import numpy as np
import pytest

import binweights as bw
from support import ROOT, assert_same, corpus, flip_bit, numpy_dtype, random_array
from toolchains import CORTEX_M4, INCLUDE, STRICT, attempt, require, run

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
COMPILERS = {
    "gcc": ["g++"],
    "gcc-c++20": ["g++", "-std=c++20"],
    "gcc-avx2": ["g++", *AVX2],
    "gcc-avx512": ["g++", *AVX512],
    "gcc-aarch64": ["aarch64-linux-gnu-g++"],
    "gcc-arm": ["arm-linux-gnueabihf-g++", "-mfpu=neon-vfpv4"],
    "gcc-cortex-m4": ["arm-none-eabi-g++", *CORTEX_M4],
    "clang": ["clang++"],
    "clang-avx512": ["clang++", *AVX512],
    "clang-aarch64": ["clang++", "--target=aarch64-linux-gnu"],
    "clang-arm": ["clang++", "--target=arm-linux-gnueabihf", "-march=armv7-a"],
}


@pytest.mark.parametrize("name", COMPILERS)
def test_the_headers_compile_without_warnings(tmp_path, name):
    if "avx" in name and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 compiler")
    if name in ("clang-aarch64", "clang-arm"):  # Clang borrows GCC's C++ library.
        require(COMPILERS[name.replace("clang", "gcc")][0])
    files = sorted(path.name for path in (INCLUDE / "binweights").glob("*pp"))
    if "cortex" in name:
        files.remove("mapped_file.hpp")
    (tmp_path / "all.cpp").write_text("".join(f"#include <binweights/{f}>\n" for f in files))
    compiler, *flags = COMPILERS[name]
    flags = ["-std=c++17", "-O2", "-fno-exceptions", "-fno-rtti", *STRICT, *flags]
    assert run(compiler, *flags, f"-I{INCLUDE}", "-c", "all.cpp", cwd=tmp_path) == ""


def test_the_conversions_hold_at_each_vector_width(tmp_path, instruction_set):
    flags = {"avx2": AVX2, "avx512": AVX512}.get(instruction_set, [])
    source = ROOT / "tests" / "cpp" / "floats_test.cpp"
    run("g++", "-std=c++17", *flags, f"-I{INCLUDE}", source, "-o", tmp_path / "floats")
    assert ", 0 did not" in run(tmp_path / "floats")


def test_the_reader_fits_its_bound_on_a_cortex_m4():
    require("arm-none-eabi-g++")
    assert "| none | 4,096 B |" in run(sys.executable, ROOT / "bench" / "code_size.py")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_c99_links_without_the_cpp_library(tmp_path, compiler):
    source = ROOT / "examples" / "firmware" / "main.c"
    bias = np.float32([1, 2.5, -3, 4])
    bw.save({"fc2/bias": bias}, tmp_path / "shapes.bin", metadata={"board": "b"})
    bw.embed(tmp_path / "shapes.bin", tmp_path / "shapes.c", header=tmp_path / "shapes.h")
    glue = INCLUDE / "binweights" / "c_api.cpp"
    run(compiler, "-std=c++17", "-fno-exceptions", "-c", glue, cwd=tmp_path)
    flags = ["-std=c99", *STRICT, f"-I{INCLUDE}", "-I."]
    run(compiler, *flags, source, "shapes.c", "c_api.o", "-o", "main", cwd=tmp_path)
    assert run(tmp_path / "main") == "board: b\nrow 1 2.5 -3 4\n"


@pytest.fixture(scope="module")
def read_weights(tmp_path_factory):
    program = tmp_path_factory.mktemp("example") / "read_weights"
    source = ROOT / "examples" / "read_weights.cpp"
    run("g++", "-std=c++17", "-O1", "-march=native", *STRICT, f"-I{INCLUDE}", source, "-o", program)
    return program


def values(read_weights, path, name, dtype="float32"):
    return np.array(run(read_weights, path, name).split()).astype(dtype)


@pytest.mark.parametrize(
    "case",
    ["tf/lenet-mnist-adam", "tf/snappy-bert-lite", "h5/keras2-resnet8", "mat/simplenn-dcfnet"],
)
def test_the_example_reads_real_models(read_weights, out, case):
    expected = json.loads((corpus() / case / "expected.json").read_text())
    bw.convert(corpus() / case / expected["open"], out, verbatim=True)
    lines = [f"{t['name']}\t{t['dtype']}\t{t['shape']}" for t in expected["tensors"]]
    assert sorted(run(read_weights, out).splitlines()) == sorted(lines)
    for tensor in expected["tensors"]:
        if prod(tensor["shape"]) < 50_000 and tensor["dtype"] != "bool":
            found = values(read_weights, out, tensor["name"], tensor["dtype"])
            assert hashlib.sha256(found).hexdigest() == tensor["sha256"], tensor["name"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_widens_as_numpy_does(read_weights, out, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))
    halves = halves[~np.isnan(halves.astype("float32"))]
    bw.save({"x": halves}, out)
    assert_same(values(read_weights, out, "x"), halves.astype("float32"))


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_blocks_widen_as_gguf_does(read_weights, rng, out, kind):
    kernel = random_array(rng, (64, 96))
    bw.save({"fc/kernel": kernel}, out, quantize=kind)
    block_type = gguf.GGMLQuantizationType[kind.upper()]
    expected = gguf.dequantize(gguf.quantize(kernel, block_type), block_type)
    assert_same(values(read_weights, out, "fc/kernel"), expected.ravel())


def test_the_example_names_the_cause_of_a_failure(read_weights, out):
    bw.save({"a\x1b[2J\x9b\nb": np.zeros(4)}, out)
    assert run(read_weights, out) == "a [2J  b\tfloat64\t[4]\n"
    assert "no tensor has this name" in attempt(read_weights, out, "x").stdout
    flip_bit(out, 70)
    done = attempt(read_weights, out)
    assert (done.returncode, done.stdout) == (2, f"{out}: a tensor fails its checksum\n")
