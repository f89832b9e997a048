"""`Trainer`: the training loop, written for you."""

from __future__ import annotations

import copy
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from nove.autograd.ops.joining import cat
from nove.autograd.tensor import Tensor
from nove.backend.dtypes import dtype
from nove.backend.extras import require
from nove.data import DataLoader
from nove.distributed.team import Team
from nove.errors import ArgumentError, DTypeError, NonFiniteError
from nove.nn import Module
from nove.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from nove.optim.optimizer import Optimizer
from nove.optim.scaler import GradScaler
from nove.store.sources import PathLike, as_path
from nove.train.callbacks import Callback
from nove.train.fitting import Fit, evaluating
from nove.train.metrics import Metric
from nove.train.objective import Loss, Objective, Step, map_tensors
from nove.train.options import checked_mode, checked_whole
from nove.train.progress import Progress
from nove.train.run import Run
from nove.train.signals import StopSignals


class _Options(NamedTuple):
    callbacks: list[Callback]
    accumulate: int
    clip_norm: float | None
    scaler: GradScaler
    scheduler_interval: str
    save_every: int | None
    keep: int | None
    best: str | None
    mode: str
    tensorboard: bool
    progress: bool


class Trainer:
    """Fits, evaluates and applies a model. With a `folder`, running it again resumes exactly.

    loss: `loss(output, target)`, a mean, for batches of `(input, ..., target)`.
    step: in place of `loss`; `step(model, batch)` gives the mean loss and what it is a mean of.
    scheduler, scheduler_interval: it moves after each "step" or each "epoch".
        `ReduceLROnPlateau` always moves after each epoch, and watches `best`.
    accumulate: batches to a step, weighted so that they give the gradient of one large batch.
    clip_norm: the most that the norm of a step's whole gradient may be.
    autocast, scaler: the dtype for `nove.autocast`, and a `GradScaler`.
    save_every: steps between checkpoints, beside the one after each epoch.
    keep, best, mode: as for a `Checkpointer`. `best` defaults to "val_loss", or else "loss".
    tensorboard: write events beside the folder's `log.jsonl`.
    progress: show a bar, and a line for each epoch.
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        loss: Loss | None = None,
        *,
        step: Step | None = None,
        scheduler: LRScheduler | None = None,
        scheduler_interval: str = "step",
        metrics: Iterable[Metric] = (),
        callbacks: Iterable[Callback] = (),
        accumulate: int = 1,
        clip_norm: float | None = None,
        autocast: dtype | None = None,
        scaler: GradScaler | None = None,
        folder: PathLike | None = None,
        save_every: int | None = None,
        keep: int | None = 3,
        best: str | None = None,
        mode: str = "min",
        tensorboard: bool = False,
        progress: bool = True,
    ) -> None:
        if not isinstance(model, Module) or not isinstance(optimizer, Optimizer):
            kinds = f"{type(model).__name__} and {type(optimizer).__name__}"
            raise DTypeError(f"A Trainer takes a Module and an Optimizer, not {kinds}.")
        self.model, self.optimizer, self.scheduler = model, optimizer, scheduler
        self._objective = Objective(
            Team().parallel(model, optimizer), loss, step, metrics, autocast
        )
        self._folder = None if folder is None else as_path(folder).absolute()
        plateau = isinstance(scheduler, ReduceLROnPlateau)
        self._options = _Options(
            list(callbacks),
            checked_whole("accumulate", accumulate, least=1),
            clip_norm,
            scaler or GradScaler(enabled=False),
            "epoch" if plateau and scheduler_interval == "step" else scheduler_interval,
            None if save_every is None else checked_whole("save_every", save_every, least=1),
            None if keep is None else checked_whole("keep", keep, least=1),
            best,
            checked_mode(mode),
            tensorboard,
            progress and Team().leads,
        )
        self._check_options()
        self._progress = Progress()
        self._run: Run | None = None
        self._in_step_with_folder = False
        self._stopping = False

    def _check_options(self) -> None:
        options = self._options
        if options.scheduler_interval not in ("step", "epoch"):
            given = options.scheduler_interval
            raise ArgumentError(f'scheduler_interval is "step" or "epoch", not {given!r}.')
        if isinstance(self.scheduler, ReduceLROnPlateau) and self.scheduler.mode != options.mode:
            raise ArgumentError("ReduceLROnPlateau watches the Trainer's best=, so needs its mode.")
        if options.clip_norm is not None and not options.clip_norm > 0:
            raise ArgumentError(f"clip_norm must be above 0, not {options.clip_norm}.")
        for callback in options.callbacks:
            if not isinstance(callback, Callback):
                raise DTypeError(f"A callback is a nove.train.Callback, not {callback!r}.")
        if self._folder is None and (options.save_every or options.tensorboard):
            raise ArgumentError("save_every and tensorboard need a folder to write in.")
        if options.tensorboard:
            require("tensorboardX", "tensorboard")

    @property
    def step(self) -> int:
        """How many optimizer steps the run has taken."""
        return self._progress.step

    @property
    def epoch(self) -> int:
        """The epoch under way, from 1, or between epochs the number done."""
        return len(self._progress.history) + (self._progress.phase is not None)

    def stop(self) -> None:
        """Have `fit` save and return after this step. Another `fit` goes on from there."""
        self._stopping = True

    def fit(
        self,
        train_loader: Iterable[Any],
        val_loader: Iterable[Any] | None = None,
        *,
        epochs: int = 1,
    ) -> list[dict[str, Any]]:
        """Train until the run has `epochs` in all, and return a row of metrics for each of them.

        SIGTERM or Ctrl-C takes effect once the step has been finished and saved. A loss that is
        not finite raises `NonFiniteError`, and the checkpoints stay as they were.
        """
        epochs = checked_whole("epochs", epochs, least=0)
        loaders = {"train": train_loader} | ({} if val_loader is None else {"val": val_loader})
        best = self._options.best or ("loss" if val_loader is None else "val_loss")
        self._stopping = False
        with StopSignals() as signals, ExitStack() as stack:
            self._resume(loaders, best, stack)
            try:
                Fit(self, loaders, epochs, best, self._run, signals).run()
            except NonFiniteError as error:
                raise NonFiniteError(
                    f"{error} Training has stopped after step {self.step}, and no checkpoint was "
                    "replaced. Check the data, lower the learning rate or set clip_norm."
                ) from None
            self._in_step_with_folder = True
            if signals.received is not None and self._folder is not None:
                self._say(f"Stopped at step {self.step}. Run again to go on from {self._folder}.")
        return copy.deepcopy(self._progress.history)

    def _resume(self, loaders: Mapping[str, Iterable[Any]], best: str, stack: ExitStack) -> None:
        """Restore, unless an earlier `fit` left all in order and the user may have changed it."""
        options, progress = self._options, self._progress
        restore, self._in_step_with_folder = not self._in_step_with_folder, False
        if restore:
            progress.clear_epoch()
        if self._folder is None:
            return
        if self._run is None:
            kept = {"keep": options.keep, "best": best, "mode": options.mode}
            self._run = Run(self._folder, progress, options.tensorboard, **kept)
        if stack.enter_context(self._run.open(self._state(loaders), restore)):
            progress.close_finished_passes(loaders)
            self._say(f"Restored step {self.step} from {self._folder}.")

    def _state(self, loaders: Mapping[str, Iterable[Any]]) -> dict[str, Any]:
        state: dict[str, Any] = {"model": self.model, "optimizer": self.optimizer}
        if self.scheduler is not None:
            state["scheduler"] = self.scheduler
        if self._options.scaler.is_enabled():
            state["scaler"] = self._options.scaler
        loss = self._objective.loss
        if isinstance(loss, Module) and loss.state_dict():
            state["loss"] = loss
        for phase, loader in loaders.items():
            if isinstance(loader, DataLoader):
                state[f"{phase}_loader"] = loader
        seen: Counter[str] = Counter()
        for callback in self._options.callbacks:
            if hasattr(callback, "state_dict"):
                name = type(callback).__name__
                seen[name] += 1
                state[f"{name}-{seen[name]}"] = callback
        return state

    def _say(self, message: str) -> None:
        if self._options.progress:
            print(message, file=sys.stderr)

    def evaluate(self, loader: Iterable[Any]) -> dict[str, Any]:
        """The mean loss and each metric over `loader`, in evaluation mode."""
        with evaluating(self.model):
            sums = self._objective.measure_all(loader)
        if not sums:
            raise ArgumentError("The loader gave no batches to evaluate.")
        return self._objective.values(sums)

    def predict(self, loader: Iterable[Any]) -> Any:
        """The model's outputs over `loader` in evaluation mode, joined on the CPU.

        A batch is an input, `(input, ..., target)`, or a dict of the model's arguments.
        """
        team = Team()
        with evaluating(self.model), team.unpadded(loader):
            outputs = [self._objective.predict(batch) for batch in loader]
        if team.is_split(loader):
            parts = team.gather("the end of predict", _untyped(outputs))
            outputs = [each for part in parts for each in part]
        if not outputs:
            raise ArgumentError("The loader gave no batches to predict from.")
        if team.is_split(loader):
            return map_tensors(_joined(outputs), lambda rows: _interleaved(rows, team.size))
        return _joined(outputs)


def _untyped(value: Any) -> Any:
    """`value` in plain dicts and tuples, since ranks cannot send each other a user's classes."""
    if isinstance(value, Mapping):
        return {key: _untyped(item) for key, item in value.items()}
    return tuple(map(_untyped, value)) if isinstance(value, tuple | list) else value


def _interleaved(rows: Tensor, ranks: int) -> Tensor:
    """Rows that come rank after rank, in the order in which they were dealt to the ranks."""
    places = [place for rank in range(ranks) for place in range(rank, len(rows), ranks)]
    return rows[sorted(range(len(rows)), key=places.__getitem__)]


def _joined(outputs: list[Any]) -> Any:
    first = outputs[0]
    if isinstance(first, Tensor):
        return cat([output if output.ndim else output[None] for output in outputs])
    if isinstance(first, Mapping):
        return {key: _joined([output[key] for output in outputs]) for key in first}
    if isinstance(first, tuple | list):
        return tuple(_joined(list(parts)) for parts in zip(*outputs, strict=True))
    return outputs
