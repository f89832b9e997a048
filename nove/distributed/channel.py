"""Operations on flat arrays among all ranks: MPI for the host's, NCCL for a GPU's.

Only MPI's non-blocking calls are used. Waiting is then a Python loop, which lets signal handlers
run, can time out, and leaves the core to a rank that still has work.
"""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from nove.backend.devices import device_of, move, namespace, to_host
from nove.backend.dtypes import Array, upcast_array
from nove.errors import DistributedError
from nove.store.files.nested import load, save

_LABEL_BYTES = 192
_MESSAGE_BYTES = 2**30  # before MPI 4, and in Open MPI 5, counts and offsets are 32-bit
_EAGER_SECONDS = 0.05
_NAP_SECONDS = 0.0005
_offer_core: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))


class Pending(Protocol):
    """An operation under way. Its arrays must be left alone until `wait` has returned."""

    def poll(self) -> bool:
        """Help it along, and say whether `wait` would return at once."""

    def wait(self) -> None:
        """Return once later work will see the result."""


_under_way: set[_MPIOperation] = set()
"""MPI writes to a request's arrays until it ends, even if an exception has dropped it."""


class _MPIOperation:
    def __init__(
        self, parts: list[Any], timeout: float, what: str, then: Callable[[], None] | None = None
    ) -> None:
        self._parts, self._timeout, self._what, self._then = parts, timeout, what, then
        _under_way.add(self)

    def poll(self) -> bool:
        return all(part.Test() for part in self._parts)

    def wait(self) -> None:
        start = time.monotonic()
        while not self.poll():
            waited = time.monotonic() - start
            if waited > self._timeout:
                raise DistributedError(
                    f"Waited {self._timeout:g} seconds for the other ranks in {self._what}. If "
                    "one may really take so long, give init_process_group a longer timeout."
                )
            if waited < _EAGER_SECONDS:
                _offer_core()
            else:
                time.sleep(_NAP_SECONDS)
        _under_way.discard(self)
        then, self._then = self._then, None
        if then is not None:
            then()


