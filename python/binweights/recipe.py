"""The options that choose and change tensors: reading them from a recipe, and checking them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from math import isfinite
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, TypeGuard

from . import options as check
from .dtypes import CASTABLE
from .errors import OptionError, suggestion
from .files import Inputs, StrPath
from .names import Glob
from .quantization import SCHEMES
from .roles import FUSED_FORGET_BIAS, ROLES
from .tensor import Shape

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

LAYOUT_NAMES = ("torch", "mindspore", "tflite")
MAX_FILE_BYTES = 64 << 20  # Of a recipe or a map.
NONE = "none"

_PATHS = ("config", "depfile", "like", "map")
_SWITCHES = ("verbatim", "keep_training_state", "ema", "fold_batch_norm", "self_test", "dry_run")


class RecipeOptions(TypedDict, total=False):
    dtype: DTypeLike | None
    transpose: Mapping[str, Sequence[int]] | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    layout: str | None
    role: Mapping[str, str] | None
    flatten: Mapping[str, Sequence[int] | str | None] | None
    forget_bias: float | None
    map: StrPath | Mapping[str, str] | None
    quantize: str | None
    like: Any
    rules: Sequence[Mapping[str, Any]] | None
    recipe: StrPath | Mapping[str, Any] | None


class Rule(NamedTuple):
    glob: Glob
    actions: dict[str, Any]  # Checked, and in the order they were written.


class Rules(list[Rule]):
    """Rules in their order. Those that spell out one name may be thousands, so they are indexed."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        super().__init__(rules)
        self._exact: dict[str, list[int]] = {}
        self._wild: list[int] = []
        for number, rule in enumerate(self):
            if any(sign in rule.glob.pattern for sign in "*?["):
                self._wild.append(number)
            else:
                self._exact.setdefault(rule.glob.pattern, []).append(number)

    def having(self, action: str) -> Rules:
        return Rules(rule for rule in self if action in rule.actions)

    def matching(self, *names: str) -> list[Rule]:
        if len(names) == 1 and names[0] not in self._exact:  # By far the commonest case.
            return [self[number] for number in self._wild if self[number].glob.matches(names[0])]
        exact = {number for name in names for number in self._exact.get(name, ())}
        candidates = map(self.__getitem__, sorted([*self._wild, *exact]) if exact else self._wild)
        return [rule for rule in candidates if any(map(rule.glob.matches, names))]

    def last(self, action: str, name: str) -> Any:
        """What the last rule that matches says, if every rule has `action`; or None."""
        found = self.matching(name) if self else None
        return found[-1].actions[action] if found else None


class Recipe:
    """The options in checked form."""

    def __init__(self, options: RecipeOptions) -> None:
        layout, scheme = options.get("layout"), options.get("quantize")
        self.layout = None if layout is None else check.choice("layout", layout, LAYOUT_NAMES)
        self.quantize = None if scheme is None else _scheme(scheme)
        self.dtype = None if options.get("dtype") is None else _dtype(options["dtype"])
        self.include = _globs("include", options.get("include"))
        self.exclude = _globs("exclude", options.get("exclude"))
        self.transposes = Rules(_option_rules("transpose", options.get("transpose")))
        self.rules = Rules(
            _rules(options.get("rules"))
            + _option_rules("role", options.get("role"))
            + _option_rules("flatten", options.get("flatten"))
        )
        self.skips = self.rules.having("skip")
        self.roles = self.rules.having("role")
        self.map = _name_map(options.get("map"))
        self.like = options.get("like")
        self.forget_bias = _forget_bias(options.get("forget_bias"))
        if self.layout is None and (self.uses("flatten") or options.get("forget_bias") is not None):
            option = "--flatten" if self.uses("flatten") else "--forget-bias"
            raise OptionError(f"{option} does nothing without a layout. Add --layout.")

    def uses(self, action: str) -> bool:
        return any(action in rule.actions for rule in self.rules)


