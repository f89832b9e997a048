"""Limiting the size of gradients, in place."""

import math
from collections.abc import Iterable

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, array_of, dtype_of
from nove.autograd.views import as_floats, check_writable
from nove.backend.dtypes import BY_NUMPY, compute_type
from nove.errors import ArgumentError, AutogradError
from nove.ops.arguments import check_inexact
from nove.ops.conversion import upcast
from nove.ops.creation import zeros
from nove.ops.join import stack
from nove.ops.optim import scale, sum_of_squares


def _listed(tensors: Tensor | Iterable[Tensor]) -> Iterable[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [tensor.grad for tensor in _listed(parameters) if tensor.grad is not None]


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
    for group in (groups := _alike(grads)):
        check_inexact("get_total_norm", group[0])
    squares = [sum_of_squares(group).to(where) for group in groups]
    return sum(squares[1:], squares[0]).sqrt()


def _clip(name: str, grads: list[Tensor], max_norm: float, total: Tensor) -> None:
    if not (max_norm := float(max_norm)) >= 0:
        raise ArgumentError(f"{name}: max_norm must be at least 0, not {max_norm}.")
    grads = [grad for grad in grads if grad.numel()]
    for grad in grads:
        check_writable(name, grad)
    # The factor stays on the device. NaN spreads to all the gradients, as in PyTorch.
    factor = (max_norm / (total + 1e-6)).clamp_max(1)
    for group in _alike(grads):
        scale(group, factor.to(group[0].device, BY_NUMPY[compute_type(dtype_of(group[0]))]))


@no_grad
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors, taken as one vector, in float32 or float64."""
    filled = [tensor for tensor in _listed(tensors) if tensor.numel()]
    total = _total_norm(filled, float(norm_type)) if filled else zeros(())
    if error_if_nonfinite and not math.isfinite(size := total.item()):
        raise AutogradError(f"The gradients' norm is non-finite ({size}), so it cannot be clipped.")
    return total


@no_grad
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """Scale the gradients by `max_norm / total_norm`, if that is below 1."""
    _clip("clip_grads_with_norm_", _gradients(parameters), max_norm, total_norm)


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
    grads = _gradients(parameters)
    total = get_total_norm(grads, norm_type, error_if_nonfinite)
    _clip("clip_grad_norm_", grads, max_norm, total)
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
