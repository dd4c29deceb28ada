"""Opening a converted model, and embedding one.

Neither safetensors nor GGUF stores checksums. To verify, those peers map the file and run isal's
CRC-32 over each tensor. Mapped pages count as resident memory on both sides.
"""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import models
from harness import Row, flush

BENCH = Path(__file__).parent.parent
PIECE = 1 << 22


def vgg19_in_three_formats(path: Path, tiny: bool) -> None:
    import gguf
    from safetensors.numpy import save_file

    import binweights

    tensors = dict(models.weights(models.vgg19_shapes(tiny)))
    binweights.save(tensors, f"{path}.bin")
    save_file(tensors, f"{path}.safetensors")
    writer = gguf.GGUFWriter(f"{path}.gguf", "vgg")
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def eight_megabyte_bin(path: Path, tiny: bool) -> None:
    import binweights

    binweights.save(dict(models.weights({"w": (4 if tiny else 2000, 1000)})), f"{path}.bin")


def in_cpp(*arguments: str, src: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        include = f"-I{BENCH.parent / 'cpp' / 'include'}"
        build = ["c++", "-std=c++17", "-O2", include, BENCH / "open_file.cpp"]
        subprocess.run([*build, "-o", f"{folder}/open"], check=True)
        return float(subprocess.check_output([f"{folder}/open", f"{src}.bin", *arguments]))


def load(src: str, dst: str, verify: bool) -> object:
    import binweights

    return binweights.load(f"{src}.bin", verify=verify)


def map_safetensors(src: str) -> list:
    from safetensors.torch import load_file  # Its NumPy loader copies; this one maps.

    return [tensor.numpy() for tensor in load_file(f"{src}.safetensors").values()]


def map_gguf(src: str) -> list:
    import gguf

    return [tensor.data for tensor in gguf.GGUFReader(f"{src}.gguf").tensors]


def peer(mapper, threads: int, src: str, dst: str) -> object:
    """Maps the tensors, and checksums them unless there are no threads to do it."""
    from isal.isal_zlib import crc32

    arrays = mapper(src)
    if threads:
        views = [memoryview(array).cast("B") for array in arrays]
        pieces = [view[at : at + PIECE] for view in views for at in range(0, len(view), PIECE)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(crc32, pieces))
    return arrays


def open_row(name: str, title: str, ours, threads: int, floor=None) -> Row:
    mappers = {"safetensors": map_safetensors, "gguf": map_gguf}
    peers = {label: partial(peer, mapper, threads) for label, mapper in mappers.items()}
    return Row(name, title, "call", vgg19_in_three_formats, ours, peers, 1, floor, memory=None)


def embed_array(src: str, dst: str) -> None:
    import binweights

    binweights.embed(f"{src}.bin", dst, array=True)


def array_with_numpy(src: str, dst: str) -> None:
    import numpy as np

    texts = np.array([b"%3d," % byte for byte in range(256)]).view(np.uint32)
    with open(f"{src}.bin", "rb") as source, open(dst, "wb") as file:
        file.write(b"const unsigned char model[] = {\n")
        while data := source.read(64_000):
            text = texts.take(np.frombuffer(data, np.uint8)).data
            lines = [text[at : at + 1000] for at in range(0, len(text), 1000)]  # C allows 4,095.
            file.write(b"\n".join([*lines, b""]))
        file.write(b"};\n")
        flush(file)


ROWS = [
    open_row(
        "open-cpp",
        "Open and verify 575 MB in C++, one thread",
        lambda src, dst: in_cpp(src=src),
        1,
        lambda src, dst: in_cpp("floor", src=src),
    ),
    open_row(
        "open-python",
        "Open and verify 575 MB in Python",
        partial(load, verify=True),
        os.cpu_count() or 1,
    ),
    open_row("open-lazy", "Open 575 MB in Python, index only", partial(load, verify=False), 0),
    Row(
        "embed-array",
        "8 MB as a C array",
        "call",
        eight_megabyte_bin,
        embed_array,
        {"NumPy": array_with_numpy},
        suffix=".c",
    ),
]
