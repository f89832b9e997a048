"""Optimizers that divide the gradient by its size so far: Adagrad, RMSprop and Adadelta."""

from nove.ops import optim as updates
from nove.optim.batched import BatchedOptimizer, ParamBatch
from nove.optim.optimizer import Group, Params


class Adagrad(BatchedOptimizer):
    """`param -= lr * grad / (sqrt(sum) + eps)`, where `sum` adds up the squared gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return ("sum",)

    def _update(self, batch: ParamBatch) -> None:
        sums, start = batch.buffers["sum"], float(batch.group["initial_accumulator_value"])
        for total in sums if batch.fresh else ():
            total.fill_(start)
        options = batch.options("lr", "lr_decay", "eps", "weight_decay")
        updates.adagrad(batch.params, batch.grads, sums, batch.step, *options)


class RMSprop(BatchedOptimizer):
    """`param -= lr * grad / (sqrt(square) + eps)`, with a moving average of the squared gradient.

    `centered` takes the squared average of the gradient away from `square`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _buffers(self, group: Group) -> tuple[str, ...]:
        velocity = ("momentum_buffer",) if group["momentum"] else ()
        return ("square_avg", *velocity) + (("grad_avg",) if group["centered"] else ())

    def _update(self, batch: ParamBatch) -> None:
        state = map(batch.buffers.get, ("square_avg", "grad_avg", "momentum_buffer"))
        options = batch.options("lr", "alpha", "eps", "momentum", "weight_decay")
        updates.rmsprop(batch.params, batch.grads, *state, *options)


class Adadelta(BatchedOptimizer):
    """Scales the gradient by the root mean square of recent changes over that of gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return "square_avg", "acc_delta"

    def _update(self, batch: ParamBatch) -> None:
        options = batch.options("lr", "rho", "eps", "weight_decay")
        updates.adadelta(batch.params, batch.grads, *batch.buffers.values(), *options)
