"""`Trainer`: the training loop, written for you."""

from __future__ import annotations

import copy
import itertools
import math
import sys
import warnings
from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, map_tensors, stamp_of
from nove.backend.arguments import flag, is_real, whole_number
from nove.backend.dtypes import dtype
from nove.backend.extras import require
from nove.backend.trees import map_leaves
from nove.distributed.ranks import Ranks
from nove.errors import ArgumentError, DTypeError, NonFiniteError
from nove.nn import Module
from nove.ops.join import cat
from nove.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from nove.optim.optimizer import Optimizer
from nove.optim.scaler import GradScaler
from nove.store.files.storage import PathLike, StorageOptions, locate
from nove.store.tree import was_loaded
from nove.train.callbacks import Callback, watched_value
from nove.train.metrics import Metric, mode_for
from nove.train.trainer import checks
from nove.train.trainer.callback_runner import CallbackRunner
from nove.train.trainer.components import Components
from nove.train.trainer.log import Row
from nove.train.trainer.objective import Loss, Objective, Step
from nove.train.trainer.progress import Progress
from nove.train.trainer.run import Loaders, Run
from nove.train.trainer.step import finite, update
from nove.train.trainer.stop_signals import Stalled, StopSignals

PickledOptions = namedtuple(
    "PickledOptions",
    "callbacks accumulate clip_norm scaler scheduler_interval save_every keep best mode "
    "tensorboard progress",
)
"""A Trainer's keywords, as a pickle of version 1 holds them."""


