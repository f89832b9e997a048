"""A running average of a model's weights. Its public path is `nove.optim.swa_utils`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from nove.autograd.modes import no_grad
from nove.autograd.parameter import Buffer
from nove.autograd.tensor import Tensor, dtype_of, tensors_in
from nove.backend.devices import DeviceLike
from nove.backend.dtypes import bfloat16, dtype, float16, float32, is_inexact
from nove.backend.lock import updating
from nove.errors import ArgumentError, MismatchError
from nove.nn.module import Module
from nove.nn.modules.batch_norm import _BatchNorm
from nove.nn.modules.options import number, switch
from nove.ops.creation import tensor

_HALVES = float16, bfloat16

Average: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
MultiAverage: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], None]


@no_grad
def _move_towards(
    share: float, averages: Sequence[Tensor], values: Sequence[Tensor], count: object = None
) -> None:
    for average, value in zip(averages, values, strict=True):
        if is_inexact(dtype_of(average)):
            average.lerp_(value, share)
        else:
            average.copy_(value)


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """A `multi_avg_fn` that keeps `decay` of the average at each update."""
    return partial(_move_towards, 1 - number("decay", decay, 0, 1))


def _add_to_means(averages: Sequence[Tensor], values: Sequence[Tensor], count: Any) -> None:
    _move_towards(1 / (int(count) + 1), averages, values)


def get_swa_multi_avg_fn() -> MultiAverage:
    """A `multi_avg_fn` that gives the plain mean, as an `AveragedModel` does by default."""
    return _add_to_means


def _moved(update: MultiAverage, average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    update([result := average.detach().clone()], [value], count)
    return result


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that keeps `decay` of the average at each update."""
    return partial(_moved, get_ema_multi_avg_fn(decay))


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that gives the plain mean."""
    return partial(_moved, _add_to_means)


@no_grad
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike = None) -> None:
    """Set the batch norms' statistics to their means over `loader`, as averaged weights need.

    A batch is the input, or a list or tuple that begins with it. Frozen norms are left as they are.
    """
    norms = [m for m in model.modules() if isinstance(m, _BatchNorm) and not m.store.frozen]
    if not norms:
        return
    with ExitStack() as afterwards:
        for module in model.modules():
            afterwards.callback(setattr, module, "training", module.training)
        for norm in norms:
            afterwards.callback(setattr, norm, "momentum", norm.momentum)
            norm.momentum = None
            norm.reset_running_stats()
        model.train()
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))


def _cast(value: Any, sources: Sequence[dtype], target: dtype) -> Any:
    """A tensor, or those in a tuple. A list or a dict is left, since a callee may add to it."""
    if isinstance(value, tuple):
        items = [_cast(item, sources, target) for item in value]
        return getattr(value, "_make", type(value))(items)
    return value.to(target) if isinstance(value, Tensor) and value.dtype in sources else value


def upcast_inputs(module: Module, args: Any, kwargs: Any) -> Any:
    """A forward pre-hook. It stands aside if the module has been cast to half precision again."""
    if any(param.dtype in _HALVES for param in islice(module.parameters(), 1)):
        return None
    return _cast(args, _HALVES, float32), {k: _cast(v, _HALVES, float32) for k, v in kwargs.items()}


class AveragedModel(Module):
    """A copy of `model`, as `module`, that holds the mean of the weights it has been shown.

    For another kind of average, `avg_fn(average, value, count)` returns a new one, or
    `multi_avg_fn(averages, values, count)` changes them all in place. Buffers are copied, or with
    `use_buffers` averaged too, unless they hold integers. Half-precision weights are averaged in
    float32, since a small update would be rounded away.
    """

    _widened = False
    """Whether half-precision tensors have been upcast. Pickles hold it under this name."""

    def __init__(
        self,
        model: Module,
        device: DeviceLike = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ArgumentError("Give avg_fn or multi_avg_fn, not both.")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.n_averaged = Buffer(tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn = avg_fn, multi_avg_fn
        self.use_buffers = switch("use_buffers", use_buffers)
        self._upcast()

    def _averaged_tensors(self) -> list[Tensor]:
        buffers = self.module.buffers() if self.use_buffers else ()
        return [x for x in (*self.module.parameters(), *buffers) if is_inexact(dtype_of(x))]

    def _upcast(self) -> None:
        """Put half-precision tensors in float32, and let the layers go on taking such inputs."""
        if not any(x.dtype in _HALVES for x in self._averaged_tensors()):
            return
        for layer in () if self._widened else self.module.modules():
            if layer is self.module or any(x.dtype in _HALVES for x in layer.parameters(False)):
                layer.register_forward_pre_hook(upcast_inputs, with_kwargs=True)
        self.module._convert(lambda x: _cast(x, _HALVES, float32))
        self._widened = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The averaged model's output, in half precision if the input is."""
        output = self.module(*args, **kwargs)
        inputs = tensors_in([*args, *kwargs.values()]) if self._widened else ()
        half = next((x.dtype for x in inputs if x.dtype in _HALVES), None)
        return output if half is None else _cast(output, [float32], half)

    @no_grad
    def update_parameters(self, model: Module) -> None:
        """Add the current weights of `model` to the average. The first call copies them."""
        self._upcast()
        own, others = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        if [x.shape for x in own] != [x.shape for x in others]:
            raise MismatchError("This model's tensors are not shaped like the averaged model's.")
        with updating([*own, *others, self.n_averaged]):
            values = {x: value.detach().to(x) for x, value in zip(own, others, strict=True)}
            if self.n_averaged.item() and (averaged := self._averaged_tensors()):
                self._average([x.detach() for x in averaged], [values.pop(x) for x in averaged])
            for x, value in values.items():
                x.copy_(value)
            self.n_averaged.add_(1)

    def _average(self, averages: list[Tensor], values: list[Tensor]) -> None:
        if self.multi_avg_fn is not None:
            self.multi_avg_fn(averages, values, self.n_averaged)
        elif self.avg_fn is None:
            _add_to_means(averages, values, self.n_averaged)
        else:
            for average, value in zip(averages, values, strict=True):
                average.copy_(self.avg_fn(average, value, self.n_averaged.to(average.device)))
