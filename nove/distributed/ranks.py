"""All that the Checkpointer and the Trainer know of ranks. For one process each call is trivial."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from nove import errors
from nove.autograd.tensor import Tensor
from nove.data.loader import sharded_sampler
from nove.data.sharded_sampler import unpadded
from nove.distributed.channel import Channel
from nove.distributed.optim import ZeroRedundancyOptimizer
from nove.distributed.parallel import DistributedDataParallel
from nove.distributed.world import joined
from nove.nn.module import Module
from nove.optim.optimizer import Optimizer, parameters_of

NO_BATCH = object()
"""What `in_lockstep` gives a rank that has run out of batches before the others."""

_SHARED_ERRORS = errors.CorruptFileError, errors.MismatchError, errors.StoreError


class Ranks:
    """The ranks that this process has joined, or itself alone. `what` names a call in errors."""

    def __init__(self, channel: Channel | None = None) -> None:
        if channel is None and (world := joined()):
            channel = world.calls
        self._channel = channel
        self.rank, self.size = (channel.rank, channel.size) if channel else (0, 1)
        self.is_main = self.rank == 0

    def for_another_thread(self) -> Ranks:
        """The same ranks, for calls that run beside this thread's."""
        if self._channel is None:
            return self
        if (world := joined()) and not world.has_threads:
            raise errors.DistributedError("This MPI lacks MPI_THREAD_MULTIPLE; use wait=True.")
        return Ranks(self._channel.duplicate())

    def gather(self, what: str, value: Any) -> list[Any]:
        """Each rank's value, in order."""
        if self._channel is None:
            return [value]
        self._channel.agree(what)
        return self._channel.gather_values(value)

    @contextmanager
    def together(self, what: str) -> Iterator[None]:
        """A block that all ranks leave at once, and that raises on all if it does on one."""
        try:
            yield
        except Exception as error:
            self.gather(what, (type(error).__name__, str(error)))
            raise
        for rank, fault in enumerate(self.gather(what, None)):
            if fault is not None:
                kinds = {kind.__name__: kind for kind in _SHARED_ERRORS}
                kind = kinds.get(fault[0], errors.DistributedError)
                raise kind(f"Rank {rank} failed in {what}, with {fault[0]}: {fault[1]}")

    def on_main(self, what: str, work: Callable[..., object], *args: Any) -> None:
        """Call `work` on rank 0 alone. The others wait for it, and raise if it does."""
        with self.together(what):
            if self.is_main:
                work(*args)

    def in_lockstep(self, batches: Iterator[Any]) -> Iterator[Any]:
        """`batches`, and then `NO_BATCH` for as long as another rank has more."""
        while True:
            batch = next(batches, NO_BATCH)
            if not any(self.gather("taking a batch", batch is not NO_BATCH)):
                return
            yield batch

    def is_split(self, loader: Iterable[Any]) -> bool:
        """Whether a DistributedSampler gives each rank its share of `loader`."""
        sampler = sharded_sampler(loader)
        return self.size > 1 and sampler is not None and sampler.num_replicas > 1

    def unpadded(self, loader: Iterable[Any]) -> AbstractContextManager[None]:
        """A block in which the ranks' shares of `loader` hold no sample twice."""
        sampler = sharded_sampler(loader)
        return nullcontext() if sampler is None or self.size == 1 else unpadded(sampler)

    def parallel(self, model: Module, optimizer: Optimizer) -> Module:
        """`model`, wrapped if there are other ranks and the script has not done so."""
        if self.size == 1:
            return model
        if not set(parameters_of(optimizer)) <= set(model.parameters()):
            raise errors.ArgumentError(
                "The optimizer has parameters outside the model, whose gradients would not be "
                "averaged over the ranks. Make them a part of the model."
            )
        if isinstance(model, DistributedDataParallel):
            return model
        return DistributedDataParallel(model)

    def watch(self, model: Module) -> None:
        """Do what the wrapper's forward pass would, for a `step` that may call only its parts."""
        if self.size > 1 and isinstance(model, DistributedDataParallel):
            model._replica.watch()

    def backward(self, loss: Tensor, model: Module, sync: bool) -> None:
        """A backward pass, which averages `model`'s gradients only with `sync`."""
        if sync or self.size == 1 or not isinstance(model, DistributedDataParallel):
            loss.backward()
        else:
            with model.no_sync():
                loss.backward()

    def sync(self, model: Module) -> None:
        """Average the gradients as they are, with no backward pass."""
        if isinstance(model, DistributedDataParallel):
            model._replica.average()

    def is_sharded(self, value: object) -> bool:
        """Whether `value` is an optimizer of whose state each rank has a part."""
        return self.size > 1 and isinstance(value, ZeroRedundancyOptimizer)

    def own_state_dict(self, value: Any) -> Any:
        """`value.state_dict()`, or this rank's part of it."""
        return (value.optim if self.is_sharded(value) else value).state_dict()
