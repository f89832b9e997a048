"""A table that is given where a dataset is expected."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nove.data.columns import Column, is_frame, open_table, refuse_splits
from nove.errors import ArgumentError, ShapeError
from nove.ops.protocols import from_numpy

_SUFFIXES = ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq"


def as_dataset(dataset: Any, keyed: bool = False) -> Any:
    """`Rows` for a table, and anything else as it is.

    With `keyed`, the caller has its own indices, which may be a dict's keys.
    """
    if not keyed:
        refuse_splits(dataset)
    if isinstance(dataset, str):  # any other string is a dataset of characters
        is_table = dataset.lower().endswith(_SUFFIXES)
    elif type(dataset) is dict:
        is_table = not keyed and bool(dataset) and all(isinstance(key, str) for key in dataset)
    else:
        is_table = is_frame(dataset) or (
            isinstance(dataset, os.PathLike) and not hasattr(dataset, "__getitem__")
        )
    return Rows(dataset) if is_table else dataset


class Rows:
    """A dict for each row of a table. Floats are float32, and whole numbers are int64."""

    def __init__(self, table: Any) -> None:
        readers = open_table(table).items()
        self._columns = {name: read()._replace(cells=None) for name, read in readers}

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())).values)

    def __getitem__(self, index: int) -> dict[Any, Any]:
        return {name: _cell(column, index) for name, column in self._columns.items()}

    def batch(self, rows: Sequence[int]) -> dict[Any, Any]:
        """A tensor for each column of numbers or of lists of them, and a list for any other."""
        return {name: _batch(name, column, list(rows)) for name, column in self._columns.items()}


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """A copy, in the dtype that models take."""
    if values.dtype in (np.bool_, np.uint64):  # the second does not fit in int64
        return values.copy()
    return values.astype(np.float32 if values.dtype.kind == "f" else np.int64)


def _is_gap(column: Column, rows: Any) -> Any:
    """A float has NaN for a gap. No other number has anything."""
    return column.missing[rows] & (column.values.dtype.kind != "f")


def _cell(column: Column, row: int) -> Any:
    value = column.values[row]
    if _is_gap(column, row):
        return None
    return _narrowed(np.asarray(value))[()] if isinstance(value, np.ndarray | np.number) else value


def _batch(name: Any, column: Column, rows: list[int]) -> Any:
    values = column.values[rows]
    if not column.is_numeric and not any(isinstance(value, np.ndarray) for value in values):
        return values.tolist()
    if (gaps := _is_gap(column, rows)).any():
        raise ArgumentError(
            f"Column {name!r} has no value in row {rows[gaps.argmax()]}, counted from 0. "
            "Fill the gaps, or drop those rows."
        )
    if not column.is_numeric:
        shapes = [getattr(value, "shape", ()) for value in values]
        for row, shape in zip(rows, shapes, strict=True):
            if shape != shapes[0]:
                raise ShapeError(
                    f"Column {name!r} has shape {shapes[0]} in row {rows[0]} and {shape} in row "
                    f"{row}. Pad its lists to one length, in the table or in a collate_fn."
                )
        values = np.stack(list(values))
    return from_numpy(_narrowed(values))
