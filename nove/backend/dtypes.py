"""Element types, and PyTorch's rules for mixing them."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from nove.errors import DTypeError

Array: TypeAlias = Any
"""An array of any device's library."""

NumpyDType: TypeAlias = "np.dtype[Any]"

BOOLEAN, INTEGRAL, FLOATING, COMPLEX = range(4)
"""Categories, in the order in which they win a promotion."""

BY_NUMPY: dict[NumpyDType, dtype] = {}
CATEGORY: dict[NumpyDType, int] = {}


class dtype:
    """The type of a tensor's elements, such as `nove.float32`."""

    def __init__(self, scalar_type: type, category: int) -> None:
        self.numpy_dtype: NumpyDType = np.dtype(scalar_type)
        self.itemsize = self.numpy_dtype.itemsize
        self.is_floating_point = category == FLOATING
        self.is_complex = category == COMPLEX
        BY_NUMPY[self.numpy_dtype] = self
        CATEGORY[self.numpy_dtype] = category

    def to_real(self) -> dtype:
        """The dtype of a complex number's parts. Any other dtype gives itself."""
        return BY_NUMPY[real_type(self.numpy_dtype)]

    def to_complex(self) -> dtype:
        """The smallest complex dtype that holds this one."""
        return BY_NUMPY[complex_type(self.numpy_dtype)]

    def __repr__(self) -> str:
        return f"nove.{self.numpy_dtype.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy_dtype, (self.numpy_dtype,)


bool_ = dtype(np.bool_, BOOLEAN)
uint8 = dtype(np.uint8, INTEGRAL)
uint16 = dtype(np.uint16, INTEGRAL)
uint32 = dtype(np.uint32, INTEGRAL)
uint64 = dtype(np.uint64, INTEGRAL)
int8 = dtype(np.int8, INTEGRAL)
int16 = dtype(np.int16, INTEGRAL)
int32 = dtype(np.int32, INTEGRAL)
int64 = dtype(np.int64, INTEGRAL)
float8_e4m3fn = dtype(ml_dtypes.float8_e4m3fn, FLOATING)
float8_e5m2 = dtype(ml_dtypes.float8_e5m2, FLOATING)
float16 = dtype(np.float16, FLOATING)
bfloat16 = dtype(ml_dtypes.bfloat16, FLOATING)
float32 = dtype(np.float32, FLOATING)
float64 = dtype(np.float64, FLOATING)
complex64 = dtype(np.complex64, COMPLEX)
complex128 = dtype(np.complex128, COMPLEX)

BOOL, INT64, FLOAT32, FLOAT64 = (
    bool_.numpy_dtype,
    int64.numpy_dtype,
    float32.numpy_dtype,
    float64.numpy_dtype,
)
COMPLEX64, COMPLEX128 = complex64.numpy_dtype, complex128.numpy_dtype
LOW_PRECISION = frozenset(d.numpy_dtype for d in (float8_e4m3fn, float8_e5m2, float16, bfloat16))
"""Floats that are stored as they are and computed in float32."""

_SCALARS = frozenset([np.float64, np.complex128])  # which are Python numbers too

DEFAULTS = [BOOL, INT64, FLOAT32, COMPLEX64]
"""The dtype that a Python scalar of each category stands for."""


def from_numpy_dtype(numpy_dtype: NumpyDType) -> dtype:
    """The nove dtype for a NumPy one."""
    if numpy_dtype not in BY_NUMPY:
        raise DTypeError(
            f"A tensor cannot hold NumPy's {numpy_dtype}; "
            "it takes booleans, integers, floats and complex numbers in native byte order."
        )
    return BY_NUMPY[numpy_dtype]


def to_numpy_dtype(requested: object, default: NumpyDType | None = None) -> NumpyDType:
    """The NumPy dtype for a user's `dtype=` argument."""
    if isinstance(requested, dtype):
        return requested.numpy_dtype
    if requested is None:
        return DEFAULTS[FLOATING] if default is None else default
    if requested is bool or requested is int or requested is float or requested is complex:
        return {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}[requested]
    raise DTypeError(f"dtype must be a nove dtype such as nove.float32, not {requested!r}.")


def get_default_dtype() -> dtype:
    """The dtype of new floating-point tensors: float32, until `set_default_dtype` is called."""
    return BY_NUMPY[DEFAULTS[FLOATING]]


def set_default_dtype(d: dtype) -> None:
    """Choose the dtype of new floating-point tensors and of Python's floats, in every thread."""
    if d not in (float16, bfloat16, float32, float64):
        raise DTypeError(f"The default dtype is float32, float64, float16 or bfloat16, not {d!r}.")
    DEFAULTS[FLOATING], DEFAULTS[COMPLEX] = d.numpy_dtype, complex_type(d.numpy_dtype)


