"""The runtime beside LiteRT with XNNPACK: one thread, batch 1, both called from Python."""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from harness import Maker, Result, Row
from networks import NETWORKS

TITLES = {
    "lenet": "LeNet-5",
    "kws": "DS-CNN keyword spotter",
    "lstm": "Two-layer LSTM",
    "mobilenet": "MobileNetV2",
    "resnet": "ResNet50",
    "vgg": "VGG-19's convolutions",
}


def maker(name: str) -> Maker:
    def make(path: Path, tiny: bool) -> None:
        import numpy as np
        import tensorflow as tf
        import tf_keras as keras  # Its LSTMs convert to LiteRT's fused operator.

        import binweights

        model = NETWORKS[name](keras)
        binweights.convert(model, f"{path}.bin")
        Path(f"{path}.tflite").write_bytes(
            tf.lite.TFLiteConverter.from_keras_model(model).convert()
        )
        x = np.random.default_rng(0).standard_normal((1, *model.input_shape[1:]), np.float32)
        np.savez(f"{path}.npz", x=x, y=model(x))

    make.__name__ = f"network_{name}"
    return make


def with_binweights(src: str) -> Callable:
    import binweights

    return binweights.Model(f"{src}.bin").run


def with_litert(src: str) -> Callable:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=f"{src}.tflite", num_threads=1)
    interpreter.allocate_tensors()
    first = interpreter.get_input_details()[0]["index"]
    last = interpreter.get_output_details()[0]["index"]

    def run(x):
        interpreter.set_tensor(first, x)
        interpreter.invoke()
        return interpreter.get_tensor(last)

    return run


def _megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def timed(module: str, load: Callable[[str], Callable], steady: bool, src: str, dst: str) -> Result:
    import numpy as np

    import_module(module)
    with np.load(f"{src}.npz") as example:
        x, expected = example["x"], example["y"]
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _megabytes("VmRSS")
    started = time.perf_counter()
    run = load(src)
    y = run(x)
    best = time.perf_counter() - started
    added = _megabytes("VmHWM") - before
    if not np.abs(y - expected).max() <= 1e-4 * np.abs(expected).max():
        raise RuntimeError("the result is not Keras's")
    runs = 0
    while steady and (runs < 2 or time.perf_counter() - started < 0.2):
        now = time.perf_counter()
        run(x)
        best, runs = min(best, time.perf_counter() - now), runs + 1
    return Result(best, added)


def row(name: str, steady: bool) -> Row:
    ours = partial(timed, "binweights.model", with_binweights, steady)
    peer = partial(timed, "ai_edge_litert.interpreter", with_litert, steady)
    return Row(
        f"{'run' if steady else 'first'}-{name}",
        f"{TITLES[name]}, {'steady state' if steady else 'load to first result'}",
        "later call" if steady else "first call",
        maker(name),
        ours,
        {"LiteRT": peer},
        target=(2 if name == "lstm" else 0.67) if steady else 1 if name == "vgg" else 2,
        memory=None,
        lighter=None if steady else 2,
    )


ROWS = [row(name, steady) for steady in (False, True) for name in TITLES]
