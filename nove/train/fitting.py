"""The loop of one call of `Trainer.fit`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from nove.autograd.mode import no_grad
from nove.distributed.team import Team
from nove.errors import ArgumentError, NonFiniteError
from nove.nn import Module
from nove.optim.lr_scheduler import ReduceLROnPlateau
from nove.train.callbacks import number_in
from nove.train.log import Row
from nove.train.run import Run
from nove.train.signals import StopSignals
from nove.train.updating import finite, update

if TYPE_CHECKING:
    from nove.train.trainer import Trainer


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Evaluation mode with no gradients; afterwards each module has the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


class Fit:
    """Trains until `epochs` are done or a stop is asked for. It can be left after any batch."""

    def __init__(
        self,
        trainer: Trainer,
        loaders: Mapping[str, Iterable[Any]],
        epochs: int,
        best: str,
        run: Run | None,
        signals: StopSignals,
    ) -> None:
        self._trainer, self._loaders, self._epochs, self._best = trainer, loaders, epochs, best
        self._run, self._signals = run, signals
        self._options, self._progress = trainer._options, trainer._progress
        self._unsaved = False

    @property
    def _stopping(self) -> bool:
        """Whether any rank has been asked to stop. One's signal becomes everyone's."""
        wishes = Team().gather(
            "a chance to stop", [self._trainer._stopping, self._signals.received]
        )
        signal = next((number for _, number in wishes if number is not None), None)
        if signal is not None and self._signals.received is None:
            self._signals.received = signal
        return signal is not None or any(asked for asked, _ in wishes)

    def run(self) -> None:
        """Go on from the Trainer's progress."""
        progress = self._progress
        self._tell("on_fit_start")
        while len(progress.history) < self._epochs and not self._stopping:
            self._enter_epoch()
            if progress.phase == "train" and self._train():
                progress.phase, progress.batches = "val", 0
            if progress.phase == "val" and self._validate():
                self._end_epoch()
        if self._unsaved:
            self._save({})

    def _tell(self, event: str, *row: Row) -> None:
        for callback in self._options.callbacks:
            getattr(callback, event)(self._trainer, *row)
            for each in row:
                each.update({name: _plain(value) for name, value in each.items()})

    def _enter_epoch(self) -> None:
        progress, model = self._progress, self._trainer.model
        model.train()
        if progress.phase is None:
            progress.phase = "train"
            self._tell("on_epoch_start")
            return
        for name, module in model.named_modules():
            module.training = name not in progress.evaluating

    def _row(self) -> Row:
        rate = float(self._trainer.optimizer.param_groups[0].get("lr", math.nan))
        return {"step": self._progress.step, "epoch": self._trainer.epoch, "lr": rate}

    def _train(self) -> bool:
        """Step through the epoch, and say whether its end was reached."""
        from tqdm.auto import tqdm

        loader, size = self._loaders["train"], self._options.accumulate
        batches = Team().in_step(self._progress.remaining(loader))
        with (
            Team().unpadded(loader),
            tqdm(
                desc=f"Epoch {self._trainer.epoch}/{self._epochs}",
                total=_steps(loader, size),
                initial=math.ceil(self._progress.batches / size),
                unit="step",
                leave=False,
                disable=not self._options.progress,
            ) as bar,
        ):
            for first in batches:
                row = self._step(itertools.chain([first], itertools.islice(batches, size - 1)))
                if row is not None:
                    bar.set_postfix(loss=f"{row['loss']:.4f}", lr=f"{row['lr']:.3g}", refresh=False)
                bar.update()
                if row is not None and self._stopping:
                    return False
        return True

    def _step(self, batches: Iterable[Any]) -> Row | None:
        trainer, options, progress = self._trainer, self._options, self._progress
        row, sums = self._row(), progress.sums["train"]
        loss = update(
            trainer._objective,
            batches,
            sums,
            trainer.optimizer,
            options.scaler,
            options.clip_norm,
            options.accumulate,
        )
        if loss is None:
            return None
        progress.step += 1
        row.update(step=progress.step, loss=loss)
        if trainer.scheduler is not None and options.scheduler_interval == "step":
            trainer.scheduler.step()
        self._tell("on_step_end", row)
        self._record("step", row)
        if options.save_every and progress.step % options.save_every == 0:
            self._save({})
        return row

    def _validate(self) -> bool:
        """Go through any validation data, and say whether its end was reached."""
        if "val" not in self._loaders:
            return True
        self._unsaved = True
        with evaluating(self._trainer.model):
            if Team().size > 1:
                self._validate_whole()
                return True
            for batch in self._progress.remaining(self._loaders["val"]):
                self._trainer._objective.measure(batch, self._progress.sums["val"])
                if self._stopping:
                    return False
        return True

    def _validate_whole(self) -> None:
        """Ranks have unequal shares, so they have no common batch at which to stop."""
        loader, progress = self._loaders["val"], self._progress
        if progress.batches:  # a single process stopped within this pass
            for _ in progress.remaining(loader):
                pass
        progress.sums["val"] = self._trainer._objective.measure_all(loader)
        if not progress.sums["val"]:
            raise ArgumentError("The val loader gave no batches.")

    def _end_epoch(self) -> None:
        from tqdm.auto import tqdm

        trainer, progress = self._trainer, self._progress
        row = self._row()
        for phase, prefix in ("train", ""), ("val", "val_"):
            if phase in self._loaders:
                values = trainer._objective.values(progress.sums[phase])
                finite(values["loss"], f"The epoch's {prefix}loss")
                row.update({prefix + name: value for name, value in values.items()})
        self._tell("on_epoch_end", row)
        watched = number_in(row, self._best)
        if isinstance(trainer.scheduler, ReduceLROnPlateau):
            trainer.scheduler.step(watched)
        elif trainer.scheduler is not None and self._options.scheduler_interval == "epoch":
            trainer.scheduler.step()
        self._record("epoch", row)
        progress.history.append(row)
        progress.clear_epoch()
        self._save(row)
        if self._options.progress:
            shown = [f"{name} {value:.4g}" for name, value in row.items() if type(value) is float]
            tqdm.write(f"Epoch {row['epoch']}/{self._epochs}  {'  '.join(shown)}")

    def _record(self, kind: str, row: Row) -> None:
        self._unsaved = True
        if self._run is not None:
            self._run.record(kind, row)

    def _save(self, row: Row) -> None:
        model = self._trainer.model
        if self._progress.phase is not None:
            idle = [name for name, module in model.named_modules() if not module.training]
            self._progress.evaluating = idle
            self._progress.return_to_place()
        if self._run is not None:
            _refuse_diverged(model)
            self._run.save(row)
        self._unsaved = False


def _plain(value: Any) -> Any:
    """A tensor or a NumPy value as the Python numbers that the log and a checkpoint can hold."""
    return value.tolist() if hasattr(value, "tolist") else value


def _steps(loader: Iterable[Any], size: int) -> int | None:
    try:
        return math.ceil(len(loader) / size) if isinstance(loader, Sized) else None
    except TypeError:  # a DataLoader over a dataset of unknown length
        return None


def _refuse_diverged(model: Module) -> None:
    """A finite loss can have a gradient that is not, and the next loss would show it too late."""
    for name, tensor in model.store.state_dict().items():
        # A buffer may be a mask, whose infinities are meant.
        if tensor.is_floating_point() and not (
            tensor.isfinite().all() if tensor.requires_grad else not tensor.isnan().any()
        ):
            raise NonFiniteError(f"{name} is no longer finite.")
