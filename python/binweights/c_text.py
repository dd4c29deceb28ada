"""Users' strings inside generated C and assembly, where they must be nothing but text."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence

# Not "?", which starts a trigraph, nor "*", which could end a comment.
_UNSAFE = re.compile(rb"[^A-Za-z0-9 _./:,=+-]")
_NOT_IDENTIFIER = re.compile(r"[^A-Za-z0-9]+")


def string_literal(data: bytes) -> str:
    """C, C++ and assemblers all read this as the same bytes."""
    return '"' + _UNSAFE.sub(lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def words(text: str) -> str:
    """The ASCII letters and digits of `text`, with one underscore between their runs."""
    return _NOT_IDENTIFIER.sub("_", text).strip("_")


def macro_stems(names: Sequence[str]) -> list[str]:
    """A distinct, upper-case part of an identifier for each name.

    Names that would share one all get their own hash. With a counter instead, adding a tensor
    could hand an existing constant to another tensor, and the user's code would still compile.
    """
    plain = [words(name).upper() for name in names]
    uses = Counter(plain)
    taken = set(plain) | {""}
    stems = []
    for name, stem in zip(names, plain, strict=True):
        if not stem or uses[stem] > 1:
            stem = f"{stem}_{zlib.crc32(name.encode()):08X}".lstrip("_")
            while stem in taken:
                stem += "X"
            taken.add(stem)
        stems.append(stem)
    return stems
