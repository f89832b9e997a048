"""Reading a remote file: its header by ranges, and each block of its tensors once."""

from __future__ import annotations

import errno
import os
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import IO

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import CorruptFileError
from nove.store.files.input_file import InputFile
from nove.store.files.system import map_file
from nove.store.remote.path import RemotePath

_BLOCK = 1 << 20
_BLOCKS_IN_A_REQUEST = 32


class RemoteFile(InputFile):
    """What is downloaded stays in a mapped temporary file.

    So a load uses the very bytes that it has checked, and holds no second copy in memory.
    """

    def __init__(self, path: RemotePath) -> None:
        self._path, self._status = path, path.stat()
        if self._status.is_folder:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
        self.label, self.size = str(path), self._status.st_size
        self._lock, self._in_header = threading.Lock(), True
        self._last_piece, self._header_bytes = (0, b""), 0
        self._present = np.zeros(-(-self.size // _BLOCK), bool)
        self._claimed, self._released = self._present.copy(), threading.Condition()
        self._spool: IO[bytes] | None = None
        self._bytes = np.empty(0, np.uint8)

    def end_header(self) -> None:
        self._in_header, self._last_piece = False, (0, b"")

    def read(self, start: int, count: int) -> bytes:
        return self._view(start, count).tobytes()

    def _view(self, start: int, count: int) -> Array:
        if (end := min(start + count, self.size)) <= start:
            return self._bytes[:0]
        if self._in_header and not self._present.all():
            return self._header_range(start, end)
        block, stop = start // _BLOCK, -(-end // _BLOCK)
        while run := self._claim(block, stop):
            try:
                self._fetch(run.start * _BLOCK, min(run.stop * _BLOCK, self.size))
            finally:
                with self._released:
                    self._claimed[run] = False
                    self._released.notify_all()
        return self._bytes[start:end]

    def _claim(self, block: int, stop: int) -> slice | None:
        """Some of these blocks that no other thread is fetching, or None once all are present."""
        with self._released:
            while not self._present[block:stop].all():
                taken = self._present[block:stop] | self._claimed[block:stop]
                if not taken.all():
                    ahead = taken[(first := int(taken.argmin())) :][:_BLOCKS_IN_A_REQUEST]
                    run = slice(block + first, block + first + (int(ahead.argmax()) or len(ahead)))
                    self._claimed[run] = True
                    return run
                self._released.wait()
        return None

    def _header_range(self, start: int, end: int) -> Array:
        """A header that is read from front to back is asked for in ever larger pieces."""
        first, data = self._last_piece
        if not first <= start <= end <= first + len(data):
            ahead = self._header_bytes // 4 if first <= start <= first + len(data) else 0
            stop = min(max(end, start + ahead), self.size)
            first, data = start, self._path.read_range(start, stop)
            if len(data) > stop - start:  # a server that ignores ranges has sent it all
                self._keep(0, self.size, data)
                return self._bytes[start:end]
            self._last_piece, self._header_bytes = (first, data), self._header_bytes + len(data)
        return np.frombuffer(data, np.uint8)[start - first : end - first]

    def _fetch(self, start: int, end: int) -> None:
        data, failure = b"", None
        try:
            data = self._path.read_range(start, end)
        except OSError as error:  # perhaps because the file is now shorter, or gone
            failure = error
        with suppress(FileNotFoundError):
            if self._path.stat() == self._status:
                if failure is not None:
                    raise failure
                return self._keep(start, end, data)
        raise CorruptFileError(
            f"{self.label} was replaced or removed while it was being read. Load it again."
        )

    def _keep(self, start: int, end: int, data: bytes) -> None:
        if len(data) != end - start:
            raise OSError(errno.EIO, f"Got {len(data):,} bytes for {end - start:,}", self.label)
        blocks = self._present[start // _BLOCK : -(-end // _BLOCK)]
        with self._lock:
            if blocks.all():  # a server that ignores ranges has sent them twice
                return
            if self._spool is None:
                self._spool = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._spool.close)
                self._spool.truncate(self.size)
                self._bytes = np.frombuffer(memoryview(map_file(self._spool)).toreadonly(), "u1")
            try:
                self._spool.seek(start)
                self._spool.write(data)
                self._spool.flush()
            except OSError as error:
                raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
            blocks[:] = True
            if self._present.all():
                self._spool.close()
