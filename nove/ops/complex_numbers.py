"""Complex tensors from their parts, and their parts from them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, dtype_of, methods, shape_of
from nove.autograd.views import as_floats, as_view_copy, complex_view, holds_pairs
from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, FLOAT64, Array, complex_type, real_type
from nove.errors import DTypeError, ShapeError
from nove.ops.arguments import check_same_dtype, operands
from nove.ops.op import Method, in_place, op, op_in

__all__ = [
    "adjoint", "angle", "complex", "conj", "conj_physical", "imag", "is_complex", "is_conj",
    "isreal", "polar", "real", "resolve_conj", "resolve_neg", "sgn", "view_as_complex",
    "view_as_real",
]  # fmt: skip

_quiet = np.errstate(all="ignore")


def _joined(re: Array, im: Array) -> Array:
    z = namespace(re).empty(np.broadcast_shapes(re.shape, im.shape), complex_type(re.dtype))
    z.real[...], z.imag[...] = re, im
    return z


_complex = Primitive(
    "complex",
    _joined,
    lambda re, im: Spec(np.broadcast_shapes(re.shape, im.shape), complex_type(re.dtype)),
    {"re": lambda g: g.real, "im": lambda g: g.imag},
)
_conj: Primitive = Primitive("conj", lambda z: z.conj(), gradient={"z": lambda g: _conj(g)})

# The complex forms of the functions whose formulas hold only for real numbers.
magnitude = Primitive(
    "magnitude",
    _quiet(lambda z: abs(z)),
    lambda z: Spec(z.shape, real_type(z.dtype)),
    {"z": lambda g, z: g * z.sgn()},
)
asinh = Primitive(
    "complex_asinh",
    _quiet(lambda z: namespace(z).arcsinh(z)),
    gradient={"z": lambda g, y: g / y.cosh()},
)
acosh = Primitive(
    "complex_acosh",
    _quiet(lambda z: namespace(z).arccosh(z)),
    gradient={"z": lambda g, y: g / y.sinh()},
)
sigmoid = Primitive(
    "complex_sigmoid",
    _quiet(lambda z: 1 / (1 + namespace(z).exp(-z))),
    gradient={"z": lambda g, y: g * y * (1 - y)},
)
allow_complex(_conj, magnitude)
allow_complex(asinh, acosh, sigmoid, holomorphic=True)


def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex64 or complex128."""
    return dtype_of(input).kind == "c"


def _check_parts(name: str, *parts: Tensor) -> None:
    if (dtype := check_same_dtype(name, *parts)) not in (FLOAT32, FLOAT64):
        raise DTypeError(f"{name} needs float32 or float64, not {dtype}; use float().")


def _check_complex(name: str, z: Tensor) -> None:
    if not is_complex(z):
        raise DTypeError(f"{name} needs a complex tensor, not {z.dtype}.")


@op
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + i * imag`, from two tensors of float32 or of float64."""
    _check_parts("complex", real, imag)
    return _complex(*operands(real, imag))


@op_in(Cast.FLOAT32)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(i * angle)`, from two tensors of float32 or of float64."""
    _check_parts("polar", abs, angle)
    return _complex(abs * angle.cos(), abs * angle.sin())


@op
def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor as floats, with its two parts in a new last dimension."""
    _check_complex("view_as_real", input)
    return as_floats(input)


@op_in(Cast.FLOAT32)
def view_as_complex(input: Tensor) -> Tensor:
    """A view of floats of shape `(..., 2)` as complex numbers of shape `(...)`."""
    _check_parts("view_as_complex", input)
    if shape_of(input)[-1:] != (2,):
        raise ShapeError(f"view_as_complex needs a last size of 2, not shape {shape_of(input)}.")
    if holds_pairs(input):
        return complex_view(input)
    # A kernel may have chosen this layout, where PyTorch's would allow the view.
    return as_view_copy(_complex(input[..., 0], input[..., 1]), input)


@op
def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor gives itself."""
    return as_floats(input)[..., 0] if is_complex(input) else input


@op
def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary parts."""
    _check_complex("imag", input)
    return as_floats(input)[..., 1]


@op
def conj(input: Tensor) -> Tensor:
    """The complex conjugates, as a copy. A real tensor gives itself."""
    return _conj(input) if is_complex(input) else input


conj_physical = conj


def is_conj(input: Tensor) -> bool:
    """False: `conj` computes its result, and never leaves that for later."""
    return False


def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since `conj` leaves nothing to resolve."""
    return input


resolve_neg = resolve_conj


@op
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions."""
    if input.ndim == 1:
        raise ShapeError(f"The conjugate transpose needs matrices, not shape {shape_of(input)}.")
    return conj(input.mT if input.ndim else input)


@op
def angle(input: Tensor) -> Tensor:
    """The angle from the positive real axis, in radians."""
    if is_complex(input):
        return imag(input).atan2(real(input))
    x = input if input.is_floating_point() else input.float()
    # The sign is there for its gradient of zero.
    return (x.sign().abs() * (x < 0) * math.pi).masked_fill(x.isnan(), math.nan)


@op
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and 0 at 0. For real numbers it is `sign`."""
    if not is_complex(input):
        return input.sign()
    size = magnitude(input)
    divisor = size.masked_fill(size == 0, 1)
    return _complex(real(input) / divisor, imag(input) / divisor).masked_fill(size == 0, 0)


@op
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is zero."""
    return imag(input) == 0 if is_complex(input) else input.new_ones(input.shape).bool()


@methods
class ComplexMethods:
    """The parts of complex numbers as methods and properties."""

    is_complex = is_complex
    is_conj = is_conj
    conj = conj_physical = conj
    resolve_conj = resolve_neg = resolve_conj
    adjoint = adjoint
    angle = angle
    sgn = sgn
    isreal = isreal
    conj_physical_: Method = in_place(conj, "conj_physical")
    sgn_: Method = in_place(sgn)

    @property
    def real(self: Any) -> Tensor:
        """A view of the real parts."""
        return real(self)

    @real.setter
    def real(self: Any, value: Tensor | float) -> None:
        real(self).copy_(value)

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary parts."""
        return imag(self)

    @imag.setter
    def imag(self: Any, value: Tensor | float) -> None:
        imag(self).copy_(value)

    @property
    def mH(self: Any) -> Tensor:
        """The conjugate transpose of the last two dimensions."""
        return adjoint(self)

    @property
    def H(self: Any) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim > 2:
            raise ShapeError(f"H needs a matrix, not shape {shape_of(self)}; use mH.")
        return adjoint(self)
