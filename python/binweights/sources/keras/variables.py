"""The variables of each built-in layer: their order, names, roles and shapes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ...dtypes import FLOATS
from ...roles import GATES, SPATIAL, Axes, axes_of
from ...tensor import Shape, Tensor
from .nodes import KIND_OF, Dialect, Node, Weight

RECURRENT = ("SimpleRNN", "LSTM", "GRU")
# The name of each projection in a legacy file, by the first word of its slots.
PROJECTIONS = {"query": "query", "key": "key", "value": "value", "output": "attention_output"}
Lengths = dict[str, Any]  # What each symbol in a Variable's shape stands for.


class Variable(NamedTuple):
    name: str
    slot: str | None
    role: str | None
    # Each length is a product of numbers and symbols. None for "like the layer's other variables".
    shape: tuple[str, ...] | None
    axes: Axes | None = None  # If they are not the role's usual ones. "" is an axis to drop.
    owner: str = ""  # The attribute that leads from the layer to the object that holds it.
    trainable: bool = True


class Form(NamedTuple):
    """All that decides which variables a layer has."""

    family: str
    rank: int = 0
    wrapper: str = ""
    bias: bool = True  # Or a normalisation's beta.
    scale: bool = True
    reset_after: bool = False
    per_gate: bool = False
    out_first: bool = False


def forms_of(node: Node, dialect: Dialect) -> list[Form]:
    """The forms that a config allows. None at all if its class may have any variables."""
    layer = node.inner or node
    if layer.inner or layer.family in ("", "RNN", "Bidirectional", "TimeDistributed"):
        return []
    config = layer.config
    form = Form(
        layer.family,
        layer.rank,
        node.family if node.inner else "",
        bool(config.get("use_bias", True) and config.get("center", True)),
        bool(config.get("scale", True)),
        bool(config.get("reset_after")),
    )
    if layer.family == "Merge" and "layers" in config:  # It holds whole models.
        return []
    if layer.family == "Normalization" and config.get("mean") is not None:
        return [Form("Rescaling")]
    if config.get("rms_scaling"):
        return [form._replace(bias=False, scale=True)]
    if dialect.version >= (2, 0):
        return [form]
    if layer.family in ("LSTM", "GRU"):
        return [form._replace(per_gate=True), form]
    if layer.family == "Conv" and layer.rank == 1:  # Its order changed within Keras 1.
        return [form, form._replace(out_first=True)]
    return [form._replace(out_first=config.get("data_format") == "channels_first")]


def has_further_variables(node: Node) -> bool:
    """Whether an option, such as Keras's own quantisation, adds variables to a layer."""
    config = (node.inner or node).config
    options = ("renorm", "lora_rank", "use_gate", "quantization_config")
    return any(map(config.get, options)) or "Quantized" in str(config.get("dtype"))


def fewest_arrays(node: Node, dialect: Dialect) -> int | None:
    """At least how many arrays a layer or model has; None if it may have any, or none."""
    if node.children is None:
        forms = forms_of(node, dialect)
        return len(variables_of(forms[-1], dialect)) if forms else None
    counts = [fewest_arrays(child, dialect) for child in node.children]
    return sum(filter(None, counts)) or (None if None in counts else 0)


@lru_cache(maxsize=4096)
def variables_of(form: Form, dialect: Dialect) -> tuple[Variable, ...]:
    """In the order in which Keras saves them."""
    own = _own_variables(form, dialect)
    if form.wrapper == "TimeDistributed":
        return tuple(v._replace(owner=f"layer/{v.owner}".rstrip("/")) for v in own)
    if form.wrapper == "Bidirectional":
        return tuple(
            v._replace(
                name=f"{side}/{v.name}",
                slot=v.slot and prefix + v.slot,
                owner=f"{side}_layer/{v.owner}",
            )
            for side, prefix in (("forward", ""), ("backward", "backward_"))
            for v in own
        )
    return tuple(own)


def _variable(name: str, role: str | None, *shape: str) -> Variable:
    return Variable(name, name, role, shape or None)


def _own_variables(form: Form, dialect: Dialect) -> list[Variable]:
    kind = KIND_OF[form.family]
    if form.family in RECURRENT:
        return _recurrent(form, kind)
    if "Conv" in form.family:
        return _convolution(form, dialect)
    if kind == "dense":
        kernel = _variable("kernel", "dense_kernel", "in", "units")
        return [kernel, _variable("bias", "bias", "units")][: 1 + form.bias]
    if kind == "embedding":
        return [_variable("embeddings", "embedding", "tokens", "features")]
    if kind == "prelu":
        return [_variable("alpha", "prelu_alpha")]
    if kind == "attention":
        return _attention(form)
    if kind == "standardize":
        count = Variable("count", None, None, ())
        own = (_variable("mean", None), _variable("variance", None), count)
        return [variable._replace(trainable=False) for variable in own]
    return _normalization(form, kind) if form.family.endswith("Normalization") else []


