"""Says what a file is, when it is not one that can be read."""

import re

from .._core.records import starts_with_record
from ..errors import SourceError, damaged
from ..files import File

_EXPORT_TORCH = (
    "It is a pickle, which can run code, so it is never opened. "
    "Load it in PyTorch and pass its state_dict() to binweights.save, or save it as safetensors."
)
_UNPACK = "Unpack it, and give the weights file or folder inside."
_ORIGINAL = "Give the file that it was converted from."
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"

# The start of a file, what the file is, and the way out.
_KINDS = (
    (
        _TEXT_START + rb"version https://(git-lfs|hawser)",
        "a Git LFS pointer, not the file that it stands for",
        "Run `git lfs pull`, or download the file itself.",
    ),
    (
        rb"(\.\./)*/?(\.git/)?annex/objects/",
        "a git-annex pointer, not the file that it stands for",
        "Run `git annex get`.",
    ),
    (
        rb"(?i)" + _TEXT_START + rb"<(!doctype html|html|head|!--|\?xml)",
        "a web page",
        "The download gave a page in place of the file: use the link to the raw file.",
    ),
    (rb"\x80[\2-\5].{0,9}\x8a\x0a\x6c\xfc\x9c\x46", "a PyTorch file", _EXPORT_TORCH),
    (
        rb"\x80[\2-\5][\x95c}\](]",
        "a Python pickle, which can run code, so it is never opened",
        "If you trust it, load it in Python and pass the arrays to binweights.save.",
    ),
    (rb"\x1f\x8b\x08", "a gzip archive", _UNPACK),
    (rb"BZh[1-9]1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a", "an archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb".{4}TFL3", "a TensorFlow Lite model", _ORIGINAL),
    (rb"\x08[\1-\x20]\x12[\0-\x40][ -~]{2}", "an ONNX model", _ORIGINAL),
    (
        rb"Octave-1-[LB]",
        "in Octave's binary format",
        "Save it again in Octave with `save -v7`.",
    ),
    (
        _TEXT_START + rb"node\s*\{",
        "a TensorFlow graph as text",
        "Give the checkpoint beside it, or a frozen graph in binary form.",
    ),
    (
        _TEXT_START + rb'\{\s*"format":\s*"binweights"',
        "a manifest, which holds no values",
        "Give the .bin beside it.",
    ),
    (
        _TEXT_START + rb'\{.*"(weightsManifest|modelTopology)"',
        "a TensorFlow.js model",
        _ORIGINAL,
    ),
    (
        _TEXT_START + rb'\{.*"class_name"',
        "a Keras architecture, which holds no weights",
        "Give the weights file, and this one with --config.",
    ),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image", "Give a weights file."),
    (
        rb"\0{256}",
        "blank at its start, as after an interrupted download",
        "Copy or save it again.",
    ),
)


def refusal(file: File) -> SourceError:
    if known := _identify(file):
        kind, advice = known
        return SourceError(f"{file.path}: this is {kind}. {advice}")
    if file.path.endswith(".index"):
        return damaged(file.path, "it does not end as a checkpoint index does")
    return SourceError(
        f"{file.path}: this is not a weights file that binweights knows, or it is damaged. "
        "Give a TensorFlow, Keras, HDF5, MATLAB, MindSpore, safetensors, NumPy or GGUF file, "
        "or a .bin."
    )


def _identify(file: File) -> tuple[str, str] | None:
    head = file.head(4096)
    if head.startswith(b"PK\3\4"):
        from .zips import members

        if any(member.filename.endswith("data.pkl") for member in members(file)):
            return "a PyTorch file", _EXPORT_TORCH
        return "a zip archive, but neither a .keras nor an .npz file", _UNPACK
    if starts_with_record(head):
        return "a TFRecord file, which holds data and not weights", "See `binweights records`."
    found = ((kind, advice) for start, kind, advice in _KINDS if re.match(start, head, re.DOTALL))
    return next(found, None)
