"""VGG-19 in PyTorch's layout, which also reorders the largest kernel's rows after the flatten."""

import os
from functools import partial
from typing import Any

import models
from harness import Row, converting
from peers import ORDERS, copy_bytes, dump, h5_tensors

ROLES = {"conv*/kernel": "conv_kernel", "fc*/kernel": "dense_kernel", "*/bias": "bias"}


def feature_map(rows: int) -> tuple[int, int, int]:
    return (7, 7, 512) if rows == 25088 else (2, 2, rows // 4)  # The second is the warm-up's.


def ours(src: str, dst: str) -> None:
    rows = models.vgg19_shapes(tiny=os.path.getsize(src) < 1e8)["fc6/kernel"][0]
    converting(layout="torch", role=ROLES, flatten={"fc6/kernel": feature_map(rows)})(src, dst)


def permute_with_numpy(values: Any, order: tuple[int, ...]) -> Any:
    return values.transpose(order).copy()


def permute_with_torch(values: Any, order: tuple[int, ...]) -> Any:
    import torch

    return torch.from_numpy(values).permute(order).contiguous().numpy()


def by_hand(permute: Any, src: str, dst: str) -> None:
    def convert(name: str, values: Any) -> Any:
        if name != "/fc6/kernel":
            return permute(values, ORDERS[values.ndim])
        rows, units = values.shape
        return permute(values.reshape(*feature_map(rows), units), ORDERS[4]).reshape(units, rows)

    dump(((name, convert(name, values)) for name, values in h5_tensors(src)), dst)


PEERS = {
    "NumPy": partial(by_hand, permute_with_numpy),
    "PyTorch": partial(by_hand, permute_with_torch),
}
TITLE = "Large H5 in PyTorch's layout, with a flatten"
ROWS = [Row("h5-layout", TITLE, "call", models.vgg19_h5, ours, PEERS, 2, copy_bytes)]
