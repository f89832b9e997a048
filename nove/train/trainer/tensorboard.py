"""The log's rows as TensorBoard events."""

from __future__ import annotations

import itertools
import time
from pathlib import Path
from typing import Any

from nove.backend.extras import require
from nove.train.trainer.log import LOG, Row, numbers_in, read_log


class EventFile:
    """A new event file for a run that is at `step`, and whose first `rows` have had their events.

    Earlier files stay, as an open TensorBoard is reading them. It drops their later points itself.
    """

    def __init__(self, run: Path, rows: int, step: int) -> None:
        self._protos = require("tensorboardX.proto.event_pb2", "tensorboard")
        records = require("tensorboardX.record_writer", "tensorboard")
        earlier = any(run.glob("events.out.tfevents.*.nove"))
        self._file = records.RecordWriter(str(run / f"events.out.tfevents.{time.time_ns()}.nove"))
        self._add(self._protos.Event(file_version="brain.Event:2"))
        start = self._protos.SessionLog(status=self._protos.SessionLog.START)
        for _ in range(2):  # only from a run's second START on does TensorBoard drop points
            self._add(self._protos.Event(step=step + 1, session_log=start))
        for row in itertools.islice(read_log(run / LOG), rows if earlier else 0, None):
            self.write(row)

    def _add(self, event: Any) -> None:
        event.wall_time = time.time()
        self._file.write(event.SerializeToString())
        self._file.flush()

    def write(self, row: Row) -> None:
        """Add a row's numbers, with tags such as "step/loss" and "epoch/val_loss"."""
        event = self._protos.Event(step=row["step"])
        for name, value in numbers_in(row).items():
            event.summary.value.add(tag=f"{row['kind']}/{name}", simple_value=value)
        if event.summary.value:
            self._add(event)

    def close(self) -> None:
        """Close the file."""
        self._file.close()
