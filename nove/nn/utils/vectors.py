"""A model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.lock import updating
from nove.errors import ShapeError
from nove.ops.join import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the tensors, end to end. Gradients flow back through it."""
    return cat([param.reshape(-1) for param in parameters])


@no_grad
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy what `parameters_to_vector` gave into the tensors, which keep their dtypes."""
    params = list(parameters)
    sizes = [param.numel() for param in params]
    if vec.ndim != 1 or len(vec) < sum(sizes):
        raise ShapeError(f"These parameters need {sum(sizes)} values, not shape {shape_of(vec)}.")
    with updating(params):
        for param, values in zip(params, vec[: sum(sizes)].split(sizes), strict=True):
            param.data.copy_(values.reshape(param.shape))
