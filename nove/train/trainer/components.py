"""The objects that a Trainer works with, and the one account of which of them it saves."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from nove.autograd.modes import no_grad
from nove.data.position import keeps_state
from nove.distributed.ranks import Ranks
from nove.errors import DTypeError
from nove.nn import Module
from nove.optim.optimizer import Optimizer
from nove.optim.scaler import GradScaler
from nove.optim.schedule import LRScheduler
from nove.train.callbacks import Callback, warn_of_foreign_hooks
from nove.train.trainer.average import MovingAverage
from nove.train.trainer.objective import Objective

REPLACEABLE = ("model", "optimizer", "scheduler")


class Structure(NamedTuple):
    """What a restore cannot rebuild: which objects are in use, and how many parameter groups."""

    model: Module
    optimizer: Optimizer
    scheduler: LRScheduler | None
    groups: int

    def replaced_in(self, later: Structure) -> list[str]:
        """The names of the objects that are others in `later`."""
        return [name for name in REPLACEABLE if getattr(self, name) is not getattr(later, name)]


class Components:
    """A Trainer's objects as they are at this moment. A script or a callback may replace some."""

    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer,
        scaler: GradScaler,
        callbacks: Iterable[Callback],
        *,
        accumulate: int,
        clip_norm: float | None,
        scheduler_interval: str,
        ema: float | None,
    ) -> None:
        self.accumulate, self.clip_norm = accumulate, clip_norm
        self.scheduler_interval = scheduler_interval
        self.average = None if ema is None else MovingAverage(objective.model, ema)
        self.objective, self.optimizer, self.scaler = objective, optimizer, scaler
        self.scheduler: LRScheduler | None = None
        self.model = objective.model
        self.callbacks: dict[str, Callback] = {}
        seen: Counter[str] = Counter()
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise DTypeError(f"A callback is a nove.train.Callback, not {callback!r}.")
            warn_of_foreign_hooks(callback)
            name = type(callback).__name__
            seen[name] += 1
            self.callbacks[f"{name}-{seen[name]}"] = callback

    @property
    def model(self) -> Module:
        """The model as it was given. The objective's is wrapped if there are several ranks."""
        return self._model

    @model.setter
    def model(self, model: Module) -> None:
        self.objective.model = Ranks().parallel(model, self.optimizer)
        self._model = model
        if self.average is not None:
            self.average.model = model

    def averaged(self) -> AbstractContextManager[None]:
        """A block in which the model has the moving average of its weights, if there is one."""
        return nullcontext() if self.average is None else self.average.applied()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode, `averaged`, with no gradients. Each module gets its mode back."""
        modes = [(module, module.training) for module in self.model.modules()]
        self.objective.follow_model()
        try:
            self.model.eval()
            with no_grad(), self.averaged():
                yield
        finally:
            for module, mode in modes:
                module.training = mode

    def structure(self) -> Structure:
        """The objects in use."""
        groups = len(self.optimizer.param_groups)
        return Structure(self.model, self.optimizer, self.scheduler, groups)

    def return_to(self, structure: Structure) -> None:
        """Undo the replacements and the added parameter groups since `structure`."""
        self.optimizer, self.scheduler = structure.optimizer, structure.scheduler
        del self.optimizer.param_groups[structure.groups :]
        if structure.model is not self.model:
            self.model = structure.model

    def modules(self) -> dict[str, Module]:
        """The model, and the loss or the step function if it is a Module with tensors."""
        given = {"loss": self.objective.loss, "step": self.objective.step}
        others = {k: v for k, v in given.items() if isinstance(v, Module) and v.state_dict()}
        return {"model": self.model, **others}

    def state(self, loaders: Mapping[str, Iterable[Any]]) -> dict[str, Any]:
        """All that has a state, by its key in a checkpoint."""
        metrics = {re.sub(r"\W", "_", each.name): each for each in self.objective.metrics}
        given = {
            "optimizer": self.optimizer,
            "scheduler": self.scheduler,
            "scaler": self.scaler if self.scaler.is_enabled() else None,
            "loss": self.objective.loss,
            "step": self.objective.step,
            "ema": self.average,
            **{f"metric_{name}": metric for name, metric in metrics.items()},
            **{f"{phase}_loader": loader for phase, loader in loaders.items()},
        }
        stateful = {k: v for k, v in given.items() if keeps_state(v) and not isinstance(v, Module)}
        # One that lacks `load_state_dict` is included, for the Checkpointer to refuse.
        callbacks = {k: v for k, v in self.callbacks.items() if hasattr(v, "state_dict")}
        return {**self.modules(), **stateful, **callbacks}
