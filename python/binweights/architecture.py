"""A model's layers and their connections, in one form whichever framework saved them.

Sources fill it in. Layouts and the runtime's graph are made from it.
"""

from typing import Any, NamedTuple, TypeAlias

Port: TypeAlias = tuple[str, int]  # A layer's name, and which of its outputs.
# Without the batch axis. None stands for a length that the model leaves open.
ActivationShape: TypeAlias = tuple[int | None, ...]


class Layer(NamedTuple):
    """One call of a layer. A layer that is called twice appears twice, with the same weights."""

    name: str  # Unique; nested models are flattened into "outer/inner".
    kind: str  # Such as "dense" or "conv"; "unknown" for what the source cannot describe.
    settings: dict[str, Any]  # Complete: the framework's defaults are already filled in.
    inputs: tuple[Port, ...]
    weights: dict[str, str]  # From a slot, such as "kernel", to a tensor's name.
    shapes: tuple[ActivationShape, ...] | None  # Of its outputs, where they can be worked out.
    source_kind: str  # The framework's own name for it, for messages.


class Architecture(NamedTuple):
    layers: list[Layer]  # Each comes after those that feed it.
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]  # Empty if the file names the layers but not how they connect.
