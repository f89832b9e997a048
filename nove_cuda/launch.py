"""Offering stand-ins, and compiling and starting the kernels in `source/`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, Array, NumpyDType, bfloat16, float16
from nove.backend.table import Kernel

F = TypeVar("F", bound=Callable[..., Any])

ELEMENTS = {FLOAT32: "float", float16.numpy_dtype: "Half", bfloat16.numpy_dtype: "BFloat"}
"""The dtypes that stand-ins take, and their names in `source/common.cuh`."""

OPERANDS: dict[str, int] = {}
"""For each kernel with a stand-in, how many of its first arguments share the element type."""

THREADS = 256
_MOST_BLOCKS = 1 << 16


class Unsupported(Exception):
    """Raised by a stand-in, before it has changed anything, to leave a call to the definition."""


def stand_in(kernel: Kernel[..., Any], operands: int = 1) -> Callable[[F], F]:
    """Decorator: offer a function for calls whose first `operands` share a dtype of `ELEMENTS`.

    Each of those is None, a list of arrays, or an array that is not empty.
    """

    def register(function: F) -> F:
        def guarded(*args: Any) -> Any:
            arrays = [x[0] if type(x) is list else x for x in args[:operands] if x is not None]
            dtype = arrays[0].dtype
            if dtype not in ELEMENTS or any(x.dtype != dtype or not x.size for x in arrays):
                return NotImplemented
            try:
                return function(*args)
            except Unsupported:
                return NotImplemented

        OPERANDS[kernel.name] = operands
        kernel.stand_in("cuda")(guarded)
        return function

    return register


def program(file: str, dtype: NumpyDType) -> tuple[str, tuple[str, ...]]:
    """The code and the compiler's options for `source/<file>.cu` with one element type."""
    folder = files("nove_cuda") / "source"
    # The header goes in as text, because CuPy's disk cache would not see it change.
    code = "\n".join((folder / name).read_text("utf-8") for name in ("common.cuh", f"{file}.cu"))
    return code, ("--std=c++17", f"-DELEMENT={ELEMENTS[dtype]}")


@cache
def _module(xp: Any, file: str, dtype: NumpyDType) -> Any:
    code, options = program(file, dtype)
    return xp.RawModule(code=code, options=options)


@cache
def _function(xp: Any, name: str, dtype: NumpyDType) -> Any:
    file, function = name.split(".")
    return _module(xp, file, dtype).get_function(function)


def _parameter(value: Array | float | None) -> np.generic:
    if isinstance(value, float):
        return np.float32(value)
    if value is None or isinstance(value, int):
        return np.int64(value or 0)
    return np.uint64(value.data.ptr)


def launch(name: str, like: Array, blocks: int, threads: int, *args: Array | float | None) -> None:
    """Start the kernel `"file.function"` for the element type of `like`.

    An array or None is passed as a pointer, an int or a bool as `Index`, and a float as `float`.
    """
    function = _function(namespace(like), name, like.dtype)
    function((blocks,), (threads,), tuple(map(_parameter, args)))


def launch_each(name: str, like: Array, count: int, *args: Array | float | None) -> None:
    """`launch` a kernel whose `GRID_LOOP` covers `count` items."""
    launch(name, like, min(-(-count // THREADS), _MOST_BLOCKS), THREADS, *args)


def launch_rows(name: str, x: Array, *args: Array | float | None) -> None:
    """`launch` a block for each row of `x`, with whole warps and about 8 elements a thread."""
    width = x.shape[-1]
    launch(name, x, x.size // width, 32 * min(-(-width // 256), 16), *args)
