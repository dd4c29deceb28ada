"""LeNet-5 in MindSpore. As a script, it saves its untrained parameters in untrained.ckpt."""

import mindspore as ms
import numpy as np
from mindspore import nn


class LeNet(nn.Cell):
    """From images of shape (batch, 1, 32, 32) to ten scores each."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, pad_mode="valid")
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid")
        self.fc1 = nn.Dense(16 * 5 * 5, 120)
        self.fc2 = nn.Dense(120, 84)
        self.fc3 = nn.Dense(84, 10)
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(2, 2)
        self.flatten = nn.Flatten()

    def construct(self, x):
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        x = self.relu(self.fc1(self.flatten(x)))
        return self.fc3(self.relu(self.fc2(x)))


def predict(path: str, images: np.ndarray) -> np.ndarray:
    ms.set_context(mode=ms.GRAPH_MODE)
    network = LeNet()
    # MindSpore only warns of a parameter that keeps its random start.
    missing, unused = ms.load_param_into_net(network, ms.load_checkpoint(path), strict_load=True)
    if missing or unused:
        raise ValueError(f"{path} lacks {missing}, and has no use for {unused}")
    return network(ms.Tensor(np.ascontiguousarray(images))).asnumpy()


if __name__ == "__main__":
    ms.save_checkpoint(LeNet(), "untrained.ckpt")
