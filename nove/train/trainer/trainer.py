"""`Trainer`: the training loop, written for you."""

from __future__ import annotations

import copy
import sys
import warnings
from collections import namedtuple
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from nove.autograd.tensor import Tensor, map_tensors, stamp_of
from nove.backend.arguments import flag, is_real, whole_number
from nove.backend.dtypes import dtype
from nove.backend.extras import require
from nove.backend.trees import map_leaves
from nove.data.table import check_alike
from nove.distributed.ranks import Ranks
from nove.errors import ArgumentError, DTypeError, NonFiniteError
from nove.nn import Module
from nove.ops.join import cat
from nove.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from nove.optim.optimizer import Optimizer
from nove.optim.scaler import GradScaler
from nove.store.files.storage import PathLike, StorageOptions, locate
from nove.store.tree import was_loaded
from nove.train.callbacks import Callback
from nove.train.metrics import Metric, mode_for
from nove.train.trainer.callback_runner import CallbackRunner
from nove.train.trainer.checks import check_loader
from nove.train.trainer.components import Components
from nove.train.trainer.fits import Limit
from nove.train.trainer.loop import Loop
from nove.train.trainer.objective import Loss, Objective, Step
from nove.train.trainer.progress import Progress
from nove.train.trainer.record import plain_config
from nove.train.trainer.run import Loaders, Run
from nove.train.trainer.stop_signals import Stalled

PickledOptions = namedtuple(
    "PickledOptions",
    "callbacks accumulate clip_norm scaler scheduler_interval save_every keep best mode "
    "tensorboard progress",
)
"""A Trainer's keywords, as a pickle of version 1 holds them."""


