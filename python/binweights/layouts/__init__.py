"""Gives each layer's weights the axis order and the names that another framework expects."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import NamedTuple

from .. import steps
from ..architecture import Architecture
from ..dtypes import FLOATS
from ..renaming import Placed
from ..roles import GATES, ROLES, SPATIAL, plain_role
from ..tensor import Shape, Tensor
from ..text import lines
from ..wording import columns, some
from . import flatten, settings
from .questions import Questions
from .table import LAYOUTS, Parameter
from .units import RefusalError, Unit, gather, normalize

_MEAN_IMAGE = "average_image"  # MatConvNet's, which is no weight of any layer.


class Request(NamedTuple):
    """What the user has said, by the names of the source's tensors."""

    layout: str
    wanted: Collection[str]  # The others only help to understand these.
    as_stored: Collection[str]  # Given the role "none".
    stated: Collection[str]  # Given any role.
    recast: Collection[str]  # Given a role of another kind than the source's.
    flatten: Mapping[str, Shape | None]
    forget_bias: float


class Arrangement:
    """The result of a layout: `placed`, unless there are `problems`."""

    def __init__(
        self, tensors: Sequence[Tensor], architecture: Architecture | None, request: Request
    ) -> None:
        self.placed: list[Placed] = []
        self.problems: list[str] = []
        self._request = request
        self._layout = LAYOUTS[request.layout]
        self._orders = flatten.Orders(architecture if self._layout.channels_first else None)
        self._channels = _output_channels(tensors, architecture)
        self._reordered: dict[str, flatten.Maps] = {}
        self._questions = Questions()
        self._unclear = settings.unclear_layers(architecture)
        self._projections = {
            tensor.name.partition("/projection/")[0]
            for tensor in tensors
            if "/projection/" in tensor.name
        }

        units, loose = gather(tensors, architecture, {*request.recast, *request.as_stored})
        units = [u for u in units if any(t.name in request.wanted for t in u.slots.values())]
        for unit in units:
            self._arrange(unit)
        self._keep([tensor for tensor in loose if tensor.name in request.wanted])
        self.problems += self._questions.problems()
        place = {tensor.name: number for number, tensor in enumerate(tensors)}
        first: dict[str, int] = {}
        for item in self.placed:
            number = place[item.origins[0]]
            first[item.layer] = min(number, first.get(item.layer, number))
        self.placed.sort(key=lambda item: first[item.layer])

        self.settings = settings.travelling(units, architecture, self._layout)
        self.notes = [
            *_inferred_roles(tensors, architecture, request),
            *(
                f"Reordered {name!r} for features flattened from "
                f"{' and '.join('x'.join(map(str, shape)) for shape in maps)}."
                for name, maps in self._reordered.items()
            ),
            *self._orders.notes,
            *settings.cautions(units, architecture, self._layout),
            *settings.advise(self.settings, units, self._layout),
        ]

    def _keep(self, tensors: list[Tensor]) -> None:
        """Pass on the tensors that belong to no layer, if that is safe."""
        unknown = []
        for tensor in tensors:
            counter = tensor.dtype not in FLOATS and len(tensor.shape) <= 1
            kept = tensor.name in self._request.as_stored or tensor.name == _MEAN_IMAGE
            if kept or tensor.size <= 1 or counter:
                self.placed.append(Placed(tensor, (tensor.name,), tensor.name))
            else:
                unknown.append(tensor)
        self._questions.ask_roles(unknown)

    def _arrange(self, unit: Unit) -> None:
        names = [tensor.name for tensor in unit.slots.values()]
        for tensor in unit.slots.values():
            if tensor.role and ROLES[tensor.role].flipped is None:
                self._questions.ask_flip(tensor, plain_role(tensor.role))
        try:
            if unit.kind == "fused_lstm" and unit.name in self._projections:
                raise RefusalError("its state passes through a projection")
            if not any(name in self._request.stated for name in names):
                settings.check_understood(unit, self._unclear, self._layout)
            normalize(unit, self._request.forget_bias)
            table = self._layout.table
            parameters = table.get(f"{unit.kind}_{unit.rank}d") or table[unit.kind]
            if isinstance(parameters, str):
                raise RefusalError(parameters)
            settings.check_expressible(unit, self._layout)
            used = {slot for parameter in parameters for slot in parameter.slots.split()}
            if unused := [t.name for slot, t in unit.slots.items() if slot not in used]:
                raise RefusalError(f"it has no place for {some(unused)}")
            if self._layout.channels_first:
                for slot in unit.slots:
                    unit.slots[slot] = self._follow_channels(unit, slot)
            for parameter in parameters:
                self._place(unit, parameter)
        except (RefusalError, ValueError) as error:
            folder = f"{unit.name}/"
            globs = [f"{folder}*"] if all(name.startswith(folder) for name in names) else names
            way_out = " ".join(f"--role {shlex.quote(f'{glob}=none')}" for glob in globs)
            self.problems.append(
                f"layer {unit.name!r} cannot be laid out for {self._layout.title}: {error}. "
                f"Exclude it, or keep it as it is with {way_out}."
            )

    def _follow_channels(self, unit: Unit, slot: str) -> Tensor:
        """A slot's tensor, for activations that have their channels first."""
        tensor, orders = unit.slots[slot], self._orders
        axes, per_feature = tensor.axes or (), unit.kind in flatten.PER_FEATURE
        if unit.kind == "prelu" and len(tensor.shape) > 1:
            channels = tensor.shape[0 if tensor.name in orders.channels_first else -1]
            if channels != tensor.size:
                raise RefusalError("its slopes vary by position, and only channels may differ")
            return steps.reshape(tensor, (channels,), ("channel",))
        if tensor.name in orders.whole_maps and len(tensor.shape) > 1:
            last = len(tensor.shape) - 1
            return steps.transpose(tensor, (last, *range(last)))
        if per_feature and tensor.size == 1:
            return tensor
        found: list[tuple[int, flatten.Maps | None]] = []
        if per_feature and len(tensor.shape) == 1:
            found.append((0, orders.outputs.get(tensor.name) or self._input_order(unit, tensor)))
        elif not per_feature and flatten.can_follow(tensor):
            found.append((axes.index("in"), self._input_order(unit, tensor)))
        if not per_feature and tensor.name in orders.outputs:
            found.append((axes.index("out"), orders.outputs[tensor.name]))
        for axis, maps in found:
            if maps:
                try:
                    tensor = flatten.reorder(tensor, axis, maps)
                except ValueError as error:
                    self.problems.append(f"--flatten does not fit {tensor.name!r}: {error}.")
                if tensor.name in self._request.wanted:
                    self._reordered[tensor.name] = maps
        return tensor

    def _input_order(self, unit: Unit, tensor: Tensor) -> flatten.Maps | None:
        name, said, orders = tensor.name, self._request.flatten, self._orders
        if name in said:
            shape = said[name]
            return (shape,) if shape else None
        if name in orders.inputs and name not in orders.doubts:
            return orders.inputs[name]
        rows = tensor.shape[tensor.axes.index("in") if tensor.axes and "in" in tensor.axes else 0]
        why = orders.doubts.get(name)
        if said:
            # The other kernels are plain, but a normalisation may lie before a stated one.
            same = [s for s in said.values() if s and flatten.as_maps(s) and prod(s) == rows]
            likely = same[0] if same else None
            ask = bool(same) and unit.kind in flatten.PER_FEATURE
        else:
            # A flatten that matters has at least two cells of some convolution's channels.
            possible = unit.kind == "dense" and any(rows >= 2 * n for _, n in self._channels)
            likely, ask = flatten.likely_shape(rows, self._channels), bool(why) or possible
        if ask and name in self._request.wanted:
            self._questions.ask_flatten(tensor, likely, why)
        return None

    def _place(self, unit: Unit, parameter: Parameter) -> None:
        slots = parameter.slots.split()
        name = f"{unit.name.replace('/', '.')}.{parameter.name}"
        if all(slot in unit.slots for slot in slots):
            parts = [_shaped(unit.slots[slot], parameter, unit.kind) for slot in slots]
            tensor = steps.concatenate(parts, 0)
        elif any(slot in unit.slots for slot in slots):
            raise RefusalError(f"{parameter.name} needs all of {', '.join(slots)}")
        elif parameter.default and parameter.default[1] in unit.slots:
            value, slot = parameter.default
            if not unit.whole and unit.kind not in GATES:
                return
            like, slots = unit.slots[slot], [slot]
            tensor = steps.constant(name, like.dtype, like.shape, value)
            tensor = tensor._replace(role=like.role, axes=like.axes)
        else:
            return
        origins = tuple(origin for slot in slots for origin in unit.origins(slot))
        wanted = [origin for origin in origins if origin in self._request.wanted]
        if len(wanted) == len(origins):
            tensor = tensor._replace(name=name, role=parameter.role or tensor.role)
            self.placed.append(Placed(tensor, origins, unit.name, parameter.name))
        elif wanted:
            self.problems.append(f"{name!r} is made of {some(origins, 9)}. Keep all or none.")


