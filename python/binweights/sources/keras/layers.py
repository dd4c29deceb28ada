"""Translates one call of a Keras layer into a kind and its settings."""

from collections.abc import Callable
from typing import Any

from ...architecture import ActivationShape
from ...shapes import extents_of
from .activations import function_of, layer_activation
from .calls import Call, Reference, references
from .config import ConfigError, parse_node
from .nodes import Dialect, Node
from .operations import Translation
from .settings import Pairs, Settings, numbers
from .variables import RECURRENT

Values = dict[str, Any]

_EPSILON = 1e-7  # keras.config.epsilon(), which Normalization uses.
_MERGES = {"sum": "add", "mul": "multiply", "ave": "average", "concat": "concatenate"}


def translate(
    node: Node, call: Call, shape: ActivationShape | None, dialect: Dialect
) -> Translation:
    """`shape` is that of the first input. Raises ConfigError for what has no kind."""
    settings, keywords = Settings(node.config), Settings(call.kwargs)
    inputs = [*references(call.args)]
    kind, values = _Translator(node, settings, shape, dialect).translate()
    if kind == "attention":
        inputs = _attention_inputs(call, keywords)
        values["causal"] = keywords.flag("use_causal_mask")
    elif any(not isinstance(x, Reference) for x in call.args[1:]):
        raise ConfigError("it is called with further arguments")
    elif kind in ("rnn", "lstm", "gru"):
        states = [*references(keywords.get("initial_state"))]
        inputs = inputs[:1] + (states or inputs[1:])
    settings.check_all_read()
    keywords.check_all_read()
    return kind, values, inputs


def _attention_inputs(call: Call, keywords: Settings) -> list[Reference]:
    given = [*call.args, None, None, None]
    query, value, key = (keywords.get(k, given[i]) for i, k in enumerate(("query", "value", "key")))
    inputs = [query, value, value if key is None else key]
    if any(given[3:]) or not all(isinstance(x, Reference) for x in inputs):
        raise ConfigError("it is called with more than a query, a value and a key")
    return inputs


