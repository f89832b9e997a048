"""Checks on plain arguments. Each gives the value back as a Python type, or names the argument."""

from __future__ import annotations

from math import inf, prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from nove.errors import ArgumentError


def _bounds(least: float, most: float) -> str:
    if most == inf:
        return "" if least == -inf else f" of at least {least}"
    return f" of at most {most}" if least == -inf else f" from {least} to {most}"


def is_whole(value: Any, least: float = -inf, most: float = inf) -> bool:
    """Whether `value` is a Python or NumPy integer within the bounds. A bool is not."""
    return isinstance(value, Integral) and is_real(value, least, most)


def is_real(value: Any, least: float = -inf, most: float = inf) -> bool:
    """Whether `value` is a Python or NumPy number within the bounds. A bool is not, nor is NaN."""
    real: bool = isinstance(value, Real) and not isinstance(value, bool)
    return real and bool(least <= value <= most)


def whole_number(name: str, value: Any, least: float = -inf, most: float = inf) -> int:
    """`value` as an int."""
    if not is_whole(value, least, most):
        raise ArgumentError(f"{name} must be a whole number{_bounds(least, most)}, not {value!r}.")
    return int(value)


def real_number(name: str, value: Any, least: float = -inf, most: float = inf) -> float:
    """`value` as a float."""
    if not is_real(value, least, most):
        raise ArgumentError(f"{name} must be a number{_bounds(least, most)}, not {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. 0, 1 and None pass, but not a string, since `bool("False")` is true."""
    if value is not None and not isinstance(value, bool | np.bool_) and not is_whole(value, 0, 1):
        raise ArgumentError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def scalar(value: Any) -> Any:
    """The Python number in a NumPy scalar or in a one-element array or tensor; else `value`."""
    return value.item() if hasattr(value, "item") and prod(value.shape) == 1 else value
