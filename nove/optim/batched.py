"""What nove's own optimizers share: a step that hands like parameters to `_update` together."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from math import inf
from typing import Any

from nove.autograd.modes import enable_grad, mode
from nove.autograd.observers import observe_forward
from nove.autograd.primitive import Tracer
from nove.autograd.tensor import Tensor, array_of, dtype_of, form_of, shape_of
from nove.autograd.views import as_floats
from nove.backend.arguments import flag, is_real, real_number, scalar
from nove.backend.dtypes import BY_NUMPY, compute_type, float32
from nove.backend.lock import updating
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.creation import tensor
from nove.ops.optim import count_step
from nove.optim.optimizer import Group, Optimizer, State, misfit, parameters_of

_NON_NEGATIVE = "eps", "initial_accumulator_value", "lr", "lr_decay", "momentum", "weight_decay"
_RANGES = {
    **dict.fromkeys(_NON_NEGATIVE, (0, inf)),
    **dict.fromkeys(("alpha", "rho"), (0, 1)),
    **dict.fromkeys(("lambd", "momentum_decay", "t0"), (0, inf)),
    "beta2_decay": (-inf, 0),
    "d": (1, inf),
    "dampening": (-inf, inf),
}
_PAIRS = "betas", "etas", "step_sizes"
_UNTRACED = Tracer()
_FLAGS = "amsgrad", "centered", "decoupled_weight_decay", "maximize", "nesterov"


class ParamBatch:
    """A group's parameters that share a device, a dtype and a step count, with their state."""

    step: Tensor
    """Counted from 1, if the optimizer counts."""

    def __init__(self, group: Group, names: tuple[str, ...], fresh: bool) -> None:
        self.group = group
        self.fresh = fresh  # whether the buffers have just been made
        self.params: list[Tensor] = []
        self.grads: list[Tensor] = []
        self.buffers: dict[str, list[Tensor]] = {name: [] for name in names}
        self.states: list[State] = []
        self.counters: list[Tensor] = []

    def split_complex(self) -> None:
        """Treat complex numbers as pairs of floats, as PyTorch's optimizers do."""
        for tensors in self.params, self.grads, *self.buffers.values():
            tensors[:] = [as_floats(each.detach()) for each in tensors]

    def options(self, *names: str) -> list[Any]:
        """Some of the group's options, to hand to an update as they are.

        Each is a Python float, which never upcasts an array, or in a trace one of its inputs.
        """
        group, read = self.group, (mode.tracer or _UNTRACED).setting
        return [
            read(group, name, index)
            for name in names
            for index in ((0, 1) if name in _PAIRS else (None,))
        ]


def _counter(steps: Any) -> Tensor:
    return tensor(float(steps), dtype=float32, device="cpu")


