"""Elementwise arithmetic on two or more operands, with broadcasting and promotion."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

from nove.autograd.aliasing import in_place
from nove.autograd.dispatch import Operand, Scalar, as_number, common_type, compute, op, operands
from nove.autograd.graph import OUT, record
from nove.autograd.ops.masking import where
from nove.autograd.tensor import Tensor, methods
from nove.backend.dtypes import BOOL, BY_NUMPY, FLOAT32, Array, compute_type, is_floating
from nove.backend.tape import recorder
from nove.errors import ArgumentError, DTypeError
from nove.kernels import elementwise

__all__ = [
    "add", "addcdiv", "addcmul", "atan2", "div", "floor_divide", "fmod", "lerp", "mul", "pow",
    "remainder", "sub",
]  # fmt: skip

_WORTH_A_KERNEL = 1 << 14


def _heavy(a: Operand, b: Operand) -> bool:
    """Whether these tensors have one shape and dtype, and are large or wanted on a tape."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return False
    if a._array.size < _WORTH_A_KERNEL and recorder.tape is None:
        return False
    return (a._array.shape, a._array.dtype) == (b._array.shape, b._array.dtype)


def _plain(a: Operand, b: Operand) -> tuple[Array, Array] | None:
    """The arrays of small float32 tensors on one device, which need no promotion or kernel."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return None
    x, y = a._array, b._array
    alike = x.dtype is y.dtype is FLOAT32 and type(x) is type(y)
    return (x, y) if alike and x.size < _WORTH_A_KERNEL and recorder.tape is None else None


def _same(grad: Tensor) -> Tensor:
    return grad


@op
def add(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    """`input + alpha * other`."""
    if type(alpha) is int and alpha == 1 and (pair := _plain(input, other)):
        return record("add", pair[0] + pair[1], (input, _same), (other, _same))
    (a, b), alpha = operands(input, other), as_number("add: alpha", alpha)
    if alpha != 1:
        value = _scaled_sum("add", a, b, alpha)
        return record("add", value, (a, _same), (b, lambda g: g * alpha))
    value = elementwise.add(a._array, b._array) if _heavy(a, b) else compute("add", a, b)
    return record("add", value, (a, _same), (b, _same))


def _scaled_sum(name: str, a: Operand, b: Operand, alpha: Scalar) -> Array:
    if isinstance(alpha, float) and not is_floating(common_type(a, b)):
        raise DTypeError(f"{name}: alpha must be an integer for integer tensors, not {alpha}.")
    return compute(lambda _, a, b: a + alpha * b, a, b)


@op
def sub(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    """`input - alpha * other`."""
    (a, b), alpha = operands(input, other), as_number("sub: alpha", alpha)
    if common_type(a, b) == BOOL:
        raise DTypeError("sub cannot subtract booleans; use ^, or ~ to invert a mask.")
    value = compute("subtract", a, b) if alpha == 1 else _scaled_sum("sub", a, b, -alpha)
    return record("sub", value, (a, _same), (b, lambda g: g * -alpha))


@op
def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    if pair := _plain(input, other):
        return record("mul", pair[0] * pair[1], (input, mul, other), (other, mul, input))
    a, b = operands(input, other)
    value = elementwise.mul(a._array, b._array) if _heavy(a, b) else compute("multiply", a, b)
    return record("mul", value, (a, mul, b), (b, mul, a))


@op
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`; with `rounding_mode` "floor" or "trunc", rounded to a whole number."""
    a, b = operands(input, other)
    if rounding_mode is None:
        value = compute("true_divide", a, b, floating=True)
        return record("div", value, (a, div, b), (b, lambda g, a, b: -g * (a / b / b), a, b))
    if rounding_mode not in ("floor", "trunc"):
        raise ArgumentError(f'rounding_mode must be "floor" or "trunc", not {rounding_mode!r}.')
    value = _divide("div", "floor_divide" if rounding_mode == "floor" else _truncated, a, b)
    return record("div", value, (a, _flat), (b, _flat))


def _flat(grad: Tensor) -> Tensor:
    return grad.new_zeros(grad.shape)


def _truncated(xp: Any, a: Array, b: Array) -> Array:
    rest = xp.fmod(a, b)
    return xp.trunc(a / b) if is_floating(rest.dtype) else (a - rest) // b


