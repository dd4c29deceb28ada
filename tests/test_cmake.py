"""The CMake package, in projects outside the tree."""

import os
import re
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import ROOT, assert_same, corpus, missing, run_command, write_h5
from toolchains import attempt, require, run

# Prints each tensor's name, dtype and first byte.
LIST = """
#include <binweights/reader.hpp>
#include <cstdio>
#include "kws.h"
int main() {
  const auto reader = binweights::Reader::open(kws_data, kws_size);
  for (const auto t : *reader) {
    std::printf("%s %s %d", t.name().data(), name_of(t.dtype()), t.bytes()[0]);
  }
  return !reader;
}
"""
FIND = "find_package(binweights REQUIRED)"
COMMAND = f"-DBINWEIGHTS_COMMAND={sys.executable};-m;binweights"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The prefix that `cmake --install` fills, moved afterwards."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "-S", ROOT, "-B", folder / "build")
    run("cmake", "--install", folder / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def wheel():
    folder = Path(run_command("--cmake-dir").stdout.strip())
    if not (folder / "binweightsConfig.cmake").exists():
        missing("binweights installed from a wheel")
    return folder


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "main.cpp").write_text(LIST)
    write_h5(folder / "kws.h5", {"w": np.uint8([1])})
    return folder


def describe(project, *lines, languages="CXX"):
    head = ["cmake_minimum_required(VERSION 3.16)", f"project(app {languages})"]
    (project / "CMakeLists.txt").write_text("\n".join([*head, *lines, ""]))


def configure(project, *options, check=run):
    return check("cmake", "-S", project, "-B", project / "build", COMMAND, *options)


def build(project):
    """Whether the model was converted, and what the program then prints."""
    log = run("cmake", "--build", project / "build")
    assert log.count("Converting") <= 1, log
    return "Converting" in log, run(project / "build" / "app")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_model_is_rebuilt_exactly_when_it_changes(project, installed, generator):
    require("ninja" if generator == "Ninja" else "make")
    model = "binweights_add_model(app NAME kws SOURCE kws.h5 OPTIONS --recipe recipe.toml {})"
    describe(project, FIND, "add_executable(app main.cpp)", model.format(""))
    (project / "recipe.toml").write_text('dtype = "int16"\n')
    configure(project, "-G", generator, f"-DCMAKE_PREFIX_PATH={installed}")
    assert build(project) == (True, "w int16 1")
    linked = (project / "build" / "app").stat().st_mtime_ns
    assert build(project) == (False, "w int16 1")
    configure(project)
    assert build(project) == (False, "w int16 1")
    assert (project / "build" / "app").stat().st_mtime_ns == linked

    write_h5(project / "kws.h5", {"w": np.uint8([2])})
    assert build(project) == (True, "w int16 2")
    (project / "recipe.toml").write_text('dtype = "int32"\n')
    assert build(project) == (True, "w int32 2")
    (project / "main.cpp").touch()
    assert build(project) == (False, "w int32 2")
    (project / "old.json").write_text('{"w": "u"}')
    (project / "recipe.toml").write_text('dtype = "int32"\nmap = "old.json"\n')
    assert build(project) == (True, "u int32 2")
    (project / "old.json").unlink()
    (project / "recipe.toml").write_text('dtype = "int32"\n')
    run("cmake", "--build", project / "build")  # With Make, this one build converts twice.
    assert build(project) == (False, "w int32 2")
    (project / "map.json").write_text('{"w": "v"}')
    describe(project, FIND, "add_executable(app main.cpp)", model.format("--map map.json"))
    assert build(project) == (True, "v int32 2")

    (project / "kws.h5").write_bytes(b"")
    for _ in range(2):  # A failure must not leave the old model looking fresh.
        failed = attempt("cmake", "--build", project / "build")
        assert failed.returncode != 0
        assert "binweights: " in failed.stdout


