"""Messages between a loader and a worker. No wait is endless, even in the middle of a message."""

from __future__ import annotations

import socket
from collections.abc import Callable
from multiprocessing.connection import wait

CHECK_SECONDS = 0.1
_LENGTH_BYTES = 8


def send(link: socket.socket, message: memoryview, stalled: Callable[[], None]) -> None:
    """Send a message. Each time that the socket times out, `stalled` may give up by raising."""
    for rest in memoryview(len(message).to_bytes(_LENGTH_BYTES)), message:
        while rest:
            try:
                rest = rest[link.send(rest) :]
            except TimeoutError:
                stalled()


def receive(link: socket.socket, stalled: Callable[[], None]) -> bytearray:
    """The next message, or EOFError. While nothing comes, `stalled` may give up by raising."""
    return _read(link, int.from_bytes(_read(link, _LENGTH_BYTES, stalled)), stalled)


def _read(link: socket.socket, size: int, stalled: Callable[[], None]) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not wait([link], CHECK_SECONDS):
            stalled()
        elif count := link.recv_into(rest):
            rest = rest[count:]
        else:
            raise EOFError
    return data
