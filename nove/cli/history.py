"""Finding runs under a folder, and reading what each has recorded."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from nove.cli.output import complain
from nove.errors import ArgumentError
from nove.store.files import layout
from nove.store.files.storage import AnyPath, storage_of
from nove.train.trainer.log import LOG, Row, read_log
from nove.train.trainer.record import RECORD, RunRecord, read_run

_MOST_DEPTH = 4


class History(NamedTuple):
    """A run's record and checkpoints. A Checkpointer's run has a row for each checkpoint."""

    record: RunRecord
    checkpoints: list[layout.Checkpoint]

    @property
    def ranking(self) -> tuple[str, str] | None:
        """The metric and the mode by which the run keeps its best checkpoint."""
        last = next((each.manifest for each in self.checkpoints[::-1] if each.manifest), None)
        return (last.best, last.mode) if last and last.best else None

    @property
    def best(self) -> layout.Checkpoint | None:
        """The best checkpoint, if the run ranks them."""
        ranked = layout.ranked(self.checkpoints, *self.ranking) if self.ranking else []
        return ranked[0] if ranked else None


def read_history(path: AnyPath) -> History:
    """The history in a run's folder, or in a log's file."""
    if not path.is_dir():
        return History(RunRecord({}, {}, [], list(read_log(path)), []), [])
    record, checkpoints = read_run(path), layout.list_checkpoints(path)
    if not record.rows:
        manifests = [each.manifest for each in checkpoints if each.manifest]
        rows: list[Row] = [
            {name: value if math.isfinite(value) else None for name, value in each.metrics.items()}
            | {"kind": "epoch", "step": each.step}
            for each in manifests
        ]
        record = record._replace(rows=rows, timings=[{"time": each.time} for each in manifests])
    return History(record, checkpoints)


def find_runs(places: Sequence[AnyPath]) -> dict[str, AnyPath]:
    """The runs at or under these places, each by as much of its path as tells them apart."""
    every: list[AnyPath] = []
    lacking = []
    for place in places:
        if place.is_dir():
            runs = list(_runs_under(place, _MOST_DEPTH))
        else:
            place.stat()  # raises if it is absent
            runs = [place] if place.suffix == ".jsonl" or len(places) == 1 else []  # as in runs/*
        if not runs:
            lacking.append(f"{place} holds no run: no {LOG} and no checkpoints.")
        every += runs
    found: dict[AnyPath, AnyPath] = {}
    for run in sorted(every, key=lambda run: run.is_symlink()):  # such as "latest"
        found.setdefault(run.resolve(), run)
    if not found:
        raise ArgumentError(lacking[0])
    for message in lacking:
        complain(f"warning: {message}")
    paths = [PurePosixPath(str(run.absolute()).replace("\\", "/")).parts for run in found.values()]
    shared = 0
    while all(len(parts) > shared + 1 and parts[shared] == paths[0][shared] for parts in paths):
        shared += 1
    names = [str(PurePosixPath(*parts[shared:])) for parts in paths]
    return dict(zip(names, found.values(), strict=True))


def _runs_under(folder: AnyPath, depth: int) -> Iterator[AnyPath]:
    names = storage_of(folder).names(folder)
    if any(name in (LOG, RECORD) or layout.step_of(name) is not None for name in names):
        yield folder
        return
    for name in sorted(names, key=_natural) if depth else ():
        try:
            if not name.startswith(".") and (folder / name).is_dir():
                yield from _runs_under(folder / name, depth - 1)
        except OSError as error:
            complain(f"warning: passing over {folder / name}: {error}")


def _natural(name: str) -> list[Any]:
    """A key that puts "run2" before "run10", and "lr0.05" before "lr0.1"."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", name)
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]
