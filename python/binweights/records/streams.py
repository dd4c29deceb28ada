"""The bytes of TFRecord files: finding the files, and undoing their compression."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from typing import Any, TypeAlias, cast

from .. import options as check
from .._core import records as core
from ..errors import OptionError, SourceError, damaged
from ..files import File, Inputs, StrPath, unreadable
from ..names import natural_key

Paths: TypeAlias = StrPath | Iterable[StrPath]
WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}  # How zlib's interface names the two containers.
_PIECE_BYTES = 256 << 10


def expand(paths: Paths) -> list[str]:
    """The files, in the order given. A glob's matches come in natural order."""
    found = []
    several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    for path in map(check.path, cast(Iterable[StrPath], paths) if several else [paths]):
        matches = [path] if os.path.exists(path) else sorted(glob.glob(path), key=natural_key)
        if not matches:
            raise unreadable(path, FileNotFoundError())
        found += matches
    if not found:
        raise OptionError("no TFRecord file was given.")
    return found


def compression_of(file: File) -> str | None:
    """A plain file can start with gzip's magic by chance, so its checksum is tried first."""
    head = file.head(12)
    if len(head) < 2 or core.starts_with_record(head):
        return None
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    is_zlib = head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "ZLIB" if is_zlib else None


class Stream:
    """One open file. Raises EOFError, with the cause, if its compressed data is damaged."""

    def __init__(self, path: str) -> None:
        self._inputs = Inputs()
        self._file = self._inputs.open(path)
        self._offset = 0
        self._inflater: Any = None
        self._pending = b""
        self.compression = compression_of(self._file)

    def fill(self, room: memoryview) -> int:
        try:
            count = self._inflate(room) if self.compression else os.readv(self._file.fd, [room])
        except OSError as error:
            raise unreadable(self._file.path, error) from None
        if count == 0:
            self._inputs.check_unchanged()
        return count

    def _inflate(self, room: memoryview) -> int:
        from isal import igzip_lib

        while True:
            if self._inflater is not None and self._inflater.eof:  # Streams may be concatenated.
                self._pending, self._inflater = self._inflater.unused_data, None
            data = b""
            if self._inflater is None or self._inflater.needs_input:
                data, self._pending = self._pending or self._read(), b""
                if not data and self._inflater is None:
                    return 0
                if not data:
                    raise EOFError(f"is where the {self.compression} stream is cut off")
            if self._inflater is None:
                flag = getattr(igzip_lib, f"DECOMP_{self.compression}")
                self._inflater = igzip_lib.IgzipDecompressor(flag=flag)
            try:
                inflated = self._inflater.decompress(data, len(room))
            except igzip_lib.IsalError:  # type: ignore[misc]
                raise EOFError(
                    f"or one soon after it has invalid {self.compression} data"
                ) from None
            if inflated:
                room[: len(inflated)] = inflated
                return len(inflated)

    def _read(self) -> bytes:
        data = self._file.read(self._offset, min(_PIECE_BYTES, self._file.size - self._offset))
        self._offset += len(data)
        return data

    def close(self) -> None:
        self._inputs.close()


class Streams:
    """Feeds the core's reader with one file after another, and words what goes wrong."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._compressed: list[bool] = []  # For each file opened so far.
        self._stream: Stream | None = None

    def fill(self, file: int, number: int, offset: int, room: memoryview) -> int:
        if self._stream is None or file == len(self._compressed):
            self.close()
            self._stream = Stream(self._paths[file])
            self._compressed.append(self._stream.compression is not None)
        try:
            return self._stream.fill(room)
        except EOFError as error:
            raise self.failure("damaged", file, number, offset, str(error)) from None

    def failure(self, kind: str, file: int, number: int, offset: int, cause: str) -> SourceError:
        path = self._paths[file]
        inflated = " once inflated" if self._compressed[file] else ""
        record = f"record {number:,} (at byte {offset:,}{inflated})"
        if kind == "damaged" and number == 0 and "length" in cause:
            return SourceError(f"{path}: {record} {cause}. It is damaged, or not a TFRecord file.")
        if kind == "damaged":
            return damaged(path, f"{record} {cause}")
        if kind == "too large":
            return SourceError(f"{path}: {record} {cause}; the limit is 1 GiB. Write smaller ones.")
        if kind == "feature":
            return SourceError(f"{path}: {record}: {cause}. `binweights records show` lists them.")
        return NotExampleError(f"{path}: {record} {cause}. records.read_raw gives its bytes.")

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()


class NotExampleError(SourceError):
    """A record is sound, but holds something else."""
