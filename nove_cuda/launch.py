"""Offering stand-ins, and compiling and starting kernels.

A launch packs its arguments into 8-byte slots and calls the driver, which takes a fifth of the time
of a call to CuPy's `RawKernel`.
"""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any, TypeVar

import numpy as np

from nove.backend.devices import as_device, backend_on
from nove.backend.dtypes import FLOAT32, Array, NumpyDType, bfloat16, float16
from nove.backend.table import Kernel

F = TypeVar("F", bound=Callable[..., Any])

ELEMENTS = {FLOAT32: "float", float16.numpy_dtype: "Half", bfloat16.numpy_dtype: "BFloat"}
"""The dtypes that stand-ins take, and their names in `source/common.cuh`."""

OPERANDS: dict[str, int] = {}
"""For each kernel with a stand-in, how many of its first arguments share the element type."""

UNTYPED = np.empty(0, FLOAT32)
"""What to `launch` a kernel for if it has no element type."""

THREADS = 256
VECTOR_BYTES = 16
TICKETS = 4096
PARAMETER_BYTES = 4096
"""The most that a kernel's parameters may take."""
_MOST_BLOCKS = 1 << 16


class Unsupported(Exception):
    """Raised by a stand-in, before it has changed anything, to leave a call to the definition."""


def stand_in(kernel: Kernel[..., Any], operands: int = 1) -> Callable[[F], F]:
    """Decorator: offer a function for calls whose first `operands` share a dtype of `ELEMENTS`.

    Each of those is None, a list of arrays, or an array that is not empty.
    """

    def register(function: F) -> F:
        def guarded(*args: Any) -> Any:
            dtype = None
            for x in args[:operands]:
                if x is not None:
                    x = x[0] if type(x) is list else x
                    if not x.size or (dtype is not None and x.dtype != dtype):
                        return NotImplemented
                    dtype = x.dtype
            if dtype not in ELEMENTS:
                return NotImplemented
            try:
                return function(*args)
            except Unsupported:
                return NotImplemented

        OPERANDS[kernel.name] = operands
        kernel.stand_in("cuda")(guarded)
        return function

    return register


def generated(kernel: Kernel[..., Any]) -> Callable[[F], F]:
    """Decorator: offer a function that judges dtypes itself, as generated kernels take most."""
    return kernel.stand_in("cuda", any_dtype=True)


@cache
def cupy() -> Any:
    """The module, once there is a GPU."""
    return backend_on(as_device("cuda")).xp


@cache
def source(file: str) -> str:
    """The text of a file in `source/`."""
    return (files("nove_cuda") / "source" / file).read_text("utf-8")


def program(file: str, dtype: NumpyDType, *defines: str) -> tuple[str, tuple[str, ...]]:
    """The code and the compiler's options for `source/<file>.cu` with one element type."""
    # The header goes in as text, because CuPy's disk cache would not see it change.
    code = f"{source('common.cuh')}\n{source(f'{file}.cu')}"
    return code, (
        "--std=c++17",
        *(f"-D{each}" for each in (f"ELEMENT={ELEMENTS[dtype]}", *defines)),
    )


@cache
def _module(code: str, options: tuple[str, ...]) -> Any:
    return cupy().RawModule(code=code, options=options)


class _Slots(threading.local):
    """Buffers for a launch's arguments, with the table of their addresses that the driver reads.

    A launch takes one from the list, because a signal's handler may launch in the middle of it.
    """

    def __init__(self) -> None:
        self.free: list[tuple[Any, ...]] = []

    def new(self) -> tuple[Any, ...]:
        where = as_device("cuda")
        backend_on(where).create(where, id)  # gives this thread the context that the driver needs
        buffer = np.zeros(PARAMETER_BYTES, np.uint8)
        table = buffer.ctypes.data + np.arange(0, PARAMETER_BYTES, 8, dtype=np.uint64)
        return buffer.data, table.ctypes.data, table


_slots = _Slots()

_STARTER = """
def start(blocks, threads, {parameters}):
    free = slots.free
    taken = free.pop() if free else slots.new()
    pack(taken[0], 0, {values})
    {struct}
    x, y = blocks if type(blocks) is tuple else (blocks, 1)
    launch(function.ptr, x, y, 1, threads, 1, 1, 0, stream().ptr, taken[1], 0)
    free.append(taken)
"""


