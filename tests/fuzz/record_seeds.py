"""Writes Examples of every kind into the folder that is named, as seeds for the fuzzer."""

import sys
import tempfile
from pathlib import Path

from binweights import records

numbers = [[1, -1], [2.0, 3.0], b"abcd", []]
examples = [{"n": n, "s": "x" * padding} for n in numbers for padding in range(8)]
examples.append({"steps": records.Sequence(numbers)})
with tempfile.TemporaryDirectory() as folder:
    records.write(f"{folder}/seeds", examples)
    for number, payload in enumerate(records.read_raw(f"{folder}/seeds")):
        Path(sys.argv[1], str(number)).write_bytes(payload)
