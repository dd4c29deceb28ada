"""Output files that appear whole or not at all."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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


def _failure(path: str, error: OSError) -> OutputError:
    advice = _ADVICE.get(error.errno or 0, "Check the path and permissions.")
    return OutputError(f"{path}: cannot be written: {error.strerror}. {advice}")


def write_at(fd: int, data: ReadableBuffer, offset: int) -> int:
    """Write all of `data`, and return the offset after it."""
    rest = memoryview(data).cast("B")
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written
    return offset


class Output:
    """A file being written. Until it is committed it has no name, or a hidden one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.target = os.path.realpath(path)  # A link is written through, not replaced.
        self.folder = os.path.dirname(self.target)
        self.fd = -1
        self._partial: str | None = None
        self._old = -1

    def failure(self, error: OSError) -> OutputError:
        return _failure(self.path, error)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.failure(error) from None

    def write(self, data: ReadableBuffer, offset: int = 0) -> None:
        try:
            write_at(self.fd, data, offset)
        except OSError as error:
            raise self.failure(error) from None

    def resize(self, size: int) -> None:
        with self.explaining():
            os.ftruncate(self.fd, size)

    def flush(self) -> None:
        with self.explaining():
            os.fsync(self.fd)

    def _open(self, inputs: Inputs | None) -> None:
        old = None
        with suppress(FileNotFoundError):
            old = os.stat(self.target)
        if self.path.endswith(os.sep) or (old is not None and not stat.S_ISREG(old.st_mode)):
            raise OutputError(f"{self.path}: this is not a regular file. Give a file name.")
        if old is not None:
            if inputs is not None and inputs.includes(old):
                raise OutputError(f"{self.path}: this is an input. Choose another destination.")
            if not os.access(self.target, os.W_OK):
                raise OutputError(
                    f"{self.path}: this file is read-only. "
                    "Delete it, make it writable, or choose another destination."
                )
        # A file without a name vanishes by itself when the process is killed.
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):
                self.fd = os.open(self.folder, os.O_RDWR | os.O_TMPFILE, 0o666)
        with _locked([self]):
            if self.fd < 0:
                self._partial = self._hidden_name()
                self.fd = os.open(self._partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            _lock(self.fd)  # Marks the file as in use for _sweep.
        if old is not None:
            with suppress(OSError):  # FAT has no permissions.
                os.fchmod(self.fd, old.st_mode & 0o777)

    def _hidden_name(self) -> str:
        return os.path.join(self.folder, _PREFIX + os.urandom(8).hex())

    def _prepare(self) -> None:
        """Do all that can fail or take long, so that the renames follow each other at once."""
        if self._partial is None:
            self._partial = self._hidden_name()
            # With a descriptor argument, Python calls linkat, which can follow the link.
            os.link(f"/proc/self/fd/{self.fd}", self._partial, src_dir_fd=self.fd)
        with suppress(OSError):  # While it is open, the rename does not have to free its blocks.
            self._old = os.open(self.target, os.O_RDONLY | os.O_NONBLOCK)

    def _rename(self) -> None:
        if self._partial is not None:
            os.replace(self._partial, self.target)
            self._partial = None

    def _close(self) -> None:
        if self._partial is not None:
            with suppress(OSError):
                os.unlink(self._partial)
        for fd in (self.fd, self._old):
            if fd >= 0:
                with suppress(OSError):  # NFS repeats here the error that ended the job.
                    os.close(fd)
        self.fd, self._old, self._partial = -1, -1, None


class Outputs:
    """The files that one job writes. Leaving the `with` block without commit() discards them."""

    def __init__(self, inputs: Inputs | None = None) -> None:
        self._inputs = inputs or Inputs()
        self._made: list[str] = []
        self.files: list[Output] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for output in self.files:
            output._close()
        for folder in reversed(self._made):
            with suppress(OSError):
                os.rmdir(folder)

    def make_folder(self, path: str) -> None:
        """Create a folder and its parents, where missing. They go again if the job fails."""
        if not path or os.path.isdir(path):
            return
        if os.path.isfile(path):
            raise OutputError(f"{path}: this is a file, and a folder is needed. Choose another.")
        self.make_folder(os.path.dirname(path.rstrip(os.sep)))
        try:
            os.mkdir(path)
            self._made.append(path)
        except OSError as error:
            if not os.path.isdir(path):  # Another job may have been quicker.
                raise _failure(path, error) from None

    def create(self, path: StrPath, *, updates: bool = False) -> Output:
        """`updates` is for a file that the job reads in order to extend it, which is no input."""
        output = Output(os.fspath(path))
        if any(other.target == output.target for other in self.files):
            raise OutputError(f"{output.path}: two outputs have this path. Choose another for one.")
        if all(other.folder != output.folder for other in self.files):
            _sweep(output)
        self.files.append(output)
        with output.explaining():
            output._open(None if updates else self._inputs)
        return output

    def commit(
        self,
        before: Callable[[], None] | None = None,
        after: Callable[[], None] | None = None,
        withdraw: Callable[[], Output | None] | None = None,
    ) -> None:
        """Flush every file, then rename them in the order of their creation, under a lock.

        The functions run under that lock. `before` may still write to a file, and must flush it.
        `after` runs once the new files are on disk. `withdraw` may name an output whose old file
        would pass for the index of the new ones; that file is deleted ahead of the first rename.
        """
        self._inputs.check_unchanged()
        for output in self.files:
            output.flush()
        with _locked(self.files) as folders:
            if before is not None:
                before()
            for output in self.files:
                with output.explaining():
                    output._prepare()
            self._publish(withdraw() if withdraw else None)
            self._made.clear()
            for folder in folders:
                with suppress(OSError):  # Not every filesystem can flush a folder.
                    os.fsync(folder)
            if after is not None:
                after()

    def _publish(self, withdrawn: Output | None) -> None:
        try:
            if withdrawn is not None:
                with withdrawn.explaining(), suppress(FileNotFoundError):
                    os.unlink(withdrawn.target)
            for output in self.files:
                with output.explaining():
                    output._rename()
        except (KeyboardInterrupt, SystemExit):
            # The old set may be broken already, and the new one is only renames away.
            for output in self.files:
                with suppress(OSError):
                    output._rename()
            raise


def _lock(fd: int) -> None:
    with suppress(OSError):  # Some network filesystems have no locks.
        fcntl.flock(fd, fcntl.LOCK_EX)


def _release(fd: int) -> None:
    with suppress(OSError):  # Closing is not enough if another thread has forked meanwhile.
        fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


@contextmanager
def _locked(outputs: list[Output]) -> Iterator[list[int]]:
    """Lock the outputs' folders, each once, and in an order that all jobs agree on."""
    with ExitStack() as cleanup:
        folders = {}
        for output in {output.folder: output for output in outputs}.values():
            with output.explaining():
                fd = os.open(output.folder, os.O_RDONLY | os.O_DIRECTORY)
                cleanup.callback(_release, fd)
                status = os.fstat(fd)
            folders[status.st_dev, status.st_ino] = fd
        for identity in sorted(folders):
            _lock(folders[identity])
        yield list(folders.values())


def _sweep(beside: Output) -> None:
    """Delete the partial files that killed runs have left in an output's folder."""
    with _locked([beside]), beside.explaining():
        for name in os.listdir(beside.folder):
            if name.startswith(_PREFIX):
                path = os.path.join(beside.folder, name)
                with suppress(OSError), ExitStack() as cleanup:
                    fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
                    cleanup.callback(os.close, fd)
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(path)
