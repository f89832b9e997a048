"""L-BFGS: a quasi-Newton method that estimates curvature from its last steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nove.autograd.modes import enable_grad, no_grad
from nove.autograd.tensor import Tensor
from nove.autograd.views import as_floats
from nove.backend.arguments import real_number, scalar, whole_number
from nove.errors import ArgumentError
from nove.ops.conversion import upcast
from nove.ops.join import cat
from nove.optim.line_search import Trial, strong_wolfe
from nove.optim.optimizer import Group, Optimizer, Params, State, misfit, parameters_of

_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """Minimises a loss that does not change from call to call, over one group of parameters.

    A `step` makes up to `max_iter` iterations and about `max_eval` calls of its closure. It ends
    sooner if no gradient exceeds `tolerance_grad`, or the loss or the parameters change by less
    than `tolerance_change`. It keeps two copies of the parameters for each of the last
    `history_size` iterations. With `line_search_fn="strong_wolfe"` it searches for each step's
    length, starting at `lr`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        real_number("max_iter", max_iter, 0)
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if self.param_groups:
            raise ArgumentError("LBFGS takes one parameter group, since it moves all together.")
        for name in "lr", "max_iter", "max_eval":
            real_number(name, scalar(group[name]), 0)
        for name in "tolerance_grad", "tolerance_change":  # a negative one never ends a step
            real_number(name, scalar(group[name]))
        whole_number("history_size", scalar(group["history_size"]), 1)
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ArgumentError(f'line_search_fn must be "strong_wolfe" or None, not {search!r}.')

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Iterate, and return the first loss. `closure` computes the gradients, and returns it.

        If the closure raises, the parameters are those of the last whole iteration.
        """
        if closure is None:
            raise ArgumentError(
                "LBFGS.step needs a closure that clears the gradients, computes the loss, calls "
                "backward and returns the loss."
            )
        first = enable_grad(closure)()
        (group,), params = self.param_groups, parameters_of(self)
        state, tolerance = self.state[params[0]], group["tolerance_change"]
        state.setdefault("n_iter", 0)
        calls = state.setdefault("func_evals", 0)

        def measured(loss: Any) -> tuple[float, Tensor]:
            if loss is None:
                raise ArgumentError("The closure of LBFGS.step must return the loss.")
            state["func_evals"] += 1
            grads = [p.new_zeros(p.shape) if p.grad is None else p.grad for p in params]
            return float(loss), cat([upcast(as_floats(grad)).reshape(-1) for grad in grads])

        def tried(step: Any) -> Trial:
            try:
                _move(params, step, direction)
                loss, grad = measured(enable_grad(closure)())
            finally:
                for param, value in zip(params, origin, strict=True):
                    param.copy_(value)
            return Trial(step, loss, grad, grad.dot(direction))

        (loss, grad), iterations = measured(first), 0
        while iterations < group["max_iter"] and not grad.abs().max() <= group["tolerance_grad"]:
            iterations, before, rate = iterations + 1, loss, _rate(group)
            direction = _direction(state, grad, int(group["history_size"]))
            step = rate if state["n_iter"] else min(1.0, 1.0 / grad.abs().sum()) * rate
            state.update(d=direction, t=step, prev_flat_grad=grad, prev_loss=loss)
            state["n_iter"] += 1
            if (slope := grad.dot(direction)) > -tolerance:
                break
            if group["line_search_fn"] is not None:
                origin, start = [param.clone() for param in params], Trial(0, loss, grad, slope)
                retries = int(min(group["max_eval"] - (state["func_evals"] - calls), 2**31))
                reach = direction.abs().max()
                step, loss, grad, _ = strong_wolfe(tried, start, step, reach, retries)
            _move(params, step, direction)
            state["t"] = step
            if group["line_search_fn"] is None and iterations < group["max_iter"]:
                loss, grad = measured(enable_grad(closure)())
            if (
                state["func_evals"] - calls >= group["max_eval"]
                or (direction * step).abs().max() <= tolerance
                or abs(loss - before) < tolerance
            ):
                break
        return first

    def _restored(self, saved: State, param: Tensor, group: Group, label: str) -> State:
        state = super()._restored(saved, param, group, label)
        if state and param is not group["params"][0]:
            raise misfit(self, f"it has state for {label}, which is not the first")
        if state.get("n_iter"):
            names = "d", "t", "old_dirs", "old_stps", "ro", "H_diag", "prev_flat_grad"
            if missing := [name for name in names if name not in state]:
                raise misfit(self, f"it lacks {', '.join(missing)}")
            size = sum(as_floats(each).numel() for each in group["params"])
            for vector in (
                state["d"],
                state["prev_flat_grad"],
                *state["old_dirs"],
                *state["old_stps"],
            ):
                if vector.shape != (size,):
                    raise misfit(self, f"it is for {vector.numel()} elements, not {size}")
        return state


def _rate(group: Group) -> Any:
    """The state holds it, so it must not be a tensor that a schedule writes to."""
    rate = group["lr"]
    return rate.reshape(()).clone() if isinstance(rate, Tensor) else scalar(rate)


def _move(params: list[Tensor], step: Any, direction: Tensor) -> None:
    params = [as_floats(param) for param in params]
    for param, part in zip(params, direction.split([p.numel() for p in params]), strict=True):
        param.add_(part.view(param.shape), alpha=float(step))


def _direction(state: State, grad: Tensor, most: int) -> Tensor:
    """Add the last step to the history, and multiply `-grad` by the inverse Hessian's estimate."""
    if not state["n_iter"]:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := change.dot(move)) > _LEAST_CURVATURE:
        newest = {"old_dirs": change, "old_stps": move, "ro": 1.0 / curvature}
        state.update({name: [*state[name], newest[name]][-most:] for name in newest})
        state["H_diag"] = curvature / change.dot(change)
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, weights = -grad, []
    for change, move, inverse in reversed(history):
        weights.append(move.dot(direction) * inverse)
        direction.sub_(change, alpha=weights[-1].item())
    weights.reverse()
    direction = direction * state["H_diag"]
    for (change, move, inverse), weight in zip(history, weights, strict=True):
        direction.add_(move, alpha=(weight - change.dot(direction) * inverse).item())
    state["al"] = weights + [None] * (most - len(weights))
    return direction
