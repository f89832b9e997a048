"""Muon: momentum, made orthogonal by Newton-Schulz iterations."""

from math import sqrt

from nove.autograd.autocast import casting
from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, shape_of
from nove.autograd.views import overwrite
from nove.backend.arguments import is_real, scalar, whole_number
from nove.errors import ArgumentError, ShapeError
from nove.ops.conversion import upcast
from nove.optim.batched import BatchedOptimizer, ParamBatch
from nove.optim.optimizer import Group, Params


class Muon(BatchedOptimizer):
    """Steps along the nearly orthogonal matrix closest to the momentum. For matrices only.

    The rate is scaled by `sqrt(max(1, rows / columns))`, or with `adjust_lr_fn="match_rms_adamw"`
    by `0.2 * sqrt(max(rows, columns))`. Weight decay is decoupled, as in AdamW.
    """

    _counts_steps = _is_elementwise = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if group["adjust_lr_fn"] not in (None, "original", "match_rms_adamw"):
            raise ArgumentError(
                'adjust_lr_fn must be "original" or "match_rms_adamw", '
                f"not {group['adjust_lr_fn']!r}."
            )
        whole_number("ns_steps", scalar(group["ns_steps"]), 0, 99)
        coefficients = group["ns_coefficients"]
        if len(coefficients) != 3 or not all(is_real(scalar(each)) for each in coefficients):
            raise ArgumentError(f"ns_coefficients must be three numbers, not {coefficients}.")
        for param in group["params"]:
            if param.ndim != 2:
                raise ShapeError(
                    f"Muon takes only matrices, not a parameter of shape {shape_of(param)}. "
                    "Give the other parameters to AdamW."
                )

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",)

    @no_grad()
    @casting({})
    def _update(self, batch: ParamBatch) -> None:
        group, velocities = batch.group, batch.buffers["momentum_buffer"]
        lr, decay, momentum = batch.options("lr", "weight_decay", "momentum")
        for param, given, velocity in zip(batch.params, batch.grads, velocities, strict=True):
            grad, (rows, columns) = upcast(given), param.shape
            velocity += (1 - momentum) * (grad - velocity)
            ahead = velocity - (1 - momentum) * (velocity - grad) if group["nesterov"] else velocity
            change = _orthogonal(ahead.T, group).T if rows > columns else _orthogonal(ahead, group)
            if group["adjust_lr_fn"] == "match_rms_adamw":
                rate = lr * 0.2 * sqrt(max(rows, columns))
            else:
                rate = lr * sqrt(max(1, rows / max(columns, 1)))
            overwrite(param, upcast(param) * (1 - lr * decay) - rate * change.to(velocity.dtype))


def _rounded(x: Tensor) -> Tensor:
    return x.float().bfloat16().float()


def _orthogonal(matrix: Tensor, group: Group) -> Tensor:
    """A wide matrix with its singular values brought near 1, rounded to bfloat16 as in PyTorch."""
    a, b, c = map(float, group["ns_coefficients"])
    x = _rounded(matrix)
    x = _rounded(x / _rounded(((x * x).sum() ** 0.5).clip(float(group["eps"]), None)))
    for _ in range(group["ns_steps"]):
        gram = _rounded(x @ x.T)
        polynomial = _rounded(b * gram + c * (gram @ gram))
        x = _rounded(a * x + polynomial @ x)
    return x
