"""Calls to a Trainer's callbacks, and the replay of those that replaced one of its objects.

A checkpoint holds an optimizer's or a schedule's state, but no code to build one. So the run
records each call that changed the Trainer's structure, and a resume makes that call again.
"""

from __future__ import annotations

import copy
from typing import Any

from nove.data.seeds import read_streams, write_streams
from nove.errors import MismatchError
from nove.store.files.storage import AnyPath
from nove.train.callbacks import Callback
from nove.train.trainer.components import Components, Structure
from nove.train.trainer.log import Row
from nove.train.trainer.progress import Progress
from nove.train.trainer.settings import disown

_MOST_ITEMS = 100
_IDLE = dict(vars(Callback))  # its methods as defined, which do nothing


class CallbackRunner:
    """Calls the callbacks of `components` with `trainer`."""

    def __init__(self, trainer: object, components: Components, progress: Progress) -> None:
        self._trainer, self._components, self._progress = trainer, components, progress
        self._undo: list[Structure] = []
        """For each recorded call that has taken effect in this process, the structure before it."""

    def call(self, event: str, *rows: Row) -> None:
        """Call each callback's method `event`."""
        components, progress = self._components, self._progress
        for name, callback in components.callbacks.items():
            if not _defines(callback, event) or self._has_set_up(name, event):
                continue
            before = components.structure()
            record = {
                "rows": [dict(row) for row in rows],
                "attributes": _plain_attributes(callback),
                "trainable": [param.requires_grad for param in before.model.parameters()],
            }
            getattr(callback, event)(self._trainer, *rows)
            for row in rows:
                row.update({key: _plain(value) for key, value in row.items()})
            if (after := components.structure()) != before:
                replaced = before.replaced_in(after)
                record |= {"callback": name, "event": event, "replaced": replaced}
                progress.replacements.append(record | progress.place())
                self._undo.append(before)
                disown(progress.settings, replaced)

    def has(self, event: str) -> bool:
        """Whether any callback defines the method `event`."""
        return any(_defines(each, event) for each in self._components.callbacks.values())

    def announce(self, path: AnyPath, step: int) -> None:
        """Call `on_checkpoint`. A resume does not repeat that, so its draws are undone."""
        if not self.has("on_checkpoint"):
            return
        streams = read_streams()
        try:
            for callback in self._components.callbacks.values():
                callback.on_checkpoint(self._trainer, path, step)
        finally:
            write_streams(streams)

    def _has_set_up(self, name: str, event: str) -> bool:
        """A second `on_fit_start` would put a new object in the place of the restored one."""
        return event == "on_fit_start" and any(
            (record["callback"], record["event"], record["fit"])
            == (name, event, self._progress.fit)
            for record in self._progress.replacements
            if record["replaced"]
        )

    def has_to_replay(self, records: list[dict[str, Any]]) -> bool:
        """Whether `records` has a replacement that this process has not made."""
        return any(record["replaced"] for record in records[len(self._undo) :])

    def replay(self, records: list[dict[str, Any]], history: list[Row]) -> None:
        """Give the Trainer the objects that it had after these calls, for a restore to fill."""
        if len(records) < len(self._undo):
            self._components.return_to(self._undo[len(records)])
            del self._undo[len(records) :]
        for record in records[len(self._undo) :]:
            before = self._components.structure()
            # The groups that were added after the last replacement come back with the restore.
            if self.has_to_replay(records) and record["callback"] in self._components.callbacks:
                self._progress.go_to(record, history)
                self._repeat(record, before)
            self._undo.append(before)

    def _repeat(self, record: dict[str, Any], before: Structure) -> None:
        callback = self._components.callbacks[record["callback"]]
        for param, flag in zip(before.model.parameters(), record["trainable"], strict=False):
            param.requires_grad_(flag)
        given, then = dict(vars(callback)), record["attributes"]
        vars(callback).update(copy.deepcopy(then))
        getattr(callback, record["event"])(self._trainer, *copy.deepcopy(record["rows"]))
        # What the call left alone may be an argument, which is the script's to give.
        untouched = [key for key in then if key in given and vars(callback).get(key) == then[key]]
        vars(callback).update({key: given[key] for key in untouched})
        replaced, recorded = (
            set(before.replaced_in(self._components.structure())),
            record["replaced"],
        )
        # To set no schedule replaces one only if the script, which may have been edited, has one.
        either_way = {"scheduler"} if self._components.scheduler is None else set()
        if replaced.symmetric_difference(recorded) - either_way:
            raise MismatchError(
                f"{type(callback).__name__}.{record['event']} replaced the Trainer's "
                f"{' and '.join(record['replaced']) or 'parameter groups'} at step "
                f"{record['step']}. It was called again for that step, to rebuild what the "
                "checkpoint needs, and did something else. Have it decide by trainer.step, "
                "trainer.epoch, the row or its own plain attributes, as it did then."
            )
        disown(self._progress.settings, replaced.union(recorded))


def _defines(callback: Callback, event: str) -> bool:
    return getattr(getattr(callback, event), "__func__", None) is not _IDLE[event]


def _plain(value: Any) -> Any:
    """A tensor or a NumPy value as the Python numbers that the log and a checkpoint can hold."""
    return value.tolist() if hasattr(value, "tolist") else value


def _plain_attributes(callback: object) -> dict[str, Any]:
    """Copies of the flags, counters and short lists by which a callback may decide."""
    return {key: copy.copy(value) for key, value in vars(callback).items() if _is_small(value)}


def _is_small(value: Any) -> bool:
    if type(value) in (list, tuple) and len(value) <= _MOST_ITEMS:
        return all(map(_is_scalar, value))
    return _is_scalar(value)


def _is_scalar(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)
