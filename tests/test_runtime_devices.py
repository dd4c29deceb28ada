"""The runtime on other CPUs, under QEMU, checked by self-tests that Keras made."""

import shutil
import subprocess

import pytest

import binweights as bw
from running import networks
from support import ROOT, missing, need

FLAGS = ["-std=c++17", "-fno-exceptions", "-fno-rtti", "-Wall", "-Wextra", "-Werror"]
FLAGS += [f"-I{ROOT / 'cpp' / 'include'}"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"]
CORTEX_M4 += ["-ffunction-sections", "-fdata-sections"]
BOARD = ["--specs=rdimon.specs", "-Wl,--gc-sections,-u,vectors,--section-start=.vectors=0"]
BOARD += ["--specs=nano.specs"]
EMULATOR = [
    "qemu-system-arm",
    "-M",
    "mps2-an386",
    "-display",
    "none",
    "-monitor",
    "none",
    "-serial",
    "none",
]
EMULATOR += ["-semihosting", "-kernel"]

EVERY_OPERATOR = """
#include <binweights/runtime.hpp>
extern "C" const unsigned char kws_data[];
extern "C" const std::size_t kws_size;
unsigned char arena[ARENA_BYTES];
int main() {
  const auto reader = binweights::Reader::open(kws_data, kws_size);
  binweights::Model model;
  const auto error = model.prepare(*reader, binweights::kAllOperators, arena, sizeof arena);
  return int(error != binweights::Error::kOk ? error : self_test(*reader, model).error());
}
"""


def run(*words, check=True):
    if not shutil.which(words[0]):
        missing(words[0])
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=300)
    assert not (check and result.returncode), result.stderr
    return result


def build_for_cortex_m4(source, model, folder, cli):
    """Returns a function that links the program to a model, since compiling it is the slow part."""
    arena = f"-DARENA_BYTES={bw.Model(model).arena_size()}"
    run("arm-none-eabi-g++", *CORTEX_M4, *FLAGS, arena, "-c", source, "-o", folder / "main.o")

    def link(model):
        assert cli("embed", model, folder / "kws.c", "--name", "kws").status == 0
        start = ROOT / "examples/firmware/toolchains/cortex-m4-start.c"
        parts = (start, folder / "kws.c", folder / "main.o")
        run("arm-none-eabi-gcc", *CORTEX_M4, *BOARD, *parts, "-lm", "-o", folder / "app.elf")
        return folder / "app.elf"

    return link


def test_the_keyword_spotter_runs_on_a_cortex_m4_in_under_32_kb_of_code(tmp_path, cli):
    keras = need("keras")
    network = keras.Sequential([networks.keyword_spotter(keras), keras.layers.Softmax()])
    models = {name: tmp_path / f"{name}.bin" for name in ("int8", "float16", "float32")}
    bw.convert(network, models["int8"], quantize="int8", self_test=True)
    for dtype in ("float16", "float32"):
        bw.convert(network, models[dtype], dtype=dtype, self_test=True)
    example = ROOT / "examples" / "keyword_spotter.cpp"
    link = build_for_cortex_m4(example, models["float16"], tmp_path, cli)
    for model in models.values():
        program = link(model)
        assert run(*EMULATOR, program, check=False).returncode == 0

    # The whole image but the model: reader, runtime, the C library and its start-up.
    text, data = map(int, run("arm-none-eabi-size", program).stdout.split()[6:8])
    code = text + data - model.stat().st_size
    assert code < 32_000
    symbols = run("arm-none-eabi-nm", "-C", program).stdout
    assert "run_conv(" in symbols
    assert not any(name in symbols for name in ("run_recurrent", "operator new", "__cxa_throw"))
    assert "alloc" not in run("arm-none-eabi-nm", "-u", tmp_path / "main.o").stdout

    bw.convert(network, model)
    assert run(*EMULATOR, link(model), check=False).returncode == 71  # No self-test.


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-a7"])
def test_every_operator_on_32_bit_cpus(cpu, tmp_path, cli):
    """64-bit Arm runs tests/cpp/runtime_test.cpp with the other C++ tests."""
    model = ROOT / "tests" / "fixtures" / "graph-v1.bin"
    (source := tmp_path / "main.cpp").write_text(EVERY_OPERATOR)
    if cpu == "cortex-m4":
        run(*EMULATOR, build_for_cortex_m4(source, model, tmp_path, cli)(model))
        return
    assert cli("embed", model, tmp_path / "kws.c", "--name", "kws").status == 0
    flags = [*FLAGS, "-O1", "-static", "-mfpu=neon-vfpv4", "-Wno-psabi"]
    flags.append(f"-DARENA_BYTES={bw.Model(model).arena_size()}")
    run("arm-linux-gnueabihf-gcc", "-c", tmp_path / "kws.c", "-o", tmp_path / "kws.o")
    run("arm-linux-gnueabihf-g++", *flags, source, tmp_path / "kws.o", "-o", tmp_path / "app")
    run("qemu-arm", "-cpu", cpu, tmp_path / "app")


def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "runtime.md").read_text()
    python, cpp = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ("python", "cpp"))
    monkeypatch.chdir(tmp_path)
    bw.convert(ROOT / "examples" / "shapes.h5", "model.bin")
    exec(python, names := {})
    assert names["scores"].sum() == pytest.approx(1)
    (tmp_path / "page.cpp").write_text(cpp)
    run("g++", *FLAGS, "-fsyntax-only", "page.cpp")
