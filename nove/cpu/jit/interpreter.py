"""What compiled code uses of CPython and NumPy: their objects' fields, the GIL, and locks.

An object is its address. CPython's locks are the portable way for a thread to sleep.
"""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from nove.cpu.jit.language import (
    F32,
    I32,
    I64,
    MAX_DIMENSIONS,
    Builder,
    Floats,
    Ints,
    Raw,
    Value,
    View,
    call,
    emitter,
    inline,
    primitive,
)

HEADER = object.__basicsize__
_ITEMS = tuple.__basicsize__
TUPLE_GAP = (_ITEMS - HEADER) // 8 - 1
"""The words between a tuple's length and its items."""
# Words of PyArrayObject after the header. NumPy's inline accessors make these part of its ABI.
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_C_CONTIGUOUS, _ALIGNED = 0x1, 0x100
_SWAPPED = ord(">")
_METH_VARARGS = 0x1
_LETTERS, _ITEMSIZE = 1, 3  # words of a dtype after the header; the first has kind and byte order


def check_layouts() -> None:
    """Read a known array and tuple as compiled code would, and raise if they come out wrong.

    A pointer is followed only once the words around it have been found in their places.
    """

    def read(address: int) -> Any:
        return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))

    array = np.zeros((3, 5, 14), ">f4")[1:, :, ::2]
    pair, fields = (array, None), read(id(array) + HEADER)
    dtype = read(id(array.dtype) + HEADER)
    if not (
        (fields[-1], read(id(pair) + HEADER)[0]) == (id(np.ndarray), 2)
        and read(id(pair) + _ITEMS)[:2] == [id(array), id(None)]
        and (fields[_DATA], fields[_NDIM] & 0xFF) == (array.ctypes.data, 3)
        and (fields[_BASE], fields[_DTYPE]) == (id(array.base), id(array.dtype))
        and fields[_FLAGS] & 0xFFFFFFFF == array.flags.num
        and array.flags.num & (_ALIGNED | _C_CONTIGUOUS) == _ALIGNED
        and (*read(fields[_SHAPE])[:3], *read(fields[_STRIDES])[:3]) == array.shape + array.strides
        and (dtype[_LETTERS] & 0xFF, dtype[_LETTERS] >> 16 & 0xFF) == (ord("f"), _SWAPPED)
        and dtype[_ITEMSIZE] == 4
    ):
        raise ImportError(
            f"{platform.python_implementation()} {platform.python_version()} with NumPy "
            f"{np.__version__} lays out its objects in a way that the tuned kernels do not know"
        )


check_layouts()

for _function in (
    "PyBool_FromLong",
    "PyErr_Occurred",
    "PyErr_SetNone",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyLong_AsLongLong",
    "PyThread_acquire_lock",
    "PyThread_release_lock",
):
    _address = ctypes.cast(getattr(ctypes.pythonapi, _function), ctypes.c_void_p).value
    llvm.add_symbol(f"nove_{_function}", _address)


def _api(builder: Builder, name: str, result: Any, *args: Value) -> Value:
    return call(builder, f"nove_{name}", result or ir.VoidType(), *args)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin(name: bytes, address: int) -> Callable[..., object]:
    """The C function `(module, arguments) -> object` as Python's, which ctypes is slow to call."""
    definition = _MethodDef(name, address, _METH_VARARGS, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # the function only points to it
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    return kind(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.byref(definition), None, None)


def held_lock() -> int:
    """A new lock that is already held, and is never freed."""
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 0)
    return lock


@primitive
def wait_for(builder: Builder, lock: int) -> None:
    """Sleep until the lock is released, and take it."""
    _api(builder, "PyThread_acquire_lock", I32, lock, I32(1))


@primitive
def release(builder: Builder, lock: int) -> None:
    """Wake the thread that waits for a lock."""
    _api(builder, "PyThread_release_lock", None, lock)


@primitive
def release_gil(builder: Builder) -> int:
    """Let other Python threads run. The result is for `take_gil`."""
    return _api(builder, "PyEval_SaveThread", I64)


@primitive
def take_gil(builder: Builder, thread: int) -> None:
    """Undo `release_gil`."""
    _api(builder, "PyEval_RestoreThread", None, thread)


@primitive
def set_error(builder: Builder, kind: int) -> None:
    """Have Python raise an exception of this class when control returns to it."""
    _api(builder, "PyErr_SetNone", None, kind)


