"""`TableDataset`: a table's columns as features and a target."""

from __future__ import annotations

import difflib
import math
import re
import reprlib
import warnings
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nove.data.columns import Column, Readers, class_labels, open_table
from nove.data.csv_file import GAPS
from nove.data.datasets import ConcatDataset, Subset, TensorDataset, reads_as
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.protocols import from_numpy

_MOST_ONE_HOT = 2**31  # values for one column, which take 8 GiB
_QUANTITY = re.compile(r"\W*\d[\d\W]*")  # such as 1,5 or $1,200 or 12% or 2024-01-31


class TableDataset(TensorDataset):
    """The rows of a table, as pairs of float32 features and a target. It is held in memory.

    `table` is a pandas DataFrame, a pyarrow Table, a `datasets.Dataset`, a dict of columns, or the
    path of a Parquet or CSV file. `features` names columns, by default all but the target. Those
    named in `categorical`, or that the table declares so, become one-hot. `feature_names` has a
    name for each resulting feature.

    A `target` column of text, categories, bools or whole numbers gives int64 labels, and the first
    two are listed in `classes`. A column of floats, or a list of columns, gives a float32 vector.
    Without a target, a sample is `(features,)`.

    Build validation and test sets with `like=train`, which takes the columns, classes and
    categories from `train`.

    >>> table = {"length": [1.4, 4.7, 1.3], "width": [0.2, 1.4, 0.2], "kind": ["a", "b", "a"]}
    >>> train = nove.data.TableDataset(table, target="kind")
    >>> train.classes, train.feature_names
    (['a', 'b'], ['length', 'width'])
    >>> val = nove.data.TableDataset({"kind": ["b"], "width": [1.5], "length": [4.5]}, like=train)
    >>> [part.tolist() for part in val[0]]
    [[4.5, 1.5], 1]
    """

    def __init__(
        self,
        table: Any,
        target: Any = None,
        features: Iterable[Any] | None = None,
        *,
        categorical: Iterable[Any] = (),
        like: TableDataset | None = None,
    ) -> None:
        readers = open_table(table)
        if like is None:
            self._choose(readers, target, features, _names(categorical, readers))
        else:
            self._follow(readers, like, target, features, _names(categorical, readers))
        _check_present(readers, [*self._features, *self._targets])
        self.feature_names: list[str] = []
        self.classes: list[Any] | None = None
        blocks = [self._feature(name, readers[name]()) for name in self._features]
        arrays = [np.concatenate(blocks, 1)]
        if self._targets:
            arrays.append(self._target({name: readers[name]() for name in self._targets}))
        if like is not None and self.feature_names != like.feature_names:
            raise ShapeError(_difference("features", like.feature_names, self.feature_names) + ".")
        super().__init__(*map(from_numpy, arrays))
        if like is not None and self._targets and _kind(self) != _kind(like):
            raise DTypeError(
                f"The target {self._targets[0]!r} gives {_kind(self)}, but in the like= table "
                f"{_kind(like)}. Give the column one type in both."
            )

    def _choose(self, readers: Readers, target: Any, features: Any, categorical: list[Any]) -> None:
        self._targets, self._one_target = _names(target, readers), _is_one(target, readers)
        others = [name for name in readers if name not in self._targets]
        self._features = others if features is None else _names(features, readers)
        if both := [name for name in self._targets if name in self._features]:
            raise ArgumentError(f"Column {both[0]!r} is the target, so it cannot be a feature.")
        if not self._features:
            raise ArgumentError(f"There are no features. The table's columns are {list(readers)}.")
        _check_present(readers, categorical)
        self._categories: dict[Any, list[Any] | None] = dict.fromkeys(categorical)
        self._is_fixed = False

    def _follow(
        self, readers: Readers, like: Any, target: Any, features: Any, categorical: list[Any]
    ) -> None:
        if not isinstance(like, TableDataset):
            raise DTypeError(f"like must be a TableDataset, not {type(like).__name__}.")
        if (
            (target is not None and _names(target, readers) != like._targets)
            or (features is not None and _names(features, readers) != like._features)
            or any(name not in like._categories for name in categorical)
        ):
            raise ArgumentError("like= sets target, features and categorical. Leave them out.")
        unlabelled = target is None and not any(name in readers for name in like._targets)
        self._targets, self._one_target = [] if unlabelled else like._targets, like._one_target
        self._features, self._categories, self._is_fixed = like._features, like._categories, True

    def _is_categorical(self, name: Any, column: Column) -> bool:
        return name in self._categories or (column.categories is not None and not self._is_fixed)

    def _codes(self, name: Any, column: Column) -> tuple[NDArray[np.int64], list[Any]]:
        """Each row's place among the column's categories, and those."""
        known = self._categories.get(name)
        if isinstance(known[0], str) if known else _merges_codes(column):
            column = column.as_text()  # these rows may happen to look like numbers
        _check_complete(name, column)
        values = column.values.tolist()
        try:
            known = known or column.categories or sorted(set(values))
            places = {value: place for place, value in enumerate(known)}
            codes = np.array([places.get(value, -1) for value in values], np.int64)
        except TypeError:
            kinds = " and ".join(sorted({type(value).__name__ for value in values}))
            raise DTypeError(
                f"Column {name!r} holds {kinds}, but categories are all text or all numbers."
            ) from None
        if (codes < 0).any():
            row = int(codes.argmin())
            raise ArgumentError(
                f"{_cell(name, row, values[row])}, which the like= table never has. "
                f"It has {reprlib.repr(known)}."
            )
        self._categories[name] = known
        return codes, known

    def _feature(self, name: Any, column: Column) -> NDArray[np.float32]:
        if self._is_categorical(name, column):
            codes, known = self._codes(name, column)
            if len(codes) * len(known) > _MOST_ONE_HOT:
                raise ArgumentError(
                    f"Column {name!r} has {len(known):,} categories, too many to make one-hot in "
                    f"{len(codes):,} rows. Leave it out of features=."
                )
            self.feature_names += [f"{name}={value}" for value in known]
            return (codes[:, None] == np.arange(len(known))).astype(np.float32)
        advice = f"Make it one-hot with categorical=[{name!r}], or leave it out of features=."
        block = _floats(name, column, advice)
        places = [f"[{i}]" for i in range(block.shape[1])] if column.values.ndim > 1 else [""]
        self.feature_names += [f"{name}{place}" for place in places]
        return block

    def _target(self, columns: dict[Any, Column]) -> NDArray[Any]:
        name, column = next(iter(columns.items()))
        if self._one_target and column.values.ndim == 1:
            if self._is_categorical(name, column) or (not self._is_fixed and _is_names(column)):
                if name not in self._categories:
                    _check_no_spelt_gap(name, column)
                codes, self.classes = self._codes(name, column)
                return codes
            if column.values.dtype.kind in "biu":
                _check_complete(name, column)
                return column.values.astype(np.int64)
            self._one_target = False  # so that a like= table's whole numbers are floats too
        advice = "A target is numbers, or one column of classes, which categorical= can name."
        return np.concatenate([_floats(*each, advice) for each in columns.items()], 1)


