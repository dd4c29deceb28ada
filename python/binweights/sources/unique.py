"""Names for layers and weights, which a file need not keep apart itself."""

from collections.abc import Iterable


class Names:
    """Hands out names that differ from each other and from those `taken`."""

    def __init__(self, separator: str, taken: Iterable[str] = ()) -> None:
        self._separator = separator
        self._last = dict.fromkeys(taken, 1)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._last:
            self._last[wanted] += 1
            name = f"{wanted}{self._separator}{self._last[wanted]}"
        self._last[name] = 1
        return name
