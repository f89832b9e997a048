"""Writing a run's rows: to the log, with their times, and as TensorBoard events."""

from __future__ import annotations

from nove.store.files.storage import AnyPath
from nove.train.trainer.events import LogEvents
from nove.train.trainer.log import LOG, Log, Row
from nove.train.trainer.progress import Progress
from nove.train.trainer.record import TIMING


class Recorder:
    """Counts the rows in `progress`, so that a resume cuts each file back to its checkpoint."""

    def __init__(self, folder: AnyPath, progress: Progress, tensorboard: bool) -> None:
        self._progress = progress
        self._log = Log(folder / LOG, progress.log_rows)
        self._timing = Log(folder / TIMING, progress.timing_rows)
        if progress.event_rows is None:
            progress.event_rows = progress.log_rows
        self._events = (
            LogEvents(folder, progress.event_rows, progress.step) if tensorboard else None
        )
        self.journals = [each.journal for each in (self._log, self._timing, self._events) if each]

    def add(self, kind: str, row: Row, timing: Row | None = None) -> None:
        """Add a row with the next `flush`."""
        self._log.add(row := {"kind": kind, **row})
        self._progress.log_rows = self._log.rows
        if timing is not None:
            self._timing.add({"kind": kind, "step": row["step"], "epoch": row["epoch"], **timing})
            self._progress.timing_rows = self._timing.rows
        if self._events is not None:
            self._events.write(row)
            self._progress.event_rows = self._log.rows

    def flush(self) -> None:
        """Write the rows that were added."""
        self._log.flush()
        self._timing.flush()
