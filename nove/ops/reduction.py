"""Sums, products and the statistics that are built on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Gradient, Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, dtype_of, methods, shape_of
from nove.autograd.views import View, as_floats
from nove.backend import dtypes
from nove.backend.devices import backend_of
from nove.backend.dtypes import Array, is_floating, is_inexact, upcast_array, widest_type
from nove.errors import ArgumentError, ShapeError
from nove.kernels import scan
from nove.kernels.formulas import Elementwise, Formula
from nove.kernels.reduction import fold
from nove.ops.arguments import Dims, axes_of, axis_of, check_inexact, integers
from nove.ops.conversion import upcast
from nove.ops.join import cat
from nove.ops.op import op, op_in
from nove.ops.pointwise import Derivative, Pointwise

__all__ = [
    "all", "any", "count_nonzero", "cumprod", "cumsum", "diff", "logsumexp", "mean", "norm", "prod",
    "std", "sum", "var",
]  # fmt: skip


def kept_shape(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    """`shape` with 1 at the reduced dimensions."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _count(shape: tuple[int, ...], axes: tuple[int, ...]) -> int:
    return math.prod([shape[axis] for axis in axes])


def _accumulating(x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """`x` in the dtype of its sum or product: as asked, or int64 for integers."""
    if dtype is not None:
        return x.to(dtype)
    return x if is_inexact(dtype_of(x)) else x.long()


def as_asked(result: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """`result` in the dtype that the caller named, if any, whatever autocast has made of it."""
    return result if dtype is None else result.to(dtype)


class Reduction(Primitive):
    """A primitive of `(x, axes, keepdim)` that any back end can evaluate.

    It folds the elements with the function that NumPy calls `combine`, in float32 or wider, and
    gives the formula `finish(m, total, count)` in the dtype of `x`.
    """

    def __init__(
        self,
        name: str,
        combine: str,
        gradient: Gradient | None = None,
        finish: Formula | None = None,
        autocast: Cast | None = None,
    ) -> None:
        self.combine, self.finish = combine, finish
        super().__init__(
            name,
            self._evaluate,
            reduced_spec,
            gradient and {"x": gradient},
            autocast=autocast,
            parameters=("x", "axes", "keepdim"),
        )

    def _evaluate(self, x: Array, axes: tuple[int, ...], keepdim: bool) -> Array:
        return fold(x, axes, keepdim, self.combine, self.finish)


def reduced_spec(x: Any, axes: tuple[int, ...], keepdim: bool) -> Spec:
    """The rule of a reduction."""
    rest = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return Spec(kept_shape(x.shape, axes) if keepdim else rest, x.dtype)


def _repeated(g: Array, x_shape: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    strides, replaced = list(g.strides), g.ndim == len(x_shape)
    for axis in sorted(axes):
        strides[axis : axis + replaced] = [0]
    return backend_of(g).as_strided(g, x_shape, tuple(strides))


def _unreduced_spec(g: Any, x_shape: tuple[int, ...], axes: tuple[int, ...]) -> Spec:
    return Spec(x_shape, g.dtype)


_broadcast_back: View = View(
    "broadcast_back",
    _repeated,
    _unreduced_spec,
    {"g": lambda grad, g_shape, axes: _sum(grad, axes, len(g_shape) == grad.ndim)},
)
_sum: Reduction = Reduction(
    "sum",
    "add",
    lambda g, x_shape, axes: _broadcast_back(g, x_shape, axes),
    autocast=Cast.FLOAT32_ON_GPU,
)
_mean = Reduction(
    "mean",
    "add",
    lambda g, x_shape, axes: _broadcast_back(g / _count(x_shape, axes), x_shape, axes),
    lambda m, total, count: total / count,
)
_prod = Reduction(
    "prod",
    "multiply",
    lambda g, x, axes: g.reshape(kept_shape(x.shape, axes)) * _product_of_others(x, axes[0]),
    autocast=Cast.FLOAT32,
)
_all = Reduction("all", "logical_and")
_any = Reduction("any", "logical_or")


@op
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The sum over `dim`, or over everything. Integers and booleans give int64."""
    x = _accumulating(input, dtype)
    return as_asked(_sum(x, axes_of(dim, x.ndim), keepdim), dtype)


@op
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The mean over `dim`, or over everything."""
    x = input if dtype is None else input.to(dtype)
    check_inexact("mean", x)
    return _mean(x, axes_of(dim, x.ndim), keepdim)


@op
def sum_to_size(input: Tensor, *size: int | tuple[int, ...]) -> Tensor:
    """Sum over the dimensions that broadcasting from `size` would have added or stretched."""
    shape = integers(size)
    extra = input.ndim - len(shape)
    padded = (1,) * extra + shape
    axes = [axis for axis, n in enumerate(input.shape) if extra < 0 or n != padded[axis]]
    if extra < 0 or [axis for axis in axes if padded[axis] != 1]:
        raise ShapeError(f"sum_to_size: {shape} does not broadcast to {shape_of(input)}.")
    return (sum(input, axes, True) if axes or not shape else input).reshape(shape)


def _shifted(x: Tensor, steps: int, fill: float) -> Tensor:
    """`x` moved left along its last dimension, or right if `steps` is negative."""
    filler = x.new_full((*x.shape[:-1], min(abs(steps), x.shape[-1])), fill)
    return cat([x[..., steps:], filler] if steps > 0 else [filler, x[..., :steps]], -1)


def _product_of_others(x: Tensor, axis: int) -> Tensor:
    """Without dividing, so that zeros are no trouble."""
    x = x.movedim(axis, -1)
    before = cumprod(_shifted(x, -1, 1), -1)
    after = cumprod(_shifted(x, 1, 1).flip(-1), -1).flip(-1)
    return (before * after).movedim(-1, axis)


@op
def prod(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The product over `dim`, or over everything."""
    x = _accumulating(input, dtype)
    axis = 0 if dim is None else axis_of(dim, x.ndim)
    if dim is None or x.ndim == 0:
        x, keepdim = x.reshape(-1), False
    return as_asked(_prod(x, (axis,), keepdim), dtype)


_cumsum: Primitive = Primitive(
    "cumsum",
    lambda x, axis, backwards: scan.cumsum(x, axis, backwards) if x.ndim else x.copy(),
    gradient={"x": lambda g, axis, backwards: _cumsum(g, axis, not backwards)},
    autocast=Cast.FLOAT32_ON_GPU,
)


@op
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running sum along `dim`."""
    return as_asked(_cumsum(_accumulating(input, dtype), axis_of(dim, input.ndim), False), dtype)


def _cumprod_gradient(grad: Tensor, x: Tensor, y: Tensor, axis: int) -> Tensor:
    """y[i-1] * r[i], where r[i] = grad[i] + x[i+1] * r[i+1] is solved in doubling steps."""
    if x.ndim == 0:
        return grad
    total, y = grad.movedim(axis, -1), y.movedim(axis, -1)
    factor, steps = _shifted(x.movedim(axis, -1), 1, 0), 1
    while steps < total.shape[-1]:
        total = total + factor * _shifted(total, steps, 0)
        factor, steps = factor * _shifted(factor, steps, 0), steps * 2
    return (_shifted(y, -1, 1) * total).movedim(-1, axis)


@np.errstate(all="ignore")
def _running_product(x: Array, axis: int) -> Array:
    value = upcast_array(x).reshape(x.shape or 1).cumprod(axis=axis, dtype=widest_type(x.dtype))
    return value.astype(x.dtype, copy=False).reshape(x.shape)


_cumprod = Primitive(
    "cumprod", _running_product, gradient={"x": _cumprod_gradient}, autocast=Cast.FLOAT32_ON_GPU
)
allow_complex(_sum, _mean, _cumsum)
allow_complex(_prod, _cumprod, holomorphic=True)


@op
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running product along `dim`."""
    return as_asked(_cumprod(_accumulating(input, dtype), axis_of(dim, input.ndim)), dtype)


@op
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences between neighbours along `dim`, taken `n` times."""
    if n < 0:
        raise ArgumentError(f"diff: n must be at least 0, not {n}.")
    x = cat([part for part in (prepend, input, append) if part is not None] if n else [input], dim)
    for _ in range(min(n, x.shape[dim])):
        later, earlier = (x.narrow(dim, start, x.shape[dim] - 1) for start in (1, 0))
        x = later != earlier if x.dtype is dtypes.bool_ else later - earlier
    return x


def aligned(reduced: Tensor, shape: tuple[int, ...], axes: tuple[int, ...]) -> Tensor:
    """A reduction's result or gradient, in a shape that broadcasts against what was reduced."""
    return reduced if reduced.ndim in (0, len(shape)) else reduced.reshape(kept_shape(shape, axes))


_squared_gap = Elementwise(lambda m, x, centre: (x - centre) ** 2, 2)
_spread_gradient = Derivative(
    "spread_backward", lambda m, g, x, centre, divisor: g * (x - centre) * 2 / divisor, 1
)
_root_spread_gradient = Derivative(
    "root_spread_backward",
    lambda m, g, y, x, centre, divisor: m.where(y == 0, 0, g * (x - centre) / (y * divisor)),
    1,
)


def _spread_kernel(
    x: Array, centre: Any, axes: tuple[int, ...], keepdim: bool, divisor: float, root: bool
) -> Array:
    total = fold(_squared_gap.run(x, centre)[...], axes, keepdim, "add", None)
    return (_root_of_share if root else _share).run(total[...], divisor)


_share = Elementwise(lambda m, x, divisor: x / divisor, 1, 1)
_root_of_share = Elementwise(lambda m, x, divisor: m.sqrt(x / divisor), 1, 1)


def _spread_backward(
    g: Tensor, y: Tensor, x: Tensor, centre: Any, axes: tuple[int, ...], divisor: float, root: bool
) -> Tensor:
    g = aligned(g, shape_of(x), axes)
    if root:
        return _root_spread_gradient(g, aligned(y, shape_of(x), axes), x, centre, divisor)
    return _spread_gradient(g, x, centre, divisor)


# The centre is 0 or the mean, where the sum is least, so no gradient flows to it from here.
_spread = Primitive(
    "sum_of_squared_gaps",
    _spread_kernel,
    lambda x, centre, axes, keepdim, divisor, root: reduced_spec(x, axes, keepdim),
    {"x": _spread_backward},
    copy_on_write=True,
)


def _squared_gaps(
    x: Tensor, centre: Any, axes: tuple[int, ...], keepdim: bool, *rest: Any
) -> Tensor:
    """`_spread`, where a complex number counts with both its parts."""
    if not x.is_complex():
        return _spread(x, centre, axes, keepdim, *rest)
    total = _spread(as_floats(x - centre), 0, (*axes, x.ndim), keepdim, *rest)
    return total.squeeze(-1) if keepdim else total


def _variance(
    name: str, x: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Tensor:
    check_inexact(name, x)
    if isinstance(dim, bool):  # var(x, False) means unbiased=False
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise ArgumentError(f"{name} takes unbiased or correction, not both.")
    values, axes = upcast(x), axes_of(dim, x.ndim)
    divisor = float(max(_count(shape_of(x), axes) - correction, 0))
    centre = _mean(values, axes, True)
    return _squared_gaps(values, centre, axes, keepdim, divisor, name == "std").to(
        x.dtype.to_real()
    )


# The p-th root, with a gradient of 0 and not infinity at 0.
_root = Pointwise(
    "root",
    lambda m, x, p: x ** (1 / p),
    {"x": lambda m, g, x, p: m.where(x == 0, 0, g * x ** (1 / p - 1) / p)},
    options=1,
    copy_on_write=True,
)


@op
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance: squared deviations over the count less `correction`, which defaults to 1."""
    return _variance("var", input, dim, unbiased, keepdim, correction)


@op
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _variance("std", input, dim, unbiased, keepdim, correction)


@op_in(Cast.FLOAT32_ON_GPU)
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The vector p-norm over `dim`, or over everything; Euclidean by default, nuclear for "nuc"."""
    p = 2 if p is None or p == "fro" else p
    if p == "nuc":
        from nove.ops.matrix_functions import matrix_norm  # which loads on first use

        return matrix_norm(input, p, axes_of(dim, input.ndim), keepdim, dtype=dtype)
    if isinstance(p, str):
        raise ArgumentError(f'norm: p must be a number, "fro" or "nuc", not {p!r}.')
    given = input if dtype is None else input.to(dtype)
    check_inexact("norm", given)
    x = upcast(given)
    if math.isinf(p):
        result = x.abs().amax(dim, keepdim) if p > 0 else x.abs().amin(dim, keepdim)
    elif p == 0:
        result = sum(x.abs().sign(), dim, keepdim)
    elif p == 2:
        result = _squared_gaps(x, 0, axes_of(dim, x.ndim), keepdim, 1, True)
    else:
        result = _root(sum(_root(x.abs(), 1 / p), dim, keepdim), p)
    return result.to(given.dtype.to_real())


_finite = Elementwise(lambda m, x: m.where(m.isinf(x), 0, x), 1)
_exp_of_gap = Elementwise(lambda m, x, peak: m.exp(x - peak), 2)
_shifted_log = Elementwise(lambda m, total, peak: m.log(total) + peak, 2)
_softmax_weighted = Derivative("logsumexp_backward", lambda m, g, y, x: g * m.exp(x - y))


def _logsumexp_kernel(x: Array, axes: tuple[int, ...], keepdim: bool) -> Array:
    peak = _finite.run(fold(x, axes, True, "maximum", None)[...])[...]
    total = fold(_exp_of_gap.run(x, peak)[...], axes, keepdim, "add", None)[...]
    return _shifted_log.run(total, peak.reshape(total.shape))


_logsumexp = Primitive(
    "logsumexp",
    _logsumexp_kernel,
    reduced_spec,
    {"x": lambda g, y, x, axes: _softmax_weighted(*(aligned(t, x.shape, axes) for t in (g, y)), x)},
    copy_on_write=True,
)


@op_in(Cast.FLOAT32_ON_GPU)
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""
    if input.is_complex():
        peak = logsumexp(input.real.detach(), dim, True).nan_to_num(0, 0, 0)
        total = sum((input - peak).exp(), dim, keepdim)
        return total.log() + peak.reshape(total.shape)
    given = input if is_floating(dtype_of(input)) else input.float()
    x = upcast(given)
    if x.numel() == 0:
        return sum(given, dim, keepdim).log()
    return _logsumexp(x, axes_of(dim, x.ndim), keepdim).to(given.dtype)


def _truth(reduce: Reduction, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    result = reduce(x.bool(), axes_of(dim, len(shape_of(x))), keepdim)
    return result.byte() if x.dtype is dtypes.uint8 else result


@op
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return _truth(_all, input, dim, keepdim)


@op
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is non-zero."""
    return _truth(_any, input, dim, keepdim)


def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are non-zero."""
    return sum(input.bool(), dim)


@methods
class ReductionMethods:
    """Reductions as methods."""

    sum = sum
    sum_to_size = sum_to_size
    mean = mean
    prod = prod
    cumsum = cumsum
    cumprod = cumprod
    diff = diff
    var = var
    std = std
    norm = norm
    logsumexp = logsumexp
    all = all
    any = any
    count_nonzero = count_nonzero