def _shaped(tensor: Tensor, parameter: Parameter, kind: str) -> Tensor:
    """Apply a parameter's gates and pattern."""
    axes = tensor.axes or ()
    if parameter.scaled and tensor.size:
        tensor = steps.scale(tensor, tensor.shape[-1] ** -0.5)
    if parameter.gates:
        gates = GATES[kind.partition("_")[0]]
        order = [gates.index(gate) for gate in parameter.gates]
        tensor = steps.take_blocks(tensor, len(tensor.shape) - 1, len(gates), order)
    if parameter.pattern is None:
        return tensor
    spatial = [axis for axis in SPATIAL[3] if axis in axes]
    words = {"...": spatial, "image": ["height=1", *spatial] if len(spatial) == 1 else spatial}
    names, groups = [], []
    for word in (w for token in parameter.pattern.split() for w in words.get(token, [token])):
        name, _, factors = word.partition("=")
        names.append(name)
        groups.append([factor for factor in (factors or name).split("*") if factor != "1"])
    wanted = [factor for group in groups for factor in group]
    if sorted(wanted) != sorted(axes):
        raise RefusalError(f"{tensor.name!r} has the unexpected shape {list(tensor.shape)}")
    shape = [prod(tensor.shape[axes.index(factor)] for factor in group) for group in groups]
    if wanted != list(axes):
        tensor = steps.transpose(tensor, [axes.index(factor) for factor in wanted])
    return steps.reshape(tensor, shape, tuple(names))


