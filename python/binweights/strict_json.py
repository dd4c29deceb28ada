"""JSON that every parser reads in the same way."""

import json
from typing import Any


def parse_json(data: bytes) -> Any:
    """Raises ValueError or RecursionError, also for a key with two values."""
    return json.loads(data, object_pairs_hook=_unique)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise ValueError(f"the key {key!r} has two values")
    return found
