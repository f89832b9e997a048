"""A tensor as text."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, dtype_of, methods, shape_of
from nove.backend.devices import CPU
from nove.backend.dtypes import DEFAULTS, Array, is_inexact, upcast_array
from nove.errors import ArgumentError
from nove.ops.protocols import host_values

__all__ = ["set_printoptions"]

_USUAL = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_PROFILES = {
    "default": _USUAL,
    "short": _USUAL | {"precision": 2, "edgeitems": 2},
    "full": _USUAL | {"threshold": sys.maxsize},
}
_options: dict[str, Any] = {**_USUAL, "sci_mode": None}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print. Of more than `threshold` elements, only `edgeitems` at each end show.

    `profile` is "default", "short" or "full", and the other arguments override it.
    """
    if profile is not None and profile not in _PROFILES:
        raise ArgumentError(f"profile must be one of {list(_PROFILES)}, not {profile!r}.")
    given = zip(_USUAL, (precision, threshold, edgeitems, linewidth), strict=True)
    _options.update(_PROFILES.get(profile or "", {}), sci_mode=sci_mode)
    _options.update((name, value) for name, value in given if value is not None)


def _float_formatter(values: Array) -> Any:
    """One notation for all the values: whole, fixed or scientific, as their range needs."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)]).astype(np.float64)
    digits, scientific = _options["precision"], _options["sci_mode"]
    if scientific is None:
        scientific = sizes.size and (sizes.max() >= 1e8 or sizes.min() < 1e-4)
    if scientific:
        pattern = f"{{:.{digits}e}}"
    else:
        pattern = f"{{:.{digits}f}}" if (sizes % 1).any() else "{:#.0f}"
    ends = (values.min(), values.max()) if values.size else ()
    finite = values[np.isfinite(values)]
    ends = (*ends, finite.min(), finite.max()) if finite.size else ends
    width = max((len(pattern.format(value)) for value in ends), default=0)
    return lambda value: pattern.format(value).rjust(width)


def _complex_formatter(values: Array) -> Any:
    real, imag = _float_formatter(values.real), _float_formatter(np.abs(values.imag))
    return lambda z: (
        f"{real(z.real)}{'-' if np.signbit(z.imag) else '+'}{imag(abs(z.imag)).strip()}j"
    )


_FORMATTERS = {"f": _float_formatter, "c": _complex_formatter}


def _elements(tensor: Tensor) -> str:
    values = upcast_array(host_values(tensor))
    make = _FORMATTERS.get(values.dtype.kind)
    formatter: Any = make and {"all": make(values)}
    layout = {name: _options[name] for name in ("threshold", "edgeitems")}
    layout |= {"max_line_width": _options["linewidth"], "separator": ", ", "prefix": "tensor("}
    return np.array2string(values, formatter=formatter, **layout)


def _text(self: Tensor) -> str:
    parts, dtype = ["..." if self.is_meta else _elements(self)], dtype_of(self)
    if not self.numel() and self.ndim > 1 and not self.is_meta:
        parts.append(f"size={shape_of(self)}")
    if self.device != CPU:
        parts.append(f"device='{self.device}'")
    if self.is_meta:
        parts.append(f"size={shape_of(self)}")
    if dtype not in DEFAULTS or ((self.is_meta or not self.numel()) and not is_inexact(dtype)):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"tensor({', '.join(parts)})"


@methods
class PrintingMethods:
    """`repr`."""

    __repr__ = _text
