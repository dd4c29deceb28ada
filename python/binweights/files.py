"""Input files. Each is opened once, and everything is read through that descriptor."""

from __future__ import annotations

import errno
import mmap
import os
import stat
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from . import options as check
from .errors import SourceError, damaged

StrPath: TypeAlias = str | os.PathLike[str]

_FEW_FILES = 64
_SPARE_FILES = 1024  # For the rest of the process.


class File(NamedTuple):
    """An open file. The engine reads `fd` by position."""

    fd: int
    path: str  # For messages.
    size: int

    def require(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise damaged(
                self.path,
                f"{what} needs bytes {offset:,} to {offset + size:,}, "
                f"but the file is cut off at {self.size:,}",
            )

    def read(self, offset: int, size: int, what: str = "its content") -> bytes:
        """Exactly `size` bytes, or an error that names `what`."""
        self.require(offset, size, what)
        try:
            data = os.pread(self.fd, size, offset)
            while len(data) < size:
                more = os.pread(self.fd, size - len(data), offset + len(data))
                if not more:
                    raise changed(self.path)
                data += more
        except OSError as error:
            raise unreadable(self.path, error) from None
        return data

    def map(self, *, read_now: bool = False) -> mmap.mmap:
        """A shared, read-only mapping of a file that is not empty."""
        flags = mmap.MAP_SHARED | (getattr(mmap, "MAP_POPULATE", 0) if read_now else 0)
        try:
            return mmap.mmap(self.fd, self.size, flags, mmap.PROT_READ)
        except ValueError:
            raise changed(self.path) from None
        except OSError as error:
            raise unreadable(self.path, error) from None

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))


def changed(path: str) -> SourceError:
    return SourceError(
        f"{path}: the file changed while it was being read. "
        "Wait until the program that writes it has finished, and try again."
    )


def unreadable(path: str, error: OSError) -> SourceError:
    if isinstance(error, FileNotFoundError):
        return SourceError(f"{path}: no such file. Check the path.")
    if error.errno == errno.EMFILE:
        return SourceError(f"{path}: too many files are open. Raise the limit with `ulimit -n`.")
    return SourceError(f"{path}: cannot be read: {error.strerror}. Check the path and permissions.")


def _allow_more_files(opened: int) -> None:
    """Every shard stays open, and a shell's usual limit of 256 or 1,024 files is only a default."""
    if opened < _FEW_FILES:
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = opened + _SPARE_FILES if hard < 0 else min(opened + _SPARE_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # The open that fails will say so.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class Inputs:
    """The files that one job reads, which it must neither overwrite nor see change."""

    def __init__(self) -> None:
        self._opened: list[tuple[File, os.stat_result]] = []
        self._borrowed = 0  # This many of the first are another job's to close.

    def borrow(self, other: Inputs) -> None:
        """Count the files of `other` among these. It must stay open for as long."""
        self._opened[:0] = other._opened
        self._borrowed += len(other._opened)

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(file.path for file, _ in self._opened))

    def open(self, path: StrPath) -> File:
        path = check.path(path)
        try:
            _allow_more_files(len(self._opened))
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe must not block the open.
        except OSError as error:
            raise unreadable(path, error) from None
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            os.close(fd)
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or device"
            raise SourceError(f"{path}: this is {kind}. Give the path of a regular file.")
        file = File(fd, path, status.st_size)
        self._opened.append((file, status))
        return file

    def open_beside(self, named: File, path: str) -> File:
        """Open a file that `named` calls for. A link must not lead out of `named`'s folder."""
        homes = (
            os.path.realpath(os.path.dirname(named.path)),
            os.path.dirname(os.path.realpath(named.path)),  # Caches link every file of a model.
        )
        target = os.path.realpath(path)
        if not any(os.path.commonpath((home, target)) == home for home in homes):
            raise SourceError(
                f"{path}: this leads out of the folder of {named.path}, so it is not followed. "
                "Copy the file into that folder."
            )
        return self.open(path)

    def includes(self, status: os.stat_result) -> bool:
        return any(os.path.samestat(status, own) for _, own in self._opened)

    def check_unchanged(self) -> None:
        for file, status in self._opened:
            if _version(os.fstat(file.fd)) != _version(status):
                raise changed(file.path)

    def close(self) -> None:
        own, self._opened = self._opened[self._borrowed :], []
        for file, _ in own:
            os.close(file.fd)
