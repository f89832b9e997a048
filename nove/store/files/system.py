"""The calls on files that differ between Linux, macOS and Windows. Locks are `filelock`'s."""

from __future__ import annotations

import ctypes
import errno
import gc
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

PLATFORM: str = sys.platform
UNSUPPORTED = errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP
"""How a file system says that it lacks a feature."""

Bytes: TypeAlias = Any
"""`bytes` or a mapping: a buffer with a length, whose slices are `bytes`. Never write to it."""

_F_FULLFSYNC = 51
_PAUSES = 0.01, 0.05, 0.2, 0.5, 1, 1, 2, 5
"""The seconds between tries on Windows, where a virus scanner opens each new file for a while."""


def sync_file(path: Path) -> None:
    """Wait until a file's bytes are on disk."""
    _sync(path, os.O_RDWR if PLATFORM == "win32" else os.O_RDONLY)


def sync_folder(folder: Path) -> None:
    """Wait until a folder's names are on disk. Windows has no call for that."""
    if PLATFORM == "win32":
        return
    try:
        _sync(folder, os.O_RDONLY)
    except OSError as error:  # some network and FUSE file systems cannot
        if error.errno not in (errno.EINVAL, *UNSUPPORTED):
            raise


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        if not (PLATFORM == "darwin" and _full_sync(descriptor)):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _full_sync(descriptor: int) -> bool:
    """On macOS `fsync` leaves the bytes in the drive's cache. False where this is unsupported."""
    import fcntl

    try:
        fcntl.fcntl(descriptor, _F_FULLFSYNC)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTTY, *UNSUPPORTED):
            raise
        return False
    return True


def _is_in_use(error: BaseException) -> bool:
    """Whether Windows may have refused a change because someone has the file open or mapped."""
    return PLATFORM == "win32" and isinstance(error, PermissionError)


@contextmanager
def unless_in_use() -> Iterator[None]:
    """A block that clears something away, and is left for a later save if a reader has it open."""
    try:
        yield
    except OSError as error:
        if not _is_in_use(error):
            raise


def replace(source: Path, target: Path) -> None:
    """Rename a file or a folder, over any file that has the new name."""
    _once_closed(lambda: os.replace(source, target), target)


def remove(path: Path) -> None:
    """Remove a file, if it is there."""
    _once_closed(lambda: path.unlink(missing_ok=True), path)


def _once_closed(change: Callable[[], None], path: Path) -> None:
    for pause in _PAUSES:
        try:
            return change()
        except OSError as error:
            if not _is_in_use(error):
                raise
        gc.collect()  # a mapping from an earlier load may be held by a cycle
        time.sleep(pause)
    raise PermissionError(
        errno.EACCES,
        "Windows does not replace a file that is read-only or open, as it is during a load and "
        "while a Source of it exists. Close it, or save under another name",
        str(path),
    )


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    address, size, flag = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.restype = address
    libc.mmap.argtypes = address, size, flag, flag, flag, ctypes.c_long
    libc.munmap.argtypes = address, size
    return libc


def map_file(file: IO[bytes]) -> Bytes:
    """The file's bytes, which stay for as long as they are in use, even once it is closed."""
    size = os.fstat(file.fileno()).st_size
    if size == 0:
        return b""
    if PLATFORM == "win32":
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    # Before 3.13 Python's `mmap` keeps a descriptor, and a model may have more shards than a
    # process may have descriptors.
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(number := ctypes.get_errno(), os.strerror(number), str(file.name))
    # No Python code runs in this finaliser, where a Ctrl-C would be lost.
    unmap = staticmethod(partial(_libc().munmap, address, size))
    kind: Any = type("Mapping", (ctypes.c_char * size,), {"__del__": unmap})
    return kind.from_address(address)


def mapping_of(array: Any) -> Any:
    """What `map_file` gave outside Windows, if an array is a view of that, and otherwise None."""
    owner = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if type(owner).__module__ == __name__ else None


def release_pages(array: Any) -> None:
    """Take the file that an array views out of the resident set. The system keeps it cached."""
    if (mapping := mapping_of(array)) is not None:
        _libc().madvise(mapping, ctypes.c_size_t(len(mapping)), mmap.MADV_DONTNEED)
