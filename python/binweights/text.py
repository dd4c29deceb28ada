"""Numbers and users' strings, as people read them."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def human_size(nbytes: float) -> str:
    if nbytes < 1000:
        return f"{nbytes:.0f} B"
    for unit in ("kB", "MB", "GB"):
        nbytes /= 1000
        if nbytes < 999.95:
            return f"{nbytes:.1f} {unit}"
    return f"{nbytes / 1000:,.1f} TB"


class Lines(str):
    """Text whose line breaks are our own. Whatever it quotes has been made printable."""

    __slots__ = ()


def lines(*parts: str, indent: str = "") -> Lines:
    """Each part on a line of its own, so that no name or path in one can pass for another."""
    return Lines(f"\n{indent}".join(p if isinstance(p, Lines) else printable(p) for p in parts))


def printable(text: str) -> str:
    """One line, with everything that a terminal would act on spelt as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
