"""A Trainer's folder, and how a script that is run again finds its place in it."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from nove.backend.threads import get_num_threads
from nove.data.seeds import read_streams, write_streams
from nove.distributed.ranks import Ranks
from nove.errors import CorruptFileError, MismatchError, StoreError
from nove.store.files import layout, reader
from nove.store.files.nested import unpack
from nove.store.files.storage import AnyPath
from nove.store.flags import read_flags, write_flags
from nove.store.remote.path import RemotePath
from nove.train.checkpoint import writer
from nove.train.checkpoint.base_weights import BaseWeights
from nove.train.checkpoint.checkpointer import Checkpointer
from nove.train.checkpoint.restore import open_file
from nove.train.trainer.callback_runner import CallbackRunner
from nove.train.trainer.components import Components, Structure
from nove.train.trainer.fits import FinishedFit, Limit, read_fits, write_fits
from nove.train.trainer.log import Row, numbers_in
from nove.train.trainer.progress import Progress, data_loaders
from nove.train.trainer.record import write_record
from nove.train.trainer.recorder import Recorder
from nove.train.trainer.refit import Refit
from nove.train.trainer.settings import (
    Edit,
    ScriptValues,
    Settings,
    changes,
    describe,
    edits_between,
    overview,
    read_settings,
    saved_parameters,
    undoing_repeats,
)

Loaders = Mapping[str, Iterable[Any]]

_SCHEDULED = {"lr": "initial_lr", "betas": "max_momentum", "momentum": "max_momentum"}
"""The options that a schedule may move, each with the entry that it then adds to the group."""


class SavedRun(NamedTuple):
    """What a checkpoint says about the run, read ahead of its restore."""

    folder: AnyPath
    manifest: layout.Manifest
    progress: Progress


def _read(folder: AnyPath, step: int | None) -> SavedRun | None:
    """The checkpoint that a restore of `step` would take, if there is one."""
    for path, number, manifest, _ in reversed(layout.list_checkpoints(folder)):
        if manifest is None or step not in (None, number) or "trainer" not in manifest.kinds:
            continue
        with suppress(CorruptFileError):  # the restore reports it
            files = {name: open_file(path / name, manifest) for name in manifest.file_names()}
            for file in files.values():
                reader.verify(file.tensors.values())
            progress = Progress()
            progress.load_state_dict(unpack(files[layout.file_name("trainer")]))
            return SavedRun(folder, manifest, progress)
    return None


class Run:
    """Saves and resumes a Trainer. Between calls of `fit`, another may take the folder.

    A rerun goes through the script's calls of `fit` in turn. One that is over restores the moment
    at which it returned, so the code after it does as it did. The first that is not restores the
    last checkpoint.
    """

    def __init__(
        self,
        folder: AnyPath,
        components: Components,
        progress: Progress,
        callbacks: CallbackRunner,
        say: Callable[[str], None],
        *,
        config: Row | None,
        tensorboard: bool,
        trainable_only: bool,
        keep: int | None,
        best: str | None,
        mode: str,
    ) -> None:
        self.folder, self._components, self._progress = folder, components, progress
        self._callbacks, self._say, self._tensorboard = callbacks, say, tensorboard
        self._state: dict[str, Any] = {"trainer": progress}
        self._loaders: Loaders = {}
        self._keep, self._best, self._mode = keep, best, mode
        self._config = config
        self._checkpoints = Checkpointer(
            folder,
            self._state,
            keep=keep,
            best=best or "loss",
            mode=mode,
            trainable_only=trainable_only,
        )
        self._base = self._checkpoints._state.base = BaseWeights() if trainable_only else None
        if trainable_only and components.average is not None:
            components.average.trained = self._checkpoints._state.trained
        self._unannounced: tuple[AnyPath, int] | None = None  # the last save, until it is durable
        self._unrecorded: Settings | None = None  # this call's options, until it trains
        self._launched = False  # whether this Trainer has trained
        self.recorder: Recorder | None = None  # only on the main rank, within a call that trains
        self._finished: list[FinishedFit] = []  # by this process
        self._recorded: list[FinishedFit] | None = None  # by the folder
        self._after_last_fit: tuple[Structure, Settings] | None = None  # by the last call
        self._returned = True  # whether the last call did, or else raised
        self._up_to_date = False  # whether the Trainer is at the last checkpoint, or beyond
        self._exact = True  # whether the last call left all as it first did
        self._held_save: str | None = None  # the checkpoint at which the last call was skipped
        self._held_edits: list[str] = []  # those that its restore found
        self._restarted = False  # whether this call has restored a checkpoint that it saved
        self._restored: set[tuple[int, int]] = set()  # a number of finished calls, and a step
        self._chosen: int | None = None  # by `Trainer.restore`, to go on from

    def has_checkpoints(self) -> bool:
        """Whether anything has been saved."""
        self._wait()
        return bool(layout.list_checkpoints(self.folder))

    def _wait(self) -> None:
        """Wait until the last save is durable, and tell the callbacks."""
        saved, self._unannounced = self._unannounced, None
        self._checkpoints.wait()
        if saved is not None:
            self._callbacks.announce(*saved)

    def announce_upload(self) -> None:
        """Tell the callbacks if an upload has ended well. A failure waits for the next save."""
        if self._unannounced and (job := self._checkpoints._job) and job.has_succeeded():
            self._wait()

    def _note_first_values(self) -> None:
        """Before any restore or step: what is frozen now, the script's next launch will have."""
        self._gather()
        self._checkpoints._state.note_first_values()
        if self._base is not None:
            self._base.note_run(self.folder, self._components.modules())

    def copy_unfrozen(self) -> None:
        """Before a step, if anything may have been unfrozen since the last."""
        if self._base is not None:
            self._base.copy_unfrozen({k: v.store for k, v in self._components.modules().items()})

    def _reader(self, folder: AnyPath, state: Mapping[str, Any]) -> Checkpointer:
        """A Checkpointer that only restores."""
        checkpoints = Checkpointer(folder, state, best=self._best, mode=self._mode)
        checkpoints._state.base = self._base
        return checkpoints

    def _load_weights(self, step: int | Literal["best"] | None) -> int:
        """Give the modules and their average a checkpoint's tensors. What is frozen stays so."""
        modules, average = self._components.modules(), self._components.average
        flags = {key: read_flags(module.store) for key, module in modules.items()}
        restored = self._reader(self.folder, modules).restore(step)
        for key, module in modules.items():
            write_flags(module.store, flags[key])
        if average is not None:
            saved = _read(self.folder, restored)
            if names := saved.progress.averaged if saved else []:
                self._reader(self.folder, {"ema": average}).restore(restored)
            average.adopt(names)
        return restored

    def restore(self, step: int | Literal["best"] | None) -> int:
        """Load a checkpoint's weights. Before any `fit`, also choose it to go on from."""
        self._wait()
        self._note_first_values()
        found = layout.list_checkpoints(self.folder)
        if not found:
            raise StoreError(f"{self.folder} has no checkpoint to restore.")
        if self._held_save is not None and step in (None, "best"):
            # At this point of the script, the later checkpoints were yet to come.
            earlier = [each for each in found if each.step <= self._progress.step]
            if step == "best" and (last := found[-1].manifest):
                earlier = layout.ranked(earlier, self._best or last.best or "", self._mode)[::-1]
            step = earlier[-1].step if earlier else self._progress.step
        restored = self._load_weights(step)
        if self._after_last_fit is not None:
            self._restored.add((len(self._finished), restored))
        elif saved := _read(self.folder, restored):
            self._chosen = restored
            self._progress.go_to(saved.progress.place(), saved.progress.history)
        return restored

    @contextmanager
    def fitting(self, loaders: Loaders, limit: Limit) -> Iterator[bool]:
        """The block of one call of `fit`, with all restored. Gives whether the call is over."""
        self._loaders = loaders
        self._note_first_values()
        batch_size = getattr(loaders["train"], "batch_size", None)
        self._unrecorded = {"batch_size": batch_size, **limit._asdict()}
        if self._best is None and "val" in loaders:
            self._checkpoints._best = "val_loss"
        by_hand, self._restarted = self._record_script_settings(), False
        current, self._up_to_date, self._returned = self._up_to_date, False, False
        try:
            with self._checkpoints:
                last = None if current else _read(self.folder, self._chosen)
                over = last is not None and self._skip_if_over(last, limit)
                if not over:
                    edits = [] if current else self._resume(last, by_hand)
                    self._open(edits)
                try:
                    yield over
                finally:
                    self._wait()
            self._up_to_date = not over
        finally:
            self.recorder = self._chosen = None
            self._after_last_fit = self._components.structure(), self._settings()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """The block of `on_fit_start`. What it merely repeats in a resumed call is undone.

        That is its draws, its peeks, and each setting that it gives the same value as it first did.
        """
        components, progress, before = self._components, self._progress, self._settings()
        if not self._restarted:
            yield
            progress.start_settings = changes(progress.settings, self._settings())
            return
        loaders, structure = data_loaders(self._loaders), components.structure()
        streams, states = read_streams(), [loader.state_dict() for loader in loaders]
        restored = ScriptValues(components)
        yield
        for loader, state in zip(loaders, states, strict=True):
            loader.load_state_dict(state)
        progress.close_finished_passes(self._loaders)
        write_streams(streams)
        undo = undoing_repeats(
            before, self._settings(), progress.settings | progress.start_settings
        )
        if undo and components.structure() == structure:
            restored.put_back(undo, progress, by_hand=True)
            progress.apply_modes(components.model)

    def finish(self, limit: Limit) -> None:
        """Count a call that returns. One with a limit of 0 only restores, so is not counted."""
        self._returned = True
        if 0 not in limit:
            self._finished.append(_end_at(self._progress, limit))

    def _settings(self) -> Settings:
        return read_settings(self._components, self._progress)

    def _record_script_settings(self) -> dict[str, Edit]:
        """Record what the script has set since the last call. Gives what it set after a failure."""
        now, settings = self._settings(), self._progress.settings
        structure, before = self._after_last_fit or (self._components.structure(), {})
        changed = changes(before, now, structure.replaced_in(self._components.structure()))
        if not self._returned:
            return {name: Edit(before.get(name), value) for name, value in changed.items()}
        settings.update(changed)
        # From the wrong weights and rates, the script may have worked out other values.
        for name in [n for n in settings if n not in now or (n in changed and not self._exact)]:
            del settings[name]
        return {}

    def _skip_if_over(self, last: SavedRun, limit: Limit) -> bool:
        """If the run has gone on from this call to a later one, go to where this call ended."""
        if self._recorded is None:
            self._recorded = read_fits(self.folder)
        number, reached = len(self._finished), last.progress
        end = self._recorded[number] if number < len(self._recorded) else None
        if end is None or (end.epochs, end.steps) != limit or end.step > reached.step:
            in_later_call = reached.fit is None or reached.fit > number
            passed = zip(limit, (reached.epoch, reached.step), strict=True)
            if not (in_later_call and any(most and most < done for most, done in passed)):
                return False
            self._approximate_end(last, _end_at(reached, limit))
            return True
        self._say(f"This fit ended at step {end.step}, in an earlier launch.")
        # Once later weights are loaded, the values that a copied checkpoint left out may be gone.
        restorable = self._exact or self._base is None
        for folder in (self.folder, self.folder / end.copy_name()) if restorable else ():
            saved = _read(folder, end.step)
            if saved is not None and (saved.progress.fit or 0) <= number:
                if saved.manifest.save != self._held_save:
                    self._held_edits = self._restore(saved, end.step, {})
                self._held_save, self._exact = saved.manifest.save, True
                return True
        if self._exact:
            warnings.warn(
                f"The checkpoint of step {end.step}, where a fit ended, is no longer in "
                f"{self.folder}. The run will go on as it was, but the code between the calls of "
                f"fit sees the weights of step {reached.step}, and edits to it have no effect.",
                stacklevel=5,
            )
        self._approximate_end(last, end)
        return True

    def _approximate_end(self, last: SavedRun, end: FinishedFit) -> None:
        """Do without the checkpoint at a call's end: its objects and history, the last weights."""
        number, reached = len(self._finished), last.progress
        records = [record for record in reached.replacements if record["fit"] <= number]
        self._replay_callbacks(records, reached)
        self._progress.go_to({**end._asdict(), "phase": None}, reached.history)
        self._progress.replacements = records
        self._held_save, self._exact = None, False

    def _replay_callbacks(self, records: list[dict[str, Any]], reached: Progress) -> None:
        """Replay hooks. The weights come first, since a hook may also save or score them."""
        with suppress(MismatchError):  # the hook, or the code after this call, changes the model
            self._load_weights(reached.step)
        self._callbacks.replay(records, reached.history)

    def _resume(self, last: SavedRun | None, by_hand: dict[str, Edit]) -> list[str]:
        """Go to the last checkpoint. Gives the edits that have taken effect."""
        held, self._held_save, self._exact = self._held_save, None, True
        if last is None:
            self._progress.clear_epoch()
            self._gather()
            self._checkpoints.restore()  # finds a new run, or says what is wrong with this one
            return []
        if last.manifest.save == held:
            return self._held_edits
        edits = self._restore(last, self._chosen, by_hand)
        self._say(f"Restored step {self._progress.step} from {self.folder}.")
        return edits

    def _restore(self, saved: SavedRun, step: int | None, by_hand: dict[str, Edit]) -> list[str]:
        components, progress = self._components, self._progress
        records = saved.progress.replacements
        if self._callbacks.has_to_replay(records):
            self._replay_callbacks(records, saved.progress)
        self._callbacks.replay(records, saved.progress.history)
        script, kept, given = progress.settings, progress.kept_evaluating, ScriptValues(components)
        edits = edits_between(saved.progress.settings, script)
        refit = Refit(components.state(self._loaders), saved.manifest, saved.progress, edits)
        self._state.clear()
        self._state.update(refit.state, trainer=progress)
        own = saved.folder == self.folder
        checkpoints = self._checkpoints if own else self._reader(saved.folder, self._state)
        checkpoints._state.resumes = True
        try:
            with saved_parameters(components, edits):
                checkpoints.restore(step)
        except MismatchError as error:
            error.add_note(
                f"The Trainer was resuming the run in {self.folder}. To start a new run, give it "
                "another folder."
            )
            raise
        if components.average is not None:
            components.average.adopt(progress.averaged)
        progress.settings = progress.settings | script
        if saved.progress.fit is None:
            progress.kept_evaluating = kept
            progress.evaluating = progress.evaluating if progress.phase else kept
            self._warn_of_differences(script)
        try:
            given.put_back(edits, progress, by_hand=False)
            if refit.has_new_schedule:
                by_step = components.scheduler_interval == "step"
                position = progress.step if by_step else progress.epochs
                given.start_schedule(0 if "scheduler" in by_hand else position)
            given.put_back(by_hand, progress, by_hand=True)
        finally:
            progress.apply_modes(components.model)
        consequences = refit.finish(progress)
        progress.close_finished_passes(self._loaders)
        self._restarted = progress.fit == len(self._finished)
        return describe(edits | by_hand) + consequences

    def _warn_of_differences(self, script: Settings) -> None:
        differences = edits_between(script, self._settings())
        for number in range(len(self._components.optimizer.param_groups)):
            for option, sign in _SCHEDULED.items():
                if f"optimizer.{number}.{sign}" in script:
                    differences.pop(f"optimizer.{number}.{option}", None)
        if differences:
            warnings.warn(
                f"{self.folder} has no record of the settings that its script began with, so it "
                "goes on with the saved ones. Later edits will take effect. From the script's "
                "value to the saved one:\n  " + "\n  ".join(describe(differences)),
                stacklevel=7,
            )

    def _open(self, edits: list[str]) -> None:
        """Become the run's writer."""
        progress = self._progress
        progress.fit = len(self._finished)
        self._checkpoints.claim()
        if not Ranks().is_main:
            return
        recorder = self.recorder = Recorder(self.folder, progress, self._tensorboard)
        self._checkpoints._journals = recorder.journals
        for line in edits:
            print(f"Edited since the checkpoint: {line}", file=sys.stderr)
            recorder.add("edit", {"step": progress.step, "epoch": progress.epoch, "change": line})
        recorder.flush()

    def begin_training(self) -> None:
        """Before this call's first batch: record it, and that the earlier calls are over."""
        if (options := self._unrecorded) is not None:
            self._unrecorded = None
            Ranks().on_main("recording the run's config", self._record_call, options)
        if self._recorded != self._finished:
            Ranks().on_main("recording the finished fits", write_fits, self.folder, self._finished)
            self._recorded = list(self._finished)
        for loader in data_loaders(self._loaders):
            loader.state_dict()  # fixes its seed, as a save at any other moment would
        # A rerun needs where the kept calls ended, and what the script restored after them.
        ends = self._kept_ends()
        restored = {s for calls, s in self._restored if calls > len(self._finished) - len(ends)}
        self._checkpoints._spared = {end.step for end in ends} | restored

    def _record_call(self, options: Settings) -> None:
        launch = {
            "time": time.time(),
            "step": self._progress.step,
            "device": str(self._components.objective.device),
            "ranks": Ranks().size,
            "threads": get_num_threads(),
        }
        settings = overview(self._components, self._progress.settings) | options
        new, self._launched = None if self._launched else launch, True
        for change in write_record(self.folder, self._config, settings, new):
            self._say(f"The config has changed: {change}")

    def _kept_ends(self) -> list[FinishedFit]:
        return self._finished[-max(self._keep, 2) :] if self._keep else self._finished

    def _copy_end(self, end: FinishedFit) -> None:
        """Keep the checkpoint at which the last call ended, if this save would replace it.

        That is when the call was stopped after its epoch's last step, and this one has validated.
        """
        saved = _read(self.folder, end.step)
        if saved is not None and saved.progress.fit != self._progress.fit:
            copy = layout.checkpoint_path(self.folder / end.copy_name(), end.step)
            folders = writer.folders_for(self.folder)
            folders.copy(self.folder / copy.name, copy)
            for old in set(self._finished) - set(self._kept_ends()):
                folders.erase(self.folder / old.copy_name())

    def _gather(self) -> None:
        self._state.clear()
        self._state.update(self._components.state(self._loaders), trainer=self._progress)

    def save(self) -> None:
        """Save, with this step's row if it has one. Training goes on during an upload."""
        progress, average = self._progress, self._components.average
        self._wait()
        if self._finished and self._finished[-1].step == progress.step:
            Ranks().on_main("keeping the end of a fit", self._copy_end, self._finished[-1])
        if self.recorder is not None:
            self.recorder.flush()
        progress.averaged = [] if average is None else average.names()
        self._gather()
        row = progress.history[-1] if progress.history and not progress.has_new_steps() else {}
        is_local = not isinstance(self.folder, RemotePath)
        path = self._checkpoints.save(progress.step, numbers_in(row), wait=is_local)
        self._unannounced = (path, progress.step) if Ranks().is_main else None
        if is_local:
            self._wait()


def _end_at(progress: Progress, limit: Limit) -> FinishedFit:
    return FinishedFit(*limit, progress.step, progress.epochs, len(progress.history))