def starter(code: str, options: tuple[str, ...], name: str, kinds: str) -> Callable[..., None]:
    """Compile a kernel, and give the function `start(blocks, threads, *args)` that launches it.

    `kinds` has a letter for each parameter: "a" for an array, "n" for None, "q" for a 64-bit
    integer or an address, "f" for a float, "d" for a double, and last "s" for a struct's bytes.
    """
    names, plain = [f"a{at}" for at in range(len(kinds))], kinds.removesuffix("s")
    forms = {"a": "{}.data.ptr", "n": "0"}
    layout = "".join({"a": "q", "n": "q", "f": "f4x"}.get(kind, kind) for kind in plain)
    # Native sizes, with which a number too large for a float becomes infinite and does not raise.
    pack = struct.Struct(f"@{layout}").pack_into
    scope = {
        "slots": _slots,
        "pack": pack,
        "function": _module(code, options).get_function(name).kernel,
        "launch": import_module("cupy_backends.cuda.api.driver").launchKernel,
        "stream": cupy().cuda.get_current_stream,
    }
    values = (forms.get(kind, "{}").format(each) for kind, each in zip(plain, names, strict=False))
    at, last = 8 * len(plain), names[-1]
    copy = f"taken[0][{at} : {at} + len({last})] = {last}" if plain != kinds else ""
    exec(_STARTER.format(parameters=", ".join(names), values=", ".join(values), struct=copy), scope)
    return scope["start"]


def _kind(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "f"
    if isinstance(value, int | np.integer):
        return "q"
    return "n" if value is None else "s" if type(value) is bytes else "a"


_starters: dict[tuple[Any, ...], Callable[..., None]] = {}


def launch(name: str, like: Array, blocks: int | tuple[int, int], threads: int, *args: Any) -> None:
    """Start the kernel `"file.function"` for the element type of `like`.

    Macros may follow the name, as in `"norm.normalize WIDTH=8"`. An array or None is passed as a
    pointer, an int or a bool as `Index`, a float as `float`, and `bytes`, last, as a struct.
    """
    start = _starters.get(key := (name, like.dtype, *map(type, args)))
    if start is None:
        kernel, *defines = name.split()
        file, function = kernel.split(".")
        kinds = "".join(map(_kind, args))
        start = _starters[key] = starter(*program(file, like.dtype, *defines), function, kinds)
    start(blocks, threads, *args)


def blocks_for(count: int) -> int:
    """How many blocks of `THREADS` a `GRID_LOOP` over `count` items should have."""
    return min(-(-count // THREADS), _MOST_BLOCKS)


def launch_each(name: str, like: Array, count: int, *args: Any) -> None:
    """`launch` a kernel whose `GRID_LOOP` covers `count` items."""
    launch(name, like, blocks_for(count), THREADS, *args)


def launch_rows(name: str, x: Array, *args: Any) -> None:
    """`launch` a block for each row of `x`, with whole warps and about 8 elements a thread."""
    width = x.shape[-1]
    launch(name, x, x.size // width, 32 * min(-(-width // 256), 16), *args)


def lanes(width: int, *arrays: Array | None) -> int:
    """How many elements a thread may `load` at once from dense rows of `width` in these arrays.

    That is 16 bytes of the first array, if every row begins at such a boundary, and else 1.
    """
    assert arrays[0] is not None
    count = VECTOR_BYTES // arrays[0].itemsize
    for x in arrays:
        if x is not None and x.data.ptr % VECTOR_BYTES:
            return 1
    return 1 if width % count else count


def key_argument(key: int) -> int:
    """A random key for `read_key`: the number, or the complement of its address if it is staged."""
    if key >> 63:  # a kernel would take it for an address
        raise Unsupported
    return ~key.address if hasattr(key, "address") else key


@cache
def tickets() -> Array:
    """`TICKETS` zeros for `is_last_block`, which leaves them as zeros."""
    return cupy().zeros(TICKETS, np.uint32)