def _normalization(form: Form, kind: str) -> list[Variable]:
    names = ["gamma"] * form.scale + ["beta"] * form.bias
    own = [_variable(name, None if kind == "unknown" else f"{kind}_{name}") for name in names]
    for slot in ("mean", "variance") if kind == "batch_norm" else ():
        own.append(Variable(f"moving_{slot}", slot, f"batch_norm_{slot}", None, trainable=False))
    return own


def _convolution(form: Form, dialect: Dialect) -> list[Variable]:
    spatial = SPATIAL[form.rank]
    bias = _variable("bias", "bias", "filters")
    depthwise = _variable("depthwise_kernel", "depthwise_kernel", *spatial, "in", "multiplier")
    if form.family == "DepthwiseConv":
        name = "kernel" if dialect.version >= (3, 0) else depthwise.name
        own = [depthwise._replace(name=name, slot="kernel")]
        bias = bias._replace(shape=("in*multiplier",))
    elif form.family == "SeparableConv":
        ones = ("1",) * form.rank
        pointwise = _variable("pointwise_kernel", "conv_kernel", *ones, "in*multiplier", "filters")
        own = [depthwise, pointwise]
    else:
        role = f"{KIND_OF[form.family]}_kernel"
        axes = axes_of(role, form.rank + 2) or ()
        if dialect.version < (2, 0):
            spatial += ("",) * (form.rank == 1)  # Keras 1 ran it as a 2-d convolution.
            axes = ("out", "in", *spatial) if form.out_first else (*spatial, "in", "out")
        shape = tuple({"out": "filters", "": "1"}.get(axis, axis) for axis in axes)
        mark = {True: "flipped_", False: "", None: "unmarked_"}[dialect.flipped]
        own = [Variable("kernel", "kernel", mark + role, shape, axes)]
    return own + [bias] * form.bias


def _recurrent(form: Form, kind: str) -> list[Variable]:
    def cell(prefix: str, suffix: str, width: str) -> list[Variable]:
        shapes = {
            "kernel": ("in", width),
            "recurrent_kernel": ("units", width),
            "bias": ("2", width) if form.reset_after else (width,),
        }
        return [
            Variable(name + suffix, name + suffix, prefix + name, shape, owner="cell")
            for name, shape in shapes.items()
            if name != "bias" or form.bias
        ]

    if form.per_gate:
        gates = "icfo" if kind == "lstm" else GATES[kind]
        return [variable for gate in gates for variable in cell("gate_", f"_{gate}", "units")]
    return cell(f"{kind}_", "", f"{len(GATES[kind])}*units")


def _attention(form: Form) -> list[Variable]:
    own = []
    for part, name in PROJECTIONS.items():
        out = ("heads", "value_size" if part == "value" else "key_size")
        role, shapes = "attention", {"kernel": (f"{part}_in", *out), "bias": out}
        if part == "output":
            role = "attention_output"
            shapes = {"kernel": ("heads", "value_size", "features"), "bias": ("features",)}
        own += [
            Variable(f"{name}/{w}", f"{part}_{w}", f"{role}_{w}", shape, owner=f"{part}_dense")
            for w, shape in shapes.items()
            if w == "kernel" or form.bias
        ]
    return own


@lru_cache(maxsize=4096)
def fits(
    variables: tuple[Variable, ...],
    shapes: tuple[Shape, ...],
    known: tuple[tuple[str, Any], ...] = (),
) -> bool:
    """Whether the shapes agree with each other, and with the symbols that are `known`."""
    lengths = dict(known)
    for variable, shape in zip(variables, shapes, strict=True):
        if variable.shape is None:
            if lengths.setdefault("shape", shape) != shape:
                return False
        elif len(shape) != len(variable.shape) or not all(
            _solve(product, length, lengths)
            for product, length in zip(variable.shape, shape, strict=True)
        ):
            return False
    return True


def _solve(product: str, length: int, lengths: Lengths) -> bool:
    """Check one length. The table is so ordered that a product has at most one new symbol."""
    new = None
    for factor in product.split("*"):
        value = int(factor) if factor.isdigit() else lengths.get(factor)
        if value is None:
            new = factor
        elif value == 0 or length % value:
            return False
        else:
            length //= value
    if new:
        lengths[new] = length
    return length > 0 if new else length == 1


def weights_of(variables: tuple[Variable, ...], tensors: Sequence[Tensor]) -> list[Weight] | None:
    """The tensors as these variables, or None if they cannot be."""
    if len(variables) != len(tensors) or not fits(variables, tuple(t.shape for t in tensors)):
        return None
    weights = []
    for variable, tensor in zip(variables, tensors, strict=True):
        if variable.slot and tensor.dtype not in FLOATS:  # Keras has quantised the layer.
            return None
        axes = variable.axes or (variable.role and axes_of(variable.role, len(tensor.shape)))
        if axes and "" in axes:
            shape = tuple(n for n, axis in zip(tensor.shape, axes, strict=True) if axis)
            tensor = tensor._replace(shape=shape, grid=tensor.grid or tensor.shape)
            axes = tuple(filter(None, axes))
        if axes:
            tensor = tensor._replace(role=variable.role, axes=axes)
        weights.append(Weight(variable.name, variable.slot, tensor))
    return weights
