"""A run's log and its TensorBoard events, kept in step with its checkpoints."""

from __future__ import annotations

from pathlib import Path

from nove.train.trainer.log import LOG, Log, Row
from nove.train.trainer.progress import Progress
from nove.train.trainer.tensorboard import Events


class Journal:
    """Goes on from the rows that `progress` knows of, and counts the new ones there."""

    def __init__(self, folder: Path, progress: Progress, tensorboard: bool) -> None:
        self._progress = progress
        if progress.event_rows is None:
            progress.event_rows = progress.log_rows
        self._log = Log(folder / LOG, progress.log_rows)
        self._events = Events(folder, progress.event_rows, progress.step) if tensorboard else None

    def write(self, row: Row) -> None:
        """Add a row."""
        self._log.write(row)
        self._progress.log_rows = self._log.rows
        if self._events is not None:
            self._events.write(row)
            self._progress.event_rows = self._log.rows

    def sync(self) -> None:
        """Wait until the log is on disk."""
        self._log.sync()

    def close(self) -> None:
        """Close the files."""
        if self._events is not None:
            self._events.close()
