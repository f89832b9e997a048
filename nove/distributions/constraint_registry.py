"""Transforms from all real numbers to a constraint's set, with which to optimise over that set."""

from __future__ import annotations

from collections.abc import Callable

from nove.distributions import constraints, transforms
from nove.distributions.constraints import Constraint, _Range
from nove.distributions.transforms import AffineTransform, ComposeTransform, Transform


def biject_to(constraint: Constraint) -> Transform:
    """A bijection onto the set, which has a `log_abs_det_jacobian`."""
    if constraint is constraints.simplex:
        return transforms.StickBreakingTransform()
    return _elementwise(constraint, biject_to)


def transform_to(constraint: Constraint) -> Transform:
    """A function onto the set. It need not be a bijection, so it may be simpler."""
    if constraint is constraints.simplex:
        return transforms.SoftmaxTransform()
    if constraint is constraints.lower_cholesky:
        return transforms.LowerCholeskyTransform()
    if constraint is constraints.positive_definite:
        return transforms.PositiveDefiniteTransform()
    return _elementwise(constraint, transform_to)


def _elementwise(constraint: Constraint, onto: Callable[[Constraint], Transform]) -> Transform:
    if isinstance(constraint, constraints.independent):
        each = onto(constraint.base_constraint)
        return transforms.IndependentTransform(each, constraint.reinterpreted_batch_ndims)
    if not isinstance(constraint, _Range) or constraint.is_discrete:
        raise NotImplementedError(f"{onto.__name__} has no transform that gives {constraint}.")
    low, high = constraint.lower_bound, constraint.upper_bound
    if low is None and high is None:
        return transforms.identity_transform
    if low is None or high is None:
        place = AffineTransform(high, -1) if low is None else AffineTransform(low, 1)
        return ComposeTransform([transforms.ExpTransform(), place])
    return ComposeTransform([transforms.SigmoidTransform(), AffineTransform(low, high - low)])
