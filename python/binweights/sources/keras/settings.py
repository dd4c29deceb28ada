"""Checked access to one layer's config, which notices the keys that nobody asked for."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import filterfalse
from typing import Any, TypeVar

from .calls import references
from .config import ConfigError

T = TypeVar("T")
Pairs = tuple[tuple[int, int], ...]

_MAX_INTEGER = (1 << 31) - 1
# Keys that bear on training, storage or speed, and not on what a trained layer computes.
_HARMLESS = re.compile(
    r".*(initializer|regularizer|constraint|init|dropout(_[WU])?|momentum)"
    r"|name|trainable|dtype|input_dtype|batch_input_shape|input_shape|input_dim|input_length|seed"
    r"|use_bias|center|scale|implementation|consume_less|unroll|unit_forget_bias|synchronized"
    r"|fused|lora_rank|lora_alpha|autocast|shared_axes"
    r"|(query|key|value)_shape|softmax_robust_masking"
)
_is_harmless = lru_cache(maxsize=1024)(_HARMLESS.fullmatch)


class Settings:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._unread = set(config)

    def get(self, key: str, default: Any = None) -> Any:
        self._unread.discard(key)
        value = self._config.get(key)
        return default if value is None else value

    def refuse(self, key: str) -> ConfigError:
        value = self._config.get(key)
        if tensor := next(references(value), None):
            return ConfigError(f"its {key} comes from the layer {tensor.layer!r:.60}")
        return ConfigError(f"its {key} is {value!r:.60}")

    def check_all_read(self) -> None:
        """Keras gains options over time. One that is set and not known may change the result."""
        for key in filterfalse(_is_harmless, sorted(self._unread)):
            if self._config[key]:
                raise self.refuse(key)

    def flag(self, key: str) -> bool:
        value = self.get(key, False)
        if value not in (False, True):
            raise self.refuse(key)
        return bool(value)

    def choice(self, key: str, choices: Mapping[Any, T], default: str | None = None) -> T:
        value = self.get(key, default)
        if isinstance(value, list | dict) or value not in choices:
            raise self.refuse(key)
        return choices[value]

    def number(self, key: str, default: float | None = None) -> float:
        values = numbers(self.get(key, default))
        if values is None or len(values) != 1:
            raise self.refuse(key)
        return values[0]

    def integer(self, key: str, default: int | None = None) -> int:
        return self.integers(key, 1, default)[0]

    def integers(
        self, key: str, count: int | None, default: Any = None, least: int = 1
    ) -> tuple[int, ...]:
        """`count` whole numbers, for which a single one may stand; any number of them if None."""
        return self._integers(key, self.get(key, default), count, least)

    def _integers(self, key: str, value: Any, count: int | None, least: int) -> tuple[int, ...]:
        values = tuple(value) if isinstance(value, list | tuple) else (value,) * (count or 1)
        if count not in (None, len(values)) or not all(
            type(n) is int and least <= n <= _MAX_INTEGER for n in values
        ):
            raise self.refuse(key)
        return values

    def pairs(self, key: str, rank: int) -> Pairs:
        """(before, after) for each spatial axis, from any of the ways to write that."""
        value = self.get(key)
        if not isinstance(value, list):
            value = [value] * rank
        elif len(value) == 2 * rank:
            value = [value[i : i + 2] for i in range(0, len(value), 2)]
        if len(value) != rank:
            raise self.refuse(key)
        return tuple((a, b) for a, b in (self._integers(key, pair, 2, 0) for pair in value))

    def axes(self, key: str, count: int | None = None) -> tuple[int, ...]:
        """Axes, counted without the batch."""
        axes = self.integers(key, count, -1, -_MAX_INTEGER)
        if 0 in axes or not axes:
            raise self.refuse(key)
        return tuple(axis - (axis > 0) for axis in axes)

    def channels_first(self) -> bool:
        orders = {"channels_last": False, "channels_first": True}
        return self.choice("data_format", orders, "channels_last")


def numbers(value: Any) -> tuple[float, ...] | None:
    """A constant that varies along the last axis at most, or None if `value` is anything else."""
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    values = value if isinstance(value, list) and value else [value]
    if all(type(x) in (int, float) and abs(x) < 1e38 and math.isfinite(x) for x in values):
        return tuple(map(float, values))
    return None
