"""The derivative of a formula, as another formula: forward-mode differentiation by dual numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

_Partial = Callable[..., Any]

_PARTIALS: dict[str, tuple[_Partial | None, ...]] = {
    # For each operand, `(m, its tangent, the result, *operands)` gives its share of the tangent.
    "add": (lambda m, t, y, a, b: t, lambda m, t, y, a, b: t),
    "sub": (lambda m, t, y, a, b: t, lambda m, t, y, a, b: -t),
    "mul": (lambda m, t, y, a, b: t * b, lambda m, t, y, a, b: t * a),
    "truediv": (lambda m, t, y, a, b: t / b, lambda m, t, y, a, b: -t * y / b),
    "pow": (
        lambda m, t, y, a, b: t * b * a ** (b - 1 + (b == 0)),
        lambda m, t, y, a, b: t * y * m.log(a),
    ),
    "neg": (lambda m, t, y, x: -t,),
    "abs": (lambda m, t, y, x: t * m.sign(x),),
    "sqrt": (lambda m, t, y, x: t / (2 * y),),
    "exp": (lambda m, t, y, x: t * y,),
    "expm1": (lambda m, t, y, x: t * (y + 1),),
    "log": (lambda m, t, y, x: t / x,),
    "log1p": (lambda m, t, y, x: t / (x + 1),),
    "sin": (lambda m, t, y, x: t * m.cos(x),),
    "cos": (lambda m, t, y, x: -t * m.sin(x),),
    "sinh": (lambda m, t, y, x: t * m.cosh(x),),
    "cosh": (lambda m, t, y, x: t * m.sinh(x),),
    "tanh": (lambda m, t, y, x: t * (1 - y * y),),
    "logistic": (lambda m, t, y, x: t * y * (1 - y),),
    "normal_cdf": (lambda m, t, y, x: t * m.normal_pdf(x),),
    "normal_pdf": (lambda m, t, y, x: -t * x * y,),
    "maximum": (
        lambda m, t, y, a, b: m.where(a >= b, t, 0),
        lambda m, t, y, a, b: m.where(a >= b, 0, t),
    ),
    "minimum": (
        lambda m, t, y, a, b: m.where(a <= b, t, 0),
        lambda m, t, y, a, b: m.where(a <= b, 0, t),
    ),
    "where": (
        None,
        lambda m, t, y, mask, a, b: m.where(mask, t, 0),
        lambda m, t, y, mask, a, b: m.where(mask, 0, t),
    ),
}
_STEP_FUNCTIONS = (
    "and", "ceil", "eq", "floor", "ge", "gt", "invert", "isfinite", "isinf", "isnan", "le", "lt",
    "ne", "or", "sign", "trunc",
)  # fmt: skip
_PARTIALS |= dict.fromkeys(_STEP_FUNCTIONS, (None, None))


class _Dual:
    """A value and its tangent, which is None if it is known to be zero."""

    def __init__(self, m: Any, value: Any, tangent: Any) -> None:
        self.m, self.value, self.tangent = m, value, tangent


def _apply(m: Any, name: str, function: Callable[..., Any], *operands: Any) -> _Dual:
    values = [x.value if type(x) is _Dual else x for x in operands]
    result, tangent = function(*values), None
    for x, rule in zip(operands, _PARTIALS[name], strict=False):
        if rule is not None and type(x) is _Dual and x.tangent is not None:
            share = rule(m, x.tangent, result, *values)
            tangent = share if tangent is None else tangent + share
    return _Dual(m, result, tangent)


def _define_operators(name: str, function: Callable[..., Any]) -> None:
    setattr(_Dual, f"__{name}__", lambda x, *other: _apply(x.m, name, function, x, *other))
    setattr(_Dual, f"__r{name}__", lambda x, other: _apply(x.m, name, function, other, x))


for _name in _PARTIALS:
    if hasattr(operator, f"__{_name}__"):
        _define_operators(_name, getattr(operator, f"__{_name}__"))


class _DualMath:
    def __init__(self, m: Any) -> None:
        self._m = m

    def __getattr__(self, name: str) -> Callable[..., _Dual]:
        return partial(_apply, self._m, name, getattr(self._m, name))


def _tangent(formula: Callable[..., Any], position: int, m: Any, g: Any, *operands: Any) -> Any:
    duals = [
        x if isinstance(x, (int, float)) else _Dual(m, x, g if at == position else None)
        for at, x in enumerate(operands)
    ]
    return formula(_DualMath(m), *duals).tangent


def depends_on(formula: Callable[..., Any], position: int, m: Any, *operands: Any) -> bool:
    """Whether the derivative by the operand at `position` is more than a step function's."""
    return _tangent(formula, position, m, operands[position], *operands) is not None


def derivative(formula: Callable[..., Any], position: int) -> Callable[..., Any]:
    """The formula `(m, g, *operands)` for `g` times the derivative by the operand at `position`."""

    def derived(m: Any, g: Any, *operands: Any) -> Any:
        tangent = _tangent(formula, position, m, g, *operands)
        return m.where(g > 0, 0.0, 0.0) if tangent is None else tangent

    return derived
