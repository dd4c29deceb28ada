"""Temporary storage for bytes that cannot be read where they are, such as a compressed stream."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .atomic import write_at
from .errors import OutputError
from .files import File

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Spool:
    """One unlinked temporary file, made on first use."""

    def __init__(self) -> None:
        self._fd = -1
        self.size = 0

    @property
    def fd(self) -> int:
        if self._fd < 0:
            import tempfile

            try:
                with tempfile.TemporaryFile() as file:
                    self._fd = os.dup(file.fileno())
            except OSError as error:
                raise self.failure(error) from None
        return self._fd

    def failure(self, error: OSError) -> OutputError:
        return OutputError(
            f"cannot write a temporary file: {error.strerror}. "
            "Set TMPDIR to a folder with room for the uncompressed weights."
        )

    def append(self, pieces: Iterable[ReadableBuffer], path: str) -> tuple[File, int]:
        """Store the pieces. Returns a file, called `path` in messages, and where they start."""
        start = self.size
        for piece in pieces:
            try:
                self.size = write_at(self.fd, piece, self.size)
            except OSError as error:
                raise self.failure(error) from None
        return File(self.fd, path, self.size), start

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
