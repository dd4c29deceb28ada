"""An HDF5 file to each other format, against a script on that format's own writer."""

import os

import models
from harness import Row, converting, flush
from peers import copy_bytes, h5_tensors


def flush_folder(dst: str) -> None:
    for entry in os.scandir(os.path.dirname(dst)):
        with open(entry, "rb") as file:
            os.fsync(file.fileno())


def with_safetensors(src: str, dst: str) -> None:
    from safetensors.numpy import save_file

    save_file(dict(h5_tensors(src)), dst)
    flush_folder(dst)


def with_gguf(src: str, dst: str) -> None:
    import gguf

    writer = gguf.GGUFWriter(dst, "unknown")
    for name, values in h5_tensors(src):
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    flush_folder(dst)


def with_mindspore(src: str, dst: str) -> None:
    import mindspore

    tensors = [{"name": n, "data": mindspore.Tensor.from_numpy(v)} for n, v in h5_tensors(src)]
    mindspore.save_checkpoint(tensors, dst)
    flush_folder(dst)


def with_tensorflow(src: str, dst: str) -> None:
    import tensorflow as tf

    models.write_checkpoint(dst, ((n, tf.convert_to_tensor(v)) for n, v in h5_tensors(src)))
    flush_folder(dst)


def with_numpy(src: str, dst: str) -> None:
    with open(dst, "wb") as data, open(f"{dst}.txt", "w") as info:
        for name, values in h5_tensors(src):
            info.write(f"{name} {values.dtype} {list(values.shape)}\n")
            data.write(values)
        flush(data)
        flush(info)


WRITERS = {
    "safetensors": ("safetensors", ".safetensors", {"safetensors": with_safetensors}),
    "gguf": ("GGUF", ".gguf", {"gguf": with_gguf}),
    "mindspore": ("MindSpore", ".ckpt", {"MindSpore": with_mindspore}),
    "tensorflow": ("TensorFlow", "", {"TensorFlow": with_tensorflow}),
    "raw": ("a raw dump", "", {"NumPy": with_numpy}),
}
INPUTS = [
    ("", "Large H5", models.vgg19_h5, copy_bytes),
    ("-many", "H5 of 20,000 tiny tensors", models.many_h5, None),
]
ROWS = [
    Row(
        f"to-{to}{tag}", f"{what} to {title}", "call", make, converting(to=to), peers, 2, floor, end
    )
    for tag, what, make, floor in INPUTS
    for to, (title, end, peers) in WRITERS.items()
]
