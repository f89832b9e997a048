"""Optimizers that divide the gradient by its size so far: Adagrad, RMSprop and Adadelta."""

import numpy as np

from nove.backend.dtypes import widen
from nove.optim.batched import Batch, BatchedOptimizer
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

    @np.errstate(all="ignore")
    def _update(self, batch: Batch) -> None:
        lr, decay, eps, start = batch.options("lr", "lr_decay", "eps", "initial_accumulator_value")
        rate = lr / (1 + (batch.step - 1) * decay)
        for param, grad, buffers in batch.each():
            total = buffers["sum"]
            if batch.fresh:
                total += start
            total += grad * grad
            param[...] = widen(param) - rate * grad / (total**0.5 + eps)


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

    @np.errstate(all="ignore")
    def _update(self, batch: Batch) -> None:
        lr, alpha, eps, momentum = batch.options("lr", "alpha", "eps", "momentum")
        for param, grad, buffers in batch.each():
            square = buffers["square_avg"]
            square *= alpha
            square += (1 - alpha) * grad * grad
            if (mean := buffers.get("grad_avg")) is not None:
                mean += (1 - alpha) * (grad - mean)
                square = square - mean * mean
            change = grad / (square**0.5 + eps)
            if (velocity := buffers.get("momentum_buffer")) is not None:
                velocity *= momentum
                velocity += change
                change = velocity
            param[...] = widen(param) - lr * change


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

    @np.errstate(all="ignore")
    def _update(self, batch: Batch) -> None:
        lr, rho, eps = batch.options("lr", "rho", "eps")
        for param, grad, buffers in batch.each():
            square, moved = buffers["square_avg"], buffers["acc_delta"]
            square *= rho
            square += (1 - rho) * grad * grad
            change = (moved + eps) ** 0.5 / (square + eps) ** 0.5 * grad
            moved *= rho
            moved += (1 - rho) * change * change
            param[...] = widen(param) - lr * change
