"""--depfile, as Make and Ninja read it."""

import os
import shlex
import sys

import numpy as np
import pytest

import binweights as bw
from support import write_h5
from toolchains import require, run


@pytest.mark.parametrize("tool", ["make", "ninja"])
@pytest.mark.parametrize("folder", ["a #1 $b", "lr=0.1", "50%"])
def test_a_build_follows_its_inputs_and_survives_their_deletion(tmp_path, tool, folder):
    require(tool)
    (home := tmp_path / folder).mkdir()
    write_h5(home / "in.h5", {"w": np.ones(2)})
    (home / "names.json").write_text("{}")
    (home / "r.toml").write_text('map = "names.json"')
    command = f"{shlex.quote(sys.executable)} -m binweights convert in.h5 out.bin --depfile out.d"
    (home / "Makefile").write_text(f"out.bin:\n\t{command} --recipe r.toml\n-include out.d\n")
    (home / "build.ninja").write_text(
        f"rule r\n  command = {command} --recipe r.toml\n  depfile = out.d\nbuild out.bin: r\n"
    )

    def converts():
        return "binweights convert" in run(tool, cwd=home)

    assert [converts(), converts()] == [True, False]
    (home / "r.toml").write_text('dtype = "float32"')
    if tool == "ninja" or folder not in ("lr=0.1", "50%"):
        os.remove(home / "names.json")
    assert [converts(), converts()] == [True, False]


@pytest.mark.parametrize("name", ["a;b.h5", "a|b.h5", "a\nb.h5"])
def test_a_path_that_make_would_misread_is_refused(tmp_path, out, name):
    src = write_h5(tmp_path / name, {"w": np.ones(2)})
    with pytest.raises(bw.OptionError, match="cannot express"):
        bw.convert(src, out, depfile=tmp_path / "out.d")
