"""The log's rows as TensorBoard events."""

from __future__ import annotations

import itertools

from nove.store.files.storage import AnyPath
from nove.train.tensorboard import EventFile, scalars
from nove.train.trainer.log import LOG, Row, numbers_in, read_log


class LogEvents:
    """A new event file for a run that is at `step`, and whose first `rows` have had their events.

    Earlier files stay, as an open TensorBoard is reading them. It drops their later points itself.
    """

    def __init__(self, run: AnyPath, rows: int, step: int) -> None:
        earlier = any(run.glob("events.out.tfevents.*.nove"))
        self._file = EventFile(run, ".nove", purge_step=step + 1)
        self.journal = self._file.journal
        for row in itertools.islice(read_log(run / LOG), rows if earlier else 0, None):
            self.write(row)

    def write(self, row: Row) -> None:
        """Add a row's numbers, with tags such as "step/loss" and "epoch/val_loss"."""
        if numbers := {f"{row['kind']}/{name}": x for name, x in numbers_in(row).items()}:
            self._file.add(scalars(numbers), row["step"])
