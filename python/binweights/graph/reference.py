"""Runs a model in Keras, and records what every layer gives. Needs the TensorFlow extra."""

from __future__ import annotations

import json
import os
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..architecture import Architecture
from ..errors import BinweightsError, OptionError
from ..files import StrPath
from ..sources import Source
from ..sources.keras.config import ConfigError, is_built_in, load_json, parse_model, version_of
from ..tensor import Array, Shape
from ..wording import some

_MEMBERS = ("config.json", "metadata.json")
_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper")


def load(source: Source, live: Any, config: StrPath | None) -> Any:
    """Keras's own model for a source. `live` is that model, if the source is one in memory."""
    architecture = source.architecture
    if not source.format.startswith("Keras") or architecture is None or not architecture.outputs:
        raise OptionError(
            f"{source.path}: comparing with Keras needs a whole Keras model, or its weights with "
            "--config, and this is neither."
        )
    if source.format == "Keras model":
        return live
    if unknown := [layer.name for layer in architecture.layers if layer.kind == "unknown"]:
        raise _unsafe(source, f"the layer {some(unknown)}")
    text, version = _stored_config(source) if config is None else (Path(config).read_bytes(), "")
    try:
        root = parse_model(load_json(text))
        is_keras_3 = version >= "3" if version else version_of(root) >= (3, 0)
    except ConfigError as error:
        raise OptionError(f"{source.path}: Keras cannot load its config, since {error}.") from None
    for name in _names_of_code(json.loads(text)):
        raise _unsafe(source, repr(name[:100]))

    keras = _import("keras" if is_keras_3 else "tf_keras")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = _with_expected_suffix(source, folder)
        try:
            if config is None:
                return keras.models.load_model(path, compile=False, safe_mode=True)
            plain = json.loads(text)
            if isinstance(plain, str):  # From json.dump(model.to_json(), file).
                plain = json.loads(plain)
            if "class_name" in plain:
                model = keras.models.model_from_json(json.dumps(plain))
            else:  # From model.get_config().
                kind = keras.Sequential if root.class_name == "Sequential" else keras.Model
                model = kind.from_config(plain)
                if not model.built:
                    model.build((None, *architecture.layers[0].settings["shape"]))
            model.load_weights(path)
        except Exception as error:  # Keras has no base class for its errors.
            raise _keras_failed(source, "load", error) from None
    return model


def random_inputs(
    architecture: Architecture, shapes: Mapping[str, Shape], batch: int
) -> Iterator[dict[str, Array]]:
    """Always the same: tokens for an embedding, small integers for integers, and otherwise normal.

    Tamer inputs follow the first, for a model that is chaotic on those.
    """
    layers = {layer.name: layer for layer in architecture.layers}
    limits = {name: 128 for name in shapes if "int" in str(layers[name].settings.get("dtype", ""))}
    tokens: dict[str, int] = {}
    for layer in reversed(architecture.layers):
        count = layer.settings["tokens"] if layer.kind == "embedding" else tokens.get(layer.name)
        for name, _ in layer.inputs if count else ():
            tokens[name] = min(count or 0, tokens.get(name, count or 0))
    limits |= tokens
    rng = np.random.default_rng(0)
    integers = {
        n: rng.integers(0, limits[n], (batch, *s)) for n, s in shapes.items() if n in limits
    }
    normal = {n: rng.standard_normal((batch, *s)) for n, s in shapes.items() if n not in limits}
    for tamed in (lambda x: x, _one_hot, lambda x: x / 10, lambda x: x / 1000):
        arrays = integers | {name: tamed(x) for name, x in normal.items()}
        yield {name: arrays[name].astype(np.float32) for name in shapes}


def _one_hot(x: Array) -> Array:
    return np.asarray(x == x.max(-1, keepdims=True))


def batch_size(model: Any) -> int:
    """A stateful model fixes it."""
    inputs = getattr(model, "inputs", None)
    return int(inputs[0].shape[0] or 1) if inputs else 1


def compute_dtypes(model: Any) -> set[str]:
    """Under mixed precision, these are narrower than the weights."""
    return {getattr(layer, "compute_dtype", None) or "float32" for _, layer in _leaves(model, "")}


