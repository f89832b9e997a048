"""The exponential moving average of the weights that a Trainer trains."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor
from nove.backend.dtypes import bfloat16, float16, float32
from nove.backend.signals import uninterrupted
from nove.nn import Module
from nove.store.flags import frozen_names


class MovingAverage:
    """Averages each trainable parameter of `model`, from its value after its first step.

    Its state is the model's whole `state_dict` with the averages in place, so that a checkpoint's
    file of it loads as any other file of weights. `names` tells which entries are averages.
    """

    _alike_on_ranks = True

    def __init__(self, model: Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.trained: Collection[str] | None = None
        """With `trainable_only`: the frozen tensors that are saved, by their checkpoint's names."""
        self._averages: dict[Tensor, Tensor] = {}  # by parameter, so a new layer starts afresh
        self._loaded: Mapping[str, Tensor] = {}
        self.is_applied = False

    @no_grad()
    def update(self) -> None:
        """Take in the weights after a step. One that has been frozen is no longer averaged."""
        earlier, self._averages = self._averages, {}
        for param in self.model.parameters():
            if not param.requires_grad:
                continue
            average = earlier.get(param)
            # In half precision a small update would be rounded away.
            value = param.detach().to(
                float32 if param.dtype in (float16, bfloat16) else param.dtype
            )
            if average is None or average.shape != value.shape:
                self._averages[param] = value.clone()
            else:
                self._averages[param] = average.to(value).lerp_(value, 1 - self.decay)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """A block in which the model has the averaged weights."""
        own = {param: param.detach().clone() for param in self._averages}
        was_applied, self.is_applied = self.is_applied, True
        try:
            _assign(self._averages)
            yield
        finally:
            with uninterrupted():
                _assign(own)
                self.is_applied = was_applied

    def names(self) -> list[str]:
        """The parameters that have an average."""
        return [name for name, param in self.model.named_parameters() if param in self._averages]

    def state_dict(self) -> dict[str, Tensor]:
        """The averaged model's tensors."""
        own, absent = dict(self.model.named_parameters(remove_duplicate=False)), set()
        if self.trained is not None:
            absent = {n for n in frozen_names(self.model.store) if f"model.{n}" not in self.trained}
        tensors = {k: v for k, v in self.model.store.state_dict().items() if k not in absent}
        return tensors | {k: self._averages[p] for k, p in own.items() if p in self._averages}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Hold a saved state, for `adopt`."""
        self._loaded = state_dict

    def adopt(self, names: Collection[str]) -> None:
        """Go on from these averages of the state that was loaded, and from no others."""
        loaded, self._loaded, params = self._loaded, {}, dict(self.model.named_parameters())
        self._averages = {params[name]: loaded[name].to(params[name].device) for name in names}


@no_grad()
def _assign(values: Mapping[Tensor, Tensor]) -> None:
    for param, value in values.items():
        param.copy_(value)
