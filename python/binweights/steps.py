"""What a recipe can do to a tensor. Each step rewrites the description and records itself."""

from typing import TypeVar

from .tensor import Tensor

T = TypeVar("T")


def cast(tensor: Tensor, dtype: str) -> Tensor:
    if dtype == tensor.dtype:
        return tensor
    return tensor._replace(
        dtype=dtype,
        source_dtype=tensor.source_dtype or tensor.dtype,
        steps=(*tensor.steps, {"op": "cast", "from": tensor.dtype, "to": dtype}),
    )


def transpose(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    """Axis i of the result is axis order[i] of `tensor`, as in numpy.transpose."""

    def permuted(items: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(items[axis] for axis in order)

    views = tuple(
        view._replace(
            start=permuted(view.start), shape=permuted(view.shape), strides=permuted(view.strides)
        )
        for view in tensor.views
    )
    return tensor._replace(
        shape=permuted(tensor.shape),
        views=views,
        axes=tensor.axes and permuted(tensor.axes),
        steps=(*tensor.steps, {"op": "transpose", "axes": list(order)}),
    )
