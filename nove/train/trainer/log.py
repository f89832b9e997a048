"""A run's JSON Lines log.

Each line is an object with "kind" ("step" or "epoch"), "step" and "epoch" (both counted from 1).
A step's row adds "loss" and "lr". An "epoch" row is one of the history's, and adds "lr", "loss" and
each metric, and the last two again with "val_" in front. Both have what `step=` logs.
A value is a number, null if it is not finite, or a list of lists.
A row of kind "edit" has a "change", in words, that the script made between two launches.
"""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeAlias

from nove.backend.arguments import is_whole
from nove.errors import CorruptFileError
from nove.store.files.storage import AnyPath, storage_of

LOG = "log.jsonl"
PLACE = ("kind", "step", "epoch")
"""The fields that say where a row belongs. All others are values."""

_FINITE_JSON = json.JSONEncoder(allow_nan=False, check_circular=False)

Row: TypeAlias = dict[str, Any]


def numbers_in(row: Row) -> dict[str, float]:
    """A row's values that are single numbers."""
    return {k: v for k, v in row.items() if k not in PLACE and isinstance(v, int | float)}


def read_log(path: AnyPath) -> Iterator[Row]:
    """The rows of a log file, but for one still being written. Damaged lines give a warning."""
    damaged = []
    for number, line in enumerate(_lines(path), 1):
        if (row := _parse(line)) is not None:
            yield row
        elif line.strip():
            damaged.append(number)
    _warn_of(damaged, path)


def _lines(path: AnyPath) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))


def _parse(line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_row = isinstance(row, dict) and row.keys() >= set(PLACE) and is_whole(row["step"])
    return row if is_row else None


def _warn_of(damaged: list[int], path: AnyPath) -> None:
    if damaged:
        more = f", and {len(damaged) - 1} more" if damaged[1:] else ""
        warnings.warn(f"Passing over damaged line {damaged[0]} of {path}{more}.", stacklevel=1)


class Log:
    """Appends to a log, once it has been cut back to the `rows` that a checkpoint knew of."""

    def __init__(self, path: AnyPath, rows: int) -> None:
        self.rows, present = 0, path.exists()
        if present and not rows and any(_lines(path)) and not any(map(_parse, _lines(path))):
            raise CorruptFileError(
                f"Line 1 of {path} is not a row of a Trainer's log. Move that file away, or choose "
                "another folder."
            )
        size, damaged = 0, []
        for line in islice(_lines(path), rows if present else 0):
            self.rows, size = self.rows + 1, size + len(line)
            if _parse(line) is None:
                damaged.append(self.rows)
        _warn_of(damaged, path)
        self.journal = storage_of(path).journal(path, size)
        self._held: list[Row] = []

    def add(self, row: Row) -> None:
        """Add a row with the next `flush`."""
        self._held.append(row)
        self.rows += 1

    def flush(self) -> None:
        """Write the rows that were added. On a disk, readers see them at once."""
        held, self._held = self._held, []
        if held:
            self.journal.append("".join(f"{_encoded(row)}\n" for row in held).encode())


def _encoded(row: Row) -> str:
    try:
        return _FINITE_JSON.encode(row)
    except ValueError:  # JSON has no NaN and no infinity
        return json.dumps({name: _finite_or_none(value) for name, value in row.items()})


def _finite_or_none(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
