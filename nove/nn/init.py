"""Initialisers. Each fills a tensor in place, records no history, and returns the tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, shape_of, wrap
from nove.backend.dtypes import Array
from nove.errors import ArgumentError, ShapeError
from nove.ops import creation
from nove.ops.arguments import check_floating, check_inexact
from nove.ops.random import Generator, rand, stream_of

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_",
    "normal_", "ones_", "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_",
    "xavier_uniform_", "zeros_",
]  # fmt: skip

_LINEAR = ("linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = dict.fromkeys((*_LINEAR, "sigmoid"), 1) | {"tanh": 5 / 3, "relu": 2**0.5, "selu": 3 / 4}


def _draw(tensor: Tensor, fill: Callable[[], object], takes_complex: bool = False) -> Tensor:
    (check_inexact if takes_complex else check_floating)("A random initialiser", tensor)
    if tensor.numel() and not tensor.is_meta:
        with no_grad():
            fill()
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through an activation. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(
            f"No gain is known for {nonlinearity!r}; choose from {', '.join(_GAINS)}, leaky_relu."
        )
    return _GAINS[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with 1 on its diagonal and 0 elsewhere."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ needs a matrix, not shape {shape_of(tensor)}.")
    with no_grad():
        return tensor.copy_(creation.eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that each group passes on as many channels as it can."""
    shape = shape_of(tensor)
    if len(shape) not in (3, 4, 5) or groups < 1 or shape[0] % groups:
        raise ShapeError(f"dirac_ needs a convolution's weight with {groups} groups, not {shape}.")
    centre = zeros_(tensor).detach()[:, :, *(size // 2 for size in shape[2:])]
    centre.copy_(creation.eye(shape[0] // groups, shape[1], device=tensor.device).repeat(groups, 1))
    return tensor


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill with uniform draws from [a, b)."""
    return _draw(tensor, lambda: tensor.uniform_(a, b, generator=generator), takes_complex=True)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill with normal draws."""
    return _draw(tensor, lambda: tensor.normal_(mean, std, generator=generator), takes_complex=True)


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Fill a matrix with normal draws, and zero the share `sparsity` of each column."""
    if tensor.ndim != 2:
        raise ShapeError(f"sparse_ needs a matrix, not shape {shape_of(tensor)}.")

    def fill() -> None:
        order = rand(tensor.shape, generator=generator, device=tensor.device).argsort(0)
        tensor.normal_(0, std, generator=generator)
        tensor.masked_fill_(order < math.ceil(sparsity * len(tensor)), 0)

    return _draw(tensor, fill)


def _truncated(source: np.random.Generator, count: int, low: float, high: float) -> Array:
    """Standard normal draws from [low, high], by rejection."""
    peak = min(max(0.0, low), high)
    reach = math.sqrt(peak * peak + 72)  # beyond it the density is below float64's precision
    kept = []
    while count:
        if peak == 0 and high - low > 2:
            draws = source.standard_normal(count)
            kept.append(draws[(low <= draws) & (draws <= high)])
        else:  # few normal draws would land in a narrow range or a tail
            draws = source.uniform(max(low, -reach), min(high, reach), count)
            kept.append(draws[source.random(count) < np.exp((peak - draws) * (peak + draws) / 2)])
        count -= len(kept[-1])
    return np.concatenate(kept)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with normal draws that lie in [a, b]. The limits are values, not multiples of `std`."""
    if not (a < b and 0 < std < math.inf and math.isfinite(mean)):
        raise ArgumentError(
            "trunc_normal_ needs a < b, a finite mean and a positive std, "
            f"not a={a}, b={b}, mean={mean} and std={std}."
        )

    def fill() -> None:
        source = stream_of(generator).numpy
        draws = _truncated(source, tensor.numel(), (a - mean) / std, (b - mean) / std)
        tensor.copy_(wrap((draws * std + mean).clip(a, b).reshape(tensor.shape)))

    return _draw(tensor, fill)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs each output of a weight reads, and the other way round."""
    shape = shape_of(tensor)
    if len(shape) < 2:
        raise ShapeError(f"This initialiser needs at least two dimensions, not shape {shape}.")
    taps = math.prod(shape[2:])
    return shape[1] * taps, shape[0] * taps


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill with uniform draws whose variance is `gain ** 2 * 2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with normal draws whose variance is `gain ** 2 * 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ArgumentError(f'mode must be "fan_in" or "fan_out", not {mode!r}.')
    return fans[mode.lower()]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill with uniform draws whose variance is `gain ** 2 / fan`. `a` is a leaky ReLU's slope."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill with normal draws whose variance is `gain ** 2 / fan`. `a` is a leaky ReLU's slope."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill with `gain` times a random matrix whose rows, or columns if fewer, are orthonormal.

    The dimensions after the first count as one.
    """
    columns, _ = _calculate_fan_in_and_fan_out(tensor)
    rows = len(tensor)

    def fill() -> None:
        tall = stream_of(generator).numpy.standard_normal((max(rows, columns), min(rows, columns)))
        q, r = np.linalg.qr(tall)
        q *= gain * np.sign(r.diagonal())  # without the signs, some matrices would be likelier
        tensor.copy_(wrap((q.T if rows < columns else q).reshape(tensor.shape)))

    return _draw(tensor, fill)
