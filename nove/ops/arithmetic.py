"""Elementwise arithmetic, with broadcasting and promotion."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from math import inf
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Primitive, allow_complex, no_results
from nove.autograd.tensor import Tensor, dtype_of, methods
from nove.backend.dtypes import BOOL, BY_NUMPY, FLOAT32, compute_type, is_floating, is_inexact
from nove.errors import ArgumentError, DTypeError
from nove.kernels import elementwise
from nove.ops import unary
from nove.ops.arguments import Operand, Scalar, as_number, common_type, operands
from nove.ops.op import Method, in_place, op, reflected
from nove.ops.pointwise import Pointwise, updating, zero_gradient
from nove.ops.selection import where

__all__ = [
    "add", "addcdiv", "addcmul", "atan2", "div", "floor_divide", "fmod", "lerp", "mul", "neg",
    "pow", "remainder", "round", "square", "sub",
]  # fmt: skip


def _same(g: Tensor) -> Tensor:
    return g


_neg: Pointwise = Pointwise("neg", lambda m, x: -x, {"x": lambda g: _neg(g)})
_add = Pointwise("add", elementwise.add, {"a": _same, "b": _same})
_sub = Pointwise("sub", lambda m, a, b: a - b, {"a": _same, "b": lambda g: _neg(g)})
_add_scaled = Pointwise(
    "add_scaled",
    lambda m, a, b, alpha: a + alpha * b,
    {"a": _same, "b": lambda g, alpha: g * alpha},
    options=1,
)
_mul: Pointwise = Pointwise(
    "mul",
    elementwise.mul,
    {"a": lambda g, b: _mul(g, b), "b": lambda g, a: _mul(g, a)},
)


@op
def neg(input: Tensor) -> Tensor:
    """`-input`."""
    if dtype_of(input) == BOOL:
        raise DTypeError("neg cannot negate booleans; use ~ to invert a mask.")
    return _neg(input)


def _scaled_sum(name: str, a: Operand, b: Operand, alpha: complex) -> Tensor:
    if isinstance(alpha, complex):
        return add(a, mul(b, alpha))
    floats = isinstance(a, Tensor) and dtype_of(a) is FLOAT32
    if isinstance(alpha, float) and not (floats or is_inexact(common_type(a, b))):
        raise DTypeError(f"{name}: alpha must be an integer for integer tensors, not {alpha}.")
    if not floats and alpha < 0 and common_type(a, b).kind == "u":
        return _sub(a, mul(b, -alpha))
    return _add_scaled(a, b, alpha)


@op
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input + alpha * other`."""
    a, b = operands(input, other)
    alpha = alpha if type(alpha) is int else as_number("add: alpha", alpha)
    return _add(a, b) if alpha == 1 else _scaled_sum("add", a, b, alpha)


@op
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input - alpha * other`."""
    a, b = operands(input, other)
    alpha = alpha if type(alpha) is int else as_number("sub: alpha", alpha)
    if not (isinstance(a, Tensor) and dtype_of(a) is FLOAT32) and common_type(a, b) == BOOL:
        raise DTypeError("sub cannot subtract booleans; use ^, or ~ to invert a mask.")
    return _sub(a, b) if alpha == 1 else _scaled_sum("sub", a, b, -alpha)


@op
def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    return _mul(*operands(input, other))


_div = Pointwise(
    "div",
    lambda m, a, b: a / b,
    {"a": lambda g, b: g / b, "b": lambda m, g, a, b: -g * (a / b / b)},
    floating=True,
)
_STEPS = {"a": zero_gradient, "b": zero_gradient}
_floor_div = Pointwise("floor_div", lambda m, a, b: a // b, _STEPS)
_trunc_div = Pointwise("trunc_div", lambda m, a, b: m.trunc(a / b), _STEPS)
_trunc_div_int = Pointwise("trunc_div_int", lambda m, a, b: (a - m.fmod(a, b)) // b)
_remainder = Pointwise(
    "remainder", lambda m, a, b: a % b, {"a": _same, "b": lambda g, a, b: -g * _floor_div(a, b)}
)
_fmod = Pointwise(
    "fmod", lambda m, a, b: m.fmod(a, b), {"a": _same, "b": lambda g, a, b: -g * _trunc_div(a, b)}
)


def _check_divisor(divisor: Any, name: str) -> None:
    if not (divisor.all() if hasattr(divisor, "all") else divisor):
        raise ZeroDivisionError(f"{name}: integer division by zero.")


_nonzero_divisor = Primitive("check_divisor", _check_divisor, no_results)


def _divide(name: str, primitive: Pointwise, a: Operand, b: Operand) -> Tensor:
    if not is_inexact(common_type(a, b)):
        (_nonzero_divisor if isinstance(b, Tensor) else _check_divisor)(b, name)
    return primitive(a, b)


@op
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`; with `rounding_mode` "floor" or "trunc", rounded to a whole number."""
    a, b = operands(input, other)
    if rounding_mode is None:
        return _div(a, b)
    if rounding_mode not in ("floor", "trunc"):
        raise ArgumentError(f'rounding_mode must be "floor" or "trunc", not {rounding_mode!r}.')
    truncating = _trunc_div if is_floating(common_type(a, b)) else _trunc_div_int
    return _divide("div", _floor_div if rounding_mode == "floor" else truncating, a, b)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`."""
    return div(input, other, rounding_mode="floor")


