"""Arguments from the terminal, and text and progress to it."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, TextIO

from ..errors import OptionError, suggestion
from ..text import printable

_PROGRESS_DELAY = 0.2  # Seconds. A quicker job shows no bar, and does not pay for importing one.


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation in a build script would break when a new option came to share it.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. See `{self.prog} --help`.")

    def refuse(self, words: list[str]) -> NoReturn:
        """For what was left over. argparse would point to the help of the outermost parser."""
        option = next((word for word in words if word.startswith("--")), "").partition("=")[0]
        hint = suggestion(option, self._option_string_actions) if option else ""
        raise OptionError(
            f"unrecognized arguments: {' '.join(words)}.{hint} See `{self.prog} --help`."
        )


class Pairs(argparse.Action):
    """Collects a repeatable KEY=VALUE option into a dict."""

    divide = staticmethod(str.partition)

    def __call__(self, parser: Any, namespace: Any, text: Any, option: str | None = None) -> None:
        key, equals, value = self.divide(text, "=")
        if not equals:
            parser.error(f"{option} takes {self.metavar}, not {text!r}")
        pairs = getattr(namespace, self.dest) or {}
        if pairs.setdefault(key, value) != value:
            parser.error(f"{option} gives {key!r} two values")
        setattr(namespace, self.dest, pairs)


class NamedPairs(Pairs):
    """The key is a tensor's name, which may hold an "=" itself."""

    divide = staticmethod(str.rpartition)


def given(arguments: argparse.Namespace, options: type) -> Any:
    """The arguments that were given and are keys of the TypedDict `options`."""
    return {
        key: value
        for key, value in vars(arguments).items()
        if key in options.__annotations__ and value is not None and value is not False
    }


def say(text: str, stream: TextIO | None = None) -> None:
    """Print lines in which a name from a file can be nothing but text."""
    stream = stream or sys.stdout
    lines = "\n".join(map(printable, text.split("\n")))
    encoding = stream.encoding or "utf-8"
    print(lines.encode(encoding, "backslashreplace").decode(encoding), file=stream)


@contextmanager
def progress_bar(
    quiet: bool = False, unit: str = "B"
) -> Iterator[Callable[[int, int], None] | None]:
    """A function that takes the work done and the work in all, or None off a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    bar: Any = None

    def update(done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            if time.monotonic() - started < _PROGRESS_DELAY:
                return
            from rich import console, progress

            amount = progress.DownloadColumn() if unit == "B" else progress.MofNCompleteColumn()
            columns = (progress.BarColumn(), amount, progress.TimeRemainingColumn())
            terminal = console.Console(stderr=True)
            bar = cleanup.enter_context(
                progress.Progress(*columns, console=terminal, transient=True)
            )
            bar.add_task("", total=total)
        bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as cleanup:
        yield update
