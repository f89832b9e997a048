"""The one place that calls fsspec. A request is tried again, and its error holds no credentials."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from nove.backend.extras import require
from nove.errors import ArgumentError
from nove.store.remote.credentials import scrub

T = TypeVar("T")

PAUSES: tuple[float, ...] = 0.2, 1, 4, 15
"""The seconds between tries."""

_shared: set[Any] = set()
"""The asynchronous clients. A forked child, such as a DataLoader's worker, must not finalise
them: it shares the parent's epoll instance, and would take the parent's connections out of it."""

_LASTING = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    NotImplementedError: errno.ENOTSUP,
}


class Client:
    """A URL's file system. fsspec keeps the connection, and makes a new one after a fork."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._fsspec, self._url, self._options = require("fsspec", "cloud"), url, dict(options)

    def connect(self) -> tuple[Any, str]:
        """The file system, and what it calls the URL. Only for use inside `request`."""
        kind = self._fsspec.get_filesystem_class(self._url.partition(":")[0])
        system, key = self._fsspec.url_to_fs(self._url, **self._options_for(kind))
        _shared.update([system] if kind.async_impl else ())
        system.invalidate_cache()
        return system, key

    def _options_for(self, kind: Any) -> dict[str, Any]:
        options = self._fsspec.config.apply_config(kind, self._options)
        # Another process may write at any time, so no listing is kept. Threads share an
        # asynchronous client, and would refill its cache for each other.
        if kind.async_impl:
            options["use_listings_cache"] = False
        # botocore draws its pauses from Python's global stream, and a failed request would
        # thereby change a run's bits.
        if "s3" in kind.protocol:
            given = options.get("config_kwargs") or {}
            options["config_kwargs"] = {"retries": {"total_max_attempts": 1}, **given}
        return options

    def request(self, label: str, work: Callable[[Any], T]) -> T:
        """`work` of the file system, which must be safe to repeat. An error names `label`."""
        pauses = list(PAUSES)
        while True:
            try:
                return work(self.connect()[0])
            except Exception as error:
                failure = self._translate(error, label)
            if getattr(failure, "errno", None) != errno.EIO or not pauses:
                break
            time.sleep(pauses.pop(0))
        try:
            raise failure  # outside the handler, so that the client's error is not chained to it
        finally:
            del failure  # or a cycle would keep the callers' frames, and their arrays

    def _translate(self, error: Exception, label: str) -> Exception:
        """EIO stands for whatever another try may cure."""
        kind, text = type(error).__name__, scrub(str(error), self._url, self._options).rstrip(".")
        if isinstance(error, ImportError):
            return ModuleNotFoundError(f"{label} needs a package that is not installed: {text}.")
        if isinstance(error, FileNotFoundError) and error.__cause__ is None:
            return OSError(errno.ENOENT, os.strerror(errno.ENOENT), label)  # its text is the path
        for lasting, number in _LASTING.items():
            if isinstance(error, lasting):
                return OSError(number, f"{os.strerror(number)} ({text or kind})", label)
        if "Credential" in kind:
            return OSError(errno.EACCES, f"{text}. Give the client its credentials", label)
        if isinstance(error, ValueError | TypeError) or kind == "ParamValidationError":
            return ArgumentError(f"{label} or its storage_options cannot be used: {text}.")
        return OSError(errno.EIO, f"Failed {len(PAUSES) + 1} times ({kind}: {text})", label)
