"""Runs the benchmarks, and prints a Markdown table. See docs/performance.md."""

import argparse
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import page
from harness import Result, Row, all_rows, measure


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def table_line(row: Row, results: dict[str, Result]) -> tuple[str, bool]:
    """One row of the table, and whether it meets its targets."""

    def cell(label: str) -> str:
        seconds, megabytes = results[label]
        memory = f"+{megabytes:,.1f}" if row.lighter else f"{megabytes:,.0f}"
        return f"{duration(seconds)}, {memory} MB"

    ours = results["binweights"]
    met = row.memory is None or ours.megabytes <= row.memory
    peer = ratio = ""
    if peers := [label for label in row.peers if label in results]:
        best = min(peers, key=lambda label: results[label].seconds)
        times = results[best].seconds / ours.seconds
        peer, ratio = f"{best}: {cell(best)}", f"{times:.2f}x" if times < 3 else f"{times:.1f}x"
        met = met and times >= (row.target or 0)
        if row.lighter:
            met = met and results[best].megabytes >= row.lighter * ours.megabytes
    floor = duration(results["floor"].seconds) if "floor" in results else ""
    target = f"{row.target:g}x" if row.target else f"{row.memory:g} MB" if row.memory else ""
    if row.lighter:
        target += f", 1/{row.lighter:g} of the memory"
    cells = [row.title, row.timed, cell("binweights"), peer, floor, ratio, target]
    return f"| {' | '.join(cells)}{'' if met else ', **missed**'} |", met


def main() -> int:
    rows = all_rows()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help=f"globs over: {', '.join(rows)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument("--only", action="append", default=[], help="run just these peers")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir()) / "binweights-bench",
        help="where inputs are kept between runs; it must be on a disk",
    )
    arguments = parser.parse_args()
    only = ["binweights", *arguments.only] if arguments.only else []
    print(page.HEADER)
    lines = []
    all_met = True
    for row in rows.values():
        if any(fnmatch(row.name, pattern) for pattern in arguments.rows):
            line, met = table_line(row, measure(row, arguments.folder, arguments.runs, only))
            print(line, flush=True)
            lines.append(line)
            all_met &= met
    if arguments.write:
        page.update([row.title for row in rows.values()], lines)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
