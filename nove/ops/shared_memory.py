"""Tensors whose memory other processes see. Any other tensor crosses to a process as a copy."""

from __future__ import annotations

import mmap
import os
import weakref
from typing import Any

import numpy as np

from nove.autograd.parameter import Buffer, Parameter
from nove.autograd.tensor import Tensor, array_of, methods, wrap
from nove.backend.devices import CPU, backend_of
from nove.backend.dtypes import Array
from nove.errors import DeviceError
from nove.ops.protocols import host_values, rebuild


class _Block(mmap.mmap):
    """A mapped file with no name. `multiprocessing` sends its descriptor."""

    descriptor: int


def _map(descriptor: int) -> _Block:
    from multiprocessing.reduction import DupFd, ForkingPickler

    ForkingPickler.register(_Block, lambda block: (_receive, (DupFd(block.descriptor),)))
    for kind in Tensor, Parameter, Buffer:
        ForkingPickler.register(kind, _reduce)
    block = _Block(descriptor, 0)
    block.descriptor = descriptor
    weakref.finalize(block, os.close, descriptor)
    return block


def _receive(handle: Any) -> _Block:
    return _map(handle.detach())


def _allocate(size: int) -> _Block:
    from tempfile import TemporaryFile

    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("nove"), "r+b") if in_memory else TemporaryFile() as file:
        file.truncate(size or 1)
        return _map(os.dup(file.fileno()))


def _block_of(array: Array) -> _Block | None:
    while array is not None and not isinstance(array, _Block):
        array = getattr(array, "base", None)
    return array


def _reduce(tensor: Tensor) -> tuple[Any, ...]:
    array = array_of(tensor)
    if (block := _block_of(array)) is None:
        return tensor.__reduce__()
    address = backend_of(array).address
    offset = address(array) - address(np.frombuffer(block, np.uint8))
    view = array.shape, array.dtype, block, offset, array.strides
    return _attach, (type(tensor), view, tensor.requires_grad), vars(tensor) or None


def _attach(kind: type[Tensor], view: tuple[Any, ...], requires_grad: bool) -> Tensor:
    return rebuild(kind, np.ndarray(*view), "cpu", requires_grad)


@methods
class SharedMemoryMethods:
    """Sharing as methods."""

    def share_memory_(self: Any) -> Any:
        """Move the values to memory that processes share. Earlier views keep the old memory."""
        if self.device != CPU:
            raise DeviceError(f"Processes cannot share a tensor on {self.device}; call cpu().")
        if not self.is_shared():
            values = host_values(self)
            shared = np.ndarray(values.shape, values.dtype, _allocate(values.nbytes))
            shared[...] = values
            self.data = wrap(shared)
        return self

    def is_shared(self: Any) -> bool:
        """Whether the values are in memory that processes share."""
        return _block_of(array_of(self)) is not None
