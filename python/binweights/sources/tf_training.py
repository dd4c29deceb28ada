"""Training state in checkpoints that know their variables only by name, and moving averages."""

import re

from ..errors import OptionError
from ..tensor import Tensor
from ..text import count
from .source import Source

OPTIMIZER = "optimizer state"
AVERAGE = "moving average"

Averages = list[tuple[str, str]]  # The source names of a weight and of its moving average.

_OPTIMIZERS = (
    "Adam|AdamW|Adamax|AdaMax|Nadam|LazyAdam|Momentum|MomentumW|RMSProp|RMSprop|Adagrad|AdagradDA|"
    "ProximalAdagrad|Adadelta|Ftrl|LARSOptimizer|LAMB|SGD"
)
_SLOT = re.compile(rf"(?:{_OPTIMIZERS}|adam_[mv]|(ExponentialMovingAverage))(?:_\d+)?")
# A Keras optimizer in a graph puts its own name first: training/Adam/fc/kernel/m.
_KERAS_SLOTS = {"m", "v", "vhat", "rms", "mg", "momentum", "accumulator", "accum_grad", "accum_var"}
_KERAS_SCOPE = re.compile(rf"((?:.*?/)??(?:{_OPTIMIZERS})(?:_\d+)?)/(.*)")
_COUNTER = re.compile(r"(beta[12]_power|global_step)(_\d+)?")


def is_slot_name(name: str) -> bool:
    return _SLOT.fullmatch(name.rpartition("/")[2]) is not None


def mark_slots(source: Source) -> Averages:
    """Mark what is named as a slot of a variable that exists and has the same shape."""
    tensors = source.tensors
    shapes = {tensor.name: tensor.shape for tensor in tensors}
    states: dict[str, str] = {}
    keras_scopes = set()
    averages = []
    for name, shape in shapes.items():
        owner, _, leaf = name.rpartition("/")
        if leaf in _KERAS_SLOTS:
            if (match := _KERAS_SCOPE.fullmatch(owner)) and shapes.get(match[2]) == shape:
                states[name] = OPTIMIZER
                keras_scopes.add(match[1])
        elif match := _SLOT.fullmatch(leaf):
            source.check_depth(name, owner.count("/"))
            while owner and owner not in shapes:  # The optimizer's scope may come first.
                owner = owner.partition("/")[2]
            if shapes.get(owner) == shape:
                states[name] = AVERAGE if match[1] else OPTIMIZER
                averages += [(owner, name)] if match[1] else []
    if states:
        for name in (name for name, shape in shapes.items() if shape == ()):
            scope, _, leaf = name.rpartition("/")
            if scope in keras_scopes or _COUNTER.fullmatch(leaf):
                states.setdefault(name, OPTIMIZER)
        source.tensors = [t._replace(state=states.get(t.name)) for t in tensors]
    return averages


def offer_averages(source: Source, averages: Averages, use: bool) -> None:
    """Put each average in the place of its weight, or else say that this can be done."""
    if not averages:
        return
    chosen = dict(averages)
    if not use:
        source.notes.append(
            f"The checkpoint also has moving averages of {count(len(chosen), 'weight')}; "
            "--ema takes those instead."
        )
        return
    for weight, average in averages:
        if chosen[weight] != average:
            raise OptionError(
                f"{source.path}: {weight!r} has several moving averages, {average!r} and "
                f"{chosen[weight]!r}. Choose with --keep-training-state, --include and --map."
            )
    by_key = {tensor.source_name: tensor for tensor in source.tensors}
    used = set(chosen.values())

    def averaged(tensor: Tensor) -> Tensor:
        if tensor.source_name not in chosen:
            return tensor
        source.skip(tensor.source_name, "replaced by its moving average")
        return by_key[chosen[tensor.source_name]]._replace(name=tensor.name, state=tensor.state)

    source.tensors = [averaged(t) for t in source.tensors if t.source_name not in used]
    source.notes.append(f"Took the moving averages of {count(len(chosen), 'weight')}.")
    source.averaged = True
