"""How far a Trainer has come."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from nove.data import ConcatDataset, DataLoader
from nove.data.loader import bookmark, close_workers
from nove.data.position import keeps_state
from nove.errors import ArgumentError, StoreError
from nove.nn import Module
from nove.train.trainer.log import Row
from nove.train.trainer.tally import Sums

_VERSION = 2
_PHASES = ("train", "val")


class Progress:
    """The part of a checkpoint that is the Trainer's own."""

    def __init__(self) -> None:
        self.step = 0
        self.epochs = 0  # the whole ones
        self.history: list[Row] = []
        self.log_rows = self.timing_rows = 0
        self.event_rows: int | None = None  # of the log's rows, those that TensorBoard has had
        self.fit: int | None = None  # which of the script's calls of `fit` this is, from 0
        self.settings: dict[str, Any] = {}  # as the script gave them
        self.start_settings: dict[str, Any] = {}  # those that differed after `on_fit_start`
        self.replacements: list[dict[str, Any]] = []  # the hooks that a resume may have to replay
        self.evaluating: list[str] = []  # the modules in evaluation mode
        self.kept_evaluating: list[str] = []  # those of them that stay so from epoch to epoch
        self.stop_due = False  # whether a signal came with a `stop`, which the script has not seen
        self.averaged: list[str] = []  # the parameters that have a moving average
        self.clear_epoch()

    def clear_epoch(self) -> None:
        """Forget the epoch under way."""
        self.sums: dict[str, Sums] = {
            phase: {} for phase in _PHASES
        }  # since the history's last row
        self.batches = dict.fromkeys(_PHASES, 0)  # of each pass under way
        self.pass_start: dict[str, Any] = {}  # the state of the user's own loader as its pass began
        self._bookmarks: dict[str, Callable[[], None]] = {}
        self._loaders: dict[str, object] = {}  # those whose passes are under way
        self._read = dict.fromkeys(_PHASES, 0)  # of `batches`, those that this process has taken
        self._leave_epoch()

    def _leave_epoch(self) -> None:
        self.phase: str | None = None  # "train" within an epoch, and "val" after its last batch
        self.announced = False  # whether the loader's `set_epoch` methods were told of it
        self.idle = False  # whether it has had steps, and none with a gradient
        self.epoch_began = self.step

    def end_epoch(self) -> None:
        """Count the epoch under way as done."""
        self.epochs += 1
        self._leave_epoch()

    def end_pass(self, phase: str) -> None:
        """Have the phase's next batch be the first of a new pass over its loader."""
        self.batches[phase] = self._read[phase] = 0
        for by_phase in self.pass_start, self._bookmarks, self._loaders:
            by_phase.pop(phase, None)

    def add_row(self, row: Row) -> None:
        """Add to the history, and begin the sums of its next row."""
        self.history.append(row)
        self.end_pass("val")
        for sums in self.sums.values():
            sums.clear()

    def has_new_steps(self) -> bool:
        """Whether there have been steps since the history's last row."""
        return self.step > (self.history[-1]["step"] if self.history else 0)

    @property
    def epoch(self) -> int:
        """The epoch under way, from 1, or between epochs the number done."""
        return self.epochs + (self.phase is not None)

    def state_dict(self) -> dict[str, Any]:
        """Its public attributes."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {"version": _VERSION, **public}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned. What an older state lacks takes its default."""
        if state_dict["version"] > _VERSION:
            raise StoreError(
                f"The Trainer's state is in version {state_dict['version']}, and this nove reads "
                f"up to version {_VERSION}. Upgrade nove."
            )
        defaults = vars(Progress())
        if "epochs" not in state_dict:
            state_dict = _from_version_1(state_dict)
        vars(self).update({name: state_dict.get(name, each) for name, each in defaults.items()})

    def place(self) -> dict[str, Any]:
        """The present moment, for `go_to`."""
        counts = {"step": self.step, "done": self.epochs, "reported": len(self.history)}
        return {"fit": self.fit, "phase": self.phase, **counts}

    def go_to(self, place: Mapping[str, Any], history: list[Row]) -> None:
        """Show the step, the epoch and the history of an earlier moment in `history`'s run."""
        self.step, self.epochs, self.phase = place["step"], place["done"], place["phase"]
        self.history = history[: place.get("reported", self.epochs)]

    def note_modes(self, model: Module, lasting: bool = False) -> None:
        """Record what is in evaluation mode. With `lasting`, what has just been put there stays.

        A model that is itself in evaluation mode says nothing about which parts should train.
        """
        now = [name for name, module in model.named_modules() if not module.training]
        kept, before = set(self.kept_evaluating), set(self.evaluating)
        if model.training:
            passing = set() if "" in before else before - kept
            self.kept_evaluating = [n for n in now if n in kept or (lasting and n not in passing)]
        if model.training or not lasting:
            self.evaluating = now

    def apply_modes(self, model: Module) -> None:
        """Give each module its recorded mode."""
        evaluating = set(self.evaluating)
        for name, module in model.named_modules():
            module.training = name not in evaluating

    def start_training(self, model: Module) -> None:
        """Put `model` in training mode, but for the modules that are kept out of it."""
        self.note_modes(model)
        model.train()
        kept = set(self.kept_evaluating)
        for name, module in model.named_modules():
            module.training = module.training and name not in kept
        self.note_modes(model)

    def resume_training(self, model: Module) -> None:
        """Put `model` back in the modes of the epoch under way."""
        model.train()
        self.apply_modes(model)

    def start_epoch(self, loader: object) -> None:
        """Begin the next epoch, and tell `loader` its number."""
        self.phase, self.announced, self.epoch_began = "train", True, self.step
        self._loaders["train"] = loader
        _set_epoch(loader, self.epoch - 1)

    def use_loaders(self, loaders: Mapping[str, Iterable[Any]]) -> None:
        """Within an epoch: take up any loader that a later `fit` has brought.

        A DataLoader begins a pass of its own. Any other iterable is taken for the same data.
        """
        for phase in _PHASES:
            loader, given = loaders.get(phase), self.batches[phase]
            if loader is self._loaders.get(phase) or (phase, self.phase) == ("train", "val"):
                continue
            self.end_pass(phase)
            self._loaders[phase] = loader
            self.batches[phase] = 0 if isinstance(loader, DataLoader | None) else given
            if self.announced and phase == "train":
                _set_epoch(loader, self.epoch - 1)

    def return_to_place(self) -> None:
        """Undo what a pass by someone else, such as `evaluate`, did to the loaders' positions."""
        for go_back in self._bookmarks.values():
            go_back()

    def remaining(self, phase: str, loader: Any) -> Iterator[Any]:
        """The batches that the phase's pass has yet to give, counted as they are taken."""
        batches: Iterable[Any] = loader
        self._loaders[phase] = loader
        if not isinstance(loader, DataLoader):
            if keeps_state(loader) and phase in self.pass_start:
                loader.load_state_dict(copy.deepcopy(self.pass_start[phase]))
                self._read[phase] = 0
            elif keeps_state(loader):
                self.pass_start[phase] = copy.deepcopy(loader.state_dict())
            gone = self._read[phase] if isinstance(loader, Iterator) else 0  # it cannot start again
            batches = itertools.islice(loader, self.batches[phase] - gone, None)
        elif self.batches[phase]:
            self._bookmarks.get(phase, lambda: None)()
            loader.load_state_dict(loader.state_dict())  # so that it goes on, and starts no epoch
        for batch in batches:
            self.batches[phase] = self._read[phase] = self.batches[phase] + 1
            if isinstance(loader, DataLoader):
                self._bookmarks[phase] = bookmark(loader)
            yield batch
        if not self.batches[phase]:
            raise ArgumentError(
                f"The {phase} loader gave no batches. It must give some each time that it is "
                "iterated, as a DataLoader or a list does and a generator does not."
            )

    def close_finished_passes(self, loaders: Mapping[str, Iterable[Any]]) -> None:
        """After a restore: use up the saved epoch of each loader that is due to start a new one."""
        if self.announced or (self.phase is None and self.epochs and self.fit is not None):
            _set_epoch(loaders["train"], self.epoch - 1)
        self._loaders = dict(loaders)
        for loader in data_loaders(loaders):
            phases = [name for name, own in loaders.items() if own is loader and self.batches[name]]
            if phases:
                self._bookmarks[phases[0]] = bookmark(loader)
                iter(loader)  # so that a peek starts an iteration of its own, and leaves this one
            elif loader.state_dict()["batches"]:
                for _ in loader:
                    pass