def check_alike(train: object, val: object) -> None:
    """Raise if the tables in two datasets number their classes or features apart.

    Folders and `datasets` only warn, since their labels may be mapped after they are read.
    """
    parts = [*_parts(train), *_parts(val)]
    tables = [part for part in parts if isinstance(part, TableDataset)]
    for first, second in pairwise(tables):
        for what, ours, theirs in (
            ("classes", first.classes, second.classes),
            ("features", first.feature_names, second.feature_names),
        ):
            if ours != theirs:
                advice = "Build the second as TableDataset(table, like=train)."
                raise ArgumentError(f"{_difference(what, ours or [], theirs or [])}. {advice}")
    seen: dict[tuple[str, int], Any] = {}
    for part in parts:
        for key, name in _class_names(part).items():
            if seen.setdefault(key, name) != name:
                warnings.warn(
                    f"Label {key[1]} is {seen[key]!r} in one dataset and {name!r} in another. "
                    "Give them the same classes: the same class folders, or one ClassLabel.",
                    stacklevel=3,
                )
                return


def _parts(dataset: Any) -> list[Any]:
    """The datasets under any Subsets and ConcatDatasets."""
    if reads_as(Subset, dataset):
        return _parts(dataset.dataset)
    if reads_as(ConcatDataset, dataset):
        return [part for each in dataset.datasets for part in _parts(each)]
    return [dataset]


def _class_names(dataset: Any) -> dict[tuple[str, int], Any]:
    """By column and label, the names that a folder of classes or a `ClassLabel` has."""
    numbers = getattr(dataset, "class_to_idx", None)
    if isinstance(numbers, dict) and getattr(dataset, "target_transform", None) is None:
        return {("", label): name for name, label in numbers.items()}
    return {
        (column, label): name
        for column, names in class_labels(dataset).items()
        for label, name in enumerate(names)
    }


def _kind(dataset: TableDataset) -> str:
    target = dataset.tensors[1]
    return "class labels" if target.ndim == 1 else f"floats of shape (N, {target.shape[1]})"


