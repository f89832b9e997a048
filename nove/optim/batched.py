"""What nove's own optimizers share: a step that hands like parameters to `_update` together."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from math import inf
from typing import Any

import numpy as np

from nove.autograd.modes import enable_grad
from nove.autograd.observers import observe_forward
from nove.autograd.tensor import Tensor, wrap
from nove.backend.arguments import flag, real_number, scalar
from nove.backend.devices import device_of, move, namespace
from nove.backend.dtypes import FLOAT32, Array, compute_type, widen
from nove.errors import ArgumentError, ShapeError
from nove.optim.optimizer import Group, Optimizer, State
from nove.backend.lock import updating

_NON_NEGATIVE = "eps", "initial_accumulator_value", "lr", "lr_decay", "momentum", "weight_decay"
_RANGES = {
    **dict.fromkeys(_NON_NEGATIVE, (0, inf)),
    **dict.fromkeys(("alpha", "rho"), (0, 1)),
    "dampening": (-inf, inf),
}
_FLAGS = "amsgrad", "centered", "decoupled_weight_decay", "maximize", "nesterov"


class Batch:
    """The arrays of some parameters of one group that share a device, a dtype and an age."""

    def __init__(self, group: Group, names: tuple[str, ...], step: float, fresh: bool) -> None:
        self.group = group
        self.step = step  # counted from 1, if the optimizer counts
        self.fresh = fresh  # whether the buffers have just been made
        self.params: list[Array] = []
        self.grads: list[Array] = []
        self.buffers: dict[str, list[Array]] = {name: [] for name in names}
        self.written: list[Tensor] = []
        self.counters: list[Array] = []

    def options(self, *names: str) -> list[float]:
        """Some of the group's options as Python floats, which never widen an array."""
        return [float(self.group[name]) for name in names]

    def each(self) -> Iterator[tuple[Array, Array, dict[str, Array]]]:
        """Each parameter, its wide gradient with the L2 penalty added, and its buffers."""
        decay = self.group["weight_decay"]
        for index, param in enumerate(self.params):
            grad = widen(self.grads[index])
            buffers = {name: arrays[index] for name, arrays in self.buffers.items()}
            yield param, grad + float(decay) * widen(param) if decay else grad, buffers


class BatchedOptimizer(Optimizer, guard=False):
    """An optimizer that is defined by `_buffers` and `_update`.

    Buffers start as zeros of their parameter's shape, in float32 if it is a narrower float.
    """

    _counts_steps = True

    def _buffers(self, group: Group) -> tuple[str, ...]:
        """The names of the tensors that are kept for each parameter of `group`."""
        raise NotImplementedError

    def _update(self, batch: Batch) -> None:
        """Change the batch's parameters and buffers in place."""
        raise NotImplementedError

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        for option, (least, most) in _RANGES.items():
            if option in self.defaults and group[option] is not False:  # which stands for 0
                real_number(option, scalar(group[option]), least, most)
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
        params = self._parameters()
        if params and not any(p.requires_grad or p._grad is not None for p in params):
            warnings.warn(
                f"{type(self).__name__}.step can change nothing, as all its parameters are frozen. "
                "Make the optimizer after freezing layers or attaching an adapter.",
                stacklevel=2,
            )
        with updating(params):
            # All are gathered, and so checked, before the first is written.
            for batch in [batch for group in self.param_groups for batch in self._batches(group)]:
                for param in batch.written:
                    param._memory.version += 1
                for counter in batch.counters:
                    counter[()] = batch.step
                observe_forward(f"{type(self).__name__}.step", self._update, batch)
        return loss

    def _batches(self, group: Group) -> list[Batch]:
        names, counts, maximize = self._buffers(group), self._counts_steps, group.get("maximize")
        batches: dict[object, Batch] = {}
        last_key = None
        for param in group["params"]:
            if param._grad is None:
                continue
            array, grad = param._array, param._grad._array
            if type(grad) is not type(array) or grad.shape != array.shape:
                grad = _fitted("gradient", grad, array)
            state = self.state[param] if names else {}
            fresh = bool(names) and state.get(names[0]) is None
            if counts and "step" not in state:
                state["step"] = _counter(0)
            step = state["step"]._array.item() + 1.0 if counts else 0
            key = device_of(array), array.dtype, step, fresh
            if key != last_key:  # most parameters are like the one before, and hashing is slow
                batch, last_key = batches.setdefault(key, Batch(group, names, step, fresh)), key
            batch.written.append(param)
            batch.params.append(array)
            batch.grads.append(-grad if maximize else grad)
            if counts:
                batch.counters.append(state["step"]._array)
            for name, arrays in batch.buffers.items():
                arrays.append(_buffer(state, name, array))
        return list(batches.values())

    def _restored(self, saved: State, param: Tensor, group: Group, label: str) -> State:
        state = super()._restored(saved, param, group, label)
        if all(value is None for value in state.values()):
            return state
        for name in self._buffers(group):
            buffer = state.get(name)
            if not isinstance(buffer, Tensor):
                raise self._misfit(f"{label} has no tensor {name}")
            if buffer.shape != param.shape:
                shapes = f"{buffer._array.shape}, the parameter {param._array.shape}"
                raise self._misfit(f"{name} of {label} has shape {shapes}")
            state[name] = _zeros(param._array).copy_(buffer)
        if self._counts_steps:
            if "step" not in state:
                raise self._misfit(f"{label} has no step count")
            state["step"] = _counter(float(state["step"]))
        return state


def _counter(steps: float) -> Tensor:
    return wrap(np.array(steps, FLOAT32))


def _zeros(param: Array) -> Tensor:
    return wrap(namespace(param).zeros_like(param, compute_type(param.dtype)))


def _buffer(state: State, name: str, param: Array) -> Array:
    """A buffer's array, made if it is missing and converted if its parameter has been."""
    buffer = state.get(name)
    if buffer is None:
        buffer = state[name] = _zeros(param)
    array = buffer._array
    if type(array) is not type(param) or array.shape != param.shape or array.dtype != param.dtype:
        fitted = _fitted(name, array, param)
        if fitted is not array:
            state[name] = wrap(fitted)
        return fitted
    return array


def _fitted(what: str, array: Array, param: Array) -> Array:
    if array.shape != param.shape:
        raise ShapeError(
            f"A parameter of shape {param.shape} has a {what} of shape {array.shape}. "
            "After resizing a parameter, clear its gradient and make a new optimizer."
        )
    return move(array, device_of(param)).astype(compute_type(param.dtype), copy=False)
