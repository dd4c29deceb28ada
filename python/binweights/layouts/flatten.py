"""Finds the weights whose order depends on where a framework keeps its channels.

Keras flattens (height, width, channels); PyTorch and MindSpore flatten (channels, height, width).
The destination network is taken to hold channels first from its image inputs and its convolutions
on, and to hold all else as Keras does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from math import isqrt, prod
from typing import NamedTuple, TypeAlias

from .. import steps
from ..architecture import RECURRENT_KINDS, ActivationShape, Architecture, Layer, Port
from ..grids import spliced
from ..tensor import Shape, Tensor

# The features of a vector, as the feature maps (..., channels) that lie in it one after another.
Maps: TypeAlias = tuple[Shape, ...]

_CONVOLUTIONS = ("conv", "depthwise_conv", "separable_conv", "conv_transpose")
_SPATIAL = (*_CONVOLUTIONS, "pool", "upsample")
PER_FEATURE = ("batch_norm", "layer_norm", "standardize", "prelu")
_IN_PLACE = (*PER_FEATURE, "identity", "activation", "softmax")
_KEEPING = (*_IN_PLACE, "lrn", "rescale", "pad", "elementwise", "concatenate")
_READING = ("dense", *RECURRENT_KINDS, "attention")


class _Held(NamedTuple):
    """How the destination's activation differs from the source's."""

    moved: bool = False  # The last axis is first.
    maps: Maps | None = None  # The last axis is made of these maps, each with its channels first.
    doubt: str | None = None  # Why neither is known.


class Orders:
    """What an architecture says about the order of features, by the name of a tensor."""

    def __init__(self, architecture: Architecture | None) -> None:
        self.inputs: dict[str, Maps | None] = {}  # None is the source's own order.
        self.outputs: dict[str, Maps] = {}
        self.doubts: dict[str, str] = {}
        self.whole_maps: set[str] = set()  # Weights with the shape of a map that is moved.
        self.channels_first: set[str] = set()  # Weights that apply to the source's own such maps.
        self.notes: list[str] = []
        self._layers: dict[str, Layer] = {}
        self._held: dict[str, _Held] = {}
        self._first: set[str] = set()
        if architecture is None or not architecture.outputs:
            return
        self._layers = {layer.name: layer for layer in architecture.layers}
        self._uses = Counter(name for layer in architecture.layers for name, _ in layer.inputs)
        self._uses.update(name for name, _ in architecture.outputs)
        self._calls = Counter(n for layer in architecture.layers for n in layer.weights.values())
        self._convolved = self._feeding_convolutions(architecture.layers)
        for layer in architecture.layers:
            given = [self._held.get(name, _Held()) for name, _ in layer.inputs] or [_Held()]
            self._held[layer.name] = held = self._follow(layer, given)
            inherits = layer.kind in _KEEPING and any(n in self._first for n, _ in layer.inputs)
            if inherits or layer.settings.get("channels_first"):
                self._first.add(layer.name)
                self.channels_first.update(layer.weights.values())
            if layer.kind in PER_FEATURE:
                self._record(layer.weights.values(), held)
                if held.moved and len(layer.settings.get("axes", ())) == len(self._shape(layer)):
                    self.whole_maps.update(layer.weights.values())
            elif layer.kind in _READING:
                kernels = (name for slot, name in layer.weights.items() if _reads_input(slot))
                self._record(kernels, given[0] if layer.kind != "attention" else _agreed(given))

    @staticmethod
    def _feeding_convolutions(layers: Sequence[Layer]) -> set[str]:
        """The layers whose output reaches a channels-last convolution with its axes as they are."""
        found: set[str] = set()
        for layer in reversed(layers):
            spatial = layer.kind in _SPATIAL and not layer.settings["channels_first"]
            if spatial or (layer.kind in _KEEPING and layer.name in found):
                found.update(name for name, _ in layer.inputs)
        return found

    def _shape(self, layer: Layer, output: int = 0) -> ActivationShape:
        """Empty if it is not known."""
        return layer.shapes[output] if layer.shapes and output < len(layer.shapes) else ()

    def _shape_at(self, port: Port) -> ActivationShape:
        return self._shape(self._layers[port[0]], port[1])

    def _record(self, names: Iterable[str], held: _Held) -> None:
        for name in names:
            if held.doubt:
                self.doubts[name] = held.doubt
            elif self.inputs.setdefault(name, held.maps) != held.maps:
                self.doubts[name] = "its layer is called on features in different orders"

    def _follow(self, layer: Layer, given: list[_Held]) -> _Held:
        kind, shape = layer.kind, self._shape(layer)
        if kind == "input":
            return _Held(moved=layer.name in self._convolved or len(shape) > 2)
        if kind in _SPATIAL:
            return _Held(moved=not layer.settings["channels_first"])
        if kind == "flatten" or (kind == "reshape" and len(shape) == 1):
            return self._flatten(layer, given[0])
        if kind == "reshape":
            return self._reshape(layer, given[0])
        if kind == "concatenate" and len(shape) == 1 and any(held.maps for held in given):
            return self._concatenate(layer, given)
        if kind in _KEEPING or kind == "repeat":
            # A side whose maps have one cell, such as a pooled gate, fits either order.
            shapes = map(self._shape_at, layer.inputs)
            full = [held for held, s in zip(given, shapes, strict=False) if set(s[:-1]) != {1}]
            held = _agreed(full or given, layer)
            if held.maps and (kind in ("pad", "lrn") or _has_vectors(layer)):
                return _Held(doubt=f"{layer.name!r} depends on the order of flattened features")
            return held
        if kind in ("unknown", "permute") and any(held.maps or held.doubt for held in given):
            return _Held(doubt=f"{layer.name!r} ({layer.source_kind}) follows a flatten")
        if kind == "unknown" and any(held.moved for held in given):
            return _Held(doubt=f"{layer.name!r} ({layer.source_kind}) may flatten a feature map")
        return _Held()

    def _flatten(self, layer: Layer, held: _Held) -> _Held:
        shape = self._shape_at(layer.inputs[0])
        rotates = layer.settings.get("channels_first")
        if held.doubt or len(shape) == 1:
            return held
        if held.maps:
            return _Held(doubt=f"{layer.name!r} flattens a second time")
        if not (held.moved or rotates):
            return _Held()
        known = tuple(length for length in shape if length is not None)
        if not shape or known != shape:
            return _Held(doubt=f"the shape that {layer.name!r} flattens is not known")
        return _Held(maps=as_maps((*known[1:], known[0]) if rotates else known))

    def _reshape(self, layer: Layer, held: _Held) -> _Held:
        before, after = self._shape_at(layer.inputs[0]), self._shape(layer)
        known = tuple(length for length in after if length is not None)
        convolved = layer.name in self._convolved
        if held.doubt or (held.moved and before and before[-1] == after[-1] is not None):
            return held  # Only the spatial axes are regrouped.
        unflattens = convolved and len(before) == 1 and known == after
        if unflattens and (
            held.maps == as_maps(known) or (not held.maps and self._unflatten(layer, known))
        ):
            return _Held(moved=True)
        if held.maps:
            return _Held(doubt=f"{layer.name!r} reshapes flattened features")
        if (held.moved or convolved) and (as_maps(known) or before[-1:] != (1,)):
            self.notes.append(
                f"Layer {layer.name!r} reshapes with channels last: in the destination, move the "
                "channels to the end before it, and to the front for a convolution after it."
            )
        return _Held()

    def _unflatten(self, layer: Layer, shape: Shape) -> bool:
        """Have the dense layer that makes a vector put it in the order of `shape`, moved."""
        names: list[str] = []
        while layer.kind != "dense":
            layer = self._layers[layer.inputs[0][0]]
            names += layer.weights.values()
            alone = self._uses[layer.name] == 1 and all(self._calls[n] == 1 for n in names)
            if not alone or layer.kind not in ("dense", *_IN_PLACE):
                return False
        self.outputs.update(dict.fromkeys(names, (shape,)))
        return True

    def _concatenate(self, layer: Layer, given: list[_Held]) -> _Held:
        maps: list[Shape] = []
        for held, port in zip(given, layer.inputs, strict=True):
            (length,) = self._shape_at(port)
            if held.doubt or length is None:
                return _Held(doubt=held.doubt or f"the length of {port[0]!r} is not known")
            maps += held.maps or [(length,)]
        return _Held(maps=tuple(maps))


def _has_vectors(layer: Layer) -> bool:
    return layer.kind == "rescale" and max(map(len, layer.settings.values())) > 1


def _agreed(given: list[_Held], layer: Layer | None = None) -> _Held:
    if doubted := [held for held in given if held.doubt]:
        return doubted[0]
    if len({held.maps for held in given}) > 1:
        subject = repr(layer.name) if layer else "its layer"
        return _Held(doubt=f"{subject} combines features in different orders")
    return _Held(any(held.moved for held in given), given[0].maps)


def _reads_input(slot: str) -> bool:
    """Whether the rows of a slot's tensor go with its layer's input."""
    return "kernel" in slot and "recurrent" not in slot and slot != "output_kernel"


def can_follow(tensor: Tensor) -> bool:
    """Whether the tensor's role has an axis for the features of a flattened vector."""
    axes = tensor.axes or ()
    kernel = "in" in axes and "width" not in axes and tensor.role != "attention_output_kernel"
    return kernel or axes == ("channel",)


