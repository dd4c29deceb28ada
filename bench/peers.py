"""The scripts that a user would write without binweights, and the floor."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from harness import flush

ORDERS = {8: (7, 6, 5, 4, 3, 2, 1, 0), 4: (3, 2, 0, 1), 2: (1, 0), 1: (0,)}
TRANSPOSE = {"conv*/kernel": ORDERS[4], "fc*/kernel": ORDERS[2]}


def h5_tensors(src: str) -> Iterator[tuple[str, Any]]:
    import h5py

    with h5py.File(src) as file:
        groups = [file]
        while groups:
            for item in groups.pop().values():
                if isinstance(item, h5py.Group):
                    groups.append(item)
                else:
                    yield item.name, item[()]


def dump(tensors: Iterable[tuple[str, Any]], dst: str) -> None:
    """Contiguous arrays back to back, with a JSON index beside them."""
    index = []
    with open(dst, "wb") as file, open(f"{dst}.json", "w") as manifest:
        for name, values in tensors:
            index.append((name, values.dtype.name, values.shape, file.tell()))
            file.write(values)
        manifest.write(json.dumps(index))
        flush(file)
        flush(manifest)


def with_numpy(src: str, dst: str, dtype: str = "float32", transpose: bool = False) -> None:
    def convert(values: Any) -> Any:
        values = values.transpose(ORDERS[values.ndim]) if transpose else values
        return values.astype(dtype, order="C", copy=False)

    dump(((name, convert(values)) for name, values in h5_tensors(src)), dst)


def with_torch(src: str, dst: str, dtype: str = "float32", transpose: bool = False) -> None:
    import torch

    def convert(values: Any) -> Any:
        tensor = torch.from_numpy(values).to(getattr(torch, dtype))
        return (tensor.permute(ORDERS[tensor.ndim]).contiguous() if transpose else tensor).numpy()

    dump(((name, convert(values)) for name, values in h5_tensors(src)), dst)


def with_tensorflow(src: str, dst: str) -> None:
    import tensorflow as tf

    reader = tf.train.load_checkpoint(src)
    dump(((name, reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()), dst)


def copy_bytes(src: str, dst: str, share: float = 1.0) -> None:
    """The floor: read all of the file and write `share` of each piece, on two threads.

    There is no format, checksum or arithmetic, and the time is all in system calls.
    """
    import ctypes
    from concurrent.futures import ThreadPoolExecutor

    start_write_back = ctypes.CDLL(None).sync_file_range
    start_write_back.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)
    piece, task = 1 << 20, 8 << 20
    src = src if os.path.exists(src) else f"{src}.data-00000-of-00001"
    with open(src, "rb") as source, open(dst, "wb") as target:
        size = os.path.getsize(src)
        os.posix_fallocate(target.fileno(), 0, int(size * share))

        def work(first: int) -> None:
            buffer = memoryview(bytearray(piece))
            for start in range(first, size, 2 * task):
                for offset in range(start, min(start + task, size), piece):
                    count = os.preadv(source.fileno(), [buffer], offset)
                    os.pwrite(target.fileno(), buffer[: int(count * share)], int(offset * share))
                start_write_back(target.fileno(), int(start * share), int(task * share), 2)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, (0, task)))
        flush(target)
