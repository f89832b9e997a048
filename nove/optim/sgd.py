"""Stochastic gradient descent."""

from nove.errors import ArgumentError
from nove.ops import optim as updates
from nove.optim.batched import BatchedOptimizer, ParamBatch
from nove.optim.optimizer import Group, Params


class SGD(BatchedOptimizer):
    """`param -= lr * velocity`, where `velocity = momentum * velocity + (1 - dampening) * grad`."""

    _counts_steps = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if self.defaults["nesterov"] and (not self.defaults["momentum"] or group["dampening"]):
            raise ArgumentError("Nesterov's method needs a momentum above 0, and no dampening.")

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _update(self, batch: ParamBatch) -> None:
        group = batch.group
        lr, momentum, dampening, decay = batch.options(
            "lr", "momentum", "dampening", "weight_decay"
        )
        updates.sgd(
            batch.params,
            batch.grads,
            batch.buffers.get("momentum_buffer"),
            lr,
            momentum,
            0.0 if batch.fresh else dampening,  # the first velocity is the gradient
            decay,
            bool(group["nesterov"]),
        )
