"""Integrals and derivatives of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence

from nove.autograd.tensor import Tensor, shape_of
from nove.backend.arguments import whole_number
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import Dims, Operand, axes_of, axis_of
from nove.ops.conversion import as_floating
from nove.ops.join import cat
from nove.ops.op import op

__all__ = ["cumulative_trapezoid", "gradient", "trapezoid", "trapz"]


def _areas(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    if x is not None and dx is not None:
        raise ArgumentError(f"{name} takes x or dx, not both.")
    axis = axis_of(dim, y.ndim) - y.ndim
    rest = (slice(None),) * (-1 - axis)
    heights = y[..., 1:, *rest] + y[..., :-1, *rest]
    if x is None:
        return heights * ((1 if dx is None else dx) / 2)
    if x.ndim == 1:
        if len(x) != y.shape[axis]:
            raise ShapeError(f"{name} needs {y.shape[axis]} points in x, not {len(x)}.")
        x = x[:, *[None] * len(rest)]
    return heights * x[(None,) * (y.ndim - x.ndim)].diff(dim=axis) / 2


@op
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral along `dim` by the trapezoid rule, at the points `x` or in steps of `dx`."""
    return _areas("trapezoid", y, x, dx, dim).sum(axis_of(dim, y.ndim) - y.ndim)


trapz = trapezoid


@op
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each point but the first."""
    return _areas("cumulative_trapezoid", y, x, dx, dim).cumsum(axis_of(dim, y.ndim) - y.ndim)


def _slopes(y: Tensor, spacing: Operand, edge_order: int) -> Tensor:
    """Along the last dimension: the slope of the parabola through a point and its neighbours."""
    if y.shape[-1] <= edge_order:
        raise ShapeError(f"gradient needs over {edge_order} points a dimension, not {y.shape[-1]}.")
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != y.shape[-1:]:
            raise ShapeError(f"gradient needs {y.shape[-1]} coordinates, not {shape_of(spacing)}.")
        steps = spacing.diff()
    else:
        steps = y.new_ones(y.shape[-1] - 1) * spacing
    chords = y.diff() / steps
    bends = chords.diff() / (steps[:-1] + steps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return cat([first, chords[..., :-1] + bends * steps[:-1], last], -1)


@op
def gradient(
    input: Tensor,
    *,
    spacing: Operand | Sequence[Operand] | None = None,
    dim: Dims = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """The derivative along each dimension, or each of `dim`, by central differences.

    `spacing` is the step, or for each dimension a step or a vector of coordinates.
    """
    y, axes = as_floating(input), axes_of(dim, input.ndim)
    spacing = 1 if spacing is None else spacing
    spacings = spacing if isinstance(spacing, Sequence) else [spacing] * len(axes)
    if len(spacings) != len(axes):
        raise ArgumentError(f"gradient needs {len(axes)} spacings, not {len(spacings)}.")
    order = whole_number("gradient: edge_order", edge_order, 1, 2)
    pairs = zip(axes, spacings, strict=True)
    return tuple(_slopes(y.movedim(at, -1), each, order).movedim(-1, at) for at, each in pairs)
