"""`ZeroRedundancyOptimizer`: each rank keeps the optimizer's state for a share of the model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nove.autograd.modes import enable_grad
from nove.autograd.tensor import Tensor, set_grad
from nove.distributed.collectives import checked_rank
from nove.distributed.flat import broadcast_all, describe, fingerprint
from nove.distributed.world import current, get_rank, get_world_size, joined
from nove.errors import ArgumentError, DistributedError, DTypeError
from nove.optim.optimizer import Group, Optimizer, Params, check_fit, parameters_of

__all__ = ["ZeroRedundancyOptimizer"]


class ZeroRedundancyOptimizer(Optimizer):
    """`optimizer_class(params, **defaults)`, with each parameter's state on one rank alone.

    That rank updates the parameter and sends it to the others, so the result is the plain
    optimizer's, provided that it treats each parameter on its own and skips those with no
    gradient. A Checkpointer saves every rank's share; `state_dict` needs `consolidate_state_dict`.
    """

    def __init__(
        self,
        params: Params,
        optimizer_class: Callable[..., Optimizer],
        process_group: None = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise ArgumentError("ZeroRedundancyOptimizer does not support overlap_with_ddp=True.")
        if isinstance(optimizer_class, Optimizer):
            raise DTypeError("optimizer_class is a class, such as optim.AdamW, not an optimizer.")
        current(process_group)
        self.rank, self.world_size = get_rank(), get_world_size()
        self.optim = optimizer_class(params, **defaults)
        self._owners: dict[Tensor, int] = {}
        self._whole: dict[str, Any] | None = None
        self._assign_owners()

    def __getattr__(self, name: str) -> Any:
        if name in ("defaults", "param_groups", "state"):
            return getattr(self.optim, name)
        raise AttributeError(f"ZeroRedundancyOptimizer has no attribute {name!r}.")

    def _assign_owners(self) -> None:
        """Give new parameters an owner."""
        # Frozen parameters are shared out apart from the rest, since they may never have state.
        loads = {trained: [0] * self.world_size for trained in (False, True)}
        for param, owner in self._owners.items():
            loads[param.requires_grad][owner] += param.numel()
        for param in sorted(parameters_of(self), key=Tensor.numel, reverse=True):
            if param not in self._owners:
                load = loads[param.requires_grad]
                owner = self._owners[param] = load.index(min(load))
                load[owner] += param.numel()
        self._drop_foreign_state()

    def _drop_foreign_state(self) -> None:
        for param, owner in self._owners.items():
            if owner != self.rank:
                self.state.pop(param, None)
        self._whole = None

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters. Every rank must add the same."""
        self.optim.add_param_group(param_group)
        self._assign_owners()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update this rank's share of the parameters, and fetch the others'."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        grads = {param: param.grad for param in self._owners if param.grad is not None}
        world = joined() if self.world_size > 1 else None
        if world is not None:
            checksum = fingerprint(f"{describe(param)} {self._owners[param]}" for param in grads)
            world.calls.agree(
                f"a sharded optimizer's step ({len(grads)} gradients, checksum {checksum})"
            )
        elif self.world_size > 1:
            raise DistributedError("A sharded optimizer cannot step after destroy_process_group.")
        shares: list[list[Tensor]] = [[] for _ in range(self.world_size)]
        try:
            for param in grads:
                shares[self._owners[param]].append(param)
                if self._owners[param] != self.rank:
                    param.grad = None
            self.optim.step()
        finally:
            for param, grad in grads.items():
                set_grad(param, grad)
        self._drop_foreign_state()
        if world is not None:
            for owner, share in enumerate(shares):
                broadcast_all(world.calls, share, owner)
        return loss

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Gather all shares in the main memory of rank `to`. Every rank must call it."""
        to = checked_rank("to", to, self.world_size)
        if self.world_size == 1 or (world := joined()) is None:
            return
        world.calls.agree(f"consolidate_state_dict to rank {to}")
        shares = world.calls.gather_values(self.optim.state_dict()["state"], to)
        self._whole = {key: state for share in shares for key, state in share.items()}
        if self.rank != to:
            self._whole = None

    def state_dict(self) -> dict[str, Any]:
        """The plain optimizer's `state_dict`, on the rank that it was consolidated to."""
        if self.world_size == 1:
            return self.optim.state_dict()
        if self._whole is None:
            raise DistributedError(
                f"Rank {self.rank} has only its share of the optimizer's state. First call "
                f"consolidate_state_dict(to={self.rank}) on every rank, or use a Checkpointer."
            )
        return {**self.optim.state_dict(), "state": self._whole}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Keep this rank's share of a whole `state_dict`, saved by any number of ranks."""
        check_fit(self.optim, state_dict)
        numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
        pairs = zip(numbers, parameters_of(self), strict=True)
        foreign = {number for number, param in pairs if self._owners[param] != self.rank}
        state = {key: value for key, value in state_dict["state"].items() if key not in foreign}
        self.optim.load_state_dict({**state_dict, "state": state})
        self._assign_owners()
