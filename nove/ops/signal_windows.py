"""The windows of `nove.signal.windows`, which taper a stretch of a signal.

Each has `M` points. It is symmetric if `sym`, and otherwise one period, as a spectrum needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.backend.arguments import real_number, scalar, whole_number
from nove.backend.dtypes import Array
from nove.errors import ArgumentError, DTypeError
from nove.ops.creation import Options, tensor


def _window(
    count: int, sym: bool, options: Options, shape: Callable[[Array, int], Array]
) -> Tensor:
    """`shape(offsets from the middle, distance between the ends)`, in double precision."""
    count = whole_number("A window's length", scalar(count), 0)
    options["dtype"] = dtype = options.get("dtype") or dtypes.get_default_dtype()
    if not dtypes.is_floating(dtypes.to_numpy_dtype(dtype)):
        raise DTypeError(f"A window has floats, not {dtype}.")
    span = count - 1 if sym or count == 1 else count
    return tensor(shape(np.arange(count) - span / 2, span), **options)


def _positive(name: str, value: float) -> float:
    if not real_number(name, value) > 0:
        raise ArgumentError(f"{name} must be above 0, not {value}.")
    return value


def general_cosine(
    M: int, *, a: Sequence[float], sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """The sum of cosines that peak in the middle, with weight `a[k]` for `k` periods."""
    if not isinstance(a, Sequence) or not a:
        raise ArgumentError(f"general_cosine needs a list of weights, not {a!r}.")
    turns = 2 * np.pi * np.arange(len(a))
    return _window(
        M, sym, options, lambda x, span: np.cos(np.outer(x / span, turns)) @ a if span else [1] * M
    )


def general_hamming(
    M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`general_cosine` with the weights `alpha` and `1 - alpha`."""
    return general_cosine(M, a=[alpha, 1 - alpha], sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that ends at 0.08."""
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that ends at 0."""
    return general_hamming(M, alpha=0.5, sym=sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """`general_cosine` with Blackman's three weights."""
    return general_cosine(M, a=[0.42, 0.5, 0.08], sym=sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """`general_cosine` with Nuttall's four weights."""
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], sym=sym, **options)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle that ends at 0."""
    return _window(M, sym, options, lambda x, span: 1 - abs(2 * x / (span or 1)))


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Half a period of a cosine."""
    return _window(M, sym, options, lambda x, span: np.cos(np.pi * x / (span + 1)))


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A bell of height 1, whose `std` counts points."""
    std = _positive("gaussian: std", std)
    return _window(M, sym, options, lambda x, span: np.exp(-((x / std) ** 2) / 2))


def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[Options],
) -> Tensor:
    """`exp(-abs(point - center) / tau)`, by default around the middle."""
    tau = _positive("exponential: tau", tau)
    if center is None:
        return _window(M, sym, options, lambda x, span: np.exp(-abs(x) / tau))
    if sym:
        raise ArgumentError("exponential: a window with a center needs sym=False.")
    return _window(M, sym, options, lambda x, span: np.exp(-abs(x + span / 2 - center) / tau))


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A Bessel function of a half circle. A larger `beta` makes it narrower."""
    beta = real_number("kaiser: beta", beta, 0)
    return _window(
        M,
        sym,
        options,
        lambda x, span: np.i0(beta * (1 - (2 * x / (span or 1)) ** 2) ** 0.5) / np.i0(beta),
    )