@pytest.mark.parametrize(
    "lines",
    [
        [f'add_subdirectory("{ROOT}" binweights)'],
        [
            "include(FetchContent)",
            f'FetchContent_Declare(binweights SOURCE_DIR "{ROOT}")',
            "FetchContent_MakeAvailable(binweights)",
        ],
    ],
    ids=["add_subdirectory", "FetchContent"],
)
def test_the_source_tree_gives_the_reader_without_python(project, lines):
    (project / "main.cpp").write_text(
        "#include <binweights/reader.hpp>\n#include <binweights/c_api.h>\n"
        "int main() { bw_reader r; return bw_open(&r, nullptr, 0, 0) != BW_TRUNCATED; }"
    )
    link = "target_link_libraries(app PRIVATE binweights::binweights binweights::c)"
    describe(project, *lines, "add_executable(app main.cpp)", link)
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("Python", "pybind11")]
    configure(project, *hidden, "-DSKBUILD=2")  # As when the user's project is itself a wheel.
    assert build(project) == (False, "")
    run("cmake", "--install", project / "build", "--prefix", project / "prefix")
    assert not (project / "prefix").exists()


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_generated_model_in_a_library_of_another_folder(project, generator):
    require("ninja" if generator == "Ninja" else "make")
    (project / "models").mkdir()
    (project / "models" / "CMakeLists.txt").write_text("""
        set(made "${CMAKE_CURRENT_BINARY_DIR}/made.h5")
        add_custom_command(OUTPUT "${made}" DEPENDS ../kws.h5 VERBATIM
          COMMAND ${CMAKE_COMMAND} -E copy "${CMAKE_SOURCE_DIR}/kws.h5" "${made}")
        binweights_add_model(models NAME kws SOURCE "${made}" OPTIONS --include *)
        binweights_add_model(models NAME other SOURCE ../kws.h5 ARRAY SECTION .other)
    """)
    describe(
        project,
        f'add_subdirectory("{ROOT}" binweights)',
        "add_library(models STATIC)",
        "add_subdirectory(models)",
        "add_executable(app main.cpp)",
        "target_link_libraries(app models)",
    )
    configure(project, "-G", generator, "-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON")
    for value in (1, 2):
        write_h5(project / "kws.h5", {"w": np.uint8([value])})
        run("cmake", "--build", project / "build")
        assert run(project / "build" / "app") == f"w uint8 {value}"
    assert ".other" in run("readelf", "-SW", project / "build" / "libmodels.a")


@pytest.mark.parametrize("source", ["saved", "saved/lenet"], ids=["folder", "prefix"])
def test_a_checkpoint_depends_on_its_shards(project, installed, source):
    (project / "saved").mkdir()
    for file in (corpus() / "tf" / "lenet-mnist-adam").iterdir():
        shutil.copyfile(file, project / "saved" / file.name)
    model = f"binweights_add_model(app NAME kws SOURCE {source} OPTIONS --include Variable)"
    describe(project, FIND, "add_executable(app main.cpp)", model)
    configure(project, f"-DCMAKE_PREFIX_PATH={installed}")
    assert [build(project)[0] for _ in range(2)] == [True, False]
    (project / "saved" / "lenet.data-00000-of-00001").touch()
    assert build(project)[0]


def test_a_c_project_can_use_the_constants_alone(project, installed):
    (project / "main.c").write_text(
        '#include "kws.h"\nint main(void) { return kws_data[KWS_W_OFFSET] != 1; }'
    )
    model = "binweights_add_model(app NAME kws SOURCE kws.h5)"
    describe(project, FIND, "add_executable(app main.c)", model, languages="C")
    configure(project, f"-DCMAKE_PREFIX_PATH={installed}")
    assert build(project) == (True, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("app NAME kws SOURCE kws.h5 --dtype float16", "go after OPTIONS"),
        ("app NAME k-s SOURCE kws.h5", "C identifier"),
        ("app NAME features SOURCE kws.h5", "would hide the C library"),
        ("app NAME kws", "needs a SOURCE"),
        ("app NAME kws SOURCE kws.h5 SECTION", "after SECTION"),
        ("absent NAME kws SOURCE kws.h5", "not a target"),
    ],
)
def test_a_bad_call_is_explained(project, installed, arguments, message):
    call = f"binweights_add_model({arguments})"
    describe(project, FIND, "add_custom_target(app)", call, languages="NONE")
    failed = configure(project, f"-DCMAKE_PREFIX_PATH={installed}", check=attempt)
    assert message in " ".join(failed.stdout.split())


