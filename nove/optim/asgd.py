"""Averaged stochastic gradient descent."""

from nove.autograd.tensor import Tensor
from nove.backend.dtypes import float32
from nove.ops import optim as updates
from nove.ops.creation import tensor
from nove.optim.batched import BatchedOptimizer, ParamBatch
from nove.optim.optimizer import Group, Params, State


class ASGD(BatchedOptimizer):
    """Gradient descent at the rate `lr / (1 + lambd * lr * step) ** alpha`.

    `state[param]["ax"]` is the parameter's mean since step `t0`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return ("ax",)

    def _statistics(self, param: Tensor, group: Group) -> State:
        starts = {"eta": float(group["lr"]), "mu": 1.0}
        return {name: tensor(x, dtype=float32, device="cpu") for name, x in starts.items()}

    def _update(self, batch: ParamBatch) -> None:
        numbers = ([state[name] for state in batch.states] for name in ("eta", "mu"))
        options = batch.options("lr", "lambd", "alpha", "t0", "weight_decay")
        updates.asgd(batch.params, batch.grads, batch.buffers["ax"], *numbers, batch.step, *options)