def as_maps(shape: Shape) -> Maps | None:
    """None if the channels' place makes no difference."""
    return (shape,) if shape and 1 < shape[-1] < prod(shape) else None


def reorder(tensor: Tensor, axis: int, maps: Maps) -> Tensor:
    """Put the channels of each map first, along one axis."""
    total = sum(map(prod, maps))
    if total != tensor.shape[axis]:
        sizes = " + ".join("x".join(map(str, shape)) for shape in maps)
        raise ValueError(f"{sizes} is {total} features, but it has {tensor.shape[axis]}")
    parts = []
    start = 0
    for shape in maps:
        part, size = tensor, prod(shape)
        if size < total:
            part = steps.slice_axis(tensor, axis, start, start + size)
        if as_maps(shape):
            last = axis + len(shape) - 1
            order = spliced(tuple(range(len(part.shape) + len(shape) - 1)), last)
            split = steps.reshape(part, spliced(part.shape, axis, *shape))
            moved = steps.transpose(split, spliced(order, axis, last, count=0))
            part = steps.reshape(moved, part.shape, tensor.axes)
        parts.append(part)
        start += size
    return steps.concatenate(parts, axis)


def likely_shape(rows: int, channels: Iterable[tuple[int, int]]) -> Shape | None:
    """A map of `rows` features, from each convolution's spatial rank and output channels."""
    for rank, count in sorted(channels, key=lambda item: (-item[1], item[0])):
        cells, rest = divmod(rows, count)
        if not rest and cells > 1 and (rank == 1 or (rank == 2 and isqrt(cells) ** 2 == cells)):
            return (cells, count) if rank == 1 else (isqrt(cells), isqrt(cells), count)
    return None
