"""The columns of a table, as NumPy arrays: from pandas, Arrow, `datasets`, a dict or a file."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sized
from decimal import Decimal
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nove.autograd.tensor import Tensor
from nove.backend.extras import require
from nove.data.csv_file import Cells, read_csv
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.store.files.storage import as_path

_SCALAR = Decimal | np.integer | np.floating | np.bool_ | np.str_
_LISTS = "ListType", "LargeListType", "FixedSizeListType"
_SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)*")  # from Parquet, from CSV


class Column(NamedTuple):
    """A column's values, with the rows along the first axis."""

    values: NDArray[Any]
    """Numbers; or objects, among which a list of numbers is an array and a gap is None."""
    missing: NDArray[np.bool_]
    categories: list[Any] | None = None
    """Its possible values, if the table declares it categorical. Empty if they are not listed."""
    cells: Cells | None = None
    """What a CSV file has. Its type is inferred, so the next file's may differ."""

    @property
    def is_numeric(self) -> bool:
        """Whether it holds numbers, or lists of them that have one length."""
        return self.values.dtype.kind in "biuf"

    def as_text(self) -> Column:
        """A CSV file's column as it is written, and any other as it is."""
        return self if self.cells is None else _of_objects(self.cells.as_text())


Readers: TypeAlias = dict[Any, Callable[[], Column]]


def is_frame(table: object) -> bool:
    """Whether `table` is a table of pandas or Arrow."""
    return _is(table, "pandas", "DataFrame") or _is(table, "pyarrow", "Table", "RecordBatch")


def refuse_splits(dataset: object) -> None:
    """Raise for what `datasets.load_dataset` gives when no split is named."""
    if isinstance(dataset, dict) and _is(dataset, "datasets", "DatasetDict", "IterableDatasetDict"):
        kind = type(dataset).__name__
        raise ArgumentError(f"This {kind} holds the splits {list(dataset)}. Choose one.")


def _is(table: object, module: str, *classes: str) -> bool:
    """`isinstance`, without an import: whoever made the table has imported its library."""
    return isinstance(table, tuple(getattr(sys.modules.get(module), c, ()) for c in classes))


def open_table(table: Any) -> Readers:
    """For each column's name, a function that reads it. A pandas index is not a column."""
    if isinstance(table, str | os.PathLike):
        return _file_columns(as_path(table))
    if _is(table, "pandas", "DataFrame"):
        return _named((name, partial(_of_pandas, series)) for name, series in table.items())
    if is_frame(table):
        return _arrow_columns(table)
    if _is(table, "datasets", "Dataset"):
        return _datasets_columns(table)
    refuse_splits(table)
    if isinstance(table, Mapping):
        return _dict_columns(table)
    raise DTypeError(
        "A table is a DataFrame, a pyarrow Table, a datasets.Dataset, a dict of columns, or the "
        f"path of a Parquet or CSV file, not {type(table).__name__}."
    )


def _file_columns(path: Path) -> Readers:
    if not path.is_dir():
        with path.open("rb") as file:
            if file.read(4) != b"PAR1":
                return _named((name, partial(_of_cells, each)) for name, each in read_csv(path))
    parquet = require("pyarrow.parquet", "parquet")
    # By default, the columns that name the partitions would turn from numbers into categories.
    folders = require("pyarrow.dataset", "parquet").partitioning(flavor="hive")
    try:
        table = parquet.read_table(path, partitioning=folders)
    except (ValueError, OSError) as error:
        raise ArgumentError(f"{path} cannot be read as Parquet: {error}") from error
    return _arrow_columns(table)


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
    indexes = {name: each.index for name, each in table.items() if _is(each, "pandas", "Series")}
    for (first, ours), (second, theirs) in pairwise(indexes.items()):
        if not ours.equals(theirs):
            raise ArgumentError(
                f"The Series {first!r} and {second!r} have different indexes. Pair their rows by "
                "label with pandas.DataFrame(table), or by position with to_numpy()."
            )
    return _named((name, partial(_of_any, values)) for name, values in table.items())


def _arrow_columns(table: Any) -> Readers:
    frame = table.schema.pandas_metadata or {}
    kinds = {each.get("field_name"): each.get("pandas_type") for each in frame.get("columns", [])}
    return _named(
        (name, partial(_of_arrow, each, kinds.get(name) == "categorical"))
        for name, each in zip(table.schema.names, table.columns, strict=True)
        if name not in frame.get("index_columns", [])
    )


def _datasets_columns(dataset: Any) -> Readers:
    if dataset.format["type"] == "custom":  # a transform, which only its own indexing applies
        return _dict_columns(dataset[:])
    table = dataset.with_format("arrow", columns=dataset.format["columns"])[:]
    readers = _arrow_columns(table.replace_schema_metadata())
    for name, classes in class_labels(dataset).items():
        if name in readers:
            readers[name] = partial(_of_class_labels, table[name], classes)
    return readers


def class_labels(dataset: Any) -> dict[str, list[str]]:
    """The classes of each `ClassLabel` column, if this is a data set of `datasets`."""
    features: Any = getattr(dataset, "features", None)
    columns = features.items() if _is(features, "datasets", "Features") else ()
    return {name: each.names for name, each in columns if _is(each, "datasets", "ClassLabel")}


def _of_class_labels(labels: Any, names: list[str]) -> Column:
    codes = labels.fill_null(-1).to_numpy()
    return Column(_objects([*names, None])[codes], codes < 0, list(names))


def _of_cells(cells: Cells) -> Column:
    return _of_any(cells.as_values())._replace(cells=cells)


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
    if _is(series.dtype, "pandas", "ArrowDtype"):
        return _of_arrow(sys.modules["pyarrow"].array(series))
    pairs = zip(series.tolist(), series.isna().tolist(), strict=True)
    column = _of_objects([None if missing else value for value, missing in pairs])
    declared = series.cat.categories.tolist() if series.dtype.name == "category" else None
    return column._replace(categories=declared)


def _of_arrow(array: Any, was_category: bool = False) -> Column:
    """With `was_category`, pandas wrote the column from a `category`."""
    types = sys.modules["pyarrow"].types
    if types.is_dictionary(array.type):
        listed = [chunk.dictionary.drop_null() for chunk in getattr(array, "chunks", [array])]
        declared = list(dict.fromkeys(x for each in listed for x in each.to_pylist()))
        if not (array.type.ordered or was_category):  # then it follows the order of the rows
            declared.sort()
        return _of_objects(array.to_pylist())._replace(categories=declared)
    if was_category:  # Parquet lists only categories of text
        return _of_arrow(array)._replace(categories=[])
    kind = array.type.value_type if _is(array.type, "pyarrow", *_LISTS) else array.type
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    if is_number and not array.null_count:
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
    if isinstance(value, _SCALAR):
        return float(value) if isinstance(value, Decimal) else value.item()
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
