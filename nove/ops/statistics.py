"""Medians, quantiles, moments and covariances, with the forms that skip NaN."""

from __future__ import annotations

from math import nan
from typing import Any, NamedTuple, overload

from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend import dtypes
from nove.backend.arguments import whole_number
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.arguments import Dims, axis_of, check_floating, check_inexact, check_integers, require
from nove.ops.conversion import as_floating, promote_types, upcast
from nove.ops.creation import arange
from nove.ops.op import op
from nove.ops.reduction import std, var
from nove.ops.scan import last_true
from nove.ops.sort import ValuesIndices, picked

__all__ = [
    "aminmax", "corrcoef", "cov", "kthvalue", "median", "mode", "msort", "nanmean", "nanmedian",
    "nanquantile", "nansum", "quantile", "std_mean", "var_mean",
]  # fmt: skip

_INTERPOLATIONS = "linear", "lower", "higher", "midpoint", "nearest"


class MinMax(NamedTuple):
    """The smallest and the largest values."""

    min: Tensor
    max: Tensor


@op
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinMax:
    """`amin` and `amax`."""
    return MinMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


def msort(input: Tensor) -> Tensor:
    """The values sorted along the first dimension."""
    return input.sort(0).values


def _rows(name: str, x: Tensor, dim: int) -> Tensor:
    """`x` with `dim` last, to choose one element from each row."""
    rows = x.detach().transpose(dim, -1) if x.ndim else x.detach().unsqueeze(dim)
    if not rows.shape[-1]:
        raise ShapeError(f"{name} has nothing to choose from in shape {shape_of(x)}.")
    return rows


def _chosen(x: Tensor, dim: int, indices: Tensor, keepdim: bool) -> ValuesIndices:
    """The elements of `x` that a column of indices into `_rows` names."""
    return picked(x, dim, indices.transpose(dim, -1) if x.ndim else indices[0], keepdim)


@op
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesIndices:
    """The `k`-th smallest value along `dim`, counted from 1, and its index."""
    rows = _rows("kthvalue", input, dim)
    smallest = rows.topk(whole_number("kthvalue: k", k, 1, rows.shape[-1]), largest=False)
    return _chosen(input, dim, smallest.indices[..., -1:], keepdim)


@op
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesIndices:
    """The most frequent value along `dim`, or the least of several, and its last index."""
    ordered, order = _rows("mode", input, dim).sort()
    run_lengths = arange(order.shape[-1], device=order.device) - last_true(
        ordered != ordered.roll(1, -1)
    )
    return _chosen(input, dim, order.gather(-1, run_lengths.argmax(-1, True)), keepdim)