def _from_version_1(state: Mapping[str, Any]) -> dict[str, Any]:
    """That version had a row for each epoch, and one pass under way."""
    history, phase, start = state["history"], state["phase"], state.get("pass_start")
    return {
        **state,
        "epochs": len(history),
        "epoch_began": history[-1]["step"] if history else 0,
        "batches": {name: state["batches"] if name == phase else 0 for name in _PHASES},
        "pass_start": {} if start is None else {phase: start},
    }


def data_loaders(loaders: Mapping[str, Iterable[Any]]) -> list[DataLoader[Any]]:
    """Those of `loaders` that are DataLoaders. One that serves both phases comes once."""
    return list(dict.fromkeys(each for each in loaders.values() if isinstance(each, DataLoader)))


def _set_epoch(loader: object, epoch: int) -> None:
    """Call `set_epoch` on whichever of a loader, its samplers and its dataset have one."""
    for each in _with_set_epoch(loader):
        each.set_epoch(epoch)
    if isinstance(loader, DataLoader) and _with_set_epoch(loader.dataset):
        close_workers(loader)  # their copies of the dataset have not been told


def _with_set_epoch(root: object) -> list[Any]:
    found = [root]
    for each in found:
        parts = [getattr(each, name, None) for name in ("batch_sampler", "sampler", "dataset")]
        for inner in [*parts, *(each.datasets if isinstance(each, ConcatDataset) else ())]:
            if inner is not None and not any(inner is other for other in found):
                found.append(inner)
    return [each for each in found if callable(getattr(each, "set_epoch", None))]
