"""Lists and tables of users' names, for summaries and errors."""

from collections.abc import Sequence

from .text import Lines, printable

_WIDEST_COLUMN = 72


def some(names: Sequence[str], most: int = 4) -> str:
    """The first few names, quoted, and how many more there are."""
    words = [repr(name[:200]) for name in names[:most]]
    if len(names) > most:
        words.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def columns(rows: Sequence[Sequence[str]], most: int | None = None) -> Lines:
    """An indented table of a heading and up to `most` rows."""
    shown = [list(map(printable, row)) for row in rows[: most and most + 1]]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*shown, strict=True)]
    lines = [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in shown]
    if len(shown) < len(rows):
        lines.append(f"  and {len(rows) - len(shown):,} more")
    return Lines("\n".join(lines))
