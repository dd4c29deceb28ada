"""Helpers for the tests of the runtime."""

from runpy import run_path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import binweights as bw
from binweights import _core
from binweights.graph.nodes import encode
from binweights.targets.bin import Writer
from binweights.tensor import stored
from support import ROOT

networks = SimpleNamespace(**run_path(str(ROOT / "bench" / "networks.py")))


def assert_close(found, expected, tolerance=1e-4):
    """Within `tolerance` of the largest expected value."""
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    assert np.abs(expected).max() > 0
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def assert_runs_as(path, inputs, expected, tolerance=1e-4, layers=None):
    """On every instruction set. `inputs` and `expected` are lists."""
    for instruction_set in _core.instruction_sets():
        model = bw.Model(path, instruction_set=instruction_set)
        for found, wanted in zip(model.run(inputs, layers or model.outputs), expected, strict=True):
            assert_close(found, wanted, tolerance)


def save_graph(path, graph, tensors, edit=None, **options):
    """Write a .bin with any graph. `edit` may change its bytes, a uint32 array, in place."""
    tensors = tensors or {"unused": np.zeros(1, np.float32)}
    data = encode(graph, {name: number for number, name in enumerate(tensors)})
    words = np.frombuffer(data, "<u4").copy()
    if edit:
        edit(words)
    writer = Writer(options)
    writer.attachments["graph"] = stored("graph", "uint32", words.shape, words)
    with patch("binweights.conversion.find_target", return_value=writer):
        bw.save(tensors, path, **options)
    return path
