"""Prints the reader's size on a Cortex-M4 as a Markdown table, and fails if it is over its bound.

The program is linked, so whatever it takes from the C library counts.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
BOUND = 4096
HEAP = {"malloc", "_malloc_r", "_sbrk"}
COMPILE = [
    *("arm-none-eabi-g++", "-std=c++17", "-Os", "-mcpu=cortex-m4", "-mthumb"),
    *("-fno-exceptions", "-fno-rtti", "-ffunction-sections", "-fdata-sections"),
    *("-nostartfiles", "--specs=nosys.specs", "-Wl,--gc-sections,--entry=entry"),
    f"-I{HERE.parent / 'cpp' / 'include'}",
]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/reader.elf"
        subprocess.run([*COMPILE, HERE / "code_size.cpp", "-o", program], check=True)
        sizes = subprocess.check_output(["arm-none-eabi-size", program], text=True)
        symbols = subprocess.check_output(["arm-none-eabi-nm", program], text=True)
    code, data, zeroed = map(int, sizes.splitlines()[1].split()[:3])
    heap = HEAP.intersection(symbols.split())
    met = code + data <= BOUND and not heap
    print("| Job | Code and constants | Static RAM | Heap | Target |")
    print("| --- | --- | --- | --- | --- |")
    print(
        f"| Open, check and find on a Cortex-M4, at -Os | {code + data:,} B | {data + zeroed:,} B "
        f"| {'used' if heap else 'none'} | {BOUND:,} B{'' if met else ', **missed**'} |"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
