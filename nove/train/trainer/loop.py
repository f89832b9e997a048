"""The steps, validations and saves of one call of `fit`."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from functools import partial
from typing import Any

from nove.distributed.ranks import Ranks
from nove.errors import ArgumentError, NonFiniteError
from nove.optim.lr_scheduler import ReduceLROnPlateau
from nove.train.callbacks import watched_value
from nove.train.trainer import checks
from nove.train.trainer.callback_runner import CallbackRunner
from nove.train.trainer.components import Components
from nove.train.trainer.fits import Limit
from nove.train.trainer.log import Row
from nove.train.trainer.progress import Progress
from nove.train.trainer.run import Loaders, Run
from nove.train.trainer.step import Update, update
from nove.train.trainer.stop_signals import Stalled, StopSignals
from nove.train.trainer.tally import Tally, TrainingTally, finite

_MOST_LAG = 1.0
"""The seconds after which the steps taken are read and logged, however few they are."""


class Loop:
    """Goes on from a `Progress`. It can be left after any step, and after any validation batch."""

    def __init__(
        self,
        components: Components,
        progress: Progress,
        callbacks: CallbackRunner,
        run: Run | None,
        loaders: Loaders,
        limit: Limit,
        *,
        validate_every: int | None,
        save_every: int | None,
        watched: str,
        shows: bool,
    ) -> None:
        self._components, self._progress, self._callbacks = components, progress, callbacks
        self._run, self._loaders, self._limit = run, loaders, limit
        self._validate_every, self._save_every = validate_every, save_every
        self._watched, self._shows = watched, shows
        self.signals, self.asked_to_stop = StopSignals(), False
        self._tally = TrainingTally({}, late=False)
        self._was_asked = self._was_signalled = False  # on any rank, as all have agreed
        self._unsaved = self._within_step = False
        self._taken = self._skipped = 0  # of this call's steps
        self._clock = 0.0  # when the work on the next row began
        self._settled = 0.0  # when the last step was logged
        self._ranks = Ranks()
        self._samples, self._seconds = 0, 0.0  # of the steps since the last line was shown

    def run(self) -> None:
        """Train up to the limit, or until asked to stop, and save."""
        progress, self._clock = self._progress, time.perf_counter()
        self._follow_hooks()
        if progress.stop_due:
            progress.stop_due, self.asked_to_stop, self._unsaved = False, True, True
        while not self.is_over() and not self._stopping():
            if self._run is not None:
                self._run.begin_training()
            try:
                self._advance()
            except Stalled:
                if self._within_step or self._ranks.size > 1:
                    raise  # half a step cannot be saved, nor can one rank save alone
            except Exception:
                if self._ranks.size == 1:
                    with suppress(Exception):  # the log may show what led to it
                        self._tally.settle()
                raise
        self._stopping()  # a signal during the last validation or save ends every rank too
        if self._was_asked and self._was_signalled and self._taken and not self.is_over():
            progress.stop_due = self._unsaved = True
        if self._unsaved:
            self._save()
            self._stopping()
        if self._skipped == self._taken > 0 and self.is_over():
            checks.report_all_skipped(self._skipped, self._components.scaler)
        if self._taken and progress.idle and progress.epoch == 1 and self.is_over():
            raise checks.nothing_to_train(f"in all {progress.step} steps")

    def _follow_hooks(self) -> None:
        """The script or a callback may have moved the model, or unfrozen a part of it."""
        self._components.objective.follow_model()
        if self._run is not None:
            self._run.copy_unfrozen()

    def is_over(self) -> bool:
        """Whether the run has reached the limit, and has validated there."""
        progress, (epochs, steps) = self._progress, self._limit
        if epochs is not None and progress.epochs >= epochs:
            return True
        return steps is not None and progress.step >= steps + progress.has_new_steps()

    def _is_due(self) -> bool:
        """Whether the count of steps calls for a validation, or one has been begun."""
        progress, every = self._progress, self._validate_every
        at_mark = progress.step == self._limit.steps or (every and progress.step % every == 0)
        return bool(at_mark or progress.batches["val"]) and progress.has_new_steps()

    def _stopping(self) -> bool:
        """Whether any rank has been asked to stop. One's signal becomes everyone's.

        The ranks also agree here on whether the log is overdue.
        """
        own = [self.asked_to_stop, self.signals.received, self._clock - self._settled > _MOST_LAG]
        for asked, signal, overdue in self._ranks.gather("a chance to stop", own):
            self._was_asked |= asked
            if signal is not None:
                self._was_signalled = True
                self.signals.received = self.signals.received or signal
            if overdue:
                self._tally.settle()
        return self._was_asked or self._was_signalled

    def _advance(self) -> None:
        """Go on to the end of the epoch, unless something comes first."""
        progress, model = self._progress, self._components.model
        if progress.phase is not None:
            progress.resume_training(model)
            progress.use_loaders(self._loaders)
        if progress.phase != "val" and self._is_due():
            self._validate_within_epoch()
            return
        if progress.phase is None:
            progress.start_training(model)
            progress.start_epoch(self._loaders["train"])
            self._callbacks.call("on_epoch_start")
        if progress.phase == "train" and self._train():
            progress.end_pass("train")
            progress.phase = "val"
        if progress.phase == "val":
            self._end_epoch()

    def _rate(self) -> float:
        return float(self._components.optimizer.param_groups[0].get("lr", math.nan))

    def _train(self) -> bool:
        """Step through the epoch, and say whether its end was reached."""
        progress, loader = self._progress, self._loaders["train"]
        size = self._components.accumulate
        # A hook is given each step's loss, and reading it early lets the next batch load meanwhile.
        late = not self._callbacks.has("on_step_end")
        self._follow_hooks()
        self._tally.settle()
        self._tally = TrainingTally(progress.sums["train"], late)
        batches = self.signals.watched(progress.remaining("train", loader))
        batches = self._ranks.in_lockstep(batches) if self._ranks.size > 1 else batches
        with self._ranks.unpadded(loader), self._bar() as bar:
            for first in batches:
                stepped = self._step([first] if size == 1 else _window(first, batches, size), bar)
                bar.update()
                if stepped and not self._goes_on():
                    return False
        if progress.idle:
            raise checks.nothing_to_train(f"in all of epoch {progress.epoch}")
        if progress.step == progress.epoch_began:
            raise NonFiniteError(f"Every batch of epoch {progress.epoch} has a count of 0.")
        return True

    def _bar(self) -> Any:
        from tqdm.auto import tqdm

        progress, (epochs, total), size = self._progress, self._limit, self._components.accumulate
        title, done = f"Epoch {progress.epoch}" + (f"/{epochs}" if epochs else ""), progress.step
        if total is None:
            total = _steps(self._loaders["train"], size)
            done = math.ceil(progress.batches["train"] / size)
        return tqdm(
            desc=title,
            total=total,
            initial=done,
            unit="step",
            leave=False,
            disable=not self._shows,
            mininterval=0.25,
        )

    def _step(self, batches: Iterable[Any], bar: Any) -> bool:
        """Take a step, and say whether there was anything to take it on."""
        components, progress, rate = self._components, self._progress, self._rate()
        self._within_step = True
        done = update(components, batches, self._tally, self._ranks)
        self._within_step = False
        if done is None:
            return False
        if not self._taken:
            checks.warn_of_stale_objects(components)
        first_of_epoch = progress.step == progress.epoch_began
        progress.idle = (progress.idle or first_of_epoch) and not done.had_gradient
        progress.step += 1
        self._taken, self._unsaved = self._taken + 1, True
        if done.skipped:
            self._skipped += 1
        elif components.scheduler_interval == "step":
            self._step_schedule()
        place = progress.step, progress.epoch
        self._tally.end_step(partial(self._log_step, bar, place, rate, done, self._lap()))
        return True

    def _log_step(
        self, bar: Any, place: tuple[int, int], rate: float, done: Update, timing: Row, means: Row
    ) -> None:
        row: Row = {"step": place[0], "epoch": place[1], "lr": rate, "loss": math.nan}
        if done.skipped:
            row["skipped"] = True
        timing["samples"], timing["count"] = done.samples, done.counted
        self._samples += done.samples
        self._seconds += timing["seconds"]
        row.update(means)
        if not self._tally.late:
            self._callbacks.call("on_step_end", row)
            self._follow_hooks()
        if recorder := self._run and self._run.recorder:
            recorder.add("step", row, timing)
        if row["step"] == self._progress.step:  # the last of those that were read together
            self._settled = self._clock
            bar.set_postfix_str(f"loss={row['loss']:.4f}, lr={row['lr']:.3g}", refresh=False)
            if recorder:
                recorder.flush()

    def _lap(self) -> Row:
        """The time, and the seconds since the last row or save."""
        before, self._clock = self._clock, time.perf_counter()
        return {"time": time.time(), "seconds": self._clock - before}

    def _goes_on(self) -> bool:
        """Do what is due after a step, and say whether another should follow."""
        if self._run is not None:
            self._run.announce_upload()
        if self._is_due():
            if self._stopping() or not self._validate_within_epoch() or self.is_over():
                return False
        elif self._save_every and self._progress.step % self._save_every == 0:
            self._save()
        return not self._stopping()

    def _step_schedule(self) -> None:
        schedule = self._components.scheduler
        if schedule is not None and not isinstance(schedule, ReduceLROnPlateau):
            schedule.step()

    def _validate_within_epoch(self) -> bool:
        """Add a row to the history and save, unless stopped; say whether that was done."""
        progress = self._progress
        progress.note_modes(self._components.model)
        if not self._validate():
            return False
        self._report()
        if not self._components.model.training:  # a hook has drawn a sample, say
            progress.resume_training(self._components.model)
        self._follow_hooks()
        self._save()
        return True

    def _end_epoch(self) -> None:
        progress = self._progress
        used_up = isinstance(self._loaders["train"], Iterator)
        is_last = used_up or progress.epoch == self._limit.epochs
        wanted = self._validate_every is None or is_last or self._is_due()
        if reports := wanted and progress.has_new_steps():
            if not self._validate():
                return
            self._report()
        if self._components.scheduler_interval == "epoch":
            self._step_schedule()
        progress.end_epoch()
        self._unsaved = True
        if reports:
            self._save()

    def _validate(self) -> bool:
        """Go through any validation data, and say whether its end was reached."""
        progress, objective = self._progress, self._components.objective
        loader = self._loaders.get("val")
        self._tally.settle()
        if loader is None:
            return True
        self._unsaved = True
        if not progress.batches["val"]:
            progress.sums["val"] = {}
        with self._components.evaluating():
            # Ranks have unequal shares, so no common batch to stop at. A loader has one position.
            is_training_on_it = loader is self._loaders["train"] and progress.phase == "train"
            if self._ranks.size > 1 or is_training_on_it:
                self._validate_whole(loader)
                return True
            tally = Tally(progress.sums["val"], late=True)
            try:
                for batch in self.signals.watched(progress.remaining("val", loader)):
                    tally.add(objective.measure(batch)[1])
                    if self._stopping():
                        return False
            finally:
                tally.settle()
        return True

    def _validate_whole(self, loader: Iterable[Any]) -> None:
        progress = self._progress
        if progress.batches["val"]:  # a single process stopped within this pass
            for _ in progress.remaining("val", loader):
                pass
        progress.sums["val"] = self._components.objective.measure_all(loader)
        if not progress.sums["val"]:
            raise ArgumentError("The val loader gave no batches.")

    def _report(self) -> None:
        """Make the history's next row from the sums."""
        components, progress = self._components, self._progress
        row: Row = {"step": progress.step, "epoch": progress.epoch, "lr": self._rate()}
        for phase, prefix in ("train", ""), ("val", "val_"):
            if phase in self._loaders:
                values = components.objective.values(progress.sums[phase])
                finite(values["loss"], f"The epoch's {prefix}loss")
                row.update({prefix + name: value for name, value in values.items()})
        self._callbacks.call("on_epoch_end", row)
        watched = watched_value(row, self._watched)
        if isinstance(components.scheduler, ReduceLROnPlateau):
            components.scheduler.step(watched)
        if recorder := self._run and self._run.recorder:
            recorder.add("epoch", row, self._lap())
        progress.add_row(row)
        if self._shows:
            self._show(row)

    def _show(self, row: Row) -> None:
        from tqdm.auto import tqdm

        epochs, steps = self._limit
        place = f"Step {row['step']}" + (f"/{steps}" if steps else "")
        if steps is None and self._validate_every is None:
            place = f"Epoch {row['epoch']}/{epochs}"
        shown = [f"{name} {value:.4g}" for name, value in row.items() if type(value) is float]
        if self._samples:
            rate = self._samples / self._seconds
            shown.append(f"({rate:,.{0 if rate >= 100 else 2}f} samples/s)")
        tqdm.write("  ".join([place, *shown]))
        self._samples, self._seconds = 0, 0.0

    def _save(self) -> None:
        self._tally.settle()  # so a loss that is not finite raises before its weights are saved
        self._progress.note_modes(self._components.model)
        self._progress.return_to_place()
        if self._run is not None:
            checks.refuse_diverged(self._components.model)
            self._run.save()
        self._unsaved, self._clock = False, time.perf_counter()


def _window(first: Any, batches: Iterator[Any], size: int) -> Iterator[Any]:
    """A step's batches, each loaded only once the one before it has been queued."""
    return itertools.chain([first], itertools.islice(batches, size - 1))


def _steps(loader: Iterable[Any], size: int) -> int | None:
    try:
        return math.ceil(len(loader) / size) if isinstance(loader, Sized) else None
    except TypeError:  # a DataLoader over a dataset of unknown length
        return None
