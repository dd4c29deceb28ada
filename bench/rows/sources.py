"""The other sources, each beside the fastest script over its own library."""

import os
from pathlib import Path

import models
from harness import Row, command, converting
from peers import copy_bytes, dump, with_tensorflow


def _vgg19(tiny: bool) -> dict:
    return dict(models.weights(models.vgg19_shapes(tiny)))


def vgg19_v1(path: Path, tiny: bool) -> None:
    import tensorflow as tf

    names, values = zip(*_vgg19(tiny).items(), strict=True)
    tf.raw_ops.SaveSlices(
        filename=str(path), tensor_names=names, shapes_and_slices=[""] * len(names), data=values
    )


def vgg19_graph(path: Path, tiny: bool) -> None:
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef()
    for name, values in _vgg19(tiny).items():
        node = graph.node.add(name=name, op="Const")
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values))
    path.write_bytes(graph.SerializeToString())


def vgg19_mindspore(path: Path, tiny: bool) -> None:
    import mindspore as ms

    tensors = [{"name": name, "data": ms.Tensor(values)} for name, values in _vgg19(tiny).items()]
    ms.save_checkpoint(tensors, f"{path}.ckpt")
    os.link(f"{path}.ckpt", path)  # MindSpore insists on the suffix.


def vgg19_safetensors(path: Path, tiny: bool) -> None:
    from safetensors.numpy import save_file

    save_file(_vgg19(tiny), path)


def vgg19_npz(path: Path, tiny: bool) -> None:
    import numpy as np

    with path.open("wb") as file:
        np.savez(file, **_vgg19(tiny))


def vgg19_deflated_npz(path: Path, tiny: bool) -> None:
    import numpy as np

    with path.open("wb") as file:
        np.savez_compressed(file, **_vgg19(tiny))


def many_npz(path: Path, tiny: bool) -> None:
    import numpy as np

    with path.open("wb") as file:
        np.savez(file, **dict(models.weights(models.many_shapes(10 if tiny else 20_000))))


def vgg19_gguf(path: Path, tiny: bool) -> None:
    import binweights

    binweights.save(_vgg19(tiny), path, to="gguf")


def with_gguf(src: str, dst: str) -> None:
    import gguf

    dump(((tensor.name, tensor.data) for tensor in gguf.GGUFReader(src).tensors), dst)


def graph_with_tensorflow(src: str, dst: str) -> None:
    import tensorflow as tf

    nodes = tf.compat.v1.GraphDef.FromString(Path(src).read_bytes()).node
    dump(((node.name, tf.make_ndarray(node.attr["value"].tensor)) for node in nodes), dst)


def with_mindspore(src: str, dst: str) -> None:
    import mindspore as ms

    dump(((name, p.asnumpy()) for name, p in ms.load_checkpoint(f"{src}.ckpt").items()), dst)


def with_safetensors(src: str, dst: str) -> None:
    """Through PyTorch, the tensors are views of a mapping and nothing is copied."""
    from safetensors.torch import load_file

    dump(((name, tensor.numpy()) for name, tensor in load_file(src).items()), dst)


def npz_with_numpy(src: str, dst: str) -> None:
    import numpy as np

    with np.load(src) as archive:
        dump(archive.items(), dst)


def stats_with_numpy(src: str, dst: str) -> None:
    import numpy as np
    from safetensors import safe_open

    with safe_open(src, "numpy") as file:
        for name in file.offset_keys():
            v = file.get_tensor(name)
            others = np.count_nonzero(v == 0), v.size - np.count_nonzero(np.isfinite(v))
            print(name, v.min(), v.max(), v.mean(), v.std(), *others)


def row(name: str, what: str, make, label: str, peer, target: float | None = 2) -> Row:
    title = f"Large {what}, unchanged"
    return Row(name, title, "call", make, converting(), {label: peer}, target, copy_bytes)


ROWS = [
    row("from-v1", "V1 checkpoint", vgg19_v1, "TensorFlow", with_tensorflow),
    row("from-graph", "frozen graph", vgg19_graph, "TensorFlow", graph_with_tensorflow),
    row("from-mindspore", "MindSpore checkpoint", vgg19_mindspore, "MindSpore", with_mindspore),
    row("from-safetensors", "safetensors", vgg19_safetensors, "safetensors", with_safetensors),
    row("from-npz", ".npz", vgg19_npz, "NumPy", npz_with_numpy),
    row("from-npz-deflated", "compressed .npz", vgg19_deflated_npz, "NumPy", npz_with_numpy),
    row("from-gguf", "GGUF", vgg19_gguf, "gguf", with_gguf),
    Row(
        "from-npz-many",
        ".npz of 20,000 tiny tensors",
        "call",
        many_npz,
        converting(),
        {"NumPy": npz_with_numpy},
        1,
    ),
    Row(
        "inspect-stats",
        "Statistics of large safetensors",
        "process",
        vgg19_safetensors,
        command("inspect", "{src}", "--stats"),
        {"NumPy": stats_with_numpy},
        2,
    ),
]
