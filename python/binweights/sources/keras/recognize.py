"""Finds the class of a layer that has no config, where its arrays leave only one possibility."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import TypeAlias

from ...tensor import Shape, Tensor
from .nodes import Dialect, Node, Weight, family_of, without_counter
from .variables import RECURRENT, Form, Variable, fits, variables_of, weights_of

# An array's key is its name in a legacy file, and its owner and number in Keras 3's layout.
Keyed: TypeAlias = dict[str, Tensor]


def keys_of(variables: Sequence[Variable], numbered: bool) -> list[str]:
    if not numbered:
        return [variable.name for variable in variables]
    counts: dict[str, int] = {}
    keys = []
    for variable in variables:
        number = counts[variable.owner] = counts.get(variable.owner, -1) + 1
        keys.append(f"{variable.owner}/{number}".lstrip("/"))
    return keys


def recognize(name: str, hint: str, arrays: Keyed, numbered: bool, dialect: Dialect) -> Node:
    """A node that holds `arrays`. `hint` is a name that Keras may have made from the class."""
    hint = without_counter(hint)
    family, rank = family_of(hint)
    if not arrays:
        return Node(name, hint if family else "", family, rank)
    shapes = frozenset((key, tensor.shape) for key, tensor in arrays.items())
    if form := _only_form(family, rank, shapes, numbered, dialect):
        variables = variables_of(form, dialect)
        keys = _keys(form, numbered, dialect)
        if weights := weights_of(variables, [arrays[key] for key in keys]):
            node = Node(name, form.family, form.family, form.rank, weights=weights)
            if form.wrapper:
                return Node(name, form.wrapper, form.wrapper, inner=node, weights=weights)
            return node
    return Node(name, weights=[Weight(key, None, tensor) for key, tensor in arrays.items()])


def _keys(form: Form, numbered: bool, dialect: Dialect) -> list[str]:
    if form.family == "Embedding" and dialect.version < (2, 0):
        return ["kernel"]  # Keras 1 called both W.
    return keys_of(variables_of(form, dialect), numbered)


@lru_cache(maxsize=4096)
def _only_form(
    family: str, rank: int, arrays: frozenset[tuple[str, Shape]], numbered: bool, dialect: Dialect
) -> Form | None:
    shapes = dict(arrays)
    forms = [
        form
        for form, keys in _forms_by_keys(numbered, dialect).get(frozenset(shapes), ())
        if fits(variables_of(form, dialect), tuple(shapes[key] for key in keys))
    ]
    if named := [form for form in forms if (form.family, form.rank) == (family, rank)]:
        forms = named
    elif numbered:  # Numbers say nothing, but owners such as "cell" and "query_dense" do.
        forms = [form for form in forms if variables_of(form, dialect)[0].owner]
    elif [form.family for form in forms] == ["Conv", "DepthwiseConv"]:
        del forms[1]  # Both fit only with one input channel, and are then the same.
    else:  # Many custom layers have an "alpha".
        forms = [form for form in forms if form.family != "PReLU"]
    return forms[0] if len(forms) == 1 else None


@cache
def _forms_by_keys(
    numbered: bool, dialect: Dialect
) -> dict[frozenset[str], list[tuple[Form, list[str]]]]:
    table: dict[frozenset[str], list[tuple[Form, list[str]]]] = {}
    for form in _all_forms(dialect.version < (2, 0)):
        keys = _keys(form, numbered, dialect)
        table.setdefault(frozenset(keys), []).append((form, keys))
    return table


def _all_forms(keras_1: bool) -> Iterator[Form]:
    yield from map(Form, ("Embedding", "PReLU", "Normalization"))
    for bias in (True, False):
        yield Form("Dense", bias=bias)
        yield Form("MultiHeadAttention", bias=bias)
        for norm, scale in product(("Batch", "Layer", "Group"), (True, False)):
            yield Form(f"{norm}Normalization", bias=bias, scale=scale)
        for family, rank in product(("Conv", "ConvTranspose"), (1, 2, 3)):
            yield Form(family, rank, bias=bias)
            if keras_1:
                yield Form(family, rank, bias=bias, out_first=True)
        for family, rank in product(("DepthwiseConv", "SeparableConv"), (1, 2)):
            yield Form(family, rank, bias=bias)
        for family, wrapper in product(RECURRENT, ("", "Bidirectional")):
            yield Form(family, wrapper=wrapper, bias=bias)
            if family == "GRU" and bias:
                yield Form(family, wrapper=wrapper, reset_after=True)
            if family != "SimpleRNN" and keras_1:
                yield Form(family, wrapper=wrapper, bias=bias, per_gate=True)