class Trainer:
    """Fits, evaluates and applies a model. With a `folder`, running it again resumes exactly.

    loss: `loss(output, target)`, a mean, for batches of `(input, ..., target)`.
    step: in place of `loss`; `step(model, batch)` gives the mean loss and what it is a mean of.
    scheduler, scheduler_interval: it moves after each "step" or each "epoch".
        `ReduceLROnPlateau` always moves after each epoch, and watches `best`.
    accumulate: batches to a step, weighted so that they give the gradient of one large batch.
    clip_norm: the most that the norm of a step's whole gradient may be.
    autocast, scaler: the dtype for `nove.autocast`, and a `GradScaler`.
    compile: run the model through `nove.compile`.
    save_every: steps between checkpoints, beside the one after each epoch.
    keep, best, mode: as for a `Checkpointer`. `best` defaults to "val_loss", or else "loss",
        and `mode` to the way in which that metric improves.
    tensorboard: write events beside the folder's `log.jsonl`.
    progress: show a bar, and a line for each epoch.
    storage_options: for fsspec, if the folder is a URL such as "s3://bucket/run".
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
        compile: bool = False,
        folder: PathLike | None = None,
        save_every: int | None = None,
        keep: int | None = 3,
        best: str | None = None,
        mode: str | None = None,
        tensorboard: bool = False,
        progress: bool = True,
        storage_options: StorageOptions = None,
    ) -> None:
        if not isinstance(model, Module) or not isinstance(optimizer, Optimizer):
            kinds = f"{type(model).__name__} and {type(optimizer).__name__}"
            raise DTypeError(f"A Trainer takes a Module and an Optimizer, not {kinds}.")
        if scheduler_interval not in ("step", "epoch"):
            given = scheduler_interval
            raise ArgumentError(f'scheduler_interval is "step" or "epoch", not {given!r}.')
        if clip_norm is not None and not (is_real(clip_norm) and clip_norm > 0):
            raise ArgumentError(f"clip_norm must be above 0, not {clip_norm!r}.")
        if folder is None and (save_every or tensorboard):
            raise ArgumentError("save_every and tensorboard need a folder to write in.")
        if flag("tensorboard", tensorboard):
            require("tensorboardX", "tensorboard")
        self._interval, self._clip_norm = scheduler_interval, clip_norm
        self._accumulate = whole_number("accumulate", accumulate, least=1)
        self._save_every = None if save_every is None else whole_number("save_every", save_every, 1)
        keep = None if keep is None else whole_number("keep", keep, least=1)
        self._shows = flag("progress", progress) and Ranks().is_main

        self._objective = Objective(model, loss, step, metrics, autocast)
        self._objective.compiles = flag("compile", compile)
        self._best, self._mode = best, self._mode_of(best, mode)
        scaler = scaler or GradScaler(enabled=False)
        self._components = Components(self._objective, optimizer, scaler, callbacks)
        self.scheduler = scheduler
        self._progress = Progress()
        self._callbacks = CallbackRunner(self, self._components, self._progress)
        self._run: Run | None = None
        if folder is not None:
            saving = keep, best, self._mode
            parts = self._components, self._progress, self._callbacks
            place = locate(folder, storage_options).absolute()
            self._run = Run(place, *parts, self._say, tensorboard, *saving)
        self._first_versions = _versions(model)
        self._signals = StopSignals()
        self._fitted = self._asked_to_stop = self._unsaved = False
        self._failed = self._within_step = False
        self._taken = self._skipped = 0  # of this call's steps

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_signals"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_options" not in state:
            vars(self).update(state, _signals=StopSignals())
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
        self._asked_to_stop = True

    def restore(self, step: int | Literal["best"] | None = None) -> int:
        """Give the model the weights of the last checkpoint, a step or the best; return the step.

        A Trainer's first `fit` goes on from that checkpoint. A later one trains on from these
        weights, with the optimizer and the count of steps as they are.
        """
        if self._run is None:
            raise ArgumentError("restore needs a Trainer with a folder.")
        return self._run.restore(step)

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
        epochs = whole_number("epochs", epochs, least=0)
        loaders = {"train": train_loader} | ({} if val_loader is None else {"val": val_loader})
        run, progress = self._run, self._progress
        if self._failed and run is None:
            progress.clear_epoch()
        self._failed, self._signals = True, StopSignals()
        with self._signals:
            try:
                self._fit(loaders, epochs)
                self._failed = False
            except NonFiniteError as error:
                raise NonFiniteError(
                    f"{error} Training has stopped after step {self.step}, and no checkpoint was "
                    "replaced. Check the data, lower the learning rate or set clip_norm."
                ) from None
            except Stalled:
                self._say("The loader gave no batch in time, so nothing more could be saved.")
            if self._signals.received is not None and run is not None:
                self._say(f"Stopped at step {self.step}. Run again to go on from {run.folder}.")
        if run is not None and not self._failed:
            run.finish(epochs)
        return copy.deepcopy(progress.history)

    def _fit(self, loaders: Loaders, epochs: int) -> None:
        run, progress = self._run, self._progress
        progress.note_modes(self.model, lasting=True)
        with run.fitting(loaders, epochs) if run else nullcontext(False) as over:
            self._fitted, self._asked_to_stop, self._unsaved = True, False, False
            try:
                with run.starting() if run else nullcontext():
                    self._callbacks.call("on_fit_start")
                    progress.note_modes(self.model, lasting=True)
                if not over:
                    self._loop(loaders, epochs)
            finally:
                progress.note_modes(self.model)

    def _stopping(self) -> bool:
        """Whether any rank has been asked to stop. One's signal becomes everyone's."""
        wishes = Ranks().gather("a chance to stop", [self._asked_to_stop, self._signals.received])
        signal = next((number for _, number in wishes if number is not None), None)
        if signal is not None and self._signals.received is None:
            self._signals.received = signal
        return signal is not None or any(asked for asked, _ in wishes)

    def _loop(self, loaders: Loaders, epochs: int) -> None:
        """Go on from the progress. It can be left after any step, and any validation batch."""
        progress = self._progress
        self._taken, self._skipped, self._within_step = 0, 0, False
        while len(progress.history) < epochs and not self._stopping():
            if self._run is not None:
                self._run.begin_training()
            self._enter_epoch(loaders["train"])
            try:
                if progress.phase == "train" and self._train(loaders["train"], epochs):
                    progress.phase, progress.batches, progress.pass_start = "val", 0, None
                if progress.phase == "val" and self._validate(loaders.get("val")):
                    self._end_epoch(loaders, epochs)
            except Stalled:
                if self._within_step or Ranks().size > 1:
                    raise  # half a step cannot be saved, nor can one rank save alone
        if self._unsaved:
            self._save({})
        if self._skipped == self._taken > 0 and len(progress.history) >= epochs:
            checks.report_all_skipped(self._skipped, self._components.scaler)

    def _enter_epoch(self, loader: Iterable[Any]) -> None:
        progress = self._progress
        if progress.phase is None:
            progress.start_training(self.model)
            progress.start_epoch(loader)
            self._callbacks.call("on_epoch_start")
        else:
            self.model.train()
            progress.apply_modes(self.model)

    def _row(self) -> Row:
        rate = float(self.optimizer.param_groups[0].get("lr", math.nan))
        return {"step": self.step, "epoch": self.epoch, "lr": rate}

    def _train(self, loader: Iterable[Any], epochs: int) -> bool:
        """Step through the epoch, and say whether its end was reached."""
        from tqdm.auto import tqdm

        size = self._accumulate
        batches = Ranks().in_lockstep(self._signals.watched(self._progress.remaining(loader)))
        with (
            Ranks().unpadded(loader),
            tqdm(
                desc=f"Epoch {self.epoch}/{epochs}",
                total=_steps(loader, size),
                initial=math.ceil(self._progress.batches / size),
                unit="step",
                leave=False,
                disable=not self._shows,
            ) as bar,
        ):
            for first in batches:
                self._within_step = True
                row = self._step(itertools.chain([first], itertools.islice(batches, size - 1)))
                self._within_step = False
                if row is not None:
                    bar.set_postfix(loss=f"{row['loss']:.4f}", lr=f"{row['lr']:.3g}", refresh=False)
                bar.update()
                if row is not None and self._stopping():
                    return False
        if self._progress.idle:
            raise checks.nothing_to_train(f"in all of epoch {self.epoch}")
        return True

    def _step(self, batches: Iterable[Any]) -> Row | None:
        components, progress, row = self._components, self._progress, self._row()
        sums = progress.sums["train"]
        first_of_epoch = not sums or not sums["loss"][1]
        done = update(components, batches, sums, self._clip_norm, self._accumulate)
        if done is None:
            return None
        if not self._taken:
            checks.warn_of_stale_objects(components)
        progress.idle = (progress.idle or first_of_epoch) and not done.had_gradient
        progress.step += 1
        self._taken += 1
        row.update(step=progress.step, loss=done.loss)
        if done.skipped:
            self._skipped += 1
            row["skipped"] = True
        elif self._interval == "step":
            self._step_schedule()
        self._callbacks.call("on_step_end", row)
        self._record("step", row)
        if self._save_every and progress.step % self._save_every == 0:
            self._save({})
        return row

    def _step_schedule(self) -> None:
        if self.scheduler is not None and not isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step()

    def _validate(self, loader: Iterable[Any] | None) -> bool:
        """Go through any validation data, and say whether its end was reached."""
        if loader is None:
            return True
        self._unsaved = True
        with _evaluating(self.model):
            if Ranks().size > 1:
                self._validate_whole(loader)
                return True
            for batch in self._signals.watched(self._progress.remaining(loader)):
                self._objective.measure(batch, self._progress.sums["val"])
                if self._stopping():
                    return False
        return True

    def _validate_whole(self, loader: Iterable[Any]) -> None:
        """Ranks have unequal shares, so they have no common batch at which to stop."""
        progress = self._progress
        if progress.batches:  # a single process stopped within this pass
            for _ in progress.remaining(loader):
                pass
        progress.sums["val"] = self._objective.measure_all(loader)
        if not progress.sums["val"]:
            raise ArgumentError("The val loader gave no batches.")

    def _end_epoch(self, loaders: Loaders, epochs: int) -> None:
        from tqdm.auto import tqdm

        progress, row = self._progress, self._row()
        for phase, prefix in ("train", ""), ("val", "val_"):
            if phase in loaders:
                values = self._objective.values(progress.sums[phase])
                finite(values["loss"], f"The epoch's {prefix}loss")
                row.update({prefix + name: value for name, value in values.items()})
        self._callbacks.call("on_epoch_end", row)
        watched = watched_value(row, self._best or ("val_loss" if "val" in loaders else "loss"))
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(watched)
        elif self._interval == "epoch":
            self._step_schedule()
        self._record("epoch", row)
        progress.history.append(row)
        progress.clear_epoch()
        self._save(row)
        if self._shows:
            shown = [f"{name} {value:.4g}" for name, value in row.items() if type(value) is float]
            tqdm.write(f"Epoch {row['epoch']}/{epochs}  {'  '.join(shown)}")

    def _record(self, kind: str, row: Row) -> None:
        self._unsaved = True
        if self._run is not None:
            self._run.record(kind, row)

    def _save(self, row: Row) -> None:
        self._progress.note_modes(self.model)
        self._progress.return_to_place()
        if self._run is not None:
            checks.refuse_diverged(self.model)
            self._run.save(row)
        self._unsaved = False

    def evaluate(self, loader: Iterable[Any]) -> dict[str, Any]:
        """The mean loss and each metric over `loader`, in evaluation mode."""
        self._warn_if_untrained()
        with _evaluating(self.model):
            sums = self._objective.measure_all(loader)
        if not sums:
            raise ArgumentError("The loader gave no batches to evaluate.")
        return self._objective.values(sums)

    def predict(self, loader: Iterable[Any]) -> Any:
        """The model's outputs over `loader` in evaluation mode, joined on the CPU.

        A batch is an input, `(input, ..., target)`, or a dict of the model's arguments.
        """
        self._warn_if_untrained()
        ranks = Ranks()
        with _evaluating(self.model), ranks.unpadded(loader):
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


@contextmanager
def _evaluating(model: Module) -> Iterator[None]:
    """Evaluation mode with no gradients; afterwards each module has the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def _versions(model: Module) -> list[int]:
    return [stamp_of(param)[1] for param in model.parameters()]


def _steps(loader: Iterable[Any], size: int) -> int | None:
    try:
        return math.ceil(len(loader) / size) if isinstance(loader, Sized) else None
    except TypeError:  # a DataLoader over a dataset of unknown length
        return None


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
