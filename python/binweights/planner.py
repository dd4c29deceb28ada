"""Turns a source's descriptions into a plan, without touching values.

The order is: select, give roles, lay out, transpose and reshape, cast or quantise, name.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from . import quantization, steps
from .dtypes import CASTABLE, FLOATS
from .errors import OptionError, listed
from .names import are_plainly_sound, name_problem
from .recipe import LAYOUT_NAMES, NONE, Recipe, Rule
from .renaming import Placed, Renamer, fill_stars
from .roles import ROLES, axes_of, plain_role
from .sources import Source
from .tensor import Shape, Skipped, Tensor
from .wording import some

if TYPE_CHECKING:
    from .layouts.settings import Setting

_UNREMARKABLE = ("not a float", "empty")  # Reasons to stay unquantised that need no mention.
_NAME, _STATE, _QUANTIZATION = map(attrgetter, ("name", "state", "quantization"))


class Planner:
    """Applies a recipe to one source's tensors, which may arrive in several batches."""

    def __init__(self, recipe: Recipe, source: Source) -> None:
        self.skipped: list[Skipped] = []
        self.unquantized: dict[str, str] = {}  # Why each float tensor stayed so.
        self._recipe = recipe
        self._source = source
        self._problems: list[str] = []
        self._renamer = Renamer(recipe.map, self._problems)
        self._offered: list[str] = []
        self._names: dict[str, str] = {}  # From each final name to the source's.
        self._split: set[str] = set()  # Final names that stand for no one whole source tensor.
        self._common_steps: deque[tuple[steps.Step, ...]] = deque(maxlen=8)
        self._quantized = False
        self._widened: list[str] = []
        self._plain = not (recipe.layout or recipe.rules or recipe.map or recipe.quantize)

    @property
    def needs_all(self) -> bool:
        """Whether the tensors must come in one batch."""
        recipe = self._recipe
        return bool(recipe.layout or recipe.like is not None or recipe.uses("quantize"))

    @property
    def final_names(self) -> dict[str, str]:
        """From the name of each tensor of the source that is written whole, to its new name."""
        return {old: new for new, old in self._names.items() if new not in self._split}

    def names_in_layers(self, planned: Sequence[Tensor]) -> dict[str, str]:
        """`final_names`, without the tensors that have been given another kind of role."""
        names, roles = self.final_names, {tensor.name: tensor.role for tensor in planned}
        return {
            tensor.name: names[tensor.name]
            for tensor in self._source.tensors
            if tensor.name in names and _family(tensor.role) == _family(roles[names[tensor.name]])
        }

    def plan(self, tensors: Sequence[Tensor], last: bool = True) -> list[Tensor]:
        """The tensors to write. Raises one error for all that is wrong so far."""
        names = list(map(_NAME, tensors))
        self._offered += names
        wanted = self._select(tensors)
        if self._plain and not any(map(_QUANTIZATION, wanted)):
            planned = wanted
            if self._recipe.transposes or self._recipe.dtype:
                planned = list(map(self._plain_steps, wanted))
            names = names if len(wanted) == len(names) else list(map(_NAME, wanted))
            self._claim_all(names, names)
        else:
            planned = self._transform(tensors, wanted)
        if last:
            self._conclude()
        if self._problems:
            raise OptionError(listed(self._source.path, list(dict.fromkeys(self._problems))))
        return planned

    def _select(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        recipe = self._recipe
        if not (recipe.include or recipe.exclude or recipe.skips or any(map(_STATE, tensors))):
            return list(tensors)
        wanted = []
        for tensor in tensors:
            # Every glob is tried, so that each one that matches counts as used.
            included = [glob for glob in recipe.include if glob.matches(tensor.name)]
            excluded = [glob for glob in recipe.exclude if glob.matches(tensor.name)]
            reason = tensor.state
            if excluded or recipe.skips.last("skip", tensor.name):
                reason = reason or "excluded"
            if recipe.include and not included:
                reason = reason or "not included"
            if reason:
                self.skipped.append(Skipped(tensor.source_name, reason))
            else:
                wanted.append(tensor)
        return wanted

    def _plain_steps(self, tensor: Tensor) -> Tensor:
        if self._recipe.transposes:
            tensor = self._reshape(tensor, (tensor.name,), [])
        dtype = self._recipe.dtype
        return self._sharing(_cast(tensor, dtype) if dtype else tensor)

    def _transform(self, tensors: Sequence[Tensor], wanted: list[Tensor]) -> list[Tensor]:
        recipe = self._recipe
        encoded = {tensor.name: tensor for tensor in wanted if tensor.quantization}
        if recipe.layout:
            weights = [tensor for tensor in tensors if not tensor.state]
            placed, settings = self._lay_out(recipe.layout, weights, wanted)
        else:
            placed = [Placed(self._with_role(t), (t.name,), t.name) for t in wanted]
            settings = []
        rules = [recipe.rules.matching(*item.names) if recipe.rules else [] for item in placed]
        names = self._rename(placed, rules)
        kernels = {
            rule.glob
            for item, found in zip(placed, rules, strict=True)
            for rule in found
            if "quantize" in rule.actions and quantization.is_quantizable(item.tensor)
        }
        self._claim_all(names, [item.origins[0] for item in placed])
        planned = []
        for item, found, name in zip(placed, rules, names, strict=True):
            tensor = self._reshape(item.tensor, item.names, found)
            if name != tensor.name:
                tensor = tensor._replace(name=name)
            # A glob that matches kernels spares the biases beside them. Any other means its word.
            chosen = bool(found) and any(
                "quantize" in rule.actions and rule.glob not in kernels for rule in found
            )
            tensor = self._encode(tensor, encoded.get(item.origins[0]), found, chosen)
            planned.append(self._sharing(tensor))
        self._record(settings, placed, names)
        return planned

    def _with_role(self, tensor: Tensor) -> Tensor:
        """The tensor ready for any step, with the role that the user has given it."""
        tensor = quantization.dequantize(tensor)
        role = self._recipe.roles.last("role", tensor.name)
        if role is None or (role == tensor.role and tensor.axes):
            return tensor
        if role == NONE:
            return tensor._replace(role=None, axes=None)
        axes = axes_of(role, len(tensor.shape))
        if axes is None:
            forms = " or ".join(f"[{', '.join(form)}]" for form in ROLES[role].forms)
            self._problems.append(
                f"{tensor.name!r} has shape {list(tensor.shape)}, but a {role} is {forms}. "
                "Narrow the pattern, or give another role."
            )
            return tensor._replace(role=None, axes=None)
        # Where only the flip is in question, the source may know an unusual order of axes.
        if tensor.role and _family(tensor.role) == _family(role) and "out_first" not in role:
            axes = tensor.axes or axes
        return tensor._replace(role=role, axes=axes)

    def _lay_out(
        self, layout: str, tensors: list[Tensor], wanted: list[Tensor]
    ) -> tuple[list[Placed], list[Setting]]:
        from .architecture_record import architecture_of
        from .layouts import Arrangement, Request

        recipe, source = self._recipe, self._source
        if (earlier := source.metadata.get("layout")) in LAYOUT_NAMES:
            raise OptionError(
                f"{source.path}: this already has the {earlier} layout. "
                "Leave out --layout, or convert the original file."
            )
        described = [self._with_role(tensor) for tensor in tensors]
        request = Request(
            layout=layout,
            wanted={tensor.name for tensor in wanted},
            as_stored={t.name for t in tensors if recipe.roles.last("role", t.name) == NONE},
            stated={t.name for t in tensors if recipe.roles.last("role", t.name)},
            recast={
                old.name
                for old, new in zip(tensors, described, strict=True)
                if _family(old.role) != _family(new.role)
            },
            flatten=self._flattens(described),
            forget_bias=recipe.forget_bias,
        )
        arrangement = Arrangement(described, architecture_of(source), request)
        if arrangement.problems:  # What follows from these would only bury them.
            rules = (r for r in recipe.rules if r.actions.keys() <= {"role", "flatten"})
            unused = [rule.glob.unused(self._offered) for rule in rules if not rule.glob.used]
            problems = [*self._problems, *unused, *arrangement.problems]
            raise OptionError(listed(source.path, problems))
        source.metadata["layout"] = layout
        source.notes += arrangement.notes
        return arrangement.placed, arrangement.settings

    def _flattens(self, tensors: list[Tensor]) -> dict[str, Shape | None]:
        from .layouts.flatten import can_follow

        said = {}
        for glob, actions in self._recipe.rules.having("flatten"):
            folder = f"{glob.pattern}/"  # A layer's name will do.
            found = [t for t in tensors if glob.matches(t.name) or t.name.startswith(folder)]
            fit = [tensor.name for tensor in found if can_follow(tensor)]
            glob.used = bool(found)
            said.update(dict.fromkeys(fit, actions["flatten"]))
            if not fit and any(tensor.role for tensor in found):
                self._problems.append(
                    f"--flatten {glob.pattern!r} matches {some([t.name for t in found])}, "
                    "but no dense kernel or normalisation. Name the one after the flatten."
                )
        return said

    def _rename(self, placed: list[Placed], rules: list[list[Rule]]) -> list[str]:
        names = [item.tensor.name for item in placed]
        groups: dict[object, list[int]] = {}
        if self._recipe.layout or self._recipe.map or self._recipe.uses("rename"):
            for number, item in enumerate(placed):
                key = (item.layer, item.origins) if item.parameter else number
                groups.setdefault(key, []).append(number)
        for numbers in groups.values():
            group = [placed[number] for number in numbers]
            ruled = [_ruled_name(placed[number], rules[number]) for number in numbers]
            whole = sum(not item.is_added for item in group) == len(group[0].origins) == 1
            for number, name in zip(numbers, self._renamer.rename(group, ruled), strict=True):
                names[number] = name
                if not whole or placed[number].is_added:
                    self._split.add(name)
        return names

    def _reshape(self, tensor: Tensor, names: Sequence[str], rules: list[Rule]) -> Tensor:
        transposes = self._recipe.transposes.matching(*names)
        if not (rules or transposes):
            return tensor
        options = {rule.actions["transpose"]: rule for rule in transposes}
        if len(options) > 1:
            patterns = " and ".join(repr(rule.glob.pattern) for rule in options.values())
            self._problems.append(
                f"--transpose {patterns} give {tensor.name!r} different orders. Narrow one of them."
            )
            return tensor
        for glob, actions in (*rules, *options.values()):
            for action, value in actions.items():
                if action == "transpose" and len(value) != len(tensor.shape):
                    self._problems.append(
                        f"{glob.option} {glob.pattern!r} has {len(value)} axes, but "
                        f"{tensor.name!r} has shape {list(tensor.shape)}. "
                        "Narrow the pattern, or list every axis."
                    )
                elif action == "transpose":
                    tensor = steps.transpose(tensor, value)
                elif action == "reshape":
                    try:
                        tensor = steps.reshape(tensor, value)
                    except ValueError as error:
                        self._problems.append(f"{glob.option} {tensor.name!r}: {error}.")
        return tensor

    def _encode(
        self, tensor: Tensor, encoded: Tensor | None, rules: list[Rule], chosen: bool
    ) -> Tensor:
        """Cast or quantise. `encoded` is the source's tensor, if that is quantised."""
        dtype, scheme, axes = self._recipe.dtype, self._recipe.quantize, None
        for rule in rules:
            if "dtype" in rule.actions:
                dtype, scheme, axes = rule.actions["dtype"], None, None
            if "quantize" in rule.actions:
                scheme, axes = rule.actions["quantize"], None
            axes = rule.actions.get("axis", axes)
        if axes is not None and scheme != "int8":
            self._problems.append(
                f'an axis is given for {tensor.name!r}, but only quantize = "int8" takes one.'
            )
        if encoded and (scheme or not dtype):
            tensor = quantization.restore(encoded, tensor)
            if not (tensor.quantization or scheme):
                self._widened.append(tensor.name)
        if scheme:
            try:
                result = quantization.quantize(tensor, scheme, axes, chosen=chosen)
            except ValueError as error:
                self._problems.append(f"the axis of {tensor.name!r} does not fit: {error}.")
                return tensor
            if isinstance(result, Tensor):
                self._quantized = True
                return result
            if not tensor.quantization and result not in _UNREMARKABLE:
                self.unquantized[tensor.name] = result
        return _cast(tensor, dtype) if dtype and not tensor.quantization else tensor

    def _record(self, settings: list[Setting], placed: list[Placed], names: list[str]) -> None:
        """Store each setting as metadata, under its layer's final name where that is plain."""
        layers = {
            item.layer: name.removesuffix(f".{item.parameter}")
            for item, name in zip(placed if settings else (), names, strict=False)
            if name.endswith(f".{item.parameter}")
        }
        for setting in settings:
            layer = layers.get(setting.layer, setting.layer.replace("/", "."))
            self._source.metadata[f"{layer}.{setting.key}"] = setting.value

    def _sharing(self, tensor: Tensor) -> Tensor:
        """With one record for all the tensors that took the same steps, if those are common."""
        if not tensor.steps:
            return tensor
        for known in self._common_steps:
            if known == tensor.steps:
                return tensor._replace(steps=known)
        self._common_steps.append(tensor.steps)
        return tensor

    def _claim_all(self, names: list[str], origins: list[str]) -> None:
        """Only trouble makes it look at the names one by one."""
        own = dict(zip(names, origins, strict=True))
        is_new = len(own) == len(names) and own.keys().isdisjoint(self._names.keys())
        if not (is_new and are_plainly_sound(names)):
            for name, origin in zip(names, origins, strict=True):
                self._claim(name, origin)
        elif self._names:
            self._names |= own
        else:
            self._names = own

    def _claim(self, name: str, origin: str) -> None:
        if name in self._names:
            self._problems.append(
                f"the name {name[:200]!r} is used twice, for {self._names[name][:200]!r} and "
                f"{origin[:200]!r}. Rename or exclude one."
            )
        elif problem := name_problem(name):
            self._problems.append(f"the name {name[:200]!r} {problem}. Rename or exclude it.")
        self._names[name] = origin

    def _conclude(self) -> None:
        recipe, source = self._recipe, self._source
        if recipe.layout:  # These act before it, so a match with one of its names does not count.
            offered = set(self._offered)
            for rule in (*recipe.skips, *recipe.roles):
                rule.glob.used = rule.glob.pattern in offered
        rules = (*recipe.transposes, *recipe.rules)
        for glob in (*recipe.include, *recipe.exclude, *(rule.glob for rule in rules)):
            # A rule may be meant for tensors that this run leaves out.
            if not glob.used and not any(map(glob.matches, self._offered)):
                self._problems.append(glob.unused(self._offered))
        self._renamer.check_used(self._offered)
        if self._problems:
            return
        if not self._names:
            self._problems.append(_nothing_to_write([*source.skipped, *self.skipped]))
        elif recipe.quantize and not self._quantized:
            reasons = "; ".join(dict.fromkeys(self.unquantized.values())) or "no floats to take"
            self._problems.append(
                f"--quantize {recipe.quantize} applies to no tensor ({reasons}). "
                "Choose another scheme, give roles as in --role 'conv*/weights=conv_kernel', or "
                "name tensors and an axis in a recipe, as docs/quantisation.md shows."
            )
        if self._widened:
            source.notes.append(
                f"Stored {some(self._widened)} as float32, since the source's quantisation "
                "does not survive the new order. Add --quantize to quantise again."
            )


def _ruled_name(item: Placed, rules: list[Rule]) -> tuple[str, bool] | None:
    """The name that the last renaming rule gives, and whether it matched the tensor's own."""
    for glob, actions in reversed(rules):
        if "rename" in actions:
            name = fill_stars(actions["rename"], glob.pattern, item.names)
            return name, glob.matches(item.tensor.name)
    return None


def _family(role: str | None) -> str | None:
    return role and plain_role(role)


def _cast(tensor: Tensor, dtype: str) -> Tensor:
    applies = tensor.dtype in (FLOATS if dtype in FLOATS else CASTABLE)
    return steps.cast(tensor, dtype) if applies else tensor


def _nothing_to_write(skipped: list[Skipped]) -> str:
    if not skipped:
        return "there is no tensor to write. Check that this is the file with the weights."
    reasons = ", ".join(list(dict.fromkeys(item.reason for item in skipped))[:5])
    return (
        f"there is no tensor to write; all was left out ({reasons}). "
        "`binweights inspect` shows what the source holds."
    )