def merged(options: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The options, on top of those of their recipe. Tables and rules add up; all else replaces."""
    check.check_known(options, known)
    recipe = options.get("recipe")
    result = {} if recipe is None else _recipe_options(recipe, known)
    for key, value in options.items():
        earlier = result.get(key)
        if isinstance(earlier, Mapping) and isinstance(value, Mapping):
            result[key] = {**{k: v for k, v in earlier.items() if k not in value}, **value}
        elif key == "rules" and isinstance(earlier, list) and isinstance(value, list | tuple):
            result[key] = [*earlier, *value]
        elif value is not None:
            result[key] = value
    return result


def is_path(value: object) -> TypeGuard[StrPath]:
    return isinstance(value, str | os.PathLike)


def _recipe_options(recipe: Any, known: Collection[str]) -> dict[str, Any]:
    subject, folder = "the recipe", ""
    if is_path(recipe):
        import tomllib

        subject, folder = os.fspath(recipe), os.path.dirname(recipe)
        recipe = _parsed(subject, "TOML", lambda data: tomllib.loads(data.decode("utf-8-sig")))
        if not recipe:
            raise OptionError(
                f"{subject}: this recipe is empty. Fill it in, or leave out --recipe."
            )
    allowed = [key for key in known if key not in ("recipe", "progress")]
    options: dict[str, Any] = {}
    try:
        for written, value in check.mapping("recipe", recipe).items():
            key = written.replace("-", "_")
            check.check_known([key], allowed)
            if key in options:
                raise OptionError(f"{key!r} is given twice. Remove one.")
            if key in _SWITCHES and not isinstance(value, bool):
                raise OptionError(f"{written} must be true or false, not {value!r}.")
            if key in _PATHS and is_path(value):
                value = os.path.join(folder, value)
            elif key in ("config", "depfile") and value is not None:
                raise OptionError(f"{written} must be a path, not {value!r}.")
            options[key] = value
        _rules(options.get("rules"))
    except OptionError as error:
        raise OptionError(f"{subject}: {error}") from None
    return options


def _parsed(path: str, language: str, parse: Callable[[bytes], Any]) -> Any:
    with closing(Inputs()) as inputs:
        file = inputs.open(path)
        if file.size > MAX_FILE_BYTES:
            raise OptionError(
                f"{path}: this has {file.size:,} bytes; the limit for {language} is "
                f"{MAX_FILE_BYTES:,}. Check that it is the file you meant."
            )
        data = file.read(0, file.size)
    try:
        return parse(data)
    except UnicodeDecodeError:
        raise OptionError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{path}: this is not valid {language}: {error}.") from None


def _name_map(value: Any) -> dict[str, str]:
    subject = "--map"
    if is_path(value):
        from .strict_json import parse_json

        subject = os.fspath(value)
        value = _parsed(subject, "JSON", parse_json)
    elif value is None:
        return {}
    if not isinstance(value, Mapping):
        raise OptionError(f'{subject}: a map is one object, as in {{"old name": "new name"}}.')
    for old, new in value.items():
        if not (isinstance(old, str) and isinstance(new, str)):
            raise OptionError(f"{subject}: {old!r} maps to {new!r:.200}. Both must be strings.")
    return dict(value)


def _globs(option: str, value: object) -> list[Glob]:
    return [Glob(check.flag(option), pattern) for pattern in check.strings(option, value)]


def _option_rules(option: str, pairs: object) -> list[Rule]:
    rules = []
    for pattern, value in check.mapping(option, pairs).items():
        glob = Glob(check.flag(option), pattern)
        rules.append(Rule(glob, _actions(f"{glob.option} {pattern!r}", {option: value})))
    return rules


def _rules(tables: object) -> list[Rule]:
    if tables is None:
        return []
    if not isinstance(tables, list | tuple) or not all(isinstance(t, Mapping) for t in tables):
        raise OptionError("rules must be a list of tables. Begin each with [[rules]].")
    rules = []
    for number, table in enumerate(tables, 1):
        subject = f"rule {number}"
        actions = _actions(subject, {key: table[key] for key in table if key != "match"})
        match = table.get("match")
        patterns = match if isinstance(match, list | tuple) else [match]
        if not (actions and patterns and all(isinstance(pattern, str) for pattern in patterns)):
            raise OptionError(
                f"{subject} needs match, a glob or a list of them, "
                f"and at least one of {', '.join(_ACTIONS)}."
            )
        for pattern in patterns:
            if actions.get("rename", "").count("*") > pattern.count("*"):
                raise OptionError(f"{subject}: rename has more stars than {pattern!r} can fill.")
            rules.append(Rule(Glob(f"{subject},", pattern), actions))
    return rules


def _actions(subject: str, table: Mapping[str, Any]) -> dict[str, Any]:
    actions = {}
    for key, value in table.items():
        if key not in _ACTIONS:
            hint = suggestion(str(key), [*_ACTIONS, "match"]) or (
                f" A rule takes match, {', '.join(_ACTIONS)}. Options go above the first [[rules]]."
            )
            raise OptionError(f"{subject}: there is no key {key!r}.{hint}")
        try:
            actions[key] = _ACTIONS[key](value)
        except OptionError as error:
            raise OptionError(f"{subject}: {error}") from None
    return actions


def _dtype(dtype: Any) -> str:
    if not isinstance(dtype, str) and dtype is not None:
        import numpy as np

        with suppress(TypeError, ValueError):
            dtype = np.dtype(getattr(dtype, "as_numpy_dtype", dtype)).name
    return check.choice("dtype", dtype, CASTABLE)


def _scheme(value: object) -> str | None:
    if value is None or value is False or (isinstance(value, str) and value == NONE):
        return None
    return check.choice("quantize", value, SCHEMES)


def _role(value: object) -> str:
    return check.choice("role", NONE if value is None else value, (*ROLES, NONE))


def _integers(value: Any) -> Shape | None:
    with suppress(TypeError, ValueError):
        if isinstance(value, str):
            return tuple(map(int, value.strip("()[] ").split(",")))
        if not isinstance(value, Mapping) and not any(isinstance(item, bool) for item in value):
            return tuple(map(index, value))
    return None


def _axis_order(value: Any) -> Shape:
    found = _integers(value)
    if found is not None:
        order = tuple(axis + len(found) if axis < 0 else axis for axis in found)
        if sorted(order) == list(range(len(order))):
            return order
    raise OptionError(
        f"{value!r} is not an order of axes. List each axis once, counting from 0, as in 3,2,0,1."
    )


def _shape(value: Any) -> Shape:
    shape = _integers(value)
    if shape is None or shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise OptionError(f"{value!r} is not a shape. List the lengths; one may be -1.")
    return shape


def _feature_map(value: Any) -> Shape | None:
    if value is None or (isinstance(value, str) and value.lower() == NONE):
        return None
    shape = _integers(value)
    if shape is None or not 2 <= len(shape) <= 4 or min(shape) < 1:
        raise OptionError(
            f"{value!r} is not the shape of a feature map. "
            "Give its lengths, channels last, as in 5,5,16; or none."
        )
    return shape


def _axes(value: Any) -> Shape:
    axes = _integers([value] if hasattr(value, "__index__") else value)
    if axes is None:
        raise OptionError(f"axis must be a whole number or a list of them, not {value!r}.")
    return axes


def _typed(key: str, kind: type, wanted: str) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if not isinstance(value, kind):
            raise OptionError(f"{key} must be {wanted}, not {value!r}.")
        return value

    return checked


def _forget_bias(value: Any) -> float:
    if value is None:
        return FUSED_FORGET_BIAS
    if isinstance(value, bool) or not isinstance(value, int | float) or not isfinite(value):
        raise OptionError(f"--forget-bias must be a number, not {value!r}.")
    return float(value)


_ACTIONS: dict[str, Callable[[Any], Any]] = {
    "skip": _typed("skip", bool, "true or false"),
    "role": _role,
    "flatten": _feature_map,
    "transpose": _axis_order,
    "reshape": _shape,
    "dtype": _dtype,
    "quantize": _scheme,
    "axis": _axes,
    "rename": _typed("rename", str, "a string"),
}