class BatchedOptimizer(Optimizer, guard=False):
    """An optimizer that is defined by `_buffers` and `_update`.

    Buffers start as zeros of their parameter's shape, in float32 if it is a low-precision float.
    """

    _counts_steps = True
    _is_elementwise = True
    _tuples: tuple[str, ...] = ()
    """Options that are one number in other optimizers."""

    def _buffers(self, group: Group) -> tuple[str, ...]:
        """The names of the tensors that are kept for each parameter of `group`."""
        raise NotImplementedError

    def _statistics(self, param: Tensor, group: Group) -> State:
        """The first values of the tensors kept for `param` that need not have its shape."""
        return {}

    def _update(self, batch: ParamBatch) -> None:
        """Change the batch's parameters and buffers in place."""
        raise NotImplementedError

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if not self._is_elementwise and any(param.is_complex() for param in group["params"]):
            raise DTypeError(f"{type(self).__name__} takes no complex parameters; AdamW does.")
        for option, (least, most) in _RANGES.items():
            applies = option in self.defaults and option not in self._tuples
            if applies and group[option] is not False:  # which stands for 0
                real_number(option, scalar(group[option]), least, most)
        betas = group["betas"] if "betas" in self.defaults else (0, 0)
        if len(betas) != 2 or not all(is_real(scalar(beta), 0) and beta < 1 for beta in betas):
            raise ArgumentError(f"betas must be two numbers in [0, 1), not {betas}.")
        for option in _FLAGS:
            if option in self.defaults:
                flag(option, scalar(group[option]))
        for option in "capturable", "differentiable":
            if group.get(option):
                raise ArgumentError(f"{type(self).__name__} does not support {option}=True.")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient.

        `closure`, if given, first computes the gradients; the loss that it returns is returned.
        """
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        params = parameters_of(self)
        if params and not any(p.requires_grad or p.grad is not None for p in params):
            warnings.warn(
                f"{type(self).__name__}.step can change nothing, as all its parameters are frozen. "
                "Make the optimizer after freezing layers or attaching an adapter.",
                stacklevel=3,
            )
        with updating(params):
            observe_forward(f"{type(self).__name__}.step", self._step)
        return loss

    def _step(self) -> None:
        # All are gathered, and so checked, before the first is written.
        for batch in [batch for group in self.param_groups for batch in self._batches(group)]:
            if batch.counters:
                batch.step = count_step(batch.counters)
            if self._is_elementwise and batch.params[0].is_complex():
                batch.split_complex()
            self._update(batch)

    def _batches(self, group: Group) -> list[ParamBatch]:
        names, counts, maximize = self._buffers(group), self._counts_steps, group.get("maximize")
        batches: dict[object, ParamBatch] = {}
        last_key = None
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            form = form_of(param)
            if form_of(grad)[:2] != form[:2]:
                grad = _fitted("gradient", grad, param)
            state = self.state[param] if names or counts else {}
            fresh = state.get(names[0]) is None if names else False
            if counts and "step" not in state:
                state["step"] = _counter(0)
                state.update(self._statistics(param, group))
            key = form[0], form[2], counts and array_of(state["step"]).item(), fresh
            if key != last_key:  # most parameters are like the one before, and hashing is slow
                batch, last_key = batches.setdefault(key, ParamBatch(group, names, fresh)), key
            batch.params.append(param)
            batch.grads.append(-grad.detach() if maximize else grad)
            if counts:
                batch.states.append(state)
                batch.counters.append(state["step"])
            for name, buffers in batch.buffers.items():
                if (buffer := state.get(name)) is None:
                    buffer = state[name] = _zeros(param)
                elif form_of(buffer) != form:
                    buffer = state[name] = _fitted(name, buffer, param)
                buffers.append(buffer)
        return list(batches.values())

    def _restored(self, saved: State, param: Tensor, group: Group, label: str) -> State:
        state = super()._restored(saved, param, group, label)
        if all(value is None for value in state.values()):
            return state
        buffers = {name: _zeros(param) for name in self._buffers(group)}
        for name, fresh in (buffers | self._statistics(param, group)).items():
            buffer = state.get(name)
            if not isinstance(buffer, Tensor):
                raise misfit(self, f"{label} has no tensor {name}")
            if buffer.shape != fresh.shape:
                shapes = f"{shape_of(buffer)}, the parameter {shape_of(param)}"
                raise misfit(self, f"{name} of {label} has shape {shapes}")
            state[name] = fresh.copy_(buffer)
        if self._counts_steps:
            if "step" not in state:
                raise misfit(self, f"{label} has no step count")
            state["step"] = _counter(state["step"])
        return state


def _zeros(param: Tensor) -> Tensor:
    """In the parameter's memory order."""
    return param.detach().to(BY_NUMPY[compute_type(dtype_of(param))], copy=True).zero_()


def _fitted(what: str, companion: Tensor, param: Tensor) -> Tensor:
    if shape_of(companion) != shape_of(param):
        raise ShapeError(
            f"A parameter of shape {shape_of(param)} has a {what} of shape {shape_of(companion)}. "
            "After resizing a parameter, clear its gradient and make a new optimizer."
        )
    return companion.to(param.device, BY_NUMPY[compute_type(dtype_of(param))])
