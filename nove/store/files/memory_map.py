"""A file's bytes in memory, with no descriptor kept open.

Python's `mmap` keeps one for each file before 3.13, and a model may have more shards than a
process may have descriptors.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

Bytes: TypeAlias = Any
"""`bytes` or a mapping: a buffer with a length, whose slices are `bytes`. Never write to it."""


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    address, size, flag = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.restype = address
    libc.mmap.argtypes = address, size, flag, flag, flag, ctypes.c_long
    libc.munmap.argtypes = address, size
    return libc


def map_file(path: Path) -> Bytes:
    """The file's bytes, which stay for as long as they are in use, even if it is replaced."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0:
            return b""
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(number := ctypes.get_errno(), os.strerror(number), str(path))
    # No Python code runs in this finaliser, where a Ctrl-C would be lost.
    unmap = staticmethod(partial(_libc().munmap, address, size))
    kind: Any = type("Mapping", (ctypes.c_char * size,), {"__del__": unmap})
    return kind.from_address(address)