@pytest.mark.parametrize(
    ("cpu", "tools"),
    [
        ("host", []),
        ("aarch64", ["aarch64-linux-gnu-g++", "qemu-aarch64"]),
        ("arm", ["arm-linux-gnueabihf-g++", "qemu-arm"]),
        ("cortex-m4", ["arm-none-eabi-g++", "qemu-system-arm"]),
        ("s390x", ["s390x-linux-gnu-g++", "qemu-s390x"]),
    ],
)
def test_the_example_runs_against_the_wheel(tmp_path, wheel, cpu, tools):
    require(*tools)
    source = shutil.copytree(ROOT / "examples" / "firmware", tmp_path / "firmware")
    shutil.copy(ROOT / "examples" / "shapes.h5", tmp_path)
    options = [f"-Dbinweights_DIR={wheel}", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"]
    if tools:
        options.append(f"-DCMAKE_TOOLCHAIN_FILE=toolchains/{cpu}.cmake")
        # Some toolchain files say this. It must not hide the program that converts.
        (root := tmp_path / "root.cmake").write_text(
            "set(CMAKE_FIND_ROOT_PATH /absent)\nset(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM ONLY)\n"
        )
        options.append(f"-DCMAKE_PROJECT_INCLUDE={root}")
    run("cmake", "-S", source, "-B", tmp_path / "build", *options)
    run("cmake", "--build", tmp_path / "build")
    tested = attempt("ctest", "--test-dir", tmp_path / "build", "--verbose", "--timeout", 20)
    assert "1: fc2/kernel: float16" in tested.stdout
    assert "2: board: demo" in tested.stdout
    rows = [line.split()[2:] for line in tested.stdout.splitlines() if line[1:6] == ": row"]
    if cpu == "s390x":
        assert not rows
        for test in "12":
            assert f"{test}: error 36: typed values need a little-endian CPU" in tested.stdout
        return
    assert tested.returncode == 0, tested.stdout
    with h5py.File(tmp_path / "shapes.h5") as file:
        layer = file["model_weights/fc2/shapes/fc2"]
        expected = np.vstack([layer["kernel"][()].astype("float16"), layer["bias"]])
    assert_same(np.array(rows).astype("float32"), expected)


def from_the_manual(language):
    text = (ROOT / "docs" / "cpp.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[-1]


def test_the_manual_builds_with_cmake(project, installed):
    shutil.copy(ROOT / "examples" / "shapes.h5", project)
    (project / "main.cpp").write_text(from_the_manual("cpp"))
    includes = '#include <binweights/c_api.h>\n#include <stdio.h>\n#include "shapes.h"\n'
    (project / "main.c").write_text(f"{includes}int main(void) {{ {from_the_manual('c')} }}")
    (project / "CMakeLists.txt").write_text(
        from_the_manual("cmake") + "add_executable(in_c main.c)\n"
        "target_link_libraries(in_c binweights::c)\n"
        "binweights_add_model(in_c NAME shapes SOURCE shapes.h5 OPTIONS --dtype float16)\n"
    )
    configure(project, f"-DCMAKE_PREFIX_PATH={installed}")
    run("cmake", "--build", project / "build")
    assert run(project / "build" / "app") == run(project / "build" / "in_c") == "no error\n"


def test_the_manual_builds_with_make(project, wheel):
    shutil.copy(ROOT / "examples" / "shapes.h5", project)
    (project / "main.cpp").write_text(from_the_manual("cpp"))
    (project / "Makefile").write_text(from_the_manual("make"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run("make", cwd=project, env=os.environ | {"PATH": path})
    assert run(project / "app") == "no error\n"
    run("make", "--question", cwd=project)
