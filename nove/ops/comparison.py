"""Comparisons, tests and logic. None of them has a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nove.autograd.primitive import allow_complex
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend.arguments import real_number
from nove.backend.dtypes import BY_NUMPY, FLOAT64, compute_type, is_inexact
from nove.errors import DTypeError
from nove.ops.arguments import Operand, check_same_dtype, common_type, operands
from nove.ops.op import Method, in_place, op
from nove.ops.pointwise import Pointwise

__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "eq", "equal", "ge",
    "gt", "isclose", "isfinite", "isinf", "isnan", "le", "logical_and",
    "logical_not", "logical_or", "logical_xor", "lt", "ne",
]  # fmt: skip


_eq = Pointwise("eq", lambda m, a, b: a == b, boolean=True)
_ne = Pointwise("ne", lambda m, a, b: a != b, boolean=True)
_lt = Pointwise("lt", lambda m, a, b: a < b, boolean=True)
_le = Pointwise("le", lambda m, a, b: a <= b, boolean=True)
_gt = Pointwise("gt", lambda m, a, b: a > b, boolean=True)
_ge = Pointwise("ge", lambda m, a, b: a >= b, boolean=True)
_isnan = Pointwise("isnan", lambda m, x: m.isnan(x), boolean=True)
_isinf = Pointwise("isinf", lambda m, x: m.isinf(x), boolean=True)
_isfinite = Pointwise("isfinite", lambda m, x: m.isfinite(x), boolean=True)
_and = Pointwise("bitwise_and", lambda m, a, b: a & b)
_or = Pointwise("bitwise_or", lambda m, a, b: a | b)
_xor = Pointwise("bitwise_xor", lambda m, a, b: a ^ b)
_not = Pointwise("bitwise_not", lambda m, x: ~x)
allow_complex(_eq, _ne, _isnan, _isinf, _isfinite)


@op
def eq(input: Tensor, other: Operand) -> Tensor:
    """`input == other`."""
    return _eq(*operands(input, other))


@op
def ne(input: Tensor, other: Operand) -> Tensor:
    """`input != other`."""
    return _ne(*operands(input, other))


@op
def lt(input: Tensor, other: Operand) -> Tensor:
    """`input < other`."""
    return _lt(*operands(input, other))


@op
def le(input: Tensor, other: Operand) -> Tensor:
    """`input <= other`."""
    return _le(*operands(input, other))


@op
def gt(input: Tensor, other: Operand) -> Tensor:
    """`input > other`."""
    return _gt(*operands(input, other))


@op
def ge(input: Tensor, other: Operand) -> Tensor:
    """`input >= other`."""
    return _ge(*operands(input, other))


@op
def isnan(input: Tensor) -> Tensor:
    """Where `input` is NaN."""
    return _isnan(*operands(input))


@op
def isinf(input: Tensor) -> Tensor:
    """Where `input` is infinite."""
    return _isinf(*operands(input))


@op
def isfinite(input: Tensor) -> Tensor:
    """Where `input` is neither infinite nor NaN."""
    return _isfinite(*operands(input))


@op
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and values."""
    return shape_of(input) == shape_of(other) and bool(eq(input, other).all())


@op
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `|input - other| <= atol + rtol * |other|`."""
    dtype = check_same_dtype("isclose", input, other)
    computed_in = BY_NUMPY[compute_type(dtype) if is_inexact(dtype) else FLOAT64]
    a, b = input.detach().to(computed_in), other.detach().to(computed_in)
    bound = real_number("atol", atol, 0) + real_number("rtol", rtol, 0) * b.abs()
    close = (a == b) | (((a - b).abs() <= bound) & b.isfinite())
    return close | (a.isnan() & b.isnan()) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def _bitwise(primitive: Pointwise, *values: Operand) -> Tensor:
    items = operands(*values)
    if is_inexact(dtype := common_type(*items)):
        raise DTypeError(f"{primitive.name} needs booleans or integers, not {dtype}.")
    return primitive(*items)


@op
def bitwise_and(input: Tensor, other: Operand) -> Tensor:
    """`input & other`."""
    return _bitwise(_and, input, other)


@op
def bitwise_or(input: Tensor, other: Operand) -> Tensor:
    """`input | other`."""
    return _bitwise(_or, input, other)


@op
def bitwise_xor(input: Tensor, other: Operand) -> Tensor:
    """`input ^ other`."""
    return _bitwise(_xor, input, other)


@op
def bitwise_not(input: Tensor) -> Tensor:
    """`~input`."""
    return _bitwise(_not, input)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Where both are non-zero."""
    return bitwise_and(input.bool(), other.bool())


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Where either is non-zero."""
    return bitwise_or(input.bool(), other.bool())


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Where just one is non-zero."""
    return bitwise_xor(input.bool(), other.bool())


def logical_not(input: Tensor) -> Tensor:
    """Where `input` is zero."""
    return bitwise_not(input.bool())


def _equality(compare: Callable[[Tensor, Any], Tensor]) -> Callable[[Any, object], Any]:
    """An operator that leaves `tensor == None` and the like to Python."""
    kinds = Tensor, int, float, complex, np.ndarray, np.generic
    return lambda self, other: compare(self, other) if isinstance(other, kinds) else NotImplemented


@methods
class ComparisonMethods:
    """Comparisons and logic as methods and operators."""

    eq = eq
    ne = ne
    __eq__ = _equality(eq)
    __ne__ = _equality(ne)
    lt = __lt__ = lt
    le = __le__ = le
    gt = __gt__ = gt
    ge = __ge__ = ge
    isnan = isnan
    isinf = isinf
    isfinite = isfinite
    equal = equal
    isclose = isclose
    allclose = allclose
    bitwise_and = __and__ = __rand__ = bitwise_and
    bitwise_or = __or__ = __ror__ = bitwise_or
    bitwise_xor = __xor__ = __rxor__ = bitwise_xor
    bitwise_not = __invert__ = bitwise_not
    logical_and = logical_and
    logical_or = logical_or
    logical_xor = logical_xor
    logical_not = logical_not
    __iand__: Method = in_place(bitwise_and)
    __ior__: Method = in_place(bitwise_or)
    __ixor__: Method = in_place(bitwise_xor)
