"""Tensors as flat bytes, so that many of any dtype and layout travel in one message."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nove.autograd.tensor import Tensor, array_of, array_to_write, dtype_of, shape_of
from nove.backend.devices import namespace, to_host
from nove.backend.dtypes import Array
from nove.distributed.channel import Channel

_MESSAGE_BYTES = 32 << 20


def flat_copy(array: Array) -> Array:
    """The values in row-major order, in new memory."""
    return array.copy(order="C").reshape(-1)


def from_bytes(data: Array, like: Array) -> Array:
    """`data` seen with the dtype and shape of `like`."""
    return data.view(like.dtype).reshape(like.shape)


def describe(tensor: Tensor) -> str:
    """What must be alike on all ranks for a tensor to be exchanged."""
    return f"{dtype_of(tensor)} {shape_of(tensor)} on {tensor.device.type}"


def fingerprint(descriptions: Iterable[str]) -> str:
    """A short checksum that tells one list of descriptions from another."""
    return f"{zlib.crc32(';'.join(descriptions).encode()):08x}"


def groups_by_size(tensors: Iterable[Tensor], limit: float, first: float) -> Iterator[list[Tensor]]:
    """Groups of one dtype and device, each closed at `limit` bytes, or the `first` at that."""
    growing: dict[object, list[Tensor]] = {}
    sizes: dict[object, int] = {}
    for tensor in tensors:
        kind = tensor.dtype, tensor.device
        growing.setdefault(kind, []).append(tensor)
        sizes[kind] = sizes.get(kind, 0) + array_of(tensor).nbytes
        if sizes[kind] >= first:
            yield growing.pop(kind)
            sizes[kind], first = 0, limit
    yield from growing.values()


def pieces(flat: Array, tensors: Sequence[Tensor]) -> list[Array]:
    """Consecutive views of `flat`, shaped like each of `tensors`."""
    views, start = [], 0
    for tensor in tensors:
        views.append(flat[start : start + array_of(tensor).size].reshape(shape_of(tensor)))
        start += array_of(tensor).size
    return views


def broadcast_all(
    channel: Channel, tensors: Iterable[Tensor], source: int, skip_equal: bool = False
) -> None:
    """Give `tensors` the values that they have on rank `source`.

    With `skip_equal`, one that has them already is not written, so a graph that saved it is valid.
    """
    for group in groups_by_size(tensors, _MESSAGE_BYTES, _MESSAGE_BYTES):
        first = array_of(group[0])
        flat = namespace(first).empty(sum(array_of(tensor).size for tensor in group), first.dtype)
        pairs = list(zip(group, pieces(flat, group), strict=True))
        if channel.rank == source or skip_equal:
            for tensor, piece in pairs:
                piece[...] = array_of(tensor)
        bits = flat.view(f"u{flat.itemsize}")
        before = bits.copy() if skip_equal and channel.rank != source else None
        channel.broadcast(flat.view(np.uint8), source).wait()
        if before is not None:
            differing = pieces(to_host(bits != before), group)
            pairs = [pair for pair, differs in zip(pairs, differing, strict=True) if differs.any()]
        if channel.rank != source:
            for tensor, piece in pairs:
                array_to_write(tensor)[...] = piece
