"""`Checkpointer`: a run's state, saved whole and restored whole."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from typing import Any, Literal, Self, SupportsFloat

from nove.backend.arguments import is_whole, whole_number
from nove.backend.lock import exclusive
from nove.backend.signals import deferring_signals, uninterrupted
from nove.backend.threads import get_num_threads
from nove.data.loader import DataLoader, begin_run
from nove.data.seeds import read_streams
from nove.distributed.ranks import Ranks
from nove.errors import ArgumentError, CorruptFileError, DTypeError, StoreError
from nove.store.files import layout
from nove.store.files.layout import Checkpoint, Manifest
from nove.store.files.lockfile import Lock
from nove.store.files.storage import (
    AnyPath,
    Journal,
    PathLike,
    Stage,
    StorageOptions,
    locate,
    storage_of,
)
from nove.store.files.writer import Contents, Scratch
from nove.store.load.stages import run_hooks
from nove.train.checkpoint import writer
from nove.train.checkpoint.background import BackgroundSave
from nove.train.checkpoint.rank_state import gather_part
from nove.train.checkpoint.restore import Staged, commit, stage_first
from nove.train.checkpoint.state import CheckpointState
from nove.train.metrics import mode_for

_LOCK = ".nove-writer.lock"


class Checkpointer:
    """Saves and restores `state` in a run's folder, with the random streams and frozen flags.

    state: by key, Modules, stores, dicts of plain values, and anything with `state_dict` and
        `load_state_dict`. Each is restored in place.
    keep: how many of the last saved checkpoints stay; by default all.
    best, mode: the checkpoint with the lowest ("min") or highest ("max") of this metric stays too.
        The default is "max" for a name such as "val_accuracy" or "f1", and otherwise "min".
    trainable_only: leave frozen tensors out. A restore checks that the model already holds them.
    storage_options: for fsspec, if the folder is a URL such as "s3://bucket/run".

    Use it from one thread at a time, in a `with` block or with `close` at the end. In a job
    of several ranks, all make the same calls. Signal handlers wait for the end of a call, so one
    may itself save; a second Ctrl-C abandons the call.

    >>> model = nn.Linear(4, 1)
    >>> state = {"model": model, "optimizer": optim.AdamW(model.parameters())}
    >>> with nove.Checkpointer("runs/loop", state, keep=2) as checkpoints:
    ...     for step in range(checkpoints.restore() + 1, 4):
    ...         folder = checkpoints.save(step)  # after each step of training
    >>> nove.Checkpointer("runs/loop", state).restore()
    3
    """

    def __init__(
        self,
        folder: PathLike,
        state: Mapping[str, Any],
        *,
        keep: int | None = None,
        best: str | None = None,
        mode: str | None = None,
        trainable_only: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        if not isinstance(best, str | None):
            raise ArgumentError(f'best is the name of a metric, such as "loss", not {best!r}.')
        self._run = locate(folder, storage_options).absolute()
        self._state = CheckpointState(state, trainable_only)
        self._keep = None if keep is None else whole_number("keep", keep, least=1)
        self._best, self._mode = best, mode_for(best, mode)
        self._lock: Lock | None = None
        self._journals: list[Journal] = []  # a Trainer's logs, which no checkpoint may be ahead of
        self._listing = layout.Listing(self._run)
        self._savers: list[int] = []  # the threads that are inside `save`
        self._job: BackgroundSave | None = None
        self._background: Ranks | None = None
        self._scratch: defaultdict[str, Scratch] = defaultdict(Scratch)
        self._sequence = 0  # of the last save that this object knows of
        self._damaged: set[str] = set()
        self._spared: set[int] = set()  # steps that a Trainer needs, whatever `keep` says
        self._unranked = best is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of version 1 lacks these.
        self._listing, self._savers, self._spared = layout.Listing(state["_run"]), [], set()
        self._journals = []
        vars(self).update(state)

    def restore(self, step: int | Literal["best"] | None = None) -> int:
        """Restore the last saved checkpoint, a given step or the best, and return its step.

        A new run gives 0. A damaged checkpoint is passed over with a warning. If none is good
        (`CorruptFileError`), or a value does not fit (`MismatchError`) or refuses its state,
        nothing changes. A state with only some of the saved keys leaves the random streams alone.
        """
        with deferring_signals():
            self.wait()
            found, staged = self._stage(step)
            if staged is None:
                for value in self._state.values.values():
                    if isinstance(value, DataLoader):
                        begin_run(value)
                return 0
            self._warn_of_threads(staged.manifest)
            with Ranks().together("applying a checkpoint"):
                commit(staged, self._state)
            self._sequence = max(self._sequence if self._lock else 0, _last_sequence(found))
            for plan in staged.plans.values():
                run_hooks(plan.request)
            return staged.manifest.step

    def _stage(self, step: object) -> tuple[list[Checkpoint], Staged | None]:
        """The run's checkpoints, and the one to restore. A live writer may make it begin again."""
        while True:
            found = self._agreed_listing()
            if not found:
                _refuse_one_checkpoint(self._run)
            if not found and step is None:
                return found, None
            chosen = self._candidates(found, step)
            with suppress(layout.MovedError):
                return found, stage_first(chosen, self._state, self._damaged, self._run)

    def _agreed_listing(self) -> list[Checkpoint]:
        """What all ranks see. If they differ while nothing changes, the last `gather` raises."""
        ranks, views = Ranks(), None
        while True:
            found, earlier = layout.list_checkpoints(self._run), views
            views = ranks.gather("restoring", [len(found), _last_sequence(found)])
            if views == earlier or all(view == views[0] for view in views):
                ranks.gather(f"restoring from a folder of {len(found)} checkpoints", None)
                return found

    def _warn_of_threads(self, manifest: Manifest) -> None:
        kinds, threads = self._state.kinds(), get_num_threads()
        resumes = kinds.keys() == manifest.kinds.keys() or "optimizer" in kinds.values()
        comparable = resumes and manifest.ranks == Ranks().size  # or the bits differ anyway
        if comparable and Ranks().is_main and manifest.threads not in (None, threads):
            warnings.warn(
                f"Step {manifest.step} of {self._run} was saved with {manifest.threads} CPU "
                f"thread(s), and this process has {threads}. The run goes on, but its last bits "
                f"may differ. To repeat them, call nove.set_num_threads({manifest.threads}).",
                stacklevel=3,
            )

    def _candidates(self, found: list[Checkpoint], step: object) -> list[Checkpoint]:
        if step is None:
            return found[::-1]
        if step == "best":
            return self._best_first(found)
        if not is_whole(step):
            raise ArgumentError(f'restore takes a step, "best" or nothing, not {step!r}.')
        if chosen := [checkpoint for checkpoint in found if checkpoint.step == step]:
            return chosen
        steps = ", ".join(str(checkpoint.step) for checkpoint in found[-10:]) or "none"
        raise StoreError(f"{self._run} has no checkpoint of step {step}. The last saved: {steps}.")

    def _best_first(self, found: list[Checkpoint]) -> list[Checkpoint]:
        rules = [(c.manifest.best, c.manifest.mode) for c in found if c.manifest]
        unreadable = [checkpoint for checkpoint in found if not checkpoint.manifest]
        if not found:
            raise StoreError(f"{self._run} has no checkpoints, so none is the best.")
        if not rules:
            return unreadable
        metric, mode = rules[-1] if self._best is None else (self._best, self._mode)
        if metric is None:
            raise StoreError(f"{self._run} was saved with no best=; give the Checkpointer one.")
        if not (ranked := layout.ranked(found, metric, mode)):
            raise StoreError(f"No checkpoint in {self._run} has a value for the metric {metric!r}.")
        return unreadable + ranked

    def claim(self) -> None:
        """Become the run's one writer now, as the first save otherwise does.

        Raises `StoreError` if it has another, or has checkpoints and has not been restored.
        """
        with deferring_signals():
            Ranks().on_main("claiming a run's folder", self._claim)

    def _claim(self) -> None:
        if self._lock is not None:
            return
        lock = storage_of(self._run).lock(self._run / _LOCK)
        with ExitStack() as on_failure:
            if not lock.acquire():
                raise StoreError(
                    f"Another Checkpointer is writing to {self._run}. Stop or close it, or choose "
                    f"another folder. {lock.advice()}"
                )
            on_failure.callback(lock.release)
            found = layout.list_checkpoints(self._run)
            if found and not 0 < self._sequence >= _last_sequence(found):
                raise StoreError(
                    f"{self._run} has checkpoints that this Checkpointer has not restored. Call "
                    "restore() to go on from them, or choose another folder to start afresh."
                )
            writer.folders_for(self._run).recover(self._run)
            on_failure.pop_all()
        self._lock = lock

    def save(
        self, step: int, metrics: Mapping[str, SupportsFloat] | None = None, *, wait: bool = True
    ) -> AnyPath:
        """Save one moment as this step's checkpoint, prune older ones, and return its folder.

        With `wait=False` the state is copied, and written while training goes on. A failure is
        then raised by the next call, or at exit.
        """
        step, values = whole_number("step", step, least=0), _numbers(metrics)
        with deferring_signals():
            self._savers.append(thread := threading.get_ident())
            try:
                if self._savers[0] != thread:  # it would refill the buffers that are being written
                    raise StoreError(
                        f"Another thread is saving to {self._run} with this Checkpointer, so step "
                        f"{step} was not saved. Use it from one thread at a time."
                    )
                return self._save(step, values, wait)
            finally:
                self._savers.remove(thread)

    def _save(self, step: int, values: dict[str, float], wait: bool) -> AnyPath:
        self.wait()
        self.claim()
        target = layout.checkpoint_path(self._run, step)
        ranks = Ranks()
        save_id = ranks.gather(f"saving step {step}", os.urandom(8).hex())[0]
        gather = partial(self._gather, step, values, save_id)
        if wait:
            self._write(ranks, target, exclusive(), gather)
            return target
        if self._background is None or self._background.size != ranks.size:
            self._background = ranks.for_another_thread()
        with ranks.together("copying the state"), exclusive():
            files, manifest = gather()
            copies = {key: self._scratch[key].copy(file) for key, file in files.items()}, manifest
        write = partial(self._write, self._background, target, nullcontext(), lambda: copies)
        with uninterrupted():  # a save that nobody waits for would have its buffers refilled
            self._job = BackgroundSave(write)
        return target

    def _gather(
        self, step: int, metrics: dict[str, float], save_id: str
    ) -> tuple[dict[str, Contents], Manifest]:
        if (ranks := Ranks()).is_main:
            files = self._state.gather(save_id)
        else:
            files = {layout.part_key(ranks.rank): gather_part(self._state, save_id)}
        self._sequence += 1
        return files, Manifest(
            step=step,
            sequence=self._sequence,
            save=save_id,
            time=time.time(),
            metrics=metrics,
            best=self._best,
            mode=self._mode,
            kinds=self._state.recorded_kinds(),
            random=read_streams(),
            ranks=ranks.size,
            threads=get_num_threads(),
        )

    def _write(
        self,
        ranks: Ranks,
        target: AnyPath,
        lock: AbstractContextManager[object],
        gather: Callable[[], tuple[dict[str, Contents], Manifest]],
    ) -> None:
        """Write what `gather` gives while holding `lock`, and then commit and prune."""
        folders = writer.folders_for(target)
        with folders.staging(ranks, target) as stage:
            with ranks.together("writing a checkpoint"):
                with lock:
                    files, manifest = gather()
                    writer.write(stage, files)
                self._sync_journals()
            folders.collect(ranks, stage, manifest, target)
            ranks.on_main("committing a checkpoint", self._commit, stage, manifest, target)
        ranks.on_main("pruning checkpoints", self._prune, manifest)

    def _check_lock(self) -> None:
        if self._lock is not None:  # only the first rank has it
            self._lock.check()

    def _sync_journals(self) -> None:
        self._check_lock()
        for journal in self._journals:
            journal.sync()

    def _commit(self, stage: Stage, manifest: Manifest, target: AnyPath) -> None:
        self._check_lock()
        writer.commit(stage, manifest, target)

    def _prune(self, last: Manifest) -> None:
        if self._keep is None:
            return
        found = self._listing.checkpoints()
        surplus = writer.surplus(found, self._keep, last, self._damaged)
        if self._unranked and surplus and last.metrics:
            self._unranked = False
            if not any(c.manifest and self._best in c.manifest.metrics for c in found):
                warnings.warn(
                    f"Pruning with no best to keep: no save has had the metric {self._best!r}, "
                    f"only {', '.join(last.metrics)}.",
                    stacklevel=6,
                )
        for checkpoint in surplus:
            if checkpoint.step not in self._spared:
                writer.prune(checkpoint)

    def wait(self) -> None:
        """Wait until a background save is durable, and raise its failure if it had one."""
        with deferring_signals():
            if self._job is not None:
                error, self._job = self._job.wait(), None
                if error is not None:
                    raise error

    def close(self) -> None:
        """`wait`, free the background saves' buffers, and let another writer have the run."""
        with deferring_signals():
            try:
                self.wait()
                if self._journals:
                    self._sync_journals()
            finally:
                if self._job is None and self._lock is not None:  # the wait may have been abandoned
                    self._lock.release()
                    self._lock, self._journals = None, []
                    self._scratch.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _refuse_one_checkpoint(run: AnyPath) -> None:
    """Taken for a run, a checkpoint's own folder would look like a new one."""
    try:
        step = layout.read_manifest(run).step
    except CorruptFileError:
        return
    raise StoreError(
        f"{run} is one checkpoint, not a run. Give the folder that holds it, under the name "
        f"{layout.checkpoint_path(run, step).name}, and call restore({step})."
    )


def _last_sequence(found: list[Checkpoint]) -> int:
    return max((c.manifest.sequence for c in found if c.manifest), default=0)


def _numbers(metrics: Mapping[str, SupportsFloat] | None) -> dict[str, float]:
    if not isinstance(metrics, Mapping | None):
        raise ArgumentError(
            f'metrics must be a dict, such as {{"loss": 0.1}}, not {metrics!r:.80}.'
        )
    for name, value in (metrics or {}).items():
        if not isinstance(name, str) or not isinstance(value, SupportsFloat):
            raise DTypeError(f"A metric is a number with a name, not {name!r}: {value!r:.80}.")
    return {name: float(value) for name, value in (metrics or {}).items()}
