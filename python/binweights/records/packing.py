"""A folder of class folders as Examples with `img_raw` and `label`."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from .. import options as check
from .._core import cpu_count
from ..atomic import Outputs
from ..errors import OutputError, SourceError
from ..files import StrPath, unreadable
from ..images import SUFFIXES, NotAnImageError, load_image
from ..names import natural_key
from .writing import write_to


class Packed(NamedTuple):
    records: int
    classes: list[str]  # A label is a position in this list.
    class_file: str
    ignored: list[str]  # Files that are not images, or are in no class.


def class_file_of(path: str) -> str:
    return f"{os.path.splitext(path.removesuffix('.gz'))[0]}.classes.txt"


def pack(
    folder: StrPath,
    path: StrPath,
    size: tuple[int, int] = (224, 224),
    grey: bool = False,
    compression: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Packed:
    """Write each image, stretched to `size` (height, width), and the class list beside `path`."""
    folder, path = check.path(folder), check.path(path)
    height, width = (check.integer("size", side, 1, 16384) for side in size)
    classes, files, ignored = _list(folder)
    if os.path.realpath(path).startswith(
        tuple(os.path.join(os.path.realpath(folder), name, "") for name in classes)
    ):
        raise OutputError(f"{path}: this is inside a class folder. Choose another destination.")

    def example(file: str, label: int) -> dict[str, Any] | None:
        try:
            if not os.path.isfile(file):  # Opening a pipe would wait for ever.
                raise NotAnImageError(f"{file}: this is a broken link or a pipe. Remove it.")
            pixels = load_image(file, (height, width), 1 if grey else 3)
        except NotAnImageError:
            if file.lower().endswith((*SUFFIXES, ".heic", ".avif")):  # Meant to be one.
                raise
            return None
        return {"img_raw": pixels.tobytes(), "label": label}

    def examples() -> Iterator[dict[str, Any]]:
        for done, found in enumerate(_in_parallel(example, files)):
            if found is None:
                ignored.append(files[done][0])
            else:
                yield found
            if progress:
                progress(done + 1, len(files))

    with Outputs() as outputs:
        records, listing = outputs.create(path), outputs.create(class_file_of(path))
        count = write_to(records, examples(), compression)
        if count == 0:
            raise SourceError(
                f"{folder}: there is no image in a folder below this one. "
                "Put each class's images in a folder named after the class."
            )
        listing.write(os.fsencode("".join(f"{name}\n" for name in classes)))
        outputs.commit()
    return Packed(count, classes, listing.path, ignored)


def _list(folder: str) -> tuple[list[str], list[tuple[str, int]], list[str]]:
    """The classes, each file with its label, and the files that belong to no class."""

    def visible(names: list[str]) -> list[str]:
        return [name for name in names if not name.startswith(".") and name != "__MACOSX"]

    def fail(error: OSError) -> None:
        raise unreadable(error.filename, error)

    _, folders, loose = next(os.walk(folder, onerror=fail))
    classes = sorted(visible(folders))  # Keras's and torchvision's order, so that labels agree.
    files = []
    for label, name in enumerate(classes):
        if "\n" in name:
            raise SourceError(f"{folder}: the class {name!r} has a line break in it. Rename it.")
        found = []
        # Linked folders count, as they do for torchvision; each once, and never the root.
        seen = {os.path.realpath(folder)}
        top = os.path.join(folder, name)
        for parent, children, names in os.walk(top, onerror=fail, followlinks=True):
            if (real := os.path.realpath(parent)) in seen:
                children.clear()
                continue
            seen.add(real)
            children[:] = sorted(visible(children))
            found += [os.path.join(parent, file) for file in visible(names)]
        files += [(file, label) for file in sorted(sorted(found), key=natural_key)]
    return classes, files, [os.path.join(folder, name) for name in sorted(visible(loose))]


def _in_parallel(function: Callable[..., Any], calls: list[tuple[str, int]]) -> Iterator[Any]:
    """Results in order, with only a few ahead: Executor.map would hold them all."""
    threads = min(cpu_count(), 8)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Any]] = deque()
        for arguments in calls:
            running.append(pool.submit(function, *arguments))
            if len(running) > 4 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