@primitive
def pending_error(builder: Builder) -> int:
    """The class of the exception that is set, or 0."""
    return _api(builder, "PyErr_Occurred", I64)


@primitive
def new_true(builder: Builder) -> int:
    """A new reference to True, for a `builtin` to return."""
    return _api(builder, "PyBool_FromLong", I64, I64(1))


@primitive
def int_value(builder: Builder, number: int) -> int:
    """The value of a Python integer."""
    return _api(builder, "PyLong_AsLongLong", I64, number)


@primitive
def float_bits(builder: Builder, number: int) -> int:
    """The bits of a Python number as a float64."""
    return builder.bitcast(_api(builder, "PyFloat_AsDouble", ir.DoubleType(), number), I64)


@primitive
def words(builder: Builder, address: int) -> Ints:
    """The memory at an address."""
    return builder.inttoptr(address, I64.as_pointer())


@inline
def type_of(instance: int) -> int:
    """An object's class."""
    return words(instance + HEADER)[-1]


@inline
def length(sequence: int) -> int:
    """The length of a tuple."""
    return words(sequence + HEADER)[0]


@inline
def items(sequence: int) -> Ints:
    """The objects in a tuple."""
    return words(sequence + _ITEMS)


@inline
def size_of(array: int) -> int:
    """The number of elements in an array."""
    fields, size = words(array + HEADER), 1
    for axis in range(fields[_NDIM] & 0xFF):
        size *= words(fields[_SHAPE])[axis]
    return size


@inline
def is_usable(array: int, kind: int, itemsize: int, contiguous: bool) -> bool:
    """Whether an array is aligned, not empty, of this dtype, and row-major if that is asked."""
    fields = words(array + HEADER)
    dtype = words(fields[_DTYPE] + HEADER)
    needed = _ALIGNED | (_C_CONTIGUOUS if contiguous else 0)
    return (
        size_of(array) > 0
        and fields[_FLAGS] & needed == needed
        and (contiguous or fields[_NDIM] & 0xFF <= MAX_DIMENSIONS)
        and dtype[_LETTERS] & 0xFF == kind
        and dtype[_LETTERS] >> 16 & 0xFF != _SWAPPED
        and dtype[_ITEMSIZE] == itemsize
    )


def _field(builder: Builder, array: Value, index: int) -> Value:
    return builder.load(emitter(words)(builder, builder.add(array, I64(HEADER + 8 * index))))


@primitive
def data_of(builder: Builder, array: int) -> int:
    """The address of an array's first element."""
    return _field(builder, array, _DATA)


@primitive
def floats(builder: Builder, address: int) -> Floats:
    """The float32 values at an address."""
    return builder.inttoptr(address, F32.as_pointer())


def _describe(builder: Builder, array: Value, shift: int) -> list[Value]:
    """An array's address, shape, and strides in units of `1 << shift` bytes."""
    data = cgutils.alloca_once_value(builder, I64(0))
    shape = [cgutils.alloca_once_value(builder, I64(1)) for _ in range(MAX_DIMENSIONS)]
    strides = [cgutils.alloca_once_value(builder, I64(0)) for _ in range(MAX_DIMENSIONS)]
    with builder.if_then(cgutils.is_not_null(builder, array)):
        builder.store(_field(builder, array, _DATA), data)
        ndim = builder.trunc(_field(builder, array, _NDIM), I32)
        lengths, steps = (
            emitter(words)(builder, _field(builder, array, field)) for field in (_SHAPE, _STRIDES)
        )
        for axis in range(MAX_DIMENSIONS):
            with builder.if_then(builder.icmp_signed("<", I32(axis), ndim)):
                builder.store(builder.load(builder.gep(lengths, [I64(axis)])), shape[axis])
                step = builder.load(builder.gep(steps, [I64(axis)]))
                builder.store(builder.ashr(step, I64(shift)), strides[axis])
    axes = [cgutils.pack_array(builder, [builder.load(s) for s in of]) for of in (shape, strides)]
    return [builder.load(data), *axes]


@primitive
def view_of(builder: Builder, array: int) -> View:
    """A float32 array's pointer, shape and strides. The address 0 gives a null pointer."""
    address, *axes = _describe(builder, array, 2)
    return cgutils.make_anonymous_struct(builder, [emitter(floats)(builder, address), *axes])


@primitive
def raw_of(builder: Builder, array: int) -> Raw:
    """Any array's address, shape and strides."""
    return cgutils.make_anonymous_struct(builder, _describe(builder, array, 0))
