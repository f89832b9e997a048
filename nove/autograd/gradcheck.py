"""Checking gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nove.autograd.engine import grad
from nove.autograd.modes import GradMode
from nove.autograd.tensor import Tensor, wrap
from nove.autograd.views import as_floats
from nove.backend.devices import to_host
from nove.backend.dtypes import Array, float64, is_inexact
from nove.errors import ArgumentError, AutogradError


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, (tuple, list)) else [values]


def _floats(outputs: Any) -> list[Tensor]:
    """The outputs that can have gradients. A complex number counts as two floats."""
    tensors = [y for y in _listed(outputs) if isinstance(y, Tensor)]
    return [as_floats(y) for y in tensors if is_inexact(y._array.dtype)]


def _flat(tensor: Tensor) -> Array:
    return to_host(as_floats(tensor.detach())._array).astype(np.float64).reshape(-1)


def _numerical(evaluate: Callable[[], list[Tensor]], x: Tensor, rows: int, eps: float) -> Array:
    """The Jacobian by central differences. `x` is nudged in place, so closures see it too."""
    x = as_floats(x.detach())
    jacobian = np.empty((rows, x.numel()))
    for column, index in enumerate(np.ndindex(*x.shape)):
        original = x._array[index].copy()
        sides = []
        try:
            for step in eps, -eps:
                x._array[index] = original + step
                sides.append(np.concatenate([_flat(y) for y in evaluate()]))
        finally:
            x._array[index] = original
        jacobian[:, column] = (sides[0] - sides[1]) / (2 * eps)
    return jacobian


def _analytical(outputs: list[Tensor], inputs: list[Tensor], rows: int) -> list[Array]:
    jacobians = [np.zeros((rows, as_floats(x).numel())) for x in inputs]
    elements = ((y, index) for y in outputs for index in np.ndindex(*y.shape))
    for row, (y, index) in enumerate(elements):
        if y.requires_grad:
            seed = y.new_zeros(y.shape)
            seed[index] = 1
            found = grad(y, inputs, seed, retain_graph=True, materialize_grads=True)
            for jacobian, gradient in zip(jacobians, found, strict=True):
                jacobian[row] = _flat(gradient)
    return jacobians


@GradMode(True)
def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether the gradients of `func(*inputs)` match finite differences.

    It checks each input that requires a gradient, and those must be float64 or complex128. A
    difference raises `AutogradError`, or gives False without `raise_exception`.
    """
    arguments = _listed(inputs)
    chosen = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad}
    if not chosen or any(x.dtype.to_real() is not float64 for x in chosen.values()):
        raise ArgumentError(
            "gradcheck needs inputs that require gradients, all in float64 or complex128."
        )
    outputs = _floats(func(*arguments))
    if not outputs:
        raise ArgumentError("gradcheck needs a function that returns a floating-point tensor.")
    rows = sum(y.numel() for y in outputs)
    jacobians = _analytical(outputs, list(chosen.values()), rows)
    for (position, x), found in zip(chosen.items(), jacobians, strict=True):
        expected = _numerical(lambda: _floats(func(*arguments)), x, rows, eps)
        wrong = np.argwhere(~np.isclose(found, expected, rtol=rtol, atol=atol))
        if len(wrong) and raise_exception:
            row, column = wrong[0]
            raise AutogradError(
                f"gradcheck: for output element {row} and element {column} of input {position}, "
                f"backward gives {found[row, column]:.8g} but finite differences give "
                f"{expected[row, column]:.8g}. {len(wrong)} of {found.size} derivatives differ."
            )
        if len(wrong):
            return False
    return True


@GradMode(True)
def gradgradcheck(func: Callable[..., Any], inputs: Tensor | Sequence[Any], **options: Any) -> bool:
    """`gradcheck` for the gradients of `func`, which checks second derivatives."""
    arguments = _listed(inputs)
    draws = np.random.default_rng(0)
    seeds = [
        wrap(draws.standard_normal(y.shape)).to(y.device).requires_grad_()
        for y in _floats(func(*arguments))
        if y.requires_grad
    ]

    def gradients(*values: Any) -> tuple[Tensor, ...]:
        given = values[: len(arguments)]
        outputs = [y for y in _floats(func(*given)) if y.requires_grad]
        chosen = [x for x in given if isinstance(x, Tensor) and x.requires_grad]
        seeds = values[len(arguments) :]
        return grad(outputs, chosen, seeds, create_graph=True, materialize_grads=True)

    return gradcheck(gradients, arguments + seeds, **options)
