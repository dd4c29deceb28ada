"""A model's architecture in the manifest, so that a .bin takes a layout as its model would.

The runtime's graph will not do for that: it has lost the layers, and not every model has one.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ._core import crc32c
from .architecture import KINDS, Activation, Architecture, Layer
from .errors import SourceError
from .manifest import manifest_path
from .sources import Source

KEY = "architecture"


def record(source: Source, final_names: Mapping[str, str]) -> dict[str, Any]:
    """The manifest's entry. A weight that is not in `final_names` gets an empty name."""
    try:
        architecture = architecture_of(source)
    except SourceError:
        architecture = None
    if architecture is None:
        return {}  # Only a layout needs it, and that will refuse this entry as it would the last.
    layers = [
        layer._replace(weights={slot: final_names.get(n, "") for slot, n in layer.weights.items()})
        for layer in architecture.layers
    ]
    text = json.dumps(architecture._replace(layers=layers), separators=(",", ":"))
    return {"crc32c": crc32c(text.encode()), "text": text}


def architecture_of(source: Source) -> Architecture | None:
    """The source's own architecture, or else the one that its manifest records."""
    if source.architecture is not None or KEY not in source.manifest:
        return source.architecture
    try:
        entry = source.manifest[KEY]
        if crc32c(entry["text"].encode()) != entry["crc32c"]:
            raise ValueError
        layers, inputs, outputs = _tuples(json.loads(entry["text"]))
        return Architecture([_layer(Layer(*x), bool(outputs)) for x in layers], inputs, outputs)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise SourceError(
            f"{manifest_path(source.path)}: its architecture is damaged, or from another version "
            "of binweights. Apply the layout to the original model."
        ) from None


def _layer(layer: Layer, connected: bool) -> Layer:
    expected = KINDS[layer.kind].settings
    if connected and layer.settings.keys() != set(expected):
        raise ValueError
    if not all(isinstance(name, str) for name in layer.weights.values()):
        raise TypeError
    settings = {
        key: Activation(*value) if key.endswith("activation") else value
        for key, value in layer.settings.items()
    }
    return layer._replace(settings=settings)


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(item) for key, item in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
