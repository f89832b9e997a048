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
from nove.train.trainer.objective import Sums

_VERSION = 1


class Progress:
    """The part of a checkpoint that is the Trainer's own."""

    def __init__(self) -> None:
        self.step = 0
        self.history: list[Row] = []
        self.log_rows = 0
        self.event_rows: int | None = None  # of the log's rows, those that TensorBoard has had
        self.fit: int | None = None  # which of the script's calls of `fit` this is, from 0
        self.settings: dict[str, Any] = {}  # as the script gave them
        self.start_settings: dict[str, Any] = {}  # those that `on_fit_start` then changed
        self.replacements: list[dict[str, Any]] = []  # the hooks that a resume may have to replay
        self.evaluating: list[str] = []  # the modules in evaluation mode
        self.kept_evaluating: list[str] = []  # those of them that stay so from epoch to epoch
        self.clear_epoch()

    def clear_epoch(self) -> None:
        """Forget the epoch under way."""
        self.phase: str | None = None  # "train" or "val" within an epoch
        self.batches = 0  # of this phase
        self.sums: dict[str, Sums] = {"train": {}, "val": {}}
        self.announced = False  # whether the loader's `set_epoch` methods were told of it
        self.idle = False  # whether it has had steps, and none with a gradient
        self.pass_start: Any = None  # the state of a loader of the user's own as its pass began
        self._bookmark: Callable[[], None] | None = None
        self._loader: object = None  # the one whose pass is under way

    @property
    def epoch(self) -> int:
        """The epoch under way, from 1, or between epochs the number done."""
        return len(self.history) + (self.phase is not None)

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
        vars(self).update({name: state_dict.get(name, each) for name, each in defaults.items()})

    def place(self) -> dict[str, Any]:
        """The present moment, for `go_to`."""
        return {"fit": self.fit, "step": self.step, "done": len(self.history), "phase": self.phase}

    def go_to(self, place: Mapping[str, Any], history: list[Row]) -> None:
        """Show the step, the epoch and the history of an earlier moment in `history`'s run."""
        self.step, self.phase = place["step"], place["phase"]
        self.history = history[: place["done"]]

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

    def start_epoch(self, loader: object) -> None:
        """Begin the next epoch, and tell `loader` its number."""
        self.phase, self.announced, self._loader = "train", True, loader
        _set_epoch(loader, self.epoch - 1)

    def return_to_place(self) -> None:
        """Undo what a pass by someone else, such as `evaluate`, did to the loader's position."""
        if self._bookmark is not None:
            self._bookmark()

    def remaining(self, loader: Any) -> Iterator[Any]:
        """The batches that this phase has yet to see, counted as they are taken."""
        batches: Iterable[Any] = loader
        if loader is not self._loader:  # a new pass, or a later `fit` has brought another loader
            self._loader, self.pass_start = loader, None
            self.batches = 0 if isinstance(loader, DataLoader) else self.batches
            if self.announced and self.phase == "train":
                _set_epoch(loader, self.epoch - 1)
        if not isinstance(loader, DataLoader):
            if keeps_state(loader) and self.pass_start is not None:
                loader.load_state_dict(copy.deepcopy(self.pass_start))
            elif keeps_state(loader):
                self.pass_start = copy.deepcopy(loader.state_dict())
            batches = itertools.islice(loader, self.batches, None)
        elif self.batches:
            self.return_to_place()
            loader.load_state_dict(loader.state_dict())  # so that it goes on, and starts no epoch
        for batch in batches:
            self.batches += 1
            self._bookmark = bookmark(loader) if isinstance(loader, DataLoader) else None
            yield batch
        if not self.batches:
            raise ArgumentError(
                f"The {self.phase} loader gave no batches. It must give some each time that it is "
                "iterated, as a DataLoader or a list does and a generator does not."
            )

    def close_finished_passes(self, loaders: Mapping[str, Iterable[Any]]) -> None:
        """After a restore: use up the saved epoch of each loader that is due to start a new one."""
        if self.announced or (self.phase is None and self.history and self.fit is not None):
            _set_epoch(loaders["train"], self.epoch - 1)
        self._loader = loaders.get(self.phase or "")
        under_way = self._loader if self.batches else None
        for loader in data_loaders(loaders):
            if loader is under_way:
                self._bookmark = bookmark(loader)
                iter(loader)  # so that a peek starts an iteration of its own, and leaves this one
            elif loader.state_dict()["batches"]:
                for _ in loader:
                    pass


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
