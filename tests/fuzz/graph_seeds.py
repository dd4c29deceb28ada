"""Writes the first inputs of graph_fuzzer.cpp into the folder given."""

import shutil
import sys
from importlib import import_module
from pathlib import Path

tests, folder = Path(__file__).parent.parent, Path(sys.argv[1])
sys.path.append(str(tests))
save_graph = import_module("running").save_graph

shutil.copy(tests / "fixtures" / "graph-v1.bin", folder)
for name, (graph, tensors) in import_module("small_graphs").GRAPHS.items():
    encodings = {"plain": {}}
    if "kernel" in tensors:
        encodings["half"] = {"dtype": "float16"}
        for axis in (-1, -2):
            rule = {"match": "kernel", "quantize": "int8", "axis": axis}
            encodings[f"int8{axis}"] = {"rules": [rule]}
    for label, options in encodings.items():
        save_graph(folder / f"{name}-{label}.bin", graph, tensors, align=4, **options)
for manifest in folder.glob("*.json"):
    manifest.unlink()
