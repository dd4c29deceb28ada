"""Writes the first inputs of reader_fuzzer.cpp into the folder given."""

import shutil
import sys
from pathlib import Path

import numpy as np

import binweights as bw

folder = Path(sys.argv[1])
shutil.copy(Path(__file__).parent.parent / "fixtures" / "v1.bin", folder)

# In a small file, more mutations land on a field that matters.
kernel = np.random.default_rng(0).standard_normal((2, 1, 32), np.float32)
recipes = [{"dtype": "float16"}, {"quantize": "int8", "role": {"*": "conv_kernel"}}]
recipes += [{"quantize": scheme} for scheme in ("fixed16", "q8_0", "q4_0")]
for number, recipe in enumerate(recipes):
    path = folder / f"{number}.bin"
    bw.save({"a/kernel": kernel}, path, align=1, metadata={"labels": "a\nb"}, **recipe)
    path.with_suffix(".manifest.json").unlink()
