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
from ..roles import GATES, ROLES, SPATIAL
from ..tensor import Shape, Tensor
from ..wording import columns, some
from . import flatten, settings
from .table import LAYOUTS, Parameter
from .units import RefusalError, Unit, gather, normalize

_GUESSES = {1: "bias", 2: "dense_kernel", 3: "conv_kernel", 4: "conv_kernel", 5: "conv_kernel"}


class Request(NamedTuple):
    """What the user has said, by the names of the source's tensors."""

    layout: str
    wanted: Collection[str]  # The others only help to understand these.
    as_stored: Collection[str]  # Given the role "none".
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
        self._channels = _output_channels(tensors)
        self._reordered: dict[str, flatten.Maps] = {}
        self._questions: list[str] = []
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
        if self._questions:
            self.problems.append(
                "these may follow a flatten, which puts features in another order in "
                f"{self._layout.title}. For each that does, give the shape that is flattened, "
                "channels last. If none does, give any one as NAME=none:" + "".join(self._questions)
            )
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
            *settings.advise(self.settings, units, self._layout),
        ]

    def _keep(self, tensors: list[Tensor]) -> None:
        """Pass on the tensors that belong to no layer, if that is safe."""
        asked = []
        for tensor in tensors:
            counter = tensor.dtype not in FLOATS and len(tensor.shape) <= 1
            if tensor.name in self._request.as_stored or tensor.size <= 1 or counter:
                self.placed.append(Placed(tensor, (tensor.name,), tensor.name))
            else:
                asked.append(_option("--role", tensor, _GUESSES.get(len(tensor.shape), "none")))
        if asked:
            self.problems.append(
                "the source does not say what these are for. Add these options, after checking "
                "each role against the model: they are guessed from the number of axes. "
                "The role none keeps a tensor as it is." + "".join(asked)
            )

    def _arrange(self, unit: Unit) -> None:
        names = [tensor.name for tensor in unit.slots.values()]
        if not self._flips_are_known(unit):
            return
        try:
            if unit.kind == "fused_lstm" and unit.name in self._projections:
                raise RefusalError("its state passes through a projection")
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

    def _flips_are_known(self, unit: Unit) -> bool:
        for tensor in unit.slots.values():
            if tensor.role and ROLES[tensor.role].flipped is None:
                plain = ROLES[tensor.role].plain
                self.problems.append(
                    f"the file does not say whether Theano, which flips kernels, made "
                    f"{tensor.name!r}. If it did, add "
                    f"--role {shlex.quote(f'{tensor.name}=flipped_{plain}')}; if TensorFlow did, "
                    f"--role {shlex.quote(f'{tensor.name}={plain}')}."
                )
                return False
        return True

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
        if said or name not in self._request.wanted:
            return None
        rows = tensor.shape[tensor.axes.index("in") if tensor.axes and "in" in tensor.axes else 0]
        # A flatten that matters has at least two cells of some convolution's channels.
        possible = unit.kind == "dense" and any(rows >= 2 * count for _, count in self._channels)
        if name in orders.doubts or possible:
            likely = flatten.likely_shape(rows, self._channels) or "H,W,C"
            self._questions.append(_option("--flatten", tensor, likely, orders.doubts.get(name)))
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
    return [f"Roles, with no architecture to confirm them:\n{columns(rows)}"] if rows else []


def _output_channels(tensors: Sequence[Tensor]) -> set[tuple[int, int]]:
    """The spatial rank and the number of output channels of each convolution that has several."""
    found = set()
    for tensor in tensors:
        if tensor.role and tensor.axes and "width" in tensor.axes and ROLES[tensor.role].channels:
            lengths = dict(zip(tensor.axes, tensor.shape, strict=True))
            count = prod(lengths[axis] for axis in ROLES[tensor.role].channels)
            found.add((len(tensor.shape) - 2, count))
    return {item for item in found if item[1] > 1}


def _option(option: str, tensor: Tensor, value: str, why: str | None = None) -> str:
    """A line that a user can copy."""
    remark = f"{list(tensor.shape)}; {why}" if why else list(tensor.shape)
    return f"\n    {option} {shlex.quote(f'{tensor.name}={value}')}  # {remark}"