@op
def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, with the sign of `other`."""
    return _divide("remainder", _remainder, *operands(input, other))


@op
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder of a division, with the sign of `input`."""
    return _divide("fmod", _fmod, *operands(input, other))


_round = Pointwise(
    "round", lambda m, x, digits: m.round(x, digits), {"x": zero_gradient}, options=1
)


@op
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest, and halves to even."""
    if is_inexact(dtype_of(input)):
        return _round(input, int(decimals))
    if decimals:
        raise DTypeError(f"round takes decimals only for floats, not for {input.dtype}.")
    return input.clone()


def _base_gradient(m: Any, g: Any, base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, (int, float)):
        # Where the exponent is 0 the gradient is too, even at a base of 0.
        return g * exponent * base ** m.where((exponent == 0) & (base == 0), 0, exponent - 1)
    if exponent == 0:
        return m.where(g > 0, 0.0, 0.0)
    return g * (exponent * (base if exponent == 2 else _power(m, base, exponent - 1)))


def _exponent_gradient(g: Tensor, base: Operand, exponent: Tensor, y: Tensor) -> Tensor:
    base = base.to(y.dtype) if isinstance(base, Tensor) else y.new_tensor(base)
    return g * y * where((base == 0) & (exponent.real >= 0), 1, base).log()


def _power(m: Any, base: Any, exponent: Any) -> Any:
    if isinstance(exponent, (int, float)) and exponent == 3:
        return base * base * base  # many times faster than the general power
    return base**exponent


_pow = Pointwise(
    "pow",
    _power,
    {"base": _base_gradient, "exponent": _exponent_gradient},
    autocast=Cast.FLOAT32_ON_GPU,
)


def _whole_power(m: Any, base: Any, exponent: Any) -> Any:
    """A negative power of an integer is rounded towards zero."""
    power = base ** m.where(exponent < 0, exponent & 1, exponent)
    return m.where((exponent < 0) & (abs(base) != 1), 0, power)


_pow_int = Pointwise("pow_int", _whole_power)


@op
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    base, power = operands(input, exponent)
    if type(power) is int and power < 0 and not is_inexact(common_type(base, power)):
        raise ArgumentError("pow: integers have no negative integer powers; call float() first.")
    whole = isinstance(power, Tensor) and common_type(base, power).kind == "i"
    return (_pow_int if whole else _pow)(base, power)


def square(input: Tensor) -> Tensor:
    """`input ** 2`."""
    return input**2


def _squared_radius(a: Tensor, b: Tensor) -> Tensor:
    """Infinite at the origin, so that the gradient there is 0."""
    squared = a * a + b * b
    return squared.masked_fill(squared == 0, inf)


_atan2 = Pointwise(
    "atan2",
    lambda m, a, b: m.arctan2(a, b),
    {
        "a": lambda g, a, b: g * b / _squared_radius(a, b),
        "b": lambda g, a, b: -g * a / _squared_radius(a, b),
    },
    floating=True,
)


@op
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point with y = `input` and x = `other`."""
    return _atan2(*operands(input, other))


