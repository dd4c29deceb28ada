"""Checks on the values of keyword options."""

import os
from collections.abc import Iterable, Mapping
from operator import index
from typing import Any

from .errors import OptionError, suggestion


def flag(option: str) -> str:
    """An option as the command line spells it, which is how messages name it."""
    return "--" + option.replace("_", "-")


def check_known(options: Iterable[str], known: Iterable[str]) -> None:
    choices = list(known)
    for option in options:
        if option not in choices:
            raise OptionError(f"there is no option {option!r}.{suggestion(option, choices)}")


def choice(option: str, value: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise OptionError(
            f"{flag(option)} cannot be {value!r}.{suggestion(str(value), choices)} "
            f"The choices are {', '.join(choices)}."
        )
    return value


def integer(option: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
        raise OptionError(
            f"{flag(option)} must be a whole number from {low:,} to {high:,}, not {value!r}."
        )
    return index(value)


def path(value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise OptionError(f"a path is needed, not {value!r:.60}.")
    text = os.fsdecode(value)
    if not text:
        raise OptionError("a path is an empty string. Check the arguments.")
    if "\0" in text:
        raise OptionError(f"{text}: a path cannot hold a NUL. Check the path.")
    return text


def switches(options: Mapping[str, object], names: Iterable[str]) -> None:
    """A string such as "false" must not pass for True."""
    for name in names:
        if options.get(name) not in (None, False, True):
            raise OptionError(f"{name} takes True or False, not {options[name]!r:.60}.")


def strings(option: str, value: object) -> list[str]:
    """One string, several or None, as a list."""
    if value is None:
        return []
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) != len(items):
        raise OptionError(f"{flag(option)} takes a string or a list of strings, not {value!r}.")
    return texts


def mapping(option: str, value: object) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise OptionError(f"{flag(option)} takes a dict with string keys, not {value!r}.")
    return value
