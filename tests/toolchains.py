"""Compilers and build tools, for the tests of device code."""

import shutil
import subprocess

from support import ROOT, missing

INCLUDE = ROOT / "cpp" / "include"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]


def require(*programs):
    for program in programs:
        if shutil.which(program) is None:
            missing(program)


def attempt(*words, **settings):
    """Run a tool. What it printed, on either stream, is in `stdout`."""
    require(words[0])
    return subprocess.run(
        [str(word) for word in words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="backslashreplace",
        timeout=300,
        **settings,
    )


def run(*words, **settings):
    """What a tool printed. It must succeed."""
    done = attempt(*words, **settings)
    assert done.returncode == 0, done.stdout
    return done.stdout
