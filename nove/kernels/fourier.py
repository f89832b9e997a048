"""Discrete Fourier transforms of single or double precision."""

from nove.backend.devices import backend_of
from nove.backend.dtypes import Array
from nove.backend.table import exact_kernel

NORMS = "backward", "ortho", "forward"
"""A `scaling` is a place in this: the result is divided by the length to half that power."""


@exact_kernel
def transform(z: Array, axes: tuple[int, ...], inverse: bool, scaling: int) -> Array:
    """The transform of complex numbers over these axes."""
    routine, norm = ("ifftn", NORMS[2 - scaling]) if inverse else ("fftn", NORMS[scaling])
    return backend_of(z).fft(routine, z, [z.shape[axis] for axis in axes], axes, norm)


@exact_kernel
def transform_real(x: Array, axis: int, scaling: int) -> Array:
    """The frequencies of real numbers that are not negative."""
    return backend_of(x).fft("rfftn", x, [x.shape[axis]], (axis,), NORMS[scaling])


@exact_kernel
def transform_to_real(z: Array, axis: int, length: int, scaling: int) -> Array:
    """The inverse of `transform_real`."""
    z = z.copy(order="K")
    # No real signal has these parts, and cuFFT's result is undefined unless they are zero.
    z.imag.swapaxes(0, axis)[:: length // 2 if length % 2 == 0 else length] = 0
    return backend_of(z).fft("irfftn", z, [length], (axis,), NORMS[2 - scaling])