class Channel:
    """A communicator. Every rank makes the same calls on it in the same order, from one thread."""

    def __init__(self, mpi: Any, comm: Any, timeout: float, use_nccl: bool) -> None:
        self._mpi, self._comm, self._use_nccl = mpi, comm, use_nccl
        self.timeout = timeout
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self._nccl: Any = None

    def duplicate(self) -> Channel:
        """Another channel among the same ranks, whose calls never mix with this one's."""
        comm, request = self._comm.Idup()
        _MPIOperation([request], self.timeout, "opening a channel").wait()
        return Channel(self._mpi, comm, self.timeout, self._use_nccl)

    def close(self) -> None:
        """Give the communicator back to MPI, which has a limited number."""
        self._comm.Free()

    def announce(self, what: str) -> Pending:
        """Say what this rank is about to do. `wait` raises on all ranks unless all said the same.

        MPI itself would hang on calls that do not match, or mix up their data.
        """
        label = np.frombuffer(what.encode()[:_LABEL_BYTES].ljust(_LABEL_BYTES), np.uint8)
        labels = np.empty((self.size, _LABEL_BYTES), np.uint8)
        request = self._comm.Iallgather(label, labels)
        return _MPIOperation([request], self.timeout, what, lambda: _check_alike(labels))

    def agree(self, what: str) -> None:
        """Wait until all ranks have announced `what`."""
        self.announce(what).wait()

    def all_reduce(self, array: Array, op: str = "SUM") -> Pending:
        """Replace `array` by the "SUM", "PROD", "MIN" or "MAX" over the ranks."""
        if self._on_gpu(array):
            return self._nccl.all_reduce(array, op)
        host = upcast_array(to_host(array))
        in_place, operation = self._mpi.IN_PLACE, getattr(self._mpi, op)
        parts = [self._comm.Iallreduce(in_place, piece, operation) for piece in _pieces(host)]
        return _MPIOperation(parts, self.timeout, "a reduction", lambda: _put(array, host))

    def broadcast(self, data: Array, source: int) -> Pending:
        """Replace `data`, an array of bytes, by that of rank `source`."""
        if self._on_gpu(data):
            return self._nccl.broadcast(data, source)
        host = to_host(data)
        parts = [self._comm.Ibcast(piece, source) for piece in _pieces(host)]
        return _MPIOperation(parts, self.timeout, "a broadcast", lambda: _put(data, host))

    def all_gather(self, data: Array) -> Array:
        """A row for each rank's `data`, an array of bytes of the same length on all."""
        if self._on_gpu(data):
            rows = namespace(data).empty((self.size, len(data)), np.uint8)
            self._nccl.all_gather(data, rows).wait()
            return rows
        blocks = []
        for piece in _pieces(to_host(data), self.size):
            blocks.append(np.empty((self.size, len(piece)), np.uint8))
            _MPIOperation(
                [self._comm.Iallgather(piece, blocks[-1])], self.timeout, "a gather"
            ).wait()
        return move(np.concatenate(blocks, axis=1) if blocks[1:] else blocks[0], device_of(data))

    def gather_values(self, value: object, to: int | None = None) -> list[Any]:
        """Each rank's value, of the kinds that `nove.save` takes; for rank `to` alone if given."""
        file = io.BytesIO()
        save(value, file)
        data = np.frombuffer(file.getbuffer(), np.uint8)
        lengths = self.all_gather(np.array([len(data)], np.int64).view(np.uint8))
        sizes, step = lengths.view(np.int64).ravel(), _MESSAGE_BYTES // self.size
        receives = to in (None, self.rank)
        files = [io.BytesIO() for _ in range(self.size if receives else 0)]
        for start in range(0, sizes.max(), step):
            piece, counts = data[start : start + step], np.clip(sizes - start, 0, step).tolist()
            joined = np.empty(sum(counts) if receives else 0, np.uint8)
            if to is None:
                request = self._comm.Iallgatherv(piece, (joined, counts))
            else:
                request = self._comm.Igatherv(piece, (joined, counts) if receives else None, to)
            _MPIOperation([request], self.timeout, "a gather").wait()
            for theirs, part in zip(files, np.split(joined, np.cumsum(counts[:-1])), strict=False):
                theirs.write(part.data)
        return [load(io.BytesIO(theirs.getvalue())) for theirs in files]

    def _on_gpu(self, array: Array) -> bool:
        """Whether NCCL is to carry `array`. It is started by the first that it carries."""
        if not self._use_nccl or device_of(array).type != "cuda":
            return False
        if self._nccl is None:
            nccl = import_module("nove_cuda.nccl")
            self._nccl = nccl.Communicator(
                namespace(array), self.rank, self.size, self.gather_values
            )
        return True


def _pieces(array: Array, senders: int = 1) -> list[Array]:
    """Views of a flat array, so short that one from each sender fits in a message."""
    step = _MESSAGE_BYTES // senders // array.itemsize
    return [array[start : start + step] for start in range(0, len(array) or 1, step)]


def _put(array: Array, host: Array) -> None:
    if host is not array:
        array[...] = move(host.astype(array.dtype, copy=False), device_of(array))


def _check_alike(labels: Array) -> None:
    if (labels == labels[0]).all():
        return
    ranks: dict[str, list[int]] = {}
    for rank, label in enumerate(labels):
        ranks.setdefault(label.tobytes().decode(errors="replace").rstrip(), []).append(rank)
    lines = "".join(f"  {name_ranks(found)}: {what}\n" for what, found in ranks.items())
    raise DistributedError(
        f"The ranks are out of step.\n{lines}Every rank must make the same collective calls in "
        "the same order, and train on the same number of batches."
    )


def name_ranks(ranks: list[int]) -> str:
    """Such as "rank 1" or "ranks 0, 2, 3", cut short if there are many."""
    listed = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" if ranks[8:] else "")
    return f"ranks {listed}" if ranks[1:] else f"rank {listed}"
