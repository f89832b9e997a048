"""Adafactor: adaptive rates, with state for each row and column and not for each element."""

from nove.autograd.tensor import Tensor, dtype_of
from nove.backend.arguments import is_real, scalar
from nove.backend.dtypes import BY_NUMPY, compute_type, finfo
from nove.errors import ArgumentError, ShapeError
from nove.ops import optim as updates
from nove.optim.batched import BatchedOptimizer, ParamBatch
from nove.optim.optimizer import Group, Params, State


class Adafactor(BatchedOptimizer):
    """Divides the gradient by a root mean square that is the product of a row's and a column's.

    A step's root mean square is at most `d * min(lr, 1 / sqrt(step))` times the parameter's own, or
    times `eps[1]` if that is more. `eps[0]` bounds the divisor, and is the dtype's epsilon if None.
    """

    _is_elementwise = False
    _tuples = ("eps",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        eps = [*group["eps"]] if hasattr(group["eps"], "__len__") else []
        if len(eps) != 2 or not all(is_real(scalar(x), 0) for x in eps[eps[0] is None :]):
            raise ArgumentError(
                f"eps must be two numbers of at least 0, or None and one, not {group['eps']}."
            )

    def _buffers(self, group: Group) -> tuple[str, ...]:
        return ()

    def _statistics(self, param: Tensor, group: Group) -> State:
        dtype = BY_NUMPY[compute_type(dtype_of(param))]
        return {name: param.new_zeros(shape, dtype=dtype) for name, shape in _shapes(param).items()}

    def _batches(self, group: Group) -> list[ParamBatch]:
        batches = super()._batches(group)
        for param in (param for batch in batches for param in batch.params):
            state, dtype = self.state[param], BY_NUMPY[compute_type(dtype_of(param))]
            for name, shape in _shapes(param).items():
                if name not in state or state[name].shape != shape:
                    raise ShapeError(
                        f"A parameter of shape {tuple(param.shape)} has no {name} of shape "
                        f"{shape}. After resizing a parameter, make a new optimizer."
                    )
                state[name] = state[name].to(param.device, dtype)
        return batches

    def _update(self, batch: ParamBatch) -> None:
        eps1, eps2 = batch.group["eps"]
        eps1 = finfo(batch.params[0].dtype).eps if eps1 is None else eps1
        options = *batch.options("lr", "beta2_decay", "d", "weight_decay"), float(eps1), float(eps2)
        for param, grad in zip(batch.params, batch.grads, strict=True):
            rows, *columns = (self.state[param][name] for name in _shapes(param))
            updates.adafactor([param], [grad], [rows], columns or None, batch.step, *options)


def _shapes(param: Tensor) -> dict[str, tuple[int, ...]]:
    if param.ndim < 2:
        return {"variance": tuple(param.shape)}
    *stack, rows, columns = param.shape
    return {"row_var": (*stack, rows, 1), "col_var": (*stack, 1, columns)}