class Trainer:
    """Fits, evaluates and applies a model. With a `folder`, running it again resumes exactly.

    loss: `loss(output, target)`, a mean. A batch is `(input, ..., target)`, or a mapping of the
        model's keywords and the target, which is called "labels" or "label".
    step: in place of `loss`. `step(model, batch)` gives the mean loss; or that and the count that
        it is a mean of; or a dict of "loss", "count", the "output" and "target" for the metrics,
        and further numbers to log.
    scheduler, scheduler_interval: it moves after each "step" or each "epoch".
        `ReduceLROnPlateau` always moves with each row of the history, and watches `best`.
    accumulate: batches to a step, weighted so that they give the gradient of one large batch.
    clip_norm: the most that the norm of a step's whole gradient may be.
    autocast, scaler: the dtype for `nove.autocast`, and a `GradScaler`.
    compile: run the model through `nove.compile`.
    ema: the decay of a moving average of the weights, which is what is validated. It is saved too.
    save_every: steps between checkpoints, beside the one for each row of the history.
    keep, best, mode, trainable_only: as for a `Checkpointer`. `best` defaults to "val_loss", or
        else "loss", and `mode` to the way in which that metric improves.
    config: a dict of the script's own settings, to record in the folder.
    tensorboard: write events beside the folder's `log.jsonl`.
    progress: show a bar, and a line for each row of the history.
    storage_options: for fsspec, if the folder is a URL such as "s3://bucket/run".

    >>> batches = [(nove.randn(8, 4), nove.randn(8, 1)) for _ in range(5)]
    >>> model = nn.Linear(4, 1)
    >>> optimizer = optim.AdamW(model.parameters())
    >>> trainer = nove.Trainer(model, optimizer, F.mse_loss, folder="runs/fit", progress=False)
    >>> history = trainer.fit(batches[:4], batches[4:], steps=20, validate_every=10)
    >>> [row["step"] for row in history]
    [10, 20]
    """

    _train_dataset: object = None  # of the last `fit`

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
        compile: bool = False,
        ema: float | None = None,
        folder: PathLike | None = None,
        save_every: int | None = None,
        keep: int | None = 3,
        best: str | None = None,
        mode: str | None = None,
        trainable_only: bool = False,
        config: Mapping[str, Any] | None = None,
        tensorboard: bool = False,
        progress: bool = True,
        storage_options: StorageOptions = None,
    ) -> None:
        if not isinstance(model, Module) or not isinstance(optimizer, Optimizer):
            kinds = f"{type(model)} and {type(optimizer)}"
            raise DTypeError(f"A Trainer takes a Module and an Optimizer of nove, not {kinds}.")
        if scheduler_interval not in ("step", "epoch"):
            given = scheduler_interval
            raise ArgumentError(f'scheduler_interval is "step" or "epoch", not {given!r}.')
        if clip_norm is not None and not (is_real(clip_norm) and clip_norm > 0):
            raise ArgumentError(f"clip_norm must be above 0, not {clip_norm!r}.")
        if ema is not None and not (is_real(ema) and 0 < ema < 1):
            raise ArgumentError(f"ema is a decay between 0 and 1, such as 0.999, not {ema!r}.")
        if folder is None and (save_every or tensorboard):
            raise ArgumentError("save_every and tensorboard need a folder to write in.")
        if flag("tensorboard", tensorboard):
            require("tensorboardX", "tensorboard")
        self._save_every = _at_least("save_every", save_every, 1)
        recorded = None if config is None else plain_config(config)
        trainable_only = flag("trainable_only", trainable_only)
        keep = _at_least("keep", keep, 1)
        self._shows = flag("progress", progress) and Ranks().is_main

        self._objective = Objective(model, loss, step, metrics, autocast)
        self._objective.compiles = flag("compile", compile)
        self._best, self._mode = best, self._mode_of(best, mode)
        scaler = scaler or GradScaler(enabled=False)
        self._components = Components(
            self._objective,
            optimizer,
            scaler,
            callbacks,
            accumulate=whole_number("accumulate", accumulate, least=1),
            clip_norm=clip_norm,
            scheduler_interval=scheduler_interval,
            ema=None if ema is None else float(ema),
        )
        self.scheduler = scheduler
        self._progress = Progress()
        self._callbacks = CallbackRunner(self, self._components, self._progress)
        self._run: Run | None = None
        if folder is not None:
            self._run = Run(
                locate(folder, storage_options).absolute(),
                self._components,
                self._progress,
                self._callbacks,
                self._say,
                config=recorded,
                tensorboard=tensorboard,
                trainable_only=trainable_only,
                keep=keep,
                best=best,
                mode=self._mode,
            )
        self._first_versions = _versions(model)
        self._loop: Loop | None = None  # of the call of `fit` under way
        self._fitted = self._failed = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loop": None, "_train_dataset": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_options" not in state:
            vars(self).update(state)
            return
        objective = vars(state.pop("_objective"))  # a pickle of version 1
        options = state.pop("_options")._asdict() | {
            "step": objective["_step"],
            "metrics": objective["_metrics"],
            "autocast": objective["_precision"],
            "scheduler": state.pop("scheduler"),
            "folder": state.pop("_folder"),
        }
        model, optimizer = state.pop("model"), state.pop("optimizer")
        Trainer.__init__(self, model, optimizer, objective["loss"], **options)
        self._progress.load_state_dict(state.pop("_progress").state_dict())
        del state["_run"], state["_in_step_with_folder"], state["_stopping"]
        vars(self).update(state)  # what a subclass added

    @property
    def model(self) -> Module:
        """The model. It may be replaced, as may the optimizer and the schedule."""
        return self._components.model

    @model.setter
    def model(self, model: Module) -> None:
        self._components.model = model

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer that takes the next step."""
        return self._components.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._components.optimizer = optimizer

    @property
    def scheduler(self) -> LRScheduler | None:
        """The schedule, if there is one."""
        return self._components.scheduler

    @scheduler.setter
    def scheduler(self, scheduler: LRScheduler | None) -> None:
        if isinstance(scheduler, ReduceLROnPlateau) and scheduler.mode != self._mode:
            raise ArgumentError(
                f"ReduceLROnPlateau watches the Trainer's best=, so needs its mode, {self._mode!r}."
            )
        self._components.scheduler = scheduler

    @property
    def step(self) -> int:
        """How many optimizer steps the run has taken, with any that a scaler skipped."""
        return self._progress.step

    @property
    def epoch(self) -> int:
        """The epoch under way, from 1, or between epochs the number done."""
        return self._progress.epoch

    def _mode_of(self, name: str | None, mode: str | None = None) -> str:
        """Which way the number of this name in an epoch's row improves."""
        metrics = {p + each.name: each for each in self._objective.metrics for p in ("", "val_")}
        return mode_for(name, mode, getattr(metrics.get(name or ""), "higher_is_better", None))

    def _say(self, message: str) -> None:
        if self._shows:
            print(message, file=sys.stderr)

    def stop(self) -> None:
        """Have `fit` save and return after this step. Another `fit` goes on from there."""
        if self._loop is not None:
            self._loop.asked_to_stop = True

    def restore(self, step: int | Literal["best"] | None = None) -> int:
        """Give the model the weights of the last checkpoint, a step or the best; return the step.

        A Trainer's first `fit` goes on from that checkpoint. A later one trains on from these
        weights, with the optimizer and the count of steps as they are.
        """
        if self._run is None:
            raise ArgumentError("restore needs a Trainer with a folder.")
        self._refuse_while_averaged("restore")
        return self._run.restore(step)

    def averaged(self) -> AbstractContextManager[None]:
        """A block in which the model has the `ema` of its weights, to sample from or to export."""
        if self._components.average is None:
            raise ArgumentError("averaged needs a Trainer with ema=, such as 0.999.")
        self._warn_if_untrained()
        return self._components.averaged()

    def _refuse_while_averaged(self, call: str) -> None:
        if (average := self._components.average) and average.is_applied:
            raise ArgumentError(
                f"Call {call} outside `with trainer.averaged()`, whose end would undo it."
            )

    def fit(
        self,
        train_loader: Iterable[Any],
        val_loader: Iterable[Any] | None = None,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        validate_every: int | None = None,
    ) -> list[dict[str, Any]]:
        """Train until the run has `epochs` or `steps` in all, by default one epoch.

        Returns the history, a row of metrics for each validation. There is one after each epoch,
        or else every `validate_every` steps, and one at the end.

        SIGTERM or Ctrl-C takes effect once the step has been finished and saved. A loss that is
        not finite raises `NonFiniteError`, and the checkpoints stay as they were.
        """
        self._refuse_while_averaged("fit")
        epochs = 1 if epochs is None and steps is None else epochs
        limit = Limit(_at_least("epochs", epochs, 0), _at_least("steps", steps, 0))
        loaders = {"train": train_loader} | ({} if val_loader is None else {"val": val_loader})
        for phase, loader in loaders.items():
            check_loader(f"{phase}_loader", loader)
        self._train_dataset = getattr(train_loader, "dataset", None)
        check_alike(self._train_dataset, getattr(val_loader, "dataset", None))
        run, progress = self._run, self._progress
        loop = Loop(
            self._components,
            progress,
            self._callbacks,
            run,
            loaders,
            limit,
            validate_every=_at_least("validate_every", validate_every, 1),
            save_every=self._save_every,
            watched=self._best or ("loss" if val_loader is None else "val_loss"),
            shows=self._shows,
        )
        if self._failed and run is None:
            progress.clear_epoch()
        self._failed = True
        with loop.signals:
            try:
                self._fit(loop, loaders, limit)
                self._failed = False
            except NonFiniteError as error:
                raise NonFiniteError(
                    f"{error} Training has stopped after step {self.step}, and no checkpoint was "
                    "replaced. Check the data, lower the learning rate or set clip_norm."
                ) from None
            except Stalled:
                self._say("The loader gave no batch in time, so nothing more could be saved.")
            if loop.signals.received is not None and run is not None:
                self._say(f"Stopped at step {self.step}. Run again to go on from {run.folder}.")
        progress.stop_due = False  # the script sees this call return
        if run is not None and not self._failed:
            run.finish(limit)
        return copy.deepcopy(progress.history)

    def _fit(self, loop: Loop, loaders: Loaders, limit: Limit) -> None:
        run, progress = self._run, self._progress
        progress.note_modes(self.model, lasting=True)
        with run.fitting(loaders, limit) if run else nullcontext(False) as over:
            self._fitted, self._loop = True, loop
            try:
                with run.starting() if run else nullcontext():
                    self._callbacks.call("on_fit_start")
                    progress.note_modes(self.model, lasting=True)
                if not over:
                    if loop.is_over() and 0 not in limit:
                        self._say_is_over()
                    loop.run()
            finally:
                self._loop = None
                progress.note_modes(self.model)

    def _say_is_over(self) -> None:
        self._say(
            f"Nothing to train: the run is already at step {self.step}, in epoch {self.epoch}. "
            "epochs and steps count the whole run, so ask for more to go on"
            + (", or give another folder to start again." if self._run else ".")
        )

    def evaluate(self, loader: Iterable[Any]) -> dict[str, Any]:
        """The mean loss and each metric over `loader`, in evaluation mode and with any `ema`."""
        check_loader("loader", loader)
        check_alike(self._train_dataset, getattr(loader, "dataset", None))
        self._warn_if_untrained()
        with self._components.evaluating():
            sums = self._objective.measure_all(loader)
        if not sums:
            raise ArgumentError("The loader gave no batches to evaluate.")
        return self._objective.values(sums)

    def predict(self, loader: Iterable[Any]) -> Any:
        """The model's outputs over `loader` in evaluation mode, joined on the CPU.

        A batch is an input, `(input, ..., target)`, or a mapping of the model's keywords.
        """
        check_loader("loader", loader)
        self._warn_if_untrained()
        ranks = Ranks()
        with self._components.evaluating(), ranks.unpadded(loader):
            outputs = [self._objective.predict(batch) for batch in loader]
        if ranks.is_split(loader):
            # In plain dicts and lists, since ranks cannot send each other a user's classes.
            plain = map_leaves(lambda leaf: leaf, outputs, lambda container, items: items)
            parts = ranks.gather("the end of predict", plain)
            outputs = [each for part in parts for each in part]
        if not outputs:
            raise ArgumentError("The loader gave no batches to predict from.")
        if ranks.is_split(loader):
            return map_tensors(lambda rows: _interleaved(rows, ranks.size), _joined(outputs))
        return _joined(outputs)

    def _warn_if_untrained(self) -> None:
        if self._run is None or self._fitted:
            return
        loaded = any(was_loaded(module.store) for module in self.model.modules())
        trained = self.optimizer.state or any(p.grad is not None for p in self.model.parameters())
        changed = _versions(self.model) != self._first_versions
        if not (loaded or trained or changed) and self._run.has_checkpoints():
            warnings.warn(
                f"This model has been neither loaded nor trained, though {self._run.folder} has "
                'checkpoints. Call trainer.restore() for the last, or trainer.restore("best").',
                stacklevel=3,
            )


def _at_least(name: str, value: int | None, least: int) -> int | None:
    return None if value is None else whole_number(name, value, least=least)


def _versions(model: Module) -> list[int]:
    return [stamp_of(param)[1] for param in model.parameters()]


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
