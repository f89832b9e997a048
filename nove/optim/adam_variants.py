"""Adam's relatives: Adamax, NAdam and RAdam."""

from nove.autograd.tensor import Tensor
from nove.backend.dtypes import float32
from nove.ops import optim as updates
from nove.ops.creation import tensor
from nove.optim.batched import BatchedOptimizer, ParamBatch
from nove.optim.optimizer import Group, Params, State


class Adamax(BatchedOptimizer):
    """Adam that divides by a decaying maximum of the gradient's size, not its root mean square."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return "exp_avg", "exp_inf"

    def _update(self, batch: ParamBatch) -> None:
        options = batch.options("lr", "betas", "eps", "weight_decay")
        updates.adamax(batch.params, batch.grads, *batch.buffers.values(), batch.step, *options)


class NAdam(BatchedOptimizer):
    """Adam with Nesterov's momentum, which rises to `betas[0]` at the pace of `momentum_decay`."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    def _statistics(self, param: Tensor, group: Group) -> State:
        return {"mu_product": tensor(1.0, dtype=float32, device="cpu")}

    def _update(self, batch: ParamBatch) -> None:
        state = *batch.buffers.values(), [each["mu_product"] for each in batch.states]
        options = batch.options("lr", "betas", "eps", "weight_decay", "momentum_decay")
        decoupled = bool(batch.group["decoupled_weight_decay"])
        updates.nadam(batch.params, batch.grads, *state, batch.step, *options, decoupled)


class RAdam(BatchedOptimizer):
    """Adam that needs no warm-up: it steps by momentum alone while its divisor is unreliable."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    def _update(self, batch: ParamBatch) -> None:
        state, options = batch.buffers.values(), batch.options("lr", "betas", "eps", "weight_decay")
        decoupled = bool(batch.group["decoupled_weight_decay"])
        updates.radam(batch.params, batch.grads, *state, batch.step, *options, decoupled)
