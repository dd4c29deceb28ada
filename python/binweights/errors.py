"""The errors that a user can cause, and help with wording them."""

from collections.abc import Iterable, Sequence

from .text import Lines, lines, printable


class BinweightsError(Exception):
    """Base of every error about the user's files or options."""

    def __init__(self, message: str) -> None:
        super().__init__(lines(message))


class SourceError(BinweightsError):
    """An input is missing, damaged, foreign or past a limit."""


class OptionError(BinweightsError):
    """An option is invalid, or does not fit the input."""


class CastError(BinweightsError):
    """A value cannot be represented in the type that was asked for."""


class OutputError(BinweightsError):
    """The destination cannot be written, or cannot hold a tensor."""


def damaged(path: str, cause: str) -> SourceError:
    return SourceError(
        f"{path}: {cause}. The file is damaged or incomplete; copy or save it again."
    )


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence, after a space, that names the closest choice; or nothing."""
    import difflib
    import itertools

    close = difflib.get_close_matches(word[:200], itertools.islice(choices, 5000), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def listed(subject: str, problems: Sequence[str], most: int = 20) -> Lines:
    """One message for all the problems found in `subject`."""
    if len(problems) == 1:
        return Lines(f"{printable(subject)}: {lines(problems[0])}")
    rest = [f"and {len(problems) - most} more."] if len(problems) > most else []
    return lines(f"{subject}: {len(problems)} problems:", *problems[:most], *rest, indent="  ")
