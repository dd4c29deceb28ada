"""The errors that a user can cause, and help with wording them."""

from collections.abc import Iterable, Sequence


class BinweightsError(Exception):
    """Base of every error about the user's files or options."""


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


def listed(subject: str, problems: Sequence[str], most: int = 20) -> str:
    """One message for all the problems found in `subject`."""
    if len(problems) == 1:
        return f"{subject}: {problems[0]}"
    lines = [f"{subject}: {len(problems)} problems:", *problems[:most]]
    if len(problems) > most:
        lines.append(f"and {len(problems) - most} more.")
    return "\n  ".join(lines)
