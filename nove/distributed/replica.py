"""`Replica`: what keeps one rank's copy of a model equal to the others'."""

from __future__ import annotations

import weakref
from functools import partial

from nove.autograd.node import Endings, Leaf
from nove.autograd.tensor import Tensor, array_of, dtype_of, leaf_of, shape_of
from nove.backend.lock import updating
from nove.distributed.consistency import check_alike
from nove.distributed.flat import broadcast_all
from nove.distributed.reducer import Exchange, Reducer
from nove.distributed.world import World, joined
from nove.store.paramstore import ParamStore
from nove.store.tree import all_tensors, registries, transient_names, walk


class Replica:
    """Averages the gradients in each backward pass that reaches a parameter, while it `syncs`."""

    def __init__(self, store: ParamStore, bucket_bytes: float, shares_buffers: bool) -> None:
        self.store, self.bucket_bytes, self.shares_buffers = store, bucket_bytes, shares_buffers
        self.syncs = True
        self._reducer: Reducer | None = None
        self._layout: dict[Tensor, object] = {}  # of the parameters, when the reducer was made

    def _params(self) -> list[Tensor]:
        owned = (registries(store)[0] for _, store in walk(self.store, once=True))
        return [param for params in owned for param in params.values() if param is not None]

    def watch(self) -> bool:
        """Hook the parameters' gradients, and say whether any parameter is new."""
        params = self._params()
        for leaf in filter(None, map(leaf_of, params)):
            if not isinstance(hook := leaf.accumulated, _GradientHook):
                hook = leaf.accumulated = _GradientHook(leaf)
            hook.prefer(self)
        return self._reducer is None or not all(map(self._layout.__contains__, params))

    def _current_reducer(self, world: World) -> Reducer | None:
        """The reducer, unless parameters have been added, frozen, unfrozen, cast or moved.

        It looks again, though `watch` may just have: a forward pass can add a parameter.
        """
        reducer = self._reducer
        fits = reducer and reducer.world is world and _layout_of(self._params()) == self._layout
        return reducer if fits else None

    def synchronize(self, world: World) -> Reducer:
        """Compare the model with the other ranks', and take what is new in it from the first."""
        world.calls.agree("comparing the ranks' models for DistributedDataParallel")
        params, tensors = _layout_of(self._params()), all_tensors(self.store, transient=True)
        check_alike(world.calls, tensors)
        candidates = dict.fromkeys(tensors.values()) if self._reducer is None else params
        new = [tensor for tensor in candidates if tensor not in self._layout]
        with updating(new):
            broadcast_all(world.calls, new, 0)
        trained = [param for param in params if param.requires_grad]
        buffers = partial(_saved_buffers, self.store) if self.shares_buffers else list
        self._reducer, self._layout = Reducer(world, trained, self.bucket_bytes, buffers), params
        self.watch()
        return self._reducer

    def average(self) -> None:
        """Average the gradients as they are, as the end of a backward pass does."""
        if world := joined():
            Exchange(self._current_reducer(world) or self.synchronize(world), overlaps=False)()

    def note(self, param: Tensor, endings: Endings) -> None:
        """`param` has its gradient from the pass that will call `endings`."""
        if not self.syncs or (world := joined()) is None:
            return
        if self not in endings:
            # Only a pass's first model overlaps, so that the buckets of several never interleave.
            reducer = self._current_reducer(world)
            endings[self] = Exchange(reducer, overlaps=not endings) if reducer else self.average
        if isinstance(exchange := endings[self], Exchange):
            exchange.note(param)


class _GradientHook:
    """The replicas that hold one parameter. The last to be used averages its gradient.

    They are held weakly, so that a model whose wrappers are gone trains on its own again.
    """

    def __init__(self, leaf: Leaf) -> None:
        self._param = leaf.tensor
        self._replicas: list[weakref.ref[Replica]] = []

    def prefer(self, replica: Replica) -> None:
        if self._replicas and self._replicas[0]() is replica:
            return
        others = (each for each in self._replicas if each() not in (None, replica))
        self._replicas = [weakref.ref(replica), *others]

    def __call__(self, endings: Endings) -> None:
        replica = next(filter(None, (each() for each in self._replicas)), None)
        if replica is not None and (param := self._param()) is not None:
            replica.note(param, endings)


def _layout_of(params: list[Tensor]) -> dict[Tensor, object]:
    """What the buckets depend on."""
    return {p: (p.requires_grad, dtype_of(p), shape_of(p), type(array_of(p))) for p in params}


def _saved_buffers(store: ParamStore) -> list[Tensor]:
    return [
        buffer
        for _, part in walk(store, once=True)
        for name, buffer in part.buffers.items()
        if buffer is not None and name not in transient_names(part)
    ]
