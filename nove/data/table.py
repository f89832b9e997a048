"""`TableDataset`: a table's columns as features and a target."""

from __future__ import annotations

import difflib
import math
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nove.data.columns import Column, Readers, open_table
from nove.data.datasets import TensorDataset, under_subsets
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.protocols import from_numpy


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
            self._choose(readers, target, features, _names(categorical))
        else:
            self._follow(readers, like, target, features, _names(categorical))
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
        self._targets, self._one_target = _names(target), _names(target) == [target]
        others = [name for name in readers if name not in self._targets]
        self._features = others if features is None else _names(features)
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
            (target is not None and _names(target) != like._targets)
            or (features is not None and _names(features) != like._features)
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
        _check_complete(name, column)
        values = column.values.tolist()
        try:
            known = self._categories.get(name) or column.categories or sorted(set(values))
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
            if self._is_categorical(name, column) or (_is_text(column) and not self._is_fixed):
                codes, self.classes = self._codes(name, column)
                return codes
            if column.values.dtype.kind in "biu":
                _check_complete(name, column)
                return column.values.astype(np.int64)
            self._one_target = False  # so that a like= table's whole numbers are floats too
        advice = "A target is numbers, or a single column of class names."
        return np.concatenate([_floats(*each, advice) for each in columns.items()], 1)


def check_alike(train: object, val: object) -> None:
    """Raise if two TableDatasets, or Subsets of them, number their classes or features apart."""
    first, second = (under_subsets(dataset, [])[0] for dataset in (train, val))
    if isinstance(first, TableDataset) and isinstance(second, TableDataset):
        for what, ours, theirs in (
            ("classes", first.classes, second.classes),
            ("features", first.feature_names, second.feature_names),
        ):
            if ours != theirs:
                advice = "Build the second as TableDataset(table, like=train)."
                raise ArgumentError(f"{_difference(what, ours or [], theirs or [])}. {advice}")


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


def _names(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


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


def _is_text(column: Column) -> bool:
    """Whether it holds names, and not lists, or measurements with a stray word among them."""
    if column.is_numeric or any(isinstance(value, np.ndarray) for value in column.values):
        return False
    distinct = set(map(str, column.values))
    return 2 * sum(_is_number(text) and "." in text for text in distinct) <= len(distinct)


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
        what = "text" if isinstance(values[row], str) else "not a number"
        raise DTypeError(f"{_cell(name, row, values[row])}, which is {what}. {advice}")
    with np.errstate(over="ignore"):
        block = values.reshape(len(values), math.prod(values.shape[1:])).astype(np.float32)
    if not (finite := np.isfinite(block)).all():
        row, place = np.argwhere(~finite)[0]
        value = values[row].ravel()[place].item()
        raise ArgumentError(f"{_cell(name, row, value)}, which is not a finite float32.")
    return block
