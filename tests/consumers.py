"""Each target's files, and the real program that reads them."""

import ast
from pathlib import Path

import numpy as np

from support import need, numpy_dtype, read_by_manifest

DST = {
    "bin": "model.bin",
    "raw": "dump",
    "safetensors": "model.safetensors",
    "gguf": "model.gguf",
    "mindspore": "model.ckpt",
    "tensorflow": "model",
}
FOREIGN = [target for target in DST if target != "bin"]


def read_raw(folder):
    info = next(Path(folder).glob("tensor_info*.txt"))
    data = np.memmap(info.with_name(info.stem.replace("_info", "") + ".bin"), mode="r")
    tensors, offset = {}, 0
    for line in info.read_text(encoding="utf-8").splitlines():
        head, bracket, dims = line.rpartition(" [")
        name, dtype = head.rsplit(" ", 1)
        tensors[name] = np.ndarray(
            ast.literal_eval(bracket.strip() + dims), numpy_dtype(dtype), data, offset
        )
        offset += tensors[name].nbytes
    assert offset == data.size
    return tensors


def read_safetensors(path):
    return need("safetensors.numpy").load_file(path)


def read_gguf(path):
    gguf = need("gguf")
    tensors = {}
    for tensor in gguf.GGUFReader(path).tensors:
        is_bfloat = tensor.tensor_type == gguf.GGMLQuantizationType.BF16
        tensors[tensor.name] = (
            tensor.data.view(numpy_dtype("bfloat16")) if is_bfloat else tensor.data
        )
    return tensors


def read_mindspore(path):
    mindspore = need("mindspore")
    tensors = {}
    for name, parameter in mindspore.load_checkpoint(str(path)).items():
        if parameter.dtype == mindspore.bfloat16:
            values = np.frombuffer(parameter.get_bytes(), numpy_dtype("bfloat16"))
            tensors[name] = values.reshape(parameter.shape)
        else:
            tensors[name] = parameter.asnumpy()
    return tensors


def read_tensorflow(prefix):
    tf = need("tensorflow")
    reader = tf.train.load_checkpoint(str(prefix))
    return {
        name: np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_dtype_map()
    }


READ = {
    "bin": read_by_manifest,
    "raw": read_raw,
    "safetensors": read_safetensors,
    "gguf": read_gguf,
    "mindspore": read_mindspore,
    "tensorflow": read_tensorflow,
}


def contents(folder):
    """Every file under a folder, hidden ones too."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