def record(source: Source, model: Any, inputs: Mapping[str, Array]) -> dict[str, list[list[Array]]]:
    """By each layer's name, the outputs of each of its calls. Recurrent state starts at zero."""
    nest = _import("tensorflow").nest
    calls: dict[str, list[list[Array]]] = {}

    def watch(name: str, layer: Any, cleanup: ExitStack) -> None:
        original, found = layer.call, calls.setdefault(name, [])

        @wraps(original)
        def call(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            found.append([np.asarray(y).astype(np.float32) for y in nest.flatten(result)])
            return result

        own = vars(layer)  # Keras would track an attribute that was set in the usual way.
        cleanup.callback(own.update, {"call": own["call"]} if "call" in own else {})
        cleanup.callback(own.pop, "call")
        own["call"] = call
        directions = (getattr(layer, f"{side}_layer", None) for side in ("forward", "backward"))
        for part in (layer, *directions):
            if part is not None and hasattr(part, "cell") and part.stateful:
                for state in nest.flatten(part.states):
                    cleanup.callback(state.assign, state.numpy())
                    state.assign(np.zeros_like(state.numpy()))

    with ExitStack() as cleanup, warnings.catch_warnings(action="ignore"):
        for name, layer in _leaves(model, ""):
            watch(name, layer, cleanup)
        try:
            if len(inputs) == 1:
                x = next(iter(inputs.values()))
            else:
                x = nest.map_structure(lambda t: inputs[t._keras_history[0].name], model.input)
            model(x, training=False)
        except Exception as error:
            raise _keras_failed(source, "run", error) from None
    return calls


def _leaves(model: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    # In Keras 3, arithmetic on tensors makes operations that are not layers.
    for layer in {id(x): x for x in (*model.layers, *getattr(model, "operations", ()))}.values():
        if hasattr(layer, "layers"):
            yield from _leaves(layer, f"{prefix}{layer.name}/")
        else:
            yield prefix + layer.name, layer


def _import(package: str) -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        return import_module(package)
    except ImportError:
        raise BinweightsError(
            f"comparing with Keras needs {package}. Run `pip install tensorflow tf_keras`."
        ) from None


def _stored_config(source: Source) -> tuple[bytes, str]:
    """The config where Keras will look for it, and the version of Keras that wrote it."""
    try:
        if source.format != "Keras archive":
            import h5py

            with h5py.File(source.path) as file:
                found = (file.attrs["model_config"], file.attrs.get("keras_version", ""))
                text, version = (x.encode() if isinstance(x, str) else bytes(x) for x in found)
            return text, version.decode()
        if os.path.isdir(source.path):
            text, metadata = (Path(source.path, name).read_bytes() for name in _MEMBERS)
        else:
            with zipfile.ZipFile(source.path) as archive:
                text, metadata = map(archive.read, _MEMBERS)
        return text, str(json.loads(metadata)["keras_version"])
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise _keras_failed(source, "load", error) from None


def _names_of_code(item: Any) -> Iterator[str]:
    """Whatever would make Keras import a module, or call a function that is not an activation."""
    if isinstance(item, str) and item.lstrip().startswith("{"):  # From json.dump(to_json()).
        try:
            item = json.loads(item)
        except ValueError:
            return
    if isinstance(item, dict):
        kind, module = item.get("class_name"), item.get("module", "keras")
        if kind in _CODE:
            yield kind
        elif kind == "function":
            if not (module == "builtins" or (is_built_in(module) and "activations" in module)):
                yield f"{module}.{item.get('config')}"
        elif module is not None and (not is_built_in(module) or ".utils" in module):
            yield f"{module}.{kind}"
        item = list(item.values())
    for part in item if isinstance(item, list) else ():
        yield from _names_of_code(part)


def _with_expected_suffix(source: Source, folder: str) -> str:
    """Keras goes by a file's name, and we by its content."""
    suffixes = {"Keras archive": ".keras", "Keras HDF5": ".h5", "Keras weights": ".weights.h5"}
    if os.path.isdir(source.path) or source.format not in suffixes:
        return source.path
    link = os.path.join(folder, "model" + suffixes[source.format])
    os.symlink(os.path.abspath(source.path), link)
    return link


def _unsafe(source: Source, what: str) -> OptionError:
    return OptionError(
        f"{source.path}: loading {what} in Keras could run code from the file, so it is not done. "
        "Save the model with built-in layers only."
    )


def _keras_failed(source: Source, action: str, error: Exception) -> BinweightsError:
    cause = " ".join(str(error).split())[:300]
    return OptionError(
        f"{source.path}: the installed Keras cannot {action} this model ({cause}). "
        "Save it again with a current Keras."
    )