def _blend(m: Any, start: Any, end: Any, weight: Any) -> Any:
    # Starting from the nearer end makes a weight of 0 or 1 exact.
    near_start, gap = abs(weight) < 0.5, end - start
    if isinstance(near_start, bool):
        return start + weight * gap if near_start else end - gap * (1 - weight)
    return m.where(near_start, start + weight * gap, end - gap * (1 - weight))


_lerp = Pointwise(
    "lerp",
    _blend,
    {
        "start": lambda m, g, weight: g * (1 - weight),
        "end": lambda g, weight: g * weight,
        "weight": lambda m, g, start, end: g * (end - start),
    },
    floating=True,
)
allow_complex(_neg, _add, _sub, _add_scaled)
allow_complex(_mul, _div, _pow, _lerp, holomorphic=True)


@op
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`."""
    return _lerp(*operands(input, end, weight))


def _accumulate(input: Tensor, term: Callable[[Tensor], Tensor], *factors: Tensor) -> Tensor:
    """`input + term(first factor)`, computed in float32 or wider and rounded once."""
    dtype = common_type(input, *factors)
    result = input + term(factors[0].to(BY_NUMPY[compute_type(dtype)]))
    return result.to(BY_NUMPY[dtype]) if is_floating(dtype) else result


_add_product = Pointwise(
    "add_product",
    lambda m, x, a, b, value: x + a * value * b,
    {
        "x": _same,
        "a": lambda m, g, b, value: g * b * value,
        "b": lambda m, g, a, value: g * (a * value),
    },
    options=1,
)


@op
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    if type(value) in (int, float) and dtype_of(input) is dtype_of(tensor1) is FLOAT32:
        return _add_product(*operands(input, tensor1, tensor2), value)
    return _accumulate(input, lambda first: first * value * tensor2, tensor1, tensor2)


@op
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _accumulate(input, lambda first: first * value / tensor2, tensor1, tensor2)


def _factor_first(method: Method, keyword: str, count: int) -> Method:
    """A method that also takes its factor before its `count` tensors, as older optimizers do."""

    @wraps(method)
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if len(args) == count + 1:
            return method(self, *args[1:], **{keyword: args[0]}, **kwargs)
        return method(self, *args, **kwargs)

    return call


@methods
class ArithmeticMethods:
    """Arithmetic as methods and operators."""

    neg = __neg__ = neg
    add = __add__ = __radd__ = add
    sub = __sub__ = sub
    mul = __mul__ = __rmul__ = mul
    div = __truediv__ = div
    floor_divide = __floordiv__ = floor_divide
    remainder = __mod__ = remainder
    pow = __pow__ = pow
    square = square
    round = round
    fmod = fmod
    atan2 = atan2
    lerp = lerp
    addcmul = addcmul
    addcdiv = addcdiv
    __rsub__: Method = reflected(sub)
    __rtruediv__: Method = reflected(div)
    __rfloordiv__: Method = reflected(floor_divide)
    __rmod__: Method = reflected(remainder)
    __rpow__: Method = reflected(pow)
    neg_: Method = in_place(neg)
    __iadd__: Method = updating(add, _add, _add_scaled)
    __isub__: Method = updating(sub, _sub, _add_scaled, -1)
    mul_: Method = updating(mul, _mul)
    div_: Method = updating(div, _div)
    floor_divide_: Method = in_place(floor_divide)
    remainder_: Method = in_place(remainder)
    pow_: Method = in_place(pow)
    square_: Method = in_place(square)
    round_: Method = in_place(round)
    lerp_: Method = in_place(lerp)
    addcmul_: Method = _factor_first(in_place(addcmul), "value", 2)
    addcdiv_: Method = _factor_first(in_place(addcdiv), "value", 2)
    add_: Method = _factor_first(__iadd__, "alpha", 1)
    sub_: Method = _factor_first(__isub__, "alpha", 1)
    __imul__: Method = mul_
    __itruediv__: Method = div_
    __ifloordiv__: Method = floor_divide_
    __imod__: Method = remainder_
    __ipow__: Method = pow_

    def __abs__(self: Any) -> Tensor:
        return unary.abs(self)

    def __pos__(self: Any) -> Tensor:
        return self
