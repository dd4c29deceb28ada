import os
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from binweights import _core
from binweights.cli import main

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
pytest.register_assert_rewrite("support")


@pytest.fixture
def rng(request):
    """Seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.bin"


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    return request.param


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        printed = capsys.readouterr()
        return SimpleNamespace(status=status, out=printed.out, err=printed.err)

    return run
