"""Run a converted model on an image, an array or a TFRecord file of examples."""

from __future__ import annotations

import io
from argparse import ArgumentParser, Namespace
from contextlib import closing
from typing import TYPE_CHECKING

from ...atomic import Outputs
from ...errors import OptionError
from ...files import Inputs
from ...options import integer
from ...tensor import Array
from ...text import count, printable
from ..terminal import say

if TYPE_CHECKING:
    from ...model import Model, OpenShape

_NPY = b"\x93NUMPY"
_MOST_SHOWN = 10  # Members of a batch.


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .bin that holds a graph")
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="an image or a .npy file for each of the model's inputs, or TFRecord files to score",
    )
    parser.add_argument("-o", "--output", metavar="OUT.npy", help="save it (.npz for several)")
    parser.add_argument("--layer", metavar="NAME", help="give this layer's output instead")
    parser.add_argument("--plot", metavar="OUT.png", help="draw the output's feature maps")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="classes to print (5)")


def run(arguments: Namespace) -> int:
    from ...model import Model
    from ...records.scoring import is_records, score
    from ..pictures import picture_format

    top = integer("top", arguments.top, 1, 1 << 30)
    if arguments.plot is not None:
        picture_format(arguments.plot)
    if arguments.output is not None and not arguments.output.lower().endswith((".npy", ".npz")):
        raise OptionError(
            f"{arguments.output}: -o saves NumPy arrays. End the name in .npy or .npz, "
            "or use --plot for a picture."
        )
    model = Model(arguments.model)
    if is_records(arguments.inputs[0]):
        for option in ("output", "layer", "plot"):
            if getattr(arguments, option) is not None:
                raise OptionError(f"--{option} does not apply to scoring records. Leave it out.")
        say(str(score(model, arguments.inputs)))
        return 0
    with closing(Inputs()) as inputs, Outputs(inputs) as outputs:
        inputs.open(arguments.model)
        heads = [inputs.open(path).head(len(_NPY)) for path in arguments.inputs]
        if len(heads) != len(model.inputs):
            wanted = ", ".join(map(repr, model.inputs))
            raise OptionError(f"{model.path}: give one file for each of its inputs: {wanted}.")
        names = model.outputs if arguments.layer is None else [arguments.layer]
        arrays = [
            _array(path, shape) if head == _NPY else _image(model, path, shape)
            for path, head, shape in zip(
                arguments.inputs, heads, model.inputs.values(), strict=True
            )
        ]
        results = dict(zip(names, model.run(arrays, names), strict=True))
        if arguments.output is not None:
            outputs.create(arguments.output).write(_saved(arguments.output, results))
        if arguments.plot is not None:
            from ..feature_maps import draw

            picture = draw(results[names[0]][0], names[0], arguments.plot)
            outputs.create(arguments.plot).write(picture)
        if outputs.files:
            outputs.commit()
    for name, values in results.items():
        say(_describe(name, values, model.labels, top))
    if arguments.layer is None and len(results) == 1 and model.labels:
        classes = results[names[0]].shape[-1]
        if len(model.labels) != classes:
            say(
                f"The metadata has {count(len(model.labels), 'label')} for "
                f"{count(classes, 'output')}, so none is shown. Put each label on its own line."
            )
    if any(head != _NPY for head in heads):  # Many models were trained on another range.
        less = ", less the stored mean" if "mean_pixel" in model.metadata else ""
        say(f"Pixels went in as 0 to 255{less}. For another scaling, give a .npy file.")
    if outputs.files:
        say(f"Wrote {' and '.join(printable(file.path) for file in outputs.files)}.")
    return 0


def _array(path: str, shape: OpenShape) -> Array:
    """As it is, but for the batch axis, which may be left out."""
    from ...model import shape_text
    from ...weights import open as open_weights

    with open_weights(path) as arrays:
        array = next(iter(arrays.values()), None)
    if array is None or not array.size:
        raise OptionError(f"{path}: the array holds no numbers. Save the model's input in it.")
    if array.ndim - len(shape) not in (0, 1):
        raise OptionError(
            f"{path}: the array has the shape {list(array.shape)}, and the model takes "
            f"{shape_text(shape)}, with or without a batch axis in front. Reshape it."
        )
    return array[None] if array.ndim == len(shape) else array


def _image(model: Model, path: str, shape: OpenShape) -> Array:
    from ...images import NotAnImageError, load_image
    from ...model import is_planar, shape_text

    planar = is_planar(shape)
    height, width, channels = (*shape[1:], shape[0]) if planar else (*shape, 1, 1)[:3]
    if len(shape) not in (2, 3) or channels not in (1, 3, None):
        raise OptionError(
            f"{path}: the model takes {shape_text(shape)}, which is not an image. Give a .npy file."
        )
    try:
        image = load_image(path, (height, width) if height and width else None, channels or 3)
    except NotAnImageError as error:
        raise OptionError(f"{error} Give an image, a .npy file or a TFRecord file.") from None
    batch = model.preprocess(image[None])
    return batch.transpose(0, 3, 1, 2) if planar else batch[..., 0] if len(shape) == 2 else batch


def _saved(path: str, results: dict[str, Array]) -> bytes:
    import zipfile

    import numpy as np

    data = io.BytesIO()
    if path.lower().endswith(".npz"):
        # numpy.savez takes names as keywords, and a layer may be called "file".
        with zipfile.ZipFile(data, "w") as archive:
            for name, values in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)
    elif len(results) == 1:
        np.save(data, next(iter(results.values())))
    else:
        raise OptionError(
            f"{path}: the model has {len(results)} outputs. Save to a .npz file, or give --layer."
        )
    return data.getvalue()


def _describe(name: str, values: Array, labels: list[str], top: int) -> str:
    subject = f"{printable(name)} {list(values.shape)}"
    if nans := int((values != values).sum()):  # Which have no order.
        return f"{subject}: NaN in {nans:,} of {count(values.size, 'value')}."
    summary = f"{subject}: from {values.min():.6g} to {values.max():.6g}."
    classes = values.shape[-1]
    if values[0].size != classes:
        return summary
    lines = [f"{summary} Largest first, each with its index:"]
    for member, scores in enumerate(values.reshape(-1, classes)[:_MOST_SHOWN]):
        if len(values) > 1:
            lines.append(f"Input {member}:")
        for index in (-scores).argsort(kind="stable")[:top]:
            label = f"  {printable(labels[index])}" if len(labels) == classes else ""
            lines.append(f"  {scores[index]:<11.6g} {index:>{len(str(classes))}}{label}")
    if len(values) > _MOST_SHOWN:
        lines.append(f"and {len(values) - _MOST_SHOWN:,} more inputs; -o saves them all.")
    return "\n".join(lines)
