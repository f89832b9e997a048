"""What every format is read from: a seekable binary file, or bytes in memory, by position."""

from __future__ import annotations

import io
import os
import threading
from typing import IO

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import CorruptFileError
from nove.store.files.system import Bytes

AGAIN = "Copy or download it again."


class InputFile:
    """A seekable binary file, of which only what is asked for is read. Any thread may read."""

    def __init__(self, file: IO[bytes], label: str) -> None:
        self.label, self.size = label, file.seek(0, os.SEEK_END)
        self._file, self._lock = file, threading.Lock()

    def read(self, start: int, count: int) -> bytes:
        """`count` bytes from `start`, or as many as the file has."""
        pieces, count = [], min(count, self.size - start)
        with self._lock:
            self._file.seek(min(start, self.size))
            while count > 0 and (piece := self._file.read(count)):  # a raw read may be short
                pieces.append(piece)
                count -= len(piece)
        return b"".join(pieces)

    def view(self, start: int, count: int) -> Array:
        """Exactly `count` bytes from `start`, as a read-only and perhaps unaligned array."""
        self.require(start + count)
        if (data := self._view(start, count)).size < count:
            raise CorruptFileError(f"{self.label} was cut short while it was being read.")
        return data

    def _view(self, start: int, count: int) -> Array:
        return np.frombuffer(self.read(start, count), np.uint8)

    def end_header(self) -> None:
        """Hear that what is read from now on is tensors, for which it pays to read ahead."""

    def require(self, size: int) -> None:
        """Raise unless the file has at least `size` bytes."""
        if size > self.size:
            raise CorruptFileError(
                f"{self.label} is cut short: it has {self.size:,} bytes, and should have at least "
                f"{size:,}. {AGAIN}"
            )

    def stream(self, buffer_size: int = io.DEFAULT_BUFFER_SIZE) -> IO[bytes]:
        """A file object with a position of its own, for reading a header from front to back."""
        return io.BufferedReader(_Cursor(self), buffer_size)


class MemoryFile(InputFile):
    """A file that is in memory or mapped there, so that a view of it copies nothing."""

    def __init__(self, data: Bytes, label: str) -> None:
        self.label, self.size = label, len(data)
        self._bytes = np.frombuffer(memoryview(data).toreadonly(), np.uint8)

    def read(self, start: int, count: int) -> bytes:
        return self._view(start, count).tobytes()

    def _view(self, start: int, count: int) -> Array:
        return self._bytes[start : start + count]


class _Cursor(io.RawIOBase):
    def __init__(self, file: InputFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Bytes) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