def is_floating(numpy_dtype: NumpyDType) -> bool:
    """Whether this is a float. NumPy's own test says no for bfloat16."""
    return CATEGORY[numpy_dtype] == FLOATING


def is_inexact(numpy_dtype: NumpyDType) -> bool:
    """Whether this is a float or a complex number, and so can have a gradient."""
    return CATEGORY[numpy_dtype] >= FLOATING


def real_type(numpy_dtype: NumpyDType) -> NumpyDType:
    """The dtype of a complex number's parts. Any other dtype gives itself."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(numpy_dtype, numpy_dtype)


def complex_type(numpy_dtype: NumpyDType) -> NumpyDType:
    """The complex dtype of this one's precision."""
    return COMPLEX128 if numpy_dtype in (FLOAT64, COMPLEX128) else COMPLEX64


def widest_type(numpy_dtype: NumpyDType) -> NumpyDType:
    """Double precision for a float or a complex number. Any other dtype gives itself."""
    return {FLOATING: FLOAT64, COMPLEX: COMPLEX128}.get(CATEGORY[numpy_dtype], numpy_dtype)


def scalar_category(value: complex) -> int:
    """The category of a Python scalar."""
    if isinstance(value, int):
        return BOOLEAN if isinstance(value, bool) else INTEGRAL
    return COMPLEX if isinstance(value, complex) else FLOATING


def promote(a: NumpyDType, b: NumpyDType) -> NumpyDType:
    """The smallest dtype that both fit, where any float outranks any integer."""
    if a == b:
        return a
    if COMPLEX in (CATEGORY[a], CATEGORY[b]):
        return np.promote_types(complex_type(a), complex_type(b))
    if CATEGORY[a] != CATEGORY[b]:
        return a if CATEGORY[a] > CATEGORY[b] else b
    if a in LOW_PRECISION and b in LOW_PRECISION:
        return FLOAT32
    if CATEGORY[a] == FLOATING:
        return a if a.itemsize > b.itemsize else b
    common = np.promote_types(a, b)
    if CATEGORY[common] != INTEGRAL:
        raise DTypeError(f"No integer dtype holds both {a} and {b}; convert one of them.")
    return common


def result_type(*operands: Array | complex) -> NumpyDType:
    """The dtype of an elementwise op on arrays and Python scalars.

    Arrays with dimensions decide. A 0-d array, and after it a scalar, matters only if it is of a
    higher category. A complex one leaves the precision of floats as it is.
    """
    library, first = type(operands[0]), getattr(operands[0], "dtype", None)
    if first is not None and library not in _SCALARS:
        for operand in operands:
            if type(operand) is not library or operand.dtype is not first:  # type: ignore[union-attr]
                break
        else:
            return first
    ranks: list[NumpyDType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, (int, float, complex)):
            rank, kind = 2, DEFAULTS[scalar_category(operand)]
        else:
            rank, kind = (0 if operand.ndim else 1), operand.dtype
        seen = ranks[rank]
        ranks[rank] = kind if seen is None else promote(seen, kind)
    kinds = [kind for kind in ranks if kind is not None]
    highest = max(kinds, key=CATEGORY.__getitem__)
    return complex_type(next(filter(is_inexact, kinds))) if highest.kind == "c" else highest


def compute_type(numpy_dtype: NumpyDType) -> NumpyDType:
    """The dtype in which arithmetic on this one is done."""
    return FLOAT32 if numpy_dtype in LOW_PRECISION else numpy_dtype


def upcast_array(array: Array) -> Array:
    """The array in float32 if it is a low-precision float, else itself."""
    return array.astype(FLOAT32) if array.dtype in LOW_PRECISION else array


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: dtype = float32) -> None:
        type = type.to_real()
        if not type.is_floating_point:
            raise DTypeError(f"finfo needs a floating-point dtype, not {type}; use iinfo.")
        info = ml_dtypes.finfo(type.numpy_dtype)  # type: ignore[no-untyped-call]
        self.dtype = type.numpy_dtype.name
        self.bits = int(info.bits)
        self.eps, self.resolution = float(info.eps), float(info.resolution)
        self.min, self.max = float(info.min), float(info.max)
        self.tiny = self.smallest_normal = float(info.smallest_normal)


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if CATEGORY[type.numpy_dtype] != INTEGRAL:
            raise DTypeError(f"iinfo needs an integer dtype, not {type}.")
        info = np.iinfo(type.numpy_dtype)
        self.dtype = type.numpy_dtype.name
        self.bits, self.min, self.max = info.bits, int(info.min), int(info.max)