def _inferred_roles(
    tensors: Sequence[Tensor], architecture: Architecture | None, request: Request
) -> list[str]:
    """A note on the roles that rest on nothing but a tensor's name and rank."""
    roles: dict[str, list[str]] = {}
    for tensor in tensors if architecture is None else ():
        if tensor.role and tensor.name in request.wanted and tensor.name not in request.recast:
            roles.setdefault(tensor.role, []).append(tensor.name)
    rows = [(role, some(names, 6)) for role, names in roles.items()]
    return [lines("Roles, with no architecture to confirm them:", columns(rows))] if rows else []


def _output_channels(
    tensors: Sequence[Tensor], architecture: Architecture | None
) -> set[tuple[int, int]]:
    """The spatial rank and the number of output channels of each convolution that has several.

    Where a framework saved "out" first, the network had its channels first all along.
    """
    found = set()
    for tensor in tensors:
        axes = tensor.axes or ()
        if architecture and axes[:1] == ("out",):
            continue
        if tensor.role and "width" in axes and ROLES[tensor.role].channels:
            lengths = dict(zip(axes, tensor.shape, strict=True))
            count = prod(lengths[axis] for axis in ROLES[tensor.role].channels)
            found.add((len(tensor.shape) - 2, count))
    return {item for item in found if item[1] > 1}
