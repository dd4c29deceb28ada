"""Writes measured rows into docs/performance.md, and draws its chart from that table."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/performance.md"
HEADER = (
    "| Job | Timed | binweights | Fastest peer | Floor | Ratio | Target |\n"
    "| --- | --- | --- | --- | --- | --- | --- |"
)
_TABLE = re.compile(rf"{re.escape(HEADER)}\n((?:\|.*\n)*)")


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")[1:-1]]


def update(titles: list[str], measured: list[str]) -> None:
    """Rows that were not run again keep their figures."""
    text = PAGE.read_text(encoding="utf-8")
    lines = {_cells(line)[0]: line for line in [*_TABLE.search(text)[1].splitlines(), *measured]}
    table = [lines[title] for title in titles if title in lines]
    text = _TABLE.sub(lambda _: "\n".join([HEADER, *table, ""]), text)
    size = subprocess.check_output([sys.executable, Path(__file__).with_name("code_size.py")])
    text = re.sub(r"(?<=## Code size\n\n)(\|.*\n)*", lambda _: size.decode(), text)
    PAGE.write_text(text, encoding="utf-8")
    _draw({cells[0]: float(cells[5][:-1]) for cells in map(_cells, table) if cells[5]})


def _draw(ratios: dict[str, float]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((9, 0.8 + 0.19 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:g}x" for ratio in ratios.values()], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(ratios), -1))
    axes.set_xlim(min(0.5, *ratios.values()) / 1.5, 2 * max(ratios.values()))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(labelsize=8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "binweights"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
