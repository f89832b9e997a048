"""The sets of values that a parameter or a sample may take."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import Any

from nove.autograd.tensor import Tensor
from nove.backend.dtypes import finfo
from nove.errors import ArgumentError
from nove.ops.linear_systems import cholesky_ex

__all__ = [
    "Constraint", "boolean", "dependent", "dependent_property", "greater_than", "greater_than_eq",
    "half_open_interval", "independent", "integer_interval", "interval", "is_dependent",
    "less_than", "lower_cholesky", "multinomial", "nonnegative", "nonnegative_integer", "one_hot",
    "positive", "positive_definite", "positive_integer", "real", "real_vector", "simplex",
    "unit_interval",
]  # fmt: skip


class Constraint:
    """A set of values, each of which spans the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0
    _text = ""

    def check(self, value: Tensor) -> Tensor:
        """For each of the values, whether it is in the set."""
        raise NotImplementedError(f"{type(self).__name__} must define check().")

    def __repr__(self) -> str:
        return self._text or type(self).__name__


class _Range(Constraint):
    """The numbers between two bounds, either of which may be None or a tensor."""

    def __init__(self, lower: Any, upper: Any, ends: str = "[]", whole: bool = False) -> None:
        self.lower_bound, self.upper_bound, self._ends = lower, upper, ends
        self.is_discrete = whole
        low = "-inf" if lower is None else "low" if isinstance(lower, Tensor) else lower
        high = "inf" if upper is None else "high" if isinstance(upper, Tensor) else upper
        self._text = f"{'an integer' if whole else 'a number'} in {ends[0]}{low}, {high}{ends[1]}"

    def check(self, value: Tensor) -> Tensor:
        low, high, tests = self.lower_bound, self.upper_bound, []
        if low is not None:
            tests.append(value >= low if self._ends[0] == "[" else value > low)
        if high is not None:
            tests.append(value <= high if self._ends[1] == "]" else value < high)
        if self.is_discrete and value.is_floating_point():
            tests.append(value % 1 == 0)
        return reduce(and_, tests) if tests else value == value


def greater_than(lower_bound: Any) -> Constraint:
    """The numbers above a bound."""
    return _Range(lower_bound, None, "(]")


def greater_than_eq(lower_bound: Any) -> Constraint:
    """The numbers from a bound up."""
    return _Range(lower_bound, None)


def less_than(upper_bound: Any) -> Constraint:
    """The numbers below a bound."""
    return _Range(None, upper_bound, "[)")


def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The numbers between two bounds, with both."""
    return _Range(lower_bound, upper_bound)


def half_open_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The numbers between two bounds, with the lower."""
    return _Range(lower_bound, upper_bound, "[)")


def integer_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The integers between two bounds, with both."""
    return _Range(lower_bound, upper_bound, whole=True)


class independent(Constraint):
    """Values of `reinterpreted_batch_ndims` more dimensions, all of whose parts are in a set."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete, self._text = base_constraint.is_discrete, repr(base_constraint)
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        valid, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return valid.flatten(-count).all(-1) if count else valid


class multinomial(Constraint):
    """Vectors of counts that sum to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound, self._text = upper_bound, f"counts that sum to at most {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _OneHot(Constraint):
    is_discrete, event_dim, _text = True, 1, "a vector of zeros with a single 1"

    def check(self, value: Tensor) -> Tensor:
        return ((value == 0) | (value == 1)).all(-1) & (value.sum(-1) == 1)


class _Simplex(Constraint):
    event_dim, _text = 1, "a vector that sums to 1 and has no negative element"

    def check(self, value: Tensor) -> Tensor:
        rounding = 2 * finfo(value.dtype).eps if value.is_floating_point() else 0
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < max(1e-6, rounding))


class _LowerCholesky(Constraint):
    event_dim, _text = 2, "a lower triangle with a positive diagonal"

    def check(self, value: Tensor) -> Tensor:
        return (value == value.tril()).all(-1).all(-1) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _PositiveDefinite(Constraint):
    event_dim, _text = 2, "a symmetric, positive-definite matrix"

    def check(self, value: Tensor) -> Tensor:
        symmetric = value.isclose(value.mT, atol=1e-6).all(-1).all(-1)
        return symmetric & (cholesky_ex(value.detach()).info == 0)


class _Dependent(Constraint):
    def __call__(self, *, is_discrete: bool = False, event_dim: int = 0) -> Constraint:
        described = _Dependent()
        described.is_discrete, described.event_dim = is_discrete, event_dim
        return described

    def check(self, value: Tensor) -> Tensor:
        raise ArgumentError("A dependent constraint stands for a set that it does not know.")


def is_dependent(constraint: object) -> bool:
    """Whether it is `dependent`, which stands for a set that other parameters decide."""
    return isinstance(constraint, _Dependent)


def dependent_property(
    fn: Callable[[Any], Constraint] | None = None, *, is_discrete: bool = False, event_dim: int = 0
) -> Any:
    """`property`, for a `support` that depends on the parameters."""
    return property if fn is None else property(fn)


dependent = _Dependent()
real: Constraint = _Range(None, None)
real_vector: Constraint = independent(real, 1)
positive = greater_than(0)
nonnegative = greater_than_eq(0)
unit_interval = interval(0, 1)
above_zero_to_one: Constraint = _Range(0, 1, "(]")
boolean = integer_interval(0, 1)
nonnegative_integer = integer_interval(0, None)
positive_integer = integer_interval(1, None)
one_hot: Constraint = _OneHot()
simplex: Constraint = _Simplex()
lower_cholesky: Constraint = _LowerCholesky()
positive_definite: Constraint = _PositiveDefinite()
