"""Autocast's half-precision copies on a GPU, where each kernel that is started costs the host time.

Weights are used in the same order at each step. So the first that a forward pass needs is copied
in one launch with those that followed it last time, and each of them is handed out once.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

from nove.autograd.graph import OpNode, edge_to, record
from nove.autograd.modes import mode
from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Storage, Tensor, wrap
from nove.backend import dtypes
from nove.backend.dtypes import FLOAT32, Array, NumpyDType
from nove.backend.table import cast
from nove.kernels.elementwise import cast_all

MOST_BYTES = 1 << 28
"""Of the copies that wait for their turn."""


class _HalfCopy(OpNode):
    __slots__ = ()


def _stamp(storage: Storage, dtype: NumpyDType) -> tuple[object, ...]:
    return storage, storage.version, storage.writes[0] if storage.writes else 0, dtype


class _Copy:
    """It is still right if `holds`."""

    __slots__ = ("array", "source", "stamp")

    def __init__(self, array: Array, x: Tensor) -> None:
        self.array, self.source = array, weakref.ref(x._array)
        self.stamp = _stamp(x._storage, array.dtype)

    def holds(self, x: Tensor, dtype: NumpyDType) -> bool:
        return self.stamp == _stamp(x._storage, dtype) and self.source() is x._array


class _Copies(threading.local):
    def __init__(self) -> None:
        self.blocks: list[bool] = []  # for each open `autocast`, whether it allows a cache
        self.forget()

    def forget(self) -> None:
        self.waiting: dict[Storage, _Copy] = {}
        self.weight: Storage | None = None  # the last that was asked for
        self.activation: tuple[_Copy, weakref.ref[Tensor], Storage] | None = None


_copies = _Copies()


def begin_block(caches: bool) -> None:
    """Take note that this thread enters `autocast`."""
    _copies.blocks.append(caches)


def end_block() -> None:
    """No copy outlives the outermost block, as the weights will change."""
    if len(blocks := _copies.blocks) == 1:
        _copies.forget()
    del blocks[-1:]  # a generator may leave a block in another thread


def _followers(first: Tensor) -> list[Tensor]:
    """The weight, and those that came after it last time and have no copy yet."""
    waiting, found = _copies.waiting, {first._storage: first}
    room, storage = MOST_BYTES - sum(x.array.nbytes for x in waiting.values()), first._storage
    while storage.cast_before and (weight := storage.cast_before()) is not None:
        array, storage = weight._array, weight._storage
        room -= array.nbytes // 2
        is_alike = type(array) is type(first._array) and array.dtype == FLOAT32
        if room < 0 or not is_alike or storage in found or storage in waiting:
            break
        found[storage] = weight
    return [*found.values()]


def _of_weight(x: Tensor, dtype: NumpyDType) -> Tensor:
    copies, storage = _copies, x._storage
    if copies.weight is not None:
        copies.weight.cast_before = weakref.ref(x)
    copies.weight, waiting = storage, copies.waiting
    if (copy := waiting.pop(storage, None)) is not None:
        return wrap(copy.array if copy.holds(x, dtype) else cast(x._array, dtype))
    weights = _followers(x)
    own, *others = cast_all([weight._array for weight in weights], dtype)
    for array, weight in zip(others, weights[1:], strict=True):
        waiting[weight._storage] = _Copy(array, weight)
    return wrap(own)


def _of_activation(x: Tensor, dtype: NumpyDType) -> Tensor:
    """Layers that take the same input in a row, as attention's three do, share one copy."""
    if (last := _copies.activation) is not None:
        copy, given, storage = last
        # An op may have returned the copy, or a view of it, for its caller to change.
        if copy.holds(x, dtype) and given() is None and not (storage.shared or storage.version):
            half = wrap(copy.array)
            half._storage = storage
            _copies.activation = copy, weakref.ref(half), storage
            return half
    half = wrap(cast(x._array, dtype))
    _copies.activation = _Copy(half._array, x), weakref.ref(half), half._storage
    return half


def _unchanged(grads: Any, *_: Any) -> Any:
    return grads


def half_copy(x: Tensor, dtype: dtypes.dtype) -> Tensor:
    """`x.to(dtype)`, for a float32 tensor on a GPU."""
    blocks = _copies.blocks
    # A trace must see each cast, and a recomputation needs only a few of the weights.
    if mode.tracer is None and mode.undo is None and blocks and blocks[-1]:
        half = (_of_weight if isinstance(x, Parameter) else _of_activation)(x, dtype.numpy_dtype)
    else:
        half = x.to(dtype)
    if mode.grad and (edge := edge_to(x)):
        record("cast", [edge], _unchanged, [half], [], _HalfCopy)
    return half


def bypass_copies(result: Any) -> None:
    """Send an op's gradients past the copies that it took.

    So one that a kernel gives in float32 is not rounded only to be widened again.
    """
    if isinstance(result, Tensor) and type(node := result._node) is OpNode:
        node.edges = [x[0].edges[0] if type(x[0]) is _HalfCopy else x for x in node.edges]
