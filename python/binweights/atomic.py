"""Output files that appear whole or not at all."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self

from .errors import OutputError
from .files import Inputs, StrPath

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_PREFIX = ".binweights-partial-"
_FULL = "Free some space, or write to another disk."
_ADVICE = {
    errno.ENOENT: "Create its folder first.",
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: "Raise the limit on file size, or write to another disk.",
}


class Output:
    """A file being written. Until it is committed it has no name, or a hidden one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.target = os.path.realpath(path)  # A link is written through, not replaced.
        self.fd = -1
        self._partial: str | None = None

    def failure(self, error: OSError) -> OutputError:
        advice = _ADVICE.get(error.errno or 0, "Check the path and permissions.")
        return OutputError(f"{self.path}: cannot be written: {error.strerror}. {advice}")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.failure(error) from None

    def write(self, data: ReadableBuffer, offset: int = 0) -> None:
        rest = memoryview(data).cast("B")
        with self.explaining():
            while rest:
                written = os.pwrite(self.fd, rest, offset)
                rest, offset = rest[written:], offset + written

    def _open(self, inputs: Inputs) -> None:
        old = None
        with suppress(FileNotFoundError):
            old = os.stat(self.target)
        if old is not None:
            if inputs.includes(old):
                raise OutputError(f"{self.path}: this is an input. Choose another destination.")
            if not stat.S_ISREG(old.st_mode):
                raise OutputError(f"{self.path}: this is not a regular file. Give a file name.")
            if not os.access(self.target, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        folder = os.path.dirname(self.target)
        # A file without a name vanishes by itself when the process is killed.
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):
                self.fd = os.open(folder, os.O_RDWR | os.O_TMPFILE, 0o666)
        with _locked(folder):
            if self.fd < 0:
                _sweep(folder)
                self._partial = os.path.join(folder, _PREFIX + os.urandom(8).hex())
                self.fd = os.open(self._partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            _lock(self.fd)  # Marks the file as in use for _sweep.
        if old is not None:
            with suppress(OSError):  # FAT has no permissions.
                os.fchmod(self.fd, old.st_mode & 0o777)

    def _name(self) -> None:
        if self._partial is None:
            # One name per destination, so that the next run clears what a kill here leaves.
            folder, name = os.path.split(self.target)
            self._partial = os.path.join(folder, _PREFIX + name[-48:])
            with suppress(FileNotFoundError):
                os.unlink(self._partial)
            # With a descriptor argument, Python calls linkat, which can follow the link.
            os.link(f"/proc/self/fd/{self.fd}", self._partial, src_dir_fd=self.fd)

    def _rename(self) -> None:
        assert self._partial is not None
        os.replace(self._partial, self.target)
        self._partial = None

    def _close(self) -> None:
        if self._partial is not None:
            with suppress(OSError):
                os.unlink(self._partial)
        if self.fd >= 0:
            os.close(self.fd)
        self.fd, self._partial = -1, None


class Outputs:
    """The files that one job writes. Leaving the `with` block without commit() discards them."""

    def __init__(self, inputs: Inputs | None = None) -> None:
        self._inputs = inputs or Inputs()
        self.files: list[Output] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for output in self.files:
            output._close()

    def create(self, path: StrPath) -> Output:
        output = Output(os.fspath(path))
        if any(other.target == output.target for other in self.files):
            raise OutputError(f"{output.path}: two outputs have this path. Choose another for one.")
        self.files.append(output)
        with output.explaining():
            output._open(self._inputs)
        return output

    def commit(self, before: Callable[[], None] | None = None) -> None:
        """Flush every file, then rename them in the order of their creation, under a lock.

        `before` runs under that lock, ahead of the first rename.
        """
        self._inputs.check_unchanged()
        for output in self.files:
            with output.explaining():
                os.fsync(output.fd)
        first = self.files[0]
        with first.explaining(), _locked(os.path.dirname(first.target)) as folder:
            if before is not None:
                before()
            for step in (Output._name, Output._rename):
                for output in self.files:
                    with output.explaining():
                        step(output)
            with suppress(OSError):  # Not every filesystem can flush a folder.
                os.fsync(folder)


def _lock(fd: int) -> None:
    with suppress(OSError):  # Some network filesystems have no locks.
        fcntl.flock(fd, fcntl.LOCK_EX)


@contextmanager
def _locked(folder: str) -> Iterator[int]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        _lock(fd)
        yield fd
    finally:
        with suppress(OSError):  # Closing is not enough if another thread has forked meanwhile.
            fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def _sweep(folder: str) -> None:
    """Delete the partial files of runs that were killed."""
    for name in os.listdir(folder):
        if name.startswith(_PREFIX):
            path = os.path.join(folder, name)
            with suppress(OSError), open(path, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(path)
