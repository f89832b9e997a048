"""Metrics of predicted numbers."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from nove.autograd.tensor import Tensor
from nove.backend.dtypes import float64
from nove.errors import ShapeError
from nove.ops.creation import arange
from nove.ops.join import cat, stack
from nove.train.metrics.base import Metric

_DIGIT_BITS, _LOWEST_BIT, _DIGITS = 16, -304, 35
"""Fixed-point digits that hold the square of any float32."""
_NOISE = Fraction(1, 10**22)
"""Below this share of the targets' mean square, their variance is rounding."""


class _Regression(Metric):
    higher_is_better = False

    def _columns(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The errors and the targets in float64, with a column for each of the last dimension's."""
        output, target = self._tensors(output, target)
        if [n for n in output.shape if n != 1] != [n for n in target.shape if n != 1]:
            raise ShapeError(
                f"{self.name} needs an output and a target of one shape, not "
                f"{tuple(output.shape)} and {tuple(target.shape)}."
            )
        target = target.double().reshape(-1, target.shape[-1] if target.ndim > 1 else 1)
        return output.double().reshape(target.shape) - target, target


def _mean(sums: NDArray[np.float64]) -> float:
    return float(sums[0] / sums[1]) if sums[1] else math.nan


class MAE(_Regression):
    """The mean absolute error, "mae", over all elements. An `(N, 1)` output fits `(N,)` targets."""

    name = "mae"

    def sums(self, output: Tensor, target: Tensor) -> tuple[Tensor, int]:
        """The sum of the errors' sizes, and their number."""
        errors, _ = self._columns(output, target)
        return errors.abs().sum(), errors.numel()

    def value(self, sums: NDArray[np.float64]) -> float:
        """The first over the second."""
        return _mean(sums)


class MSE(_Regression):
    """The mean squared error, "mse", of inputs as for `MAE`."""

    name = "mse"

    def sums(self, output: Tensor, target: Tensor) -> tuple[Tensor, int]:
        """The sum of the errors' squares, and their number."""
        errors, _ = self._columns(output, target)
        return errors.square().sum(), errors.numel()

    def value(self, sums: NDArray[np.float64]) -> float:
        """The first over the second."""
        return _mean(sums)


class RMSE(MSE):
    """The square root of the mean squared error over all batches, "rmse"."""

    name = "rmse"

    def value(self, sums: NDArray[np.float64]) -> float:
        """The root of the mean."""
        return math.sqrt(_mean(sums))


class R2(_Regression):
    """The coefficient of determination, "r2": 1 less the squared error over the targets' variance.

    Targets of shape `(N, ..., K)` give the mean of their `K` columns' scores. A constant column
    scores 1 if it is predicted exactly, and otherwise 0.
    """

    name = "r2"
    higher_is_better = True

    def sums(self, output: Tensor, target: Tensor) -> Tensor:
        """For each column: its count, its squared error, and the parts of its first two moments."""
        # The variance is sum(y²) - sum(y)² / n, which cancels if the targets are far from 0. So y
        # is split into the batch's mean c and a small rest. c and c² are added up as fixed-point
        # digits, which are whole numbers, and so stay exact over any batches and ranks.
        errors, target = self._columns(output, target)
        count = len(target)
        centre = (target.sum(0) / max(count, 1)).float().double()
        rest = target - centre
        bits = arange(_DIGITS, device=target.device) * _DIGIT_BITS + _LOWEST_BIT
        scales = ((1023 - bits) << 52).view(float64)  # 2 ** -bits, which `exp2` might round
        moments = stack([centre, centre.square()], 1)[..., None]
        digits = (moments * scales).trunc().fmod(1 << _DIGIT_BITS) * count
        total = rest.sum(0)
        small = errors.square().sum(0), total, rest.square().sum(0) + 2 * centre * total
        return cat([stack([total.new_full(total.shape, count), *small], 1), digits.flatten(1)], 1)

    def value(self, sums: NDArray[np.float64]) -> float:
        """The mean of the columns' scores. It is NaN for fewer than two samples."""
        if sums[0, 0] < 2 or not np.isfinite(sums).all():
            return math.nan
        return float(np.mean([_r2(*column) for column in sums.tolist()]))


def _r2(count: float, error: float, rest: float, rest_of_squares: float, *digits: float) -> float:
    total = _number(digits[:_DIGITS]) + Fraction(rest)
    squares = _number(digits[_DIGITS:]) + Fraction(rest_of_squares)
    spread = squares - total**2 / int(count)
    return 1 - error / float(spread) if spread > squares * _NOISE else float(error == 0)


def _number(digits: tuple[float, ...]) -> Fraction:
    whole = sum(int(digit) << (_DIGIT_BITS * place) for place, digit in enumerate(digits))
    return Fraction(whole, 1 << -_LOWEST_BIT)
