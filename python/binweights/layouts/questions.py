"""What only the user can say, asked for as options that are ready to paste."""

import re
import shlex

from ..sources.tf_roles import is_recurrent, with_roles
from ..tensor import Shape, Tensor
from ..text import lines

_MOST_OPTIONS = 500
_BY_RANK = {1: "bias", 2: "dense_kernel", 3: "conv_kernel", 4: "conv_kernel", 5: "conv_kernel"}
# As PyTorch, MindSpore and the layouts name parameters. Not every format can record a layout.
_LAID_OUT = re.compile(r"[^/]*\.[^/]*(weight|bias|gamma|beta|mean|var|table|\bw\b)[^/.]*")

_ROLES = (
    "the source does not say what these are for. Add these options, after checking each role "
    "against the model: they are guesses. The role none keeps a tensor as it is."
)
_FLIPS = (
    "the file does not say whether Theano, which flips kernels, made these. If it did, add these "
    'options. If TensorFlow did, add them without "flipped_".'
)
_FLATTENS = (
    "these may follow a flatten, whose order changes when channels come first. For each that "
    "does, give the shape that is flattened, channels last; the shapes here are guesses. "
    "NAME=none says that one does not. Once any is given, the other dense kernels are plain."
)


class Questions:
    def __init__(self) -> None:
        self._options: dict[str, list[str]] = {_ROLES: [], _FLIPS: [], _FLATTENS: []}

    def ask_roles(self, tensors: list[Tensor]) -> None:
        for tensor in with_roles([t._replace(role=None) for t in tensors]):
            if _LAID_OUT.fullmatch(tensor.name):
                self._add(_ROLES, "--role", tensor, "none", "by its name, it has a layout already")
                continue
            scope, _, leaf = tensor.name.rpartition("/")
            unusual = is_recurrent(scope) or leaf in ("gamma", "beta")
            guess = "none" if unusual else _BY_RANK.get(len(tensor.shape), "none")
            if guess == "dense_kernel" and "embed" in tensor.name.lower():
                guess = "embedding"
            self._add(_ROLES, "--role", tensor, tensor.role or guess)

    def ask_flip(self, tensor: Tensor, plain: str) -> None:
        self._add(_FLIPS, "--role", tensor, f"flipped_{plain}")

    def ask_flatten(self, tensor: Tensor, likely: Shape | None, why: str | None) -> None:
        self._add(_FLATTENS, "--flatten", tensor, ",".join(map(str, likely or "HWC")), why)

    def problems(self) -> list[str]:
        found: list[str] = []
        for question, options in self._options.items():
            rest = len(options) - _MOST_OPTIONS
            more = [f"and {rest:,} more; a glob can name many."] if rest > 0 else []
            if options:
                found.append(lines(question, *options[:_MOST_OPTIONS], *more, indent="    "))
        return found

    def _add(
        self, question: str, option: str, tensor: Tensor, value: str, why: str | None = None
    ) -> None:
        remark = f"{list(tensor.shape)}; {why}" if why else list(tensor.shape)
        line = f"{option} {shlex.quote(f'{tensor.name}={value}')}  # {remark}"
        self._options[question].append(line)
