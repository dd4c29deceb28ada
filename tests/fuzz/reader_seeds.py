"""Writes the first inputs of reader_fuzzer.cpp into the folder given."""

import shutil
import sys
from pathlib import Path

shutil.copy(Path(__file__).parent.parent / "fixtures" / "v1.bin", sys.argv[1])