def _divide(name: str, function: str | Callable[..., Array], a: Operand, b: Operand) -> Array:
    integral = not is_floating(common_type(a, b))
    if integral and not (b.all() if isinstance(b, Tensor) else b):
        raise ZeroDivisionError(f"{name}: integer division by zero.")
    return compute(function, a, b)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`."""
    return div(input, other, rounding_mode="floor")


def _rest(name: str, rounding: str, input: Operand, other: Operand) -> Tensor:
    a, b = operands(input, other)
    divisor = b, lambda g, a, b: -g * div(a, b, rounding_mode=rounding), a, b
    return record(name, _divide(name, name, a, b), (a, _same), divisor)


@op
def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, with the sign of `other`."""
    return _rest("remainder", "floor", input, other)


@op
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder of a division, with the sign of `input`."""
    return _rest("fmod", "trunc", input, other)


def _base_gradient(grad: Tensor, base: Tensor, exponent: Operand) -> Tensor:
    if isinstance(exponent, Tensor):
        # Where the exponent is 0 the slope is too, even at a base of 0.
        return grad * exponent * base ** where((exponent == 0) & (base == 0), 0, exponent - 1)
    if exponent == 0:
        return _flat(grad)
    return grad * (exponent * (base if exponent == 2 else base ** (exponent - 1)))


def _exponent_gradient(grad: Tensor, base: Operand, exponent: Tensor, power: Tensor) -> Tensor:
    base = base.to(power.dtype) if isinstance(base, Tensor) else power.new_tensor(base)
    return grad * power * where((base == 0) & (exponent >= 0), 1, base).log()


def _power(xp: Any, base: Array, exponent: Array) -> Array:
    if isinstance(exponent, (int, float)) and exponent == 3:
        return base * base * base  # many times faster than the general power
    return base**exponent


@op
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    a, b = operands(input, exponent)
    rules = (a, _base_gradient, a, b), (b, _exponent_gradient, a, b, OUT)
    return record("pow", compute(_power, a, b), *rules)


@op
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point with y = `input` and x = `other`."""
    y, x = operands(input, other)
    return record(
        "atan2",
        compute("arctan2", y, x, floating=True),
        (y, lambda g, y, x: g * x / _squared_radius(y, x), y, x),
        (x, lambda g, y, x: -g * y / _squared_radius(y, x), y, x),
    )


def _squared_radius(y: Tensor, x: Tensor) -> Tensor:
    """Infinite at the origin, so that the gradient there is 0."""
    squared = x * x + y * y
    return squared.masked_fill(squared == 0, inf)


def _blend(xp: Any, start: Array, end: Array, weight: Array) -> Array:
    # Starting from the nearer end makes a weight of 0 or 1 exact.
    near_start, gap = abs(weight) < 0.5, end - start
    if isinstance(near_start, bool):
        return start + weight * gap if near_start else end - gap * (1 - weight)
    return xp.where(near_start, start + weight * gap, end - gap * (1 - weight))


@op
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`."""
    a, b, w = operands(input, end, weight)
    return record(
        "lerp",
        compute(_blend, a, b, w, floating=True),
        (a, lambda g, w: g * (1 - w), w),
        (b, mul, w),
        (w, lambda g, a, b: g * (b - a), a, b),
    )


def _accumulate(input: Tensor, term: Callable[[Tensor], Tensor], *factors: Tensor) -> Tensor:
    """`input + term(first factor)`, computed in float32 or wider and rounded once."""
    dtype = common_type(input, *factors)
    first = factors[0].to(BY_NUMPY[compute_type(dtype)])
    result = input + term(first)
    return result.to(BY_NUMPY[dtype]) if is_floating(dtype) else result


@op
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return _accumulate(input, lambda first: first * value * tensor2, tensor1, tensor2)


@op
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _accumulate(input, lambda first: first * value / tensor2, tensor1, tensor2)


def reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    """The method for an operator that has the tensor on its right."""
    return lambda self, other: function(other, self)


@methods
class ArithmeticMethods:
    """Arithmetic as methods and operators."""

    add = __add__ = __radd__ = add
    sub = __sub__ = sub
    mul = __mul__ = __rmul__ = mul
    div = __truediv__ = div
    floor_divide = __floordiv__ = floor_divide
    remainder = __mod__ = remainder
    pow = __pow__ = pow
    fmod = fmod
    atan2 = atan2
    lerp = lerp
    addcmul = addcmul
    addcdiv = addcdiv
    __rsub__ = reflected(sub)
    __rtruediv__ = reflected(div)
    __rfloordiv__ = reflected(floor_divide)
    __rmod__ = reflected(remainder)
    __rpow__ = reflected(pow)
    add_ = __iadd__ = in_place("add_", add)
    sub_ = __isub__ = in_place("sub_", sub)
    mul_ = __imul__ = in_place("mul_", mul)
    div_ = __itruediv__ = in_place("div_", div)
    floor_divide_ = __ifloordiv__ = in_place("floor_divide_", floor_divide)
    remainder_ = __imod__ = in_place("remainder_", remainder)
    pow_ = __ipow__ = in_place("pow_", pow)
    lerp_ = in_place("lerp_", lerp)
    addcmul_ = in_place("addcmul_", addcmul)
    addcdiv_ = in_place("addcdiv_", addcdiv)