def _shared_by_equals(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    equal = (x == y) | (x.isnan() & y.isnan())
    return upcast(g) / equal.sum() * equal


_one_of = Primitive(
    "one_of", lambda x, value: value.copy(), lambda x, value: value, {"x": _shared_by_equals}
)
"""A value that was found in `x`, where all its equals share its gradient."""


def _median(name: str, x: Tensor, dim: int | None, keepdim: bool) -> Any:
    if dim is None:
        if not x.numel():
            return (x.sum() + nan).to(x.dtype)
        return _one_of(x, _median(name, x.detach().reshape(-1), 0, False).values)
    rows = _rows(name, x, dim)
    count = (~rows.isnan()).sum(-1, True)
    rank = (count - 1).clamp_min(0) >> 1
    if name == "median":  # the first NaN, if there is one, comes right after the numbers
        rank = rank.where(count == rows.shape[-1], count)
    return _chosen(x, dim, rows.argsort().gather(-1, rank), keepdim)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesIndices: ...
@op
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of two; with `dim`, the `(values, indices)` along it."""
    return _median("median", input, dim, keepdim)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> ValuesIndices: ...
@op
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the values that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


def _quantile(
    name: str, x: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    check_floating(name, x)
    if interpolation not in _INTERPOLATIONS:
        raise ArgumentError(f"{name}: interpolation {interpolation!r} is not in {_INTERPOLATIONS}.")
    values = upcast(x)
    shares = q.to(values) if isinstance(q, Tensor) else values.new_tensor(q)
    if shares.ndim > 1 or not x.numel():
        raise ShapeError(f"{name} cannot find q of shape {shape_of(shares)} in {shape_of(x)}.")
    require((shares >= 0) & (shares <= 1), f"{name}: q must be from 0 to 1.")
    axis = None if dim is None or not x.ndim else axis_of(dim, x.ndim)
    ordered = (values.reshape(-1) if axis is None else values.movedim(axis, -1)).sort().values
    last, count = ordered.shape[-1] - 1, (~ordered.isnan()).sum(-1, True)
    if last > 1 << 24:  # float32 cannot count so far
        shares = shares.double()
    ranks = shares.reshape(-1) * (count - 1).clamp_min(0)
    if name == "quantile":
        ranks = ranks.masked_fill(count <= last, last)

    def at(places: Tensor) -> Tensor:
        return ordered.gather(-1, places.long())

    if interpolation in ("linear", "midpoint"):
        weight = (ranks - ranks.floor()).to(ordered) if interpolation == "linear" else 0.5
        found = at(ranks).lerp(at(ranks.ceil()), weight)
    else:
        found = at(
            {"lower": ranks, "higher": ranks.ceil(), "nearest": ranks.round()}[interpolation]
        )
    kept = [size if axis not in (None, each) else 1 for each, size in enumerate(x.shape)]
    shape = (*shares.shape, *(kept if keepdim else ordered.shape[:-1]))
    return found.movedim(-1, 0).reshape(shape).to(x.dtype)


@op
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value with a share `q` of the others below it. A vector `q` adds a first dimension."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@op
def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the values that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


@op
def nansum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`sum` of the values that are not NaN."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@op
def nanmean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`mean` of the values that are not NaN."""
    x = input.to(dtype)
    check_inexact("nanmean", x)
    return (nansum(upcast(x), dim, keepdim) / (~x.isnan()).sum(dim, keepdim)).to(x.dtype)


@op
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    mean = input.mean(None if isinstance(dim, bool) else dim, keepdim)
    return var(input, dim, unbiased, keepdim, correction=correction), mean


@op
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    mean = input.mean(None if isinstance(dim, bool) else dim, keepdim)
    return std(input, dim, unbiased, keepdim, correction=correction), mean


@op
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariances between the rows of a matrix, whose columns are the observations.

    `fweights` says how often each observation was made, and `aweights` how much it matters.
    """
    if input.ndim > 2:
        raise ShapeError(f"cov needs a vector or a matrix, not shape {shape_of(input)}.")
    if input.dtype is dtypes.bool_:
        raise DTypeError("cov does not take booleans; use float().")
    given = as_floating(input)[(None,) * (2 - input.ndim)]
    if aweights is not None and aweights.ndim:
        given = given.to(promote_types(given.dtype, aweights.dtype))
    x = upcast(given)
    weights = x.real.new_ones(x.shape[1])
    if fweights is not None:
        check_integers("cov", "frequency", fweights)
    if aweights is not None:
        check_floating("cov: aweights", aweights)
    for name, each in ("fweights", fweights), ("aweights", aweights):
        if each is not None:
            if each.ndim > 1 or each.numel() != len(weights):
                raise ShapeError(f"cov needs {len(weights)} {name}, not shape {shape_of(each)}.")
            require(each >= 0, f"cov: {name} must not be negative.")
            weights = weights * each.to(weights)
            require((weights.sum() > 0) | (not len(weights)), "cov: the weights add up to 0.")
    total = weights.sum()
    lost = correction * (1 if aweights is None else (weights * aweights.to(weights)).sum() / total)
    gaps = x - (x * weights).sum(1, True) / total
    return (gaps @ (gaps * weights).mH / (total - lost).clamp_min(0)).squeeze().to(given.dtype)


@op
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlations between the rows of a matrix."""
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    found = covariances / deviations[:, None] / deviations
    return found if found.is_complex() else found.clamp(-1, 1)


@methods
class StatisticsMethods:
    """Statistics as methods."""

    aminmax = aminmax
    corrcoef = corrcoef
    cov = cov
    kthvalue = kthvalue
    median = median
    mode = mode
    msort = msort
    nanmean = nanmean
    nanmedian = nanmedian
    nanquantile = nanquantile
    nansum = nansum
    quantile = quantile
