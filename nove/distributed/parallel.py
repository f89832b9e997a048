"""`DistributedDataParallel`: one model, trained by all ranks on different batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from nove.autograd.modes import is_grad_enabled
from nove.autograd.tensor import map_tensors
from nove.backend.devices import DeviceLike, as_device, device
from nove.backend.random import Stream, current_stream, using_stream
from nove.data.seeds import derive_seed
from nove.distributed.replica import Replica
from nove.distributed.world import current, joined
from nove.errors import ArgumentError, DeviceError, DTypeError
from nove.nn.module import Module
from nove.nn.modules.lazy import check_initialized
from nove.nn.wrapper import Wrapper, hold


class DistributedDataParallel(Wrapper):
    """Wraps `module` so that `backward` leaves each gradient's mean over the ranks in `grad`.

    All ranks start from rank 0's state, and get its buffers after each backward pass unless
    `broadcast_buffers` is False. Models that differ raise `MismatchError`. In training mode, each
    rank's forward pass draws from a random stream of its own. Inputs are moved to the device in
    `device_ids`. The wrapper shares the module's store, so saved names get no "module.".

    Unused parameters always work, so `find_unused_parameters`, `static_graph` and
    `gradient_as_bucket_view` change nothing.
    """

    _replica: Replica
    _device: device | None

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[int | DeviceLike] | None = None,
        output_device: int | DeviceLike = None,
        *,
        broadcast_buffers: bool = True,
        process_group: None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        if not isinstance(module, Module):
            raise DTypeError(
                f"DistributedDataParallel wraps a Module, not {type(module).__name__}."
            )
        check_initialized(module, "DistributedDataParallel")  # or each rank would draw its own
        megabytes = 25 if bucket_cap_mb is None else bucket_cap_mb
        if not megabytes > 0:
            raise ArgumentError(f"bucket_cap_mb must be positive, not {bucket_cap_mb}.")
        where = _one_device(module, device_ids or (), output_device)
        self.__setstate__((module, where, megabytes * 2**20, broadcast_buffers))
        if world := current(process_group):
            self._replica.synchronize(world)

    def __setstate__(self, state: Any) -> None:
        """A copy contacts the other ranks only if it is trained."""
        module, where, *options = state
        hold(self, module, _device=where, _replica=Replica(module.store, *options))

    def __getstate__(self) -> Any:
        return self.module, self._device, self._replica.bucket_bytes, self._replica.shares_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The module's output."""
        if self._device is not None:
            args, kwargs = map_tensors(lambda x: x.to(self._device), (args, kwargs))
        world = joined()
        if world is not None and is_grad_enabled() and self._replica.watch():
            self._replica.synchronize(world)
        with rank_stream(self):
            return self.module(*args, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """A block whose backward passes only add to this rank's gradients.

        The first pass after it averages all that has accumulated.
        """
        before, self._replica.syncs = self._replica.syncs, False
        try:
            yield
        finally:
            self._replica.syncs = before


def rank_stream(model: Module) -> AbstractContextManager[object]:
    """A block that draws from a stream of this rank's own, if `model` is wrapped and training."""
    world = joined()
    if world is None or not (isinstance(model, DistributedDataParallel) and model.training):
        return nullcontext()
    # The loop's own stream moves alike on all ranks, so it suits any number after a restore.
    return using_stream(Stream(derive_seed(current_stream().key(), world.rank)))


def _one_device(
    module: Module, device_ids: Sequence[int | DeviceLike], output: int | DeviceLike
) -> device | None:
    named = [*device_ids] if output is None else [*device_ids, output]
    found = {as_device(f"cuda:{x}" if isinstance(x, int) else x) for x in named}
    if not found:
        return None
    found |= {param.device for param in module.parameters()}
    if len(found) > 1:
        raise DeviceError(
            "device_ids, output_device and the module's parameters must name one device, not "
            f"{', '.join(sorted(map(str, found)))}. Run one rank for each GPU."
        )
    return found.pop()
