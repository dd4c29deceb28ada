"""Lists and tables of users' names, for summaries and errors."""

from collections.abc import Container, Sequence
from itertools import zip_longest

from .text import Lines, printable

_WIDEST_COLUMN = 120  # A longer cell pushes only its own row to the right.


def some(names: Sequence[str], most: int = 4) -> str:
    """The first few names, quoted, and how many more there are."""
    words = [repr(name[:200]) for name in names[:most]]
    if len(names) > most:
        words.append(f"{len(names) - most:,} more")
    return in_words(words)


def in_words(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def columns(
    rows: Sequence[Sequence[str]], most: int | None = None, right: Container[int] = ()
) -> Lines:
    """An indented table of a heading and up to `most` rows. The columns in `right` hold numbers."""
    shown = [list(map(printable, row)) for row in rows[: most and most + 1]]
    widths = [
        max((n for n in map(len, column) if n <= _WIDEST_COLUMN), default=0)
        for column in zip_longest(*shown, fillvalue="")
    ]
    pads = [str.rjust if number in right else str.ljust for number in range(len(widths))]
    lines = []
    for row in shown:
        cells = [pad(cell, n) for pad, cell, n in zip(pads, row, widths, strict=False) if n or cell]
        lines.append(f"  {'  '.join(cells)}".rstrip())
    if len(shown) < len(rows):
        lines.append(f"  and {len(rows) - len(shown):,} more")
    return Lines("\n".join(lines))
