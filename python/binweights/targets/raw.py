"""The raw dump: a folder with one file of tensors back to back, and one that lists them."""

import os
from contextlib import suppress

from .._core import DTYPES
from ..atomic import Output
from ..tensor import Tensor
from .foreign import Foreign, packed
from .job import Job


class Writer(Foreign):
    TITLE = "a raw dump"
    DTYPES = DTYPES

    def _problem(self, tensor: Tensor) -> str | None:
        if tensor.name.splitlines() != [tensor.name]:
            return "a raw dump cannot list a name with a line break. Rename it with --map."
        return None

    def _write(self, job: Job) -> None:
        order = job.source.hdf5_order
        if order is None:
            tensors = sorted(job.all_tensors(), key=lambda tensor: tensor.name)
            lines, kind = map(_checkpoint_line, tensors), ""
        else:
            places = {name: place for place, name in enumerate(order)}
            tensors = sorted(job.all_tensors(), key=lambda t: places.get(t.source_name, len(order)))
            lines, kind = map(_hdf5_line, tensors), "_h5"
        listing = "".join(lines).encode()
        job.outputs.make_folder(job.path)
        data = job.outputs.create(os.path.join(job.path, f"tensor{kind}.bin"))
        info = job.outputs.create(os.path.join(job.path, f"tensor_info{kind}.txt"))
        job.engine.write(tensors, data, packed(tensors)[:-1])
        info.write(listing)
        # No checksum ties the two together, so a different list must never lie beside the new data.
        job.outputs.commit(withdraw=lambda: None if _holds(info, listing) else info)


def _checkpoint_line(tensor: Tensor) -> str:
    return f"{tensor.name} {tensor.dtype} {list(tensor.shape or (1,))} \n"


def _hdf5_line(tensor: Tensor) -> str:
    return f"/{tensor.name} {tensor.dtype} [{str(tensor.shape or (1,))[1:-1]}]\n"


def _holds(output: Output, content: bytes) -> bool:
    with suppress(OSError), open(output.target, "rb") as old:
        return old.read(len(content) + 1) == content
    return False