def _difference(what: str, ours: list[Any], theirs: list[Any]) -> str:
    same = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), None)
    if same is None:
        return f"The training table has {len(ours)} {what}, and the other has {len(theirs)}"
    return (
        f"The tables' {what} differ: number {same} is {ours[same]!r} in the training table, and "
        f"{theirs[same]!r} in the other"
    )


def _is_one(given: Any, readers: Readers) -> bool:
    """Whether this is one column's name. Under a pandas MultiIndex, that is a tuple."""
    if isinstance(given, tuple):
        return given in list(readers)
    return isinstance(given, str) or not isinstance(given, Iterable)


def _names(given: Any, readers: Readers) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, set | frozenset):  # its order would change from process to process
        return [name for name in readers if name in given] + list(given - readers.keys())
    return [given] if _is_one(given, readers) else list(given)


def _check_present(readers: Readers, names: list[Any]) -> None:
    for name in names:
        if name not in readers:
            close = difflib.get_close_matches(str(name), list(map(str, readers)), 1)
            shown = ", ".join(map(repr, list(readers)[:30])) + ", ..." * (len(readers) > 30)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {shown}."
            raise ArgumentError(f"The table has no column {name!r}. {hint}")


def _cell(name: Any, row: int, value: Any) -> str:
    return f"Column {name!r} has {reprlib.repr(value)} in row {row} (counted from 0)"


def _check_complete(name: Any, column: Column) -> None:
    if column.missing.any():
        raise ArgumentError(
            f"Column {name!r} has no value in row {column.missing.argmax()} (counted from 0), and "
            f"lacks {column.missing.sum()} of {len(column.missing)} in all. Fill the gaps, or drop "
            "those rows or the column."
        )


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _is_names(column: Column) -> bool:
    """Whether it holds text, and not measurements that have units or a stray word among them."""
    if column.is_numeric or not any(isinstance(value, str) for value in column.values):
        return False
    distinct = set(map(str, column.values[~column.missing]))
    quantities = sum(bool(_QUANTITY.fullmatch(text)) or _is_number(text) for text in distinct)
    return 2 * quantities <= len(distinct) or all(map(str.isdigit, distinct))


def _merges_codes(column: Column) -> bool:
    """Whether a CSV file has codes, such as 1.1 and 1.10, that are equal as numbers."""
    if column.cells is None or column.values.dtype.kind != "f" or column.missing.any():
        return False
    return len(set(column.cells.texts)) > len(np.unique(column.values))


def _check_no_spelt_gap(name: Any, column: Column) -> None:
    """R's NA and Excel's #N/A would become classes. "none" often is one."""
    spellings = GAPS - {"", "none"}
    for row, text in enumerate(column.cells.texts if column.cells else ()):
        if text.lower() in spellings:
            raise ArgumentError(
                f"{_cell(name, row, text)}. If that is a missing value, drop those rows. If it is "
                f"a class, pass categorical=[{name!r}]."
            )


def _floats(name: Any, column: Column, advice: str) -> NDArray[np.float32]:
    """The column as a matrix, with a row for each of the table's."""
    _check_complete(name, column)
    values = column.values
    if not column.is_numeric:
        shapes = [getattr(value, "shape", ()) for value in values]
        if row := next((i for i, shape in enumerate(shapes) if shape != shapes[0]), 0):
            raise ShapeError(
                f"Column {name!r} has shape {shapes[0]} in row 0 and {shapes[row]} in row {row}. "
                "Pad its lists to one length."
            )
        row = next((i for i, value in enumerate(values) if not _is_number(value)), 0)
        if column.cells:
            row = column.cells.first_text() or 0
        what = "text" if isinstance(values[row], str) else "not a number"
        if column.cells and _QUANTITY.fullmatch(column.cells.texts[row]):
            what += (
                ": a number has no thousands separator, unit or leading zero, and this file's "
                f"decimal mark is {column.cells.decimal_mark!r}"
            )
        raise DTypeError(f"{_cell(name, row, values[row])}, which is {what}. {advice}")
    with np.errstate(over="ignore"):
        block = values.reshape(len(values), math.prod(values.shape[1:])).astype(np.float32)
    if not (finite := np.isfinite(block)).all():
        row, place = np.argwhere(~finite)[0]
        value = values[row].ravel()[place].item()
        raise ArgumentError(f"{_cell(name, row, value)}, which is not a finite float32.")
    if values.dtype.kind in "iu" and len(lost := np.argwhere(block != values.reshape(block.shape))):
        row, place = lost[0]
        warnings.warn(
            f"{_cell(name, row, values[row].ravel()[place].item())}, which float32 rounds to "
            f"{block[row, place]:.0f}. Standardise the column, or leave it out if it is an ID.",
            stacklevel=2,
        )
    return block
