"""Averaging gradients over the ranks, a bucket at a time, while the backward pass goes on."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from nove.autograd.tensor import Tensor, array_of, array_to_write, set_grad, wrap
from nove.backend.devices import namespace
from nove.backend.dtypes import compute_type
from nove.backend.lock import updating
from nove.distributed.channel import Pending
from nove.distributed.flat import broadcast_all, describe, fingerprint, groups_by_size, pieces
from nove.distributed.world import World
from nove.errors import DistributedError

_FIRST_BUCKET_BYTES = 1 << 20  # small, so that sending starts early
_serials = itertools.count()  # ranks make reducers together, so this tells identical models apart


class _Bucket:
    """Parameters whose gradients are summed as one array, in float32 if they are half precision."""

    def __init__(self, params: list[Tensor]) -> None:
        first = array_of(params[0])
        size = sum(array_of(param).size for param in params)
        self.params = params
        self.flat = namespace(first).empty(size, compute_type(first.dtype))
        self.pieces = pieces(self.flat, params)

    def fill(self) -> None:
        for param, piece in zip(self.params, self.pieces, strict=True):
            piece[...] = 0 if param.grad is None else array_of(param.grad)

    def drain(self, ranks: int, used: set[Tensor]) -> None:
        self.flat /= ranks
        for param, piece in zip(self.params, self.pieces, strict=True):
            if param not in used:
                continue
            if (grad := param.grad) is None:
                set_grad(param, grad := wrap(namespace(piece).empty_like(array_of(param))))
            array_to_write(grad)[...] = piece


class Reducer:
    """The buckets in which the gradients of `params` are averaged.

    The buckets follow from the parameters' order alone. Were they tuned to the passes seen so far,
    a resumed run would add in another order and end with other bits.
    """

    def __init__(
        self,
        world: World,
        params: Sequence[Tensor],
        bucket_bytes: float,
        buffers: Callable[[], list[Tensor]],
    ) -> None:
        self.world, self.buffers = world, buffers
        groups = groups_by_size(
            reversed(params), bucket_bytes, min(bucket_bytes, _FIRST_BUCKET_BYTES)
        )
        self.buckets = [_Bucket(group) for group in groups]
        self.params = list(params)
        self.bucket_of = {p: n for n, bucket in enumerate(self.buckets) for p in bucket.params}
        self.checksum = fingerprint([str(next(_serials)), *map(describe, params)])
        self.sent: list[Pending] = []


class Exchange:
    """One reducer's part in one backward pass. Buckets are sent in the same order on all ranks."""

    def __init__(self, reducer: Reducer, overlaps: bool) -> None:
        self._reducer, self._world = reducer, reducer.world
        self._awaited = [set(bucket.params) for bucket in reducer.buckets]
        self._buffers = reducer.buffers()
        self._announced = self._announce() if overlaps else None
        self._agreed = False

    def _announce(self) -> Pending:
        reducer = self._reducer
        checksum = fingerprint([reducer.checksum, *map(describe, self._buffers)])
        what = f"the backward pass of a model ({len(reducer.params)} trained, checksum {checksum})"
        if reducer.sent:
            what += f", after one that failed at bucket {len(reducer.sent)}"
        return self._world.calls.announce(what)

    def _agree(self) -> None:
        (self._announced or self._announce()).wait()
        for pending in self._reducer.sent:  # left by a pass that raised
            pending.wait()
        self._reducer.sent.clear()
        self._agreed = True

    def _send_next(self) -> None:
        sent = self._reducer.sent
        bucket = self._reducer.buckets[len(sent)]
        bucket.fill()
        sent.append(self._world.gradients.all_reduce(bucket.flat))

    def note(self, param: Tensor) -> None:
        """`param` has its gradient. Send the buckets that are complete."""
        if param not in self._reducer.bucket_of:
            return
        awaited, sent = self._awaited[self._reducer.bucket_of[param]], self._reducer.sent
        if param not in awaited:
            raise DistributedError(
                "A parameter got a gradient twice in one backward pass, from a backward call "
                "inside it. To recompute activations, use nove.utils.checkpoint."
            )
        awaited.remove(param)
        if not self._agreed:
            if self._announced is None or not self._announced.poll():
                return
            self._agree()
        while len(sent) < len(self._awaited) and not self._awaited[len(sent)]:
            self._send_next()
        # MPI moves data only while it is being called. Stop at the first that is not done.
        all(pending.poll() for pending in sent)

    def __call__(self) -> None:
        """The pass has ended: send the rest, and replace each gradient by the mean."""
        reducer, channel = self._reducer, self._world.gradients
        if not self._agreed:
            self._agree()
        while len(reducer.sent) < len(reducer.buckets):
            self._send_next()
        # A rank whose pass has raised would never send its buckets.
        self._world.calls.agree("the end of a backward pass")
        flags = np.array([param.grad is not None for param in reducer.params], np.uint8)
        channel.all_reduce(flags, "MAX").wait()
        used = {param for param, flag in zip(reducer.params, flags, strict=True) if flag}
        for bucket, pending in zip(reducer.buckets, reducer.sent, strict=True):
            pending.wait()
            bucket.drain(channel.size, used)
        reducer.sent.clear()
        if self._buffers:
            with updating(self._buffers):
                broadcast_all(channel, self._buffers, 0, skip_equal=True)
