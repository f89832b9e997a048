"""The less common elementwise functions, most of them of two operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nove.autograd.primitive import Gradient, Primitive, Spec
from nove.autograd.tensor import Tensor, dtype_of, methods
from nove.backend import dtypes
from nove.backend.devices import namespace
from nove.backend.dtypes import BOOL, BY_NUMPY, Array, upcast_array
from nove.errors import DTypeError
from nove.ops.arguments import Operand, check_floating, common_type, operands, tensor_operands
from nove.ops.arithmetic import sub
from nove.ops.conversion import as_floating
from nove.ops.op import Method, in_place, op, reflected
from nove.ops.pointwise import Pointwise, zero_gradient
from nove.ops.selection import where

__all__ = [
    "bitwise_left_shift", "bitwise_right_shift", "copysign", "float_power", "fmax", "fmin", "frexp",
    "gcd", "heaviside", "hypot", "isneginf", "isposinf", "lcm", "ldexp", "nextafter", "positive",
    "rsub", "signbit",
]  # fmt: skip


def _from_library(
    name: str, gradient: Mapping[str, Gradient] | None = None
) -> Callable[[Operand, Operand], Tensor]:
    """Declare the array library's function of two operands: of floats if it has a gradient."""

    @np.errstate(all="ignore")
    def kernel(a: Array, b: Array) -> Array:
        # The next float is the only result that depends on the precision.
        exact = (a, b) if name == "nextafter" else (upcast_array(a), upcast_array(b))
        return getattr(namespace(a), name)(*exact).astype(a.dtype, copy=False)

    def call(*values: Operand) -> Tensor:
        a, b = tensor_operands(*values, floating=bool(gradient))
        dtype = common_type(a, b, 0.0) if gradient else common_type(a, b)
        if not gradient and dtype.kind not in "iu":
            raise DTypeError(f"{name} needs integers, not {dtype}.")
        return primitive(a.to(BY_NUMPY[dtype]), b.to(BY_NUMPY[dtype]))

    primitive = Primitive(
        name, kernel, lambda a, b: Spec(np.broadcast_shapes(a.shape, b.shape), a.dtype), gradient
    )
    return call


_copysign = _from_library(
    "copysign", {"a": lambda g, a, y: g * (y / a).masked_fill(a == 0, 0), "b": zero_gradient}
)
_hypot = _from_library(
    "hypot", {"a": lambda g, a, y: g * (a / y), "b": lambda g, b, y: g * (b / y)}
)
_nextafter = _from_library(
    "nextafter", {"a": lambda g, a, b: g.masked_fill(a == b, 0), "b": zero_gradient}
)
_gcd, _lcm = _from_library("gcd"), _from_library("lcm")
_left_shift, _right_shift = _from_library("left_shift"), _from_library("right_shift")


@op
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
    return _copysign(input, other)


@op
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, without overflow."""
    return _hypot(input, other)


@op
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The next float from `input` towards `other`."""
    return _nextafter(input, other)


@op
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor."""
    return _gcd(input, other)


@op
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple."""
    return _lcm(input, other)


@op
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`."""
    return _left_shift(input, other)


@op
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`."""
    return _right_shift(input, other)


@op
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """`maximum` that prefers a number to NaN."""
    return where((input >= other) | other.isnan(), input, other)


@op
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """`minimum` that prefers a number to NaN."""
    return where((input <= other) | other.isnan(), input, other)


@op
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above it, and `values` at it."""
    return where(input == 0, values, (input > 0).to(input.dtype))


@op
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`pow` in double precision."""
    items = operands(input, exponent)
    dtype = BY_NUMPY[dtypes.widest_type(common_type(*items, 0.0))]
    base, power = (x.to(dtype) if isinstance(x, Tensor) else x for x in items)
    return base**power


_ldexp = Pointwise("ldexp", lambda m, a, b: a * 2**b, {"a": None, "b": None}, floating=True)


@op
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    return _ldexp(*operands(input, other))


class MantissaExponent(NamedTuple):
    """Floats as `mantissa * 2 ** exponent`."""

    mantissa: Tensor
    exponent: Tensor


def _split_float(x: Array) -> list[Array]:
    mantissa, exponent = namespace(x).frexp(upcast_array(x))
    return [mantissa.astype(x.dtype), exponent.astype(np.int32)]


_frexp = Primitive(
    "frexp",
    _split_float,
    lambda x: [x, Spec(x.shape, dtypes.int32.numpy_dtype)],
    {"x": lambda g, exponent: g / exponent.double().exp2()},
    outputs=("mantissa", "exponent"),
)
_signbit = Primitive(
    "signbit", lambda x: namespace(x).signbit(upcast_array(x)), lambda x: Spec(x.shape, BOOL)
)


@op
def frexp(input: Tensor) -> MantissaExponent:
    """Mantissas with magnitudes in [0.5, 1), and int32 exponents."""
    check_floating("frexp", input)
    return MantissaExponent(*_frexp(input))


@op
def signbit(input: Tensor) -> Tensor:
    """Where the sign is negative, as that of -0.0 is."""
    return _signbit(as_floating(input))


def isposinf(input: Tensor) -> Tensor:
    """Where `input` is plus infinity."""
    return input.isinf() & (input > 0)


def isneginf(input: Tensor) -> Tensor:
    """Where `input` is minus infinity."""
    return input.isinf() & (input < 0)


def positive(input: Tensor) -> Tensor:
    """`+input`, which is the tensor itself."""
    if dtype_of(input) == BOOL:
        raise DTypeError("positive does not take booleans.")
    return input


def rsub(input: Tensor, other: Operand, *, alpha: Any = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


@methods
class BinaryMethods:
    """These functions as methods and operators."""

    bitwise_left_shift = __lshift__ = bitwise_left_shift
    bitwise_right_shift = __rshift__ = bitwise_right_shift
    copysign = copysign
    float_power = float_power
    fmax = fmax
    fmin = fmin
    frexp = frexp
    gcd = gcd
    heaviside = heaviside
    hypot = hypot
    isneginf = isneginf
    isposinf = isposinf
    lcm = lcm
    ldexp = ldexp
    nextafter = nextafter
    positive = positive
    signbit = signbit
    __rlshift__: Method = reflected(bitwise_left_shift)
    __rrshift__: Method = reflected(bitwise_right_shift)
    __ilshift__: Method = in_place(bitwise_left_shift)
    __irshift__: Method = in_place(bitwise_right_shift)
