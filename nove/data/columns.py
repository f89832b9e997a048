"""The columns of a table, as NumPy arrays: from pandas, Arrow, `datasets`, a dict or a file."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sized
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nove.autograd.tensor import Tensor
from nove.backend.extras import require
from nove.data.csv_file import read_csv
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.store.files.storage import as_path

_NUMBER = int | float | Decimal | np.integer | np.floating | np.bool_
_SAVED_INDEX = re.compile(r"__index_level_\d+__")


class Column(NamedTuple):
    """A column's values, with the rows along the first axis."""

    values: NDArray[Any]
    """Numbers; or objects, among which a list of numbers is an array and a gap is None."""
    missing: NDArray[np.bool_]
    categories: list[Any] | None = None
    """All its possible values, where the table declares them."""

    @property
    def is_numeric(self) -> bool:
        """Whether it holds numbers, or lists of them that have one length."""
        return self.values.dtype.kind in "biuf"


Readers: TypeAlias = dict[Any, Callable[[], Column]]


def is_frame(table: object) -> bool:
    """Whether `table` is a table of pandas or Arrow."""
    return _is(table, "pandas", "DataFrame") or _is(table, "pyarrow", "Table", "RecordBatch")


def _is(table: object, module: str, *classes: str) -> bool:
    """`isinstance`, without an import: whoever made the table has imported its library."""
    return isinstance(table, tuple(getattr(sys.modules.get(module), c, ()) for c in classes))


def open_table(table: Any) -> Readers:
    """For each column's name, a function that reads it. A pandas index is not a column."""
    if isinstance(table, str | os.PathLike):
        table = _read_file(as_path(table))
    if _is(table, "pandas", "DataFrame"):
        return _named((name, partial(_of_pandas, series)) for name, series in table.items())
    if is_frame(table):
        return _arrow_columns(table)
    if _is(table, "datasets", "Dataset"):
        return _datasets_columns(table)
    if _is(table, "datasets", "DatasetDict"):
        raise ArgumentError(f"This is a DatasetDict. Choose one of its splits: {list(table)}.")
    if isinstance(table, Mapping):
        return _dict_columns(table)
    raise DTypeError(
        "A table is a DataFrame, a pyarrow Table, a datasets.Dataset, a dict of columns, or the "
        f"path of a Parquet or CSV file, not {type(table).__name__}."
    )


def _read_file(path: Path) -> Any:
    if not path.is_dir():
        with path.open("rb") as file:
            if file.read(4) != b"PAR1":
                return read_csv(path)
    parquet = require("pyarrow.parquet", "parquet")
    try:
        return parquet.read_table(path)
    except (ValueError, OSError) as error:
        raise ArgumentError(f"{path} cannot be read as Parquet: {error}") from error


def _named(readers: Iterable[tuple[Any, Callable[[], Column]]]) -> Readers:
    kept = [(name, read) for name, read in readers if not _SAVED_INDEX.fullmatch(str(name))]
    if not kept:
        raise ArgumentError("The table has no columns.")
    name, count = Counter(name for name, _ in kept).most_common(1)[0]
    if count > 1:
        raise ArgumentError(f"The table has {count} columns named {name!r}. Rename them.")
    return dict(kept)


def _dict_columns(table: Mapping[Any, Any]) -> Readers:
    for name, values in table.items():
        unordered = isinstance(values, str | bytes | Mapping | set)
        if unordered or not isinstance(values, Sized) or getattr(values, "ndim", 1) == 0:
            kind = type(values).__name__
            raise DTypeError(f"Column {name!r} must be a list or an array, not {kind}.")
    lengths = {name: len(values) for name, values in table.items()}
    if len(set(lengths.values())) > 1:
        raise ShapeError(f"A table's columns need one length, but theirs are {lengths}.")
    return _named((name, partial(_of_any, values)) for name, values in table.items())


def _arrow_columns(table: Any) -> Readers:
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    columns = zip(table.schema.names, table.columns, strict=True)
    return _named((name, partial(_of_arrow, each)) for name, each in columns if name not in index)


def _datasets_columns(dataset: Any) -> Readers:
    if dataset.format["type"] == "custom":  # a transform, which only its own indexing applies
        return _dict_columns(dataset[:])
    table = dataset.with_format("arrow", columns=dataset.format["columns"])[:]
    readers = _arrow_columns(table.replace_schema_metadata())
    for name in readers:
        if _is(feature := dataset.features[name], "datasets", "ClassLabel"):
            readers[name] = partial(_of_class_labels, table[name], feature.names)
    return readers


def _of_class_labels(labels: Any, names: list[str]) -> Column:
    codes = labels.fill_null(-1).to_numpy()
    return Column(_objects([*names, None])[codes], codes < 0, list(names))


def _of_any(values: Any) -> Column:
    if _is(values, "pandas", "Series"):
        return _of_pandas(values)
    if _is(values, "pyarrow", "Array", "ChunkedArray"):
        return _of_arrow(values)
    if isinstance(values, Tensor):
        values = values.detach().cpu().numpy()
    if hasattr(values, "__array__") and (array := np.asarray(values)).dtype.kind in "biuf":
        gaps = np.isnan(array) if array.ndim == 1 else np.zeros(len(array), bool)
        return Column(array, gaps)
    return _of_objects(list(values))


def _of_pandas(series: Any) -> Column:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return _of_any(series.to_numpy())
    pairs = zip(series.tolist(), series.isna().tolist(), strict=True)
    column = _of_objects([None if missing else value for value, missing in pairs])
    declared = series.cat.categories.tolist() if series.dtype.name == "category" else None
    return column._replace(categories=declared)


def _of_arrow(array: Any) -> Column:
    types = sys.modules["pyarrow"].types

    def is_number(kind: Any) -> bool:
        return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))

    if types.is_dictionary(array.type):
        chunks = getattr(array, "chunks", [array])
        declared = list(dict.fromkeys(x for chunk in chunks for x in chunk.dictionary.to_pylist()))
        declared = declared if array.type.ordered else sorted(declared)
        return _of_objects(array.to_pylist())._replace(categories=declared)
    if is_number(getattr(array.type, "value_type", array.type)) and not array.null_count:
        return _of_any(array.to_numpy(zero_copy_only=False))
    return _of_objects(array.to_pylist())


def _of_objects(values: list[Any]) -> Column:
    gaps = [x is None or (isinstance(x, float | np.floating) and x != x) for x in values]
    missing = np.array(gaps, bool)
    present = [_plain(x) for x, gap in zip(values, gaps, strict=True) if not gap]
    if all(isinstance(x, int | float) for x in present) or (
        all(isinstance(x, np.ndarray) and x.shape == present[0].shape for x in present)
    ):
        numbers = np.array(present)
    else:
        numbers = _objects(present)
    filler = {"f": np.nan, "O": None}.get(numbers.dtype.kind, 0)
    column = np.full((len(values), *numbers.shape[1:]), filler, numbers.dtype)
    column[~missing] = numbers
    return Column(column, missing)


def _plain(value: Any) -> Any:
    """A number as Python's, and a list of numbers as an array."""
    if isinstance(value, _NUMBER | np.str_):
        return float(value) if isinstance(value, Decimal) else np.asarray(value).item()
    if isinstance(value, Tensor):
        value = value.detach().cpu().numpy()
    if not isinstance(value, list | tuple | np.ndarray):
        return value
    listed = value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind == "O" else value
    try:
        array = np.asarray(listed)
    except ValueError:  # its own lists differ in length
        return listed
    return array if array.dtype.kind in "biuf" else array.tolist()


def _objects(values: list[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))
