"""The `_foreach_*` functions, which optimizers use: a method, applied to each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError

_METHODS = """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh div erf
    exp expm1 floor lerp log log10 log1p log2 mul neg pow reciprocal round rsqrt sigmoid sign sin
    sinh sqrt sub tan tanh trunc zero"""


def _with_value(method: str) -> Callable[..., Tensor]:
    return lambda x, a, b, value=1: getattr(x, method)(a, b, value=value)


_OTHERS: dict[str, Callable[..., Tensor]] = {
    **{name: _with_value(name) for name in ("addcdiv", "addcdiv_", "addcmul", "addcmul_")},
    "max": lambda x: x.max(),
    "maximum": lambda x, other: x.clamp(min=other),
    "maximum_": lambda x, other: x.clamp_(min=other),
    "minimum": lambda x, other: x.clamp(max=other),
    "minimum_": lambda x, other: x.clamp_(max=other),
    "norm": lambda x, ord=2, dtype=None: x.norm(ord, dtype=dtype),
    "pow": lambda x, exponent: x**exponent,
}


@cache
def foreach(name: str) -> Callable[..., Sequence[Tensor]] | None:
    """The function `_foreach_<name>`, if there is one. Lists give an item to each call."""
    if name in _OTHERS:
        each = _OTHERS[name]
    elif name.removesuffix("_") in _METHODS.split() and hasattr(Tensor, name):
        each = getattr(Tensor, name)
    else:
        return None

    def function(*args: Any, **kwargs: Any) -> Sequence[Tensor]:
        lengths = {len(x) for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)}
        if len(lengths) != 1:
            raise ArgumentError(f"_foreach_{name} needs lists of one length, not {[*lengths]}.")

        def item(x: Any, index: int) -> Any:
            return x[index] if isinstance(x, list | tuple) else x

        results = tuple(
            each(*(item(x, i) for x in args), **{key: item(x, i) for key, x in kwargs.items()})
            for i in range(*lengths)
        )
        return args[0] if name.endswith("_") else results

    function.__name__ = function.__qualname__ = f"_foreach_{name}"
    return function