class _Translator:
    def __init__(
        self, node: Node, settings: Settings, shape: ActivationShape | None, dialect: Dialect
    ) -> None:
        self._node, self._settings, self._shape, self._dialect = node, settings, shape, dialect

    def translate(self) -> tuple[str, Values]:
        node, settings = self._node, self._settings
        if node.inner:
            return self._wrapper(node.inner)
        if node.family == "Merge":
            operation = settings.choice("mode", {**_MERGES, "max": "maximum"})
            axis = settings.axes("concat_axis", 1)[0]
            for key in ("mode_type", "dot_axes", "output_shape_type", "output_mask_type"):
                settings.get(key)
            if operation == "concatenate":
                return operation, {"axis": axis}
            return "elementwise", {"operation": operation}
        if node.kind == "standardize":
            return self._standardize()
        if node.kind not in _RULES:
            raise ConfigError("its class is not supported")
        return node.kind, _RULES[node.kind](self)

    def _translate_inner(self, inner: Node) -> tuple[str, Values]:
        settings = Settings(inner.config)
        translation = _Translator(inner, settings, None, self._dialect).translate()
        settings.check_all_read()
        return translation

    def _wrapper(self, inner: Node) -> tuple[str, Values]:
        self._settings.get("layer")
        if self._node.family == "TimeDistributed" and inner.kind in _PER_STEP:
            return self._translate_inner(inner)
        if self._node.family != "Bidirectional" or inner.family not in RECURRENT:
            raise ConfigError(f"it wraps a {inner.class_name!r:.60}")
        kind, values = self._translate_inner(inner)
        if values["go_backwards"]:
            raise ConfigError("its forward layer goes backwards")
        imposed = {"zero_masked": values["return_sequences"]}  # Whatever the inner layers say.
        values |= imposed
        if backward := self._settings.get("backward_layer"):
            other_kind, other = self._translate_inner(parse_node(backward, "backward"))
            if (other_kind, other | imposed) != (kind, values | {"go_backwards": True}):
                raise ConfigError("its two directions differ")
        joined = self._settings.choice("merge_mode", {**_MERGES, None: "separate"})
        return kind, values | {"bidirectional": joined}

    def _activation(self, key: str = "activation") -> Values:
        return {key: function_of(self._settings.get(key, "linear"), self._dialect)}

    def _identity(self) -> Values:
        for key in self._node.config:  # They all concern training.
            self._settings.get(key)
        return {}

    def _dense(self) -> Values:
        return {"units": self._settings.integer("units"), **self._activation()}

    def _convolution(self) -> Values:
        settings, rank, kind = self._settings, self._node.rank, self._node.kind
        values = {
            "kernel_size": settings.integers("kernel_size", rank),
            "strides": settings.integers("strides", rank, 1),
            "dilation": settings.integers("dilation_rate", rank, 1),
            "channels_first": settings.channels_first(),
            **self._activation(),
        }
        groups = settings.integer("groups", 1)
        if kind != "depthwise_conv":
            values["filters"] = settings.integer("filters")
        if kind in ("depthwise_conv", "separable_conv"):
            values["multiplier"] = settings.integer("depth_multiplier", 1)
        else:
            values["groups"] = groups
        if groups > 1 and (kind != "conv" or values["filters"] % groups):
            raise settings.refuse("groups")
        if kind == "conv_transpose":
            return values | {"crop": self._crop(values)}
        return values | {"padding": self._padding(values)}

    def _padding(self, values: Values) -> str | Pairs:
        spans = [extent - 1 for extent in extents_of(values)]
        modes: dict[str, str | Pairs] = {"valid": ((0, 0),) * len(spans), "same": "same"}
        if self._node.kind != "pool":
            modes["full"] = tuple((span, span) for span in spans)
            if len(spans) == 1:
                modes["causal"] = ((spans[0], 0),)
        padding = self._settings.choice("padding", modes, "valid")
        if padding != "same" or self._dialect.flipped is False:
            return padding
        # Theano centres the window whatever the stride, and puts an odd cell first.
        agrees = max(values["strides"]) == 1 and not any(span % 2 for span in spans)
        if self._node.kind == "pool" or not (agrees or self._dialect.flipped):
            raise ConfigError("it pads to the same size, which Theano does in its own way")
        return tuple((span - span // 2, span // 2) for span in spans)

    def _crop(self, values: Values) -> Pairs:
        settings, rank = self._settings, self._node.rank
        same = settings.choice("padding", {"valid": False, "same": True})
        if same and self._dialect.flipped is not False:
            raise ConfigError("it pads to the same size, which Theano does in its own way")
        extra = None
        if settings.get("output_padding") is not None:
            extra = settings.integers("output_padding", rank, least=0)
        crop = []
        for axis, (extent, stride) in enumerate(
            zip(extents_of(values), values["strides"], strict=True)
        ):
            if extra is None:
                total = extent - stride if same else min(extent - stride, 0)
            else:
                total = (extent // 2 * 2 if same else 0) - extra[axis]
            before = max(total, 0) // 2
            crop.append((before, total - before))
        return tuple(crop)

    def _pooling(self) -> Values:
        settings, rank = self._settings, self._node.rank
        values: Values = {
            "method": "max" if "Max" in self._node.family else "average",
            "channels_first": settings.channels_first(),
        }
        if self._node.kind == "global_pool":
            return values | {"keepdims": settings.flag("keepdims")}
        values["size"] = settings.integers("pool_size", rank)
        values["strides"] = settings.integers("strides", rank, values["size"])
        return values | {"padding": self._padding(values)}

    def _upsample(self) -> Values:
        settings = self._settings
        # Earlier versions may have resized without half-pixel centres.
        methods = ("nearest", "bilinear") if self._dialect.version >= (2, 4) else ("nearest",)
        return {
            "factors": settings.integers("size", self._node.rank),
            "interpolation": settings.choice("interpolation", {m: m for m in methods}, "nearest"),
            "channels_first": settings.channels_first(),
        }

    def _normalization(self) -> Values:
        epsilon = self._settings.number("epsilon")
        if epsilon < 0:
            raise self._settings.refuse("epsilon")
        if self._node.kind == "batch_norm":
            return {"axis": self._settings.axes("axis", 1)[0], "epsilon": epsilon}
        return {"axes": self._settings.axes("axis"), "epsilon": epsilon}

    def _standardize(self) -> tuple[str, Values]:
        settings = self._settings
        last = (-1,) if self._shape is None else (-1, len(self._shape) - 1)
        if settings.get("axis") and settings.axes("axis", 1)[0] not in last:
            raise settings.refuse("axis")
        if settings.get("mean") is None:
            return "standardize", {"epsilon": _EPSILON}
        mean, variance = numbers(settings.get("mean")), numbers(settings.get("variance"))
        if not mean or not variance or len(mean) != len(variance) or min(variance) < 0:
            raise settings.refuse("variance")
        scale = tuple(1 / max(x**0.5, _EPSILON) for x in variance)
        offset = tuple(-m * s for m, s in zip(mean, scale, strict=True))
        return "rescale", {"scale": scale, "offset": offset}

    def _rescale(self) -> Values:
        values = {key: numbers(self._settings.get(key, 0.0)) for key in ("scale", "offset")}
        for key, value in values.items():
            if value is None:
                raise self._settings.refuse(key)
        return values

    def _pad(self) -> Values:
        sign, key = (-1, "cropping") if self._node.family == "Cropping" else (1, "padding")
        pairs = self._settings.pairs(key, self._node.rank)
        widths = tuple((sign * before, sign * after) for before, after in pairs)
        first = self._settings.channels_first()
        return {"widths": ((0, 0), *widths) if first else (*widths, (0, 0))}

    def _reshape(self) -> Values:
        shape = self._settings.integers("target_shape", None, least=-1)
        if 0 in shape or shape.count(-1) > 1:
            raise self._settings.refuse("target_shape")
        return {"shape": shape}

    def _embedding(self) -> Values:
        return {
            "tokens": self._settings.integer("input_dim"),
            "features": self._settings.integer("output_dim"),
            "mask_zero": self._settings.flag("mask_zero"),
        }

    def _recurrent(self) -> Values:
        flags = ["return_sequences", "return_state", "go_backwards", "stateful"]
        flags += ["reset_after"] * (self._node.kind == "gru")
        values = self._dense() | {key: self._settings.flag(key) for key in flags}
        values["zero_masked"] = self._settings.flag("zero_output_for_mask")
        if self._node.kind != "rnn":
            values |= self._activation("recurrent_activation")
        return values | {"bidirectional": None}

    def _attention(self) -> Values:
        settings = self._settings
        if settings.get("attention_axes", [1]) not in ([1], 1):
            raise settings.refuse("attention_axes")
        key_size = settings.integer("key_dim")
        return {
            "heads": settings.integer("num_heads"),
            "key_size": key_size,
            "value_size": settings.integer("value_dim", key_size),
            "features": settings.integer("output_shape") if settings.get("output_shape") else None,
        }

    def _simple(self) -> Values:
        node, settings = self._node, self._settings
        match node.kind:
            case "activation":
                return {"activation": layer_activation(node, settings, self._dialect)}
            case "softmax" | "concatenate":
                return {"axis": settings.axes("axis", 1)[0]}
            case "elementwise":
                return {"operation": node.family.lower()}
            case "flatten":
                return {"channels_first": settings.channels_first()}
            case "permute":
                return {"order": tuple(axis - 1 for axis in settings.integers("dims", None))}
            case "repeat":
                return {"count": settings.integer("n")}
        return {}


_PER_STEP = ("dense", "activation", "identity")  # TimeDistributed changes nothing about these.
_RULES: dict[str, Callable[[_Translator], Values]] = {
    kind: rule
    for kinds, rule in (
        ("identity", _Translator._identity),
        ("dense", _Translator._dense),
        ("conv depthwise_conv separable_conv conv_transpose", _Translator._convolution),
        ("pool global_pool", _Translator._pooling),
        ("upsample", _Translator._upsample),
        ("batch_norm layer_norm", _Translator._normalization),
        ("rescale", _Translator._rescale),
        ("pad", _Translator._pad),
        ("reshape", _Translator._reshape),
        ("embedding", _Translator._embedding),
        ("rnn lstm gru", _Translator._recurrent),
        ("attention", _Translator._attention),
        ("activation softmax concatenate elementwise", _Translator._simple),
        ("flatten permute repeat prelu", _Translator._simple),
    )
    for kind in kinds.split()
}
