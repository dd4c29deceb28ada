"""Times contenders side by side, each run in a fresh process."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

Script = Callable[[str, str], object]  # Reads a source, and writes and flushes a destination.
Maker = Callable[[Path, bool], None]  # Writes an input at a path; a tiny one, if asked.

# A virtual machine hands idle pages back to its host, and they are slow to get again. Without
# this, whoever needs most memory would pay for that, on some runs.
_TOUCH_MEMORY = """import mmap
pages = mmap.mmap(-1, 3 << 29, mmap.MAP_PRIVATE)
pages.madvise(mmap.MADV_HUGEPAGE)
pages[::4096] = bytes(len(pages) // 4096)"""


class Command(NamedTuple):
    """A program's arguments, in which {src} and {dst} stand for the paths."""

    words: Sequence[str]


class Row(NamedTuple):
    name: str
    title: str
    # "call" leaves imports out, by a first call on a tiny input; "process" does not.
    # A "first call" or "later call" has no tiny input: the script itself does the imports first.
    timed: str
    make: Maker
    ours: Script | Command
    peers: dict[str, Script | Command]
    target: float | None = None  # Times as fast as the fastest peer.
    floor: Script | Command | None = None
    suffix: str = ".bin"  # Of the destination.
    memory: float | None = 128  # The most that we may use, in MB.
    # If set, the scripts return what they add to memory, and the peer's must be so many times ours.
    lighter: float | None = None


class Result(NamedTuple):
    seconds: float
    megabytes: float


def converting(**options: object) -> Script:
    return partial(_convert, options)


def _convert(options: dict[str, object], src: str, dst: str) -> None:
    import binweights

    binweights.convert(src, dst, **options)


def command(*words: str) -> Command:
    return Command([os.path.join(sysconfig.get_path("scripts"), "binweights"), *words])


def flush(file) -> None:
    file.flush()
    os.fsync(file.fileno())


def all_rows() -> dict[str, Row]:
    files = sorted((Path(__file__).parent / "rows").glob("*.py"))
    return {row.name: row for file in files for row in import_module(f"rows.{file.stem}").ROWS}


def contenders(row: Row) -> dict[str, Script | Command]:
    return {"binweights": row.ours, **row.peers, **({"floor": row.floor} if row.floor else {})}


def input_of(row: Row, folder: Path, tiny: bool) -> Path:
    """Made once, and in another process: a child inherits its parent's peak memory."""
    home = folder / f"{row.make.__name__}{'-tiny' if tiny else ''}"
    if not (home / "complete").exists():
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        _spawn([sys.executable, __file__, "make", row.name, str(home / "input"), "1" * tiny])
        (home / "complete").touch()
    return home / "input"


def measure(row: Row, folder: Path, runs: int, only: Sequence[str] = ()) -> dict[str, Result]:
    """Each contender's best time and largest peak memory. They take turns."""
    src = str(input_of(row, folder, False))
    tiny = str(input_of(row, folder, True)) if row.timed == "call" else ""
    out = folder / "output"
    dst = str(out / f"model{row.suffix}")
    results: dict[str, list[Result]] = {}
    is_large = _cache_afresh(Path(src).parent) > 20e6
    for _ in range(runs):
        for label, contender in contenders(row).items():
            if only and label not in only:
                continue
            if isinstance(contender, Command):
                words = [word.format(src=src, dst=dst) for word in contender.words]
            else:
                words = [sys.executable, __file__, "run", row.name, label, src, dst, tiny]
            _empty(out)
            if is_large:
                _spawn([sys.executable, "-Ic", _TOUCH_MEMORY])
            output, result = _spawn(words)
            if row.timed != "process":
                seconds, added = map(float, output.split()[-2:])
                result = Result(seconds, added if row.lighter else result.megabytes)
            results.setdefault(label, []).append(result)
    _empty(out)
    return {
        label: Result(min(r.seconds for r in found), max(r.megabytes for r in found))
        for label, found in results.items()
    }


def _cache_afresh(folder: Path) -> int:
    """Returns the files' size. How fast cached pages are read depends on how they got there."""
    os.sync()
    paths = list(filter(Path.is_file, folder.rglob("*")))
    for path in paths:
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while file.read(1 << 20):
                pass
    return sum(path.stat().st_size for path in paths)


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()


def _spawn(words: list[str]) -> tuple[str, Result]:
    started = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{' '.join(words)} failed:\n{output}")
    return output, Result(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)


def _child(action: str, name: str, *arguments: str) -> None:
    row = all_rows()[name]
    if action == "make":
        row.make(Path(arguments[0]), bool(arguments[1]))
        return
    label, src, dst, tiny = arguments
    script = contenders(row)[label]
    if tiny:
        script(tiny, dst)
        _empty(Path(dst).parent)
        time.sleep(0.3)  # Importing NumPy leaves a BLAS thread spinning on one CPU for a while.
    started = time.perf_counter()
    result = script(src, dst)
    elapsed = time.perf_counter() - started
    if not isinstance(result, Result):
        # A script that times only part of its own work returns the seconds.
        result = Result(result if isinstance(result, float) else elapsed, 0)
    print(*result, flush=True)


if __name__ == "__main__":
    import_module("harness")._child(*sys.argv[1:])  # The module whose classes the rows use.
