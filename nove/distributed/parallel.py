"""`DistributedDataParallel`: one model, trained by all ranks on different batches."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from textwrap import indent
from typing import Any, Self, cast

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


class DistributedDataParallel(Module):
    """Wraps `module` so that `backward` leaves each gradient's mean over the ranks in `grad`.

    All ranks start from rank 0's state, and get its buffers after each backward pass unless
    `broadcast_buffers` is False. Models that differ raise `MismatchError`. In training mode, each
    rank's forward pass draws from a random stream of its own. Inputs are moved to the device in
    `device_ids`. The wrapper shares the module's store, so saved names get no "module.".

    Unused parameters always work, so `find_unused_parameters`, `static_graph` and
    `gradient_as_bucket_view` change nothing.
    """

    module: Module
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
        self._wrap(module, where, megabytes * 2**20, broadcast_buffers)
        if world := current(process_group):
            self._replica.synchronize(world)

    def _wrap(self, module: Module, where: device | None, *options: Any) -> Self:
        object.__setattr__(self, "store", module.store)
        vars(self).update(module=module, _device=where, _replica=Replica(module.store, *options))
        return self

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

    # All else is the module's: the wrapper has no members or mode of its own.

    @property
    def training(self) -> bool:  # type: ignore[override]
        """Whether the module is in training mode."""
        return self.module.training

    def train(self, mode: bool = True) -> Self:
        """Set the module's mode."""
        self.module.train(mode)
        return self

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every submodule of the module, and then on the module."""
        self.module.apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The module's state, with no prefix of the wrapper's."""
        return self.module.state_dict(*args, **kwargs)

    @property
    def _modules(self) -> MutableMapping[str, Module]:
        return self.module._modules

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Module]]:
        """The module and all below it, under the names that they have without the wrapper."""
        return self.module.named_modules(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if "module" not in vars(self):
            raise AttributeError(name)
        return getattr(self.module, name)

    def __getitem__(self, key: Any) -> Any:
        return cast("Any", self.module)[key]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "module":
            raise AttributeError("The wrapped module cannot be replaced; make a new wrapper.")
        setattr(self.module, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        options = self._device, self._replica.bucket_bytes, self._replica.shares_buffers
        return rewrap, (type(self), self.module, *options)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return rewrap(*copy.deepcopy(self.__reduce__()[1], memo))

    def __copy__(self) -> Self:
        return rewrap(*self.__reduce__()[1])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n{indent(f'(module): {self.module!r}', '  ')}\n)"


def rank_stream(model: Module) -> AbstractContextManager[object]:
    """A block that draws from a stream of this rank's own, if `model` is wrapped and training."""
    world = joined()
    if world is None or not (isinstance(model, DistributedDataParallel) and model.training):
        return nullcontext()
    # The loop's own stream moves alike on all ranks, so it suits any number after a restore.
    return using_stream(Stream(derive_seed(current_stream().key(), world.rank)))


def rewrap(kind: type[DistributedDataParallel], *parts: Any) -> Any:
    """A copied wrapper, which contacts the other ranks only if it is trained. Pickles name this."""
    return kind.__new__(kind)._wrap(*parts)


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
