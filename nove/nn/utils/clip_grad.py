"""Limiting the size of gradients, in place."""

import math
from collections.abc import Iterable

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, array_of, dtype_of
from nove.autograd.views import as_floats, check_writable
from nove.backend.dtypes import BY_NUMPY, compute_type
from nove.errors import ArgumentError, AutogradError
from nove.ops.conversion import upcast
from nove.ops.creation import zeros
from nove.ops.join import stack
from nove.ops.optim import scale, sum_of_squares


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    return [tensor.grad for tensor in tensors if tensor.grad is not None]


def _alike(grads: list[Tensor]) -> list[list[Tensor]]:
    """The gradients in groups of one device and dtype, with complex ones as floats."""
    groups: dict[object, list[Tensor]] = {}
    for grad in map(as_floats, grads):
        groups.setdefault((type(array_of(grad)), dtype_of(grad)), []).append(grad)
    return list(groups.values())


def _total_norm(grads: list[Tensor], order: float) -> Tensor:
    where = grads[0].device
    if order != 2:
        return stack([upcast(grad).norm(order).to(where) for grad in grads]).norm(order)
    squares = [sum_of_squares(group).to(where) for group in _alike(grads)]
    return sum(squares[1:], squares[0]).sqrt()


def _scale(grads: list[Tensor], factor: Tensor) -> None:
    for grad in grads:
        check_writable("clip_grad_norm_", grad)
    for group in _alike(grads):
        scale(group, factor.to(group[0].device, BY_NUMPY[compute_type(dtype_of(group[0]))]))


@no_grad
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that, taken as one vector, their norm is at most `max_norm`.

    Returns the norm that they had, in float32 or float64.
    """
    max_norm, order = float(max_norm), float(norm_type)
    if not max_norm >= 0:
        raise ArgumentError(f"clip_grad_norm_: max_norm must be at least 0, not {max_norm}.")
    grads = [grad for grad in _gradients(parameters) if grad.numel()]
    if not grads:
        return zeros(())
    total = _total_norm(grads, order)
    if error_if_nonfinite and not math.isfinite(size := total.item()):
        raise AutogradError(f"The gradients' norm is non-finite ({size}), so it cannot be clipped.")
    # The factor stays on the device. NaN spreads to all the gradients, as in PyTorch.
    _scale(grads, (max_norm / (total + 1e-6)).clamp_max(1))
    return total


@no_grad
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp every element of the gradients to `[-clip_value, clip_value]`."""
    limit = float(clip_value)
    if not limit >= 0:
        raise ArgumentError(f"clip_grad_value_: clip_value must be at least 0, not {limit}.")
    for grad in _gradients(parameters):
        grad.clamp_(-limit, limit)
