"""Resilient backpropagation."""

from nove.backend.arguments import is_real, scalar
from nove.errors import ArgumentError
from nove.ops import optim as updates
from nove.optim.batched import BatchedOptimizer, ParamBatch
from nove.optim.optimizer import Group, Params


class Rprop(BatchedOptimizer):
    """Moves each element against its gradient's sign, by a step of its own that starts at `lr`.

    The step is multiplied by `etas[0]` when the sign changes and otherwise by `etas[1]`, and stays
    within `step_sizes`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "etas": tuple(etas),
            "step_sizes": tuple(step_sizes),
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        for name in "etas", "step_sizes":
            if len(pair := group[name]) != 2 or not all(is_real(scalar(x), 0) for x in pair):
                raise ArgumentError(f"{name} must be two numbers of at least 0, not {pair}.")
        if not 0 < (etas := group["etas"])[0] < 1 < etas[1]:
            raise ArgumentError(f"etas must be a factor in (0, 1) and one above 1, not {etas}.")

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return "prev", "step_size"

    def _update(self, batch: ParamBatch) -> None:
        for size in batch.buffers["step_size"] if batch.fresh else ():
            size.fill_(float(batch.group["lr"]))
        options = batch.options("etas", "step_sizes")
        updates.rprop(batch.params, batch.grads, *batch.buffers.values(), *options)
