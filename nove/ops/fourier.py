"""Discrete Fourier transforms, made of three primitives: complex, from real and to real."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Unpack

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend import dtypes
from nove.backend.arguments import whole_number
from nove.backend.dtypes import LOW_PRECISION, complex_type, is_inexact, real_type
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.kernels.fourier import NORMS, transform, transform_real, transform_to_real
from nove.kernels.indexing import resized
from nove.ops.arguments import Dims, axes_of, integers
from nove.ops.creation import Options, arange
from nove.ops.op import op, op_in
from nove.ops.padding import pad


def _multiplicity(z: Tensor, axis: int, length: int) -> Tensor:
    """How often each frequency of a real signal is in its whole spectrum."""
    counts = z.new_ones(z.shape[axis], *[1] * (z.ndim - axis - 1), dtype=z.dtype.to_real())
    counts[1 : (length + 1) // 2] = 2
    return counts


def _from_real_gradient(g: Tensor, x_shape: tuple[int, ...], axis: int, scaling: int) -> Tensor:
    return _to_real(g / _multiplicity(g, axis, x_shape[axis]), axis, x_shape[axis], scaling)


def _to_real_gradient(g: Tensor, axis: int, length: int, scaling: int) -> Tensor:
    spectrum = _from_real(g, axis, scaling)
    return spectrum * _multiplicity(spectrum, axis, length)


_transform: Primitive = Primitive(
    "fft",
    transform,
    gradient={"z": lambda g, axes, inverse, scaling: _transform(g, axes, not inverse, scaling)},
)
_from_real: Primitive = Primitive(
    "rfft",
    transform_real,
    lambda x, axis, _: Spec(resized(x.shape, axis, x.shape[axis] // 2 + 1), complex_type(x.dtype)),
    {"x": _from_real_gradient},
)
_to_real: Primitive = Primitive(
    "irfft",
    transform_to_real,
    lambda z, axis, length, _: Spec(resized(z.shape, axis, length), real_type(z.dtype)),
    {"z": _to_real_gradient},
)
allow_complex(_transform, _to_real)


def _fitted(x: Tensor, axes: Sequence[int], lengths: Sequence[int]) -> Tensor:
    """`x` cut, or extended with zeros, to these lengths."""
    for axis, length in zip(axes, lengths, strict=True):
        if length < x.shape[axis]:
            x = x.narrow(axis, 0, length)
        elif length > x.shape[axis]:
            x = pad(x, [0, 0] * (x.ndim - 1 - axis) + [0, length - x.shape[axis]])
    return x


def _compute(kind: str, name: str, x: Tensor, s: Any, dim: Dims, norm: str | None) -> Tensor:
    """`kind` is the name of the transform in one dimension."""
    if (norm := "backward" if norm is None else norm) not in NORMS:
        raise ArgumentError(f"{name}: norm must be one of {NORMS}, not {norm!r}.")
    from_real, to_real, inverse = kind in ("rfft", "ihfft"), kind in ("irfft", "hfft"), "i" in kind
    if dtype_of(x) in LOW_PRECISION or (from_real and x.is_complex()):
        numbers = "real numbers" if from_real else "numbers"
        raise DTypeError(f"{name} needs {numbers} of single or double precision, not {x.dtype}.")
    scaling = 2 - NORMS.index(norm) if inverse else NORMS.index(norm)
    x = x if is_inexact(dtype_of(x)) else x.to(dtypes.get_default_dtype())
    sizes = None if s is None else integers([s])
    dims = range(-len(x.shape if sizes is None else sizes), 0) if dim is None else integers([dim])
    if dims and not x.ndim:
        raise IndexError(f"{name}: a 0-d tensor has no dimension {dims[0]}.")
    axes = axes_of(tuple(dims), x.ndim) if dims else ()
    if sizes is not None and len(sizes) != len(axes):
        raise ArgumentError(f"{name}: s={s} and dim={dim} must be equally long.")
    if not axes and (from_real or to_real):
        raise ArgumentError(f"{name} needs at least one dimension to transform.")
    lengths = [x.shape[axis] for axis in axes]
    if to_real:
        lengths[-1] = 2 * (lengths[-1] - 1)
    lengths = [old if n == -1 else n for n, old in zip(sizes or lengths, lengths, strict=True)]
    if min(lengths, default=1) < 1:
        raise ShapeError(f"{name} of shape {shape_of(x)} cannot have the lengths {lengths}.")
    x = _fitted(x, axes, [*lengths[:-1], lengths[-1] // 2 + 1] if to_real else lengths)
    z = _from_real(x, axes[-1], scaling) if from_real else x.to(x.dtype.to_complex())
    z = z.conj() if kind in ("hfft", "ihfft") else z
    if others := axes[:-1] if from_real or to_real else axes:
        z = _transform(z, others, inverse or to_real, scaling)
    return _to_real(z, axes[-1], lengths[-1], scaling) if to_real else z


class Transform(Protocol):
    """A transform along one dimension."""

    def __call__(
        self, input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None
    ) -> Tensor: ...


class Transforms(Protocol):
    """A transform along several dimensions."""

    def __call__(
        self,
        input: Tensor,
        s: Sequence[int] | None = None,
        dim: Dims = ...,
        norm: str | None = None,
    ) -> Tensor: ...


def _declare(kind: str, doc: str) -> tuple[Transform, Transforms, Transforms]:
    """The ops `<kind>`, `<kind>2` and `<kind>n`."""

    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        length = None if n is None else whole_number(f"{kind}: n", n, 1)
        return _compute(kind, kind, input, length, dim, norm)

    def two(
        input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return _compute(kind, f"{kind}2", input, s, dim, norm)

    def any_number(
        input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None
    ) -> Tensor:
        return _compute(kind, f"{kind}n", input, s, dim, norm)

    def public(function: Callable[..., Tensor], suffix: str, text: str) -> Any:
        function.__name__ = function.__qualname__ = kind + suffix
        function.__doc__ = text
        return op_in(Cast.FLOAT32)(function)

    return (
        public(one, "", doc),
        public(two, "2", f"`{kind}` over two dimensions, with the lengths `s`."),
        public(any_number, "n", f"`{kind}` over `dim`, or the last `len(s)` dimensions, or all."),
    )


fft, fft2, fftn = _declare(
    "fft",
    """The discrete Fourier transform of `input`, cut or extended with zeros to length `n`.

    `norm` says which direction divides by `n`: "backward" or "forward". With "ortho" both divide by
    its root.""",
)
ifft, ifft2, ifftn = _declare("ifft", "The inverse of `fft`.")
rfft, rfft2, rfftn = _declare("rfft", "The first `n // 2 + 1` values of a real tensor's `fft`.")
irfft, irfft2, irfftn = _declare("irfft", "The inverse of `rfft`. An odd length needs `n`.")
hfft, hfft2, hfftn = _declare("hfft", "The real `fft` of a Hermitian signal, from its first half.")
ihfft, ihfft2, ihfftn = _declare("ihfft", "The inverse of `hfft`.")


def _shifted(x: Tensor, dim: Dims, sign: int) -> Tensor:
    dims = range(x.ndim) if dim is None else integers([dim])
    return x.roll([sign * (x.size(each) // 2) for each in dims], tuple(dims)) if dims else x.clone()


@op
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """A spectrum rolled so that frequency 0 is in the middle of `dim`, or of every dimension."""
    return _shifted(input, dim, 1)


@op
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(input, dim, -1)


def _frequencies(start: int, stop: int, span: float, options: Options) -> Tensor:
    dtype = options.get("dtype") or dtypes.get_default_dtype()
    if not is_inexact(dtypes.to_numpy_dtype(dtype)):
        raise DTypeError(f"Frequencies are floats, not {dtype}.")
    counts = arange(start, stop, dtype=dtypes.float64, device=options.get("device"))
    values = (counts / span).roll(start).to(dtype)
    return values.requires_grad_(options.get("requires_grad", False))


def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequencies of `fft` for `n` samples that are `d` apart, in cycles for a unit of `d`."""
    n = whole_number("fftfreq: n", n, 0)
    return _frequencies(-(n // 2), math.ceil(n / 2), n * d, options)


def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequencies of `rfft`."""
    n = whole_number("rfftfreq: n", n, 0)
    return _frequencies(0, n // 2 + 1, n * d, options)
