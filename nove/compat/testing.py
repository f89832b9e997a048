"""`nove.testing`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import nove

_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise an `AssertionError` unless tensors, numbers or containers of them are close.

    The tolerances default to PyTorch's for the dtype.
    """
    if (rtol is None) != (atol is None):
        raise nove.errors.ArgumentError("Give both rtol and atol, or neither.")

    def first_difference(a: Any, b: Any, keys: Iterable[Any]) -> str | None:
        found = (f"In [{key!r}]: {own}" for key in keys if (own := difference(a[key], b[key])))
        return next(found, None)

    def difference(a: Any, b: Any) -> str | None:
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            if set(a) != set(b):
                return f"The keys differ: {set(a) ^ set(b)}."
            return first_difference(a, b, b)
        if isinstance(a, Sequence) and isinstance(b, Sequence) and not isinstance(a, str):
            if len(a) != len(b):
                return f"The lengths differ: {len(a)} and {len(b)}."
            return first_difference(a, b, range(len(b)))
        if a is None or b is None:
            return None if a is b else "Only one is None."
        a, b = (nove.as_tensor(x, nove.float64 if type(x) is float else None) for x in (a, b))
        for name in ["shape"] + ["dtype"] * check_dtype + ["device"] * check_device:
            if getattr(a, name) != getattr(b, name):
                return f"The {name}s differ: {getattr(a, name)} and {getattr(b, name)}."
        own = max(_TOLERANCES.get(x.dtype.numpy_dtype.name, (0, 0)) for x in (a, b))
        tolerances = own if rtol is None or atol is None else (rtol, atol)
        a, b = a.detach().cpu(), b.detach().cpu()
        common = (a.reshape(-1)[:0] * b.reshape(-1)[:0]).dtype
        wrong = ~nove.isclose(a.to(common), b.to(common), *tolerances, equal_nan)
        if not wrong.any():
            return None
        first = tuple(wrong.nonzero()[0].tolist())
        return (
            f"{wrong.sum()} of {a.numel()} elements are not close (rtol and atol are "
            f"{tolerances}). The first is at {first}: {a[first]} against {b[first]}."
        )

    if problem := difference(actual, expected):
        raise AssertionError(msg(problem) if callable(msg) else msg or problem)
