"""The kinds of dataset, and ways to cut and join them."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from nove.autograd.tensor import Tensor
from nove.data.rows import as_dataset
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.random import Generator, randperm

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples that are looked up by index. A subclass defines `__getitem__` and `__len__`.

    It may also define `__getitems__(indices)`, to return a batch's list of samples in one call.
    """

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __add__(self, other: Dataset[T_co]) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co]):
    """Samples that come in order from `__iter__`.

    Each worker iterates over its own copy, so use `get_worker_info` to share the samples out.
    With `state_dict` and `load_state_dict`, it resumes without reading earlier samples again.
    """

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __add__(self, other: Dataset[T_co]) -> Dataset[T_co]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is the tuple of row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise DTypeError(
                    f"TensorDataset needs tensors, not {type(tensor).__name__}; use nove.tensor."
                )
        lengths = {tensor.shape[:1] for tensor in tensors}
        if len(lengths) != 1 or () in lengths:
            shapes = [tuple(tensor.shape) for tensor in tensors]
            raise ShapeError(f"TensorDataset needs tensors of one length, not shapes {shapes}.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset: Dataset[T_co] = as_dataset(dataset, keyed=True)
        self.indices = indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T_co]):
    """Several datasets, end to end."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(map(as_dataset, datasets))
        if not self.datasets:
            raise ArgumentError("ConcatDataset needs at least one dataset.")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise ArgumentError("ConcatDataset cannot index an IterableDataset.")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> T_co:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"Index {position} is out of range for {len(self)} samples.")
        position %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class StackDataset(Dataset[Any]):
    """Datasets side by side. A sample is a tuple of theirs or, given keywords, a dict."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        args = tuple(map(as_dataset, args))
        kwargs = {key: as_dataset(dataset) for key, dataset in kwargs.items()}
        lengths = [len(dataset) for dataset in (*args, *kwargs.values())]
        if (args and kwargs) or len(set(lengths)) != 1:
            raise ArgumentError(
                "StackDataset needs datasets of one length, all by position or all by keyword, "
                f"not lengths {lengths}."
            )
        self.datasets, self._length = args or kwargs, lengths[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {key: dataset[index] for key, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ChainDataset(IterableDataset[T_co]):
    """Several IterableDatasets, one after the other."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not all(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise ArgumentError(
                "ChainDataset takes IterableDatasets. For others, use ConcatDataset."
            )

    def __iter__(self) -> Iterator[T_co]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def under_subsets(dataset: Any, indices: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The dataset inside any Subsets that only pass indices on, and `indices` as it sees them."""
    while reads_as(Subset, dataset):
        if isinstance(dataset.indices, (Tensor, np.ndarray)):
            indices = dataset.indices[list(indices)].tolist()
        else:
            indices = [dataset.indices[index] for index in indices]
        dataset = dataset.dataset
    return dataset, indices


def reads_as(kind: type[Dataset[Any]], dataset: Any) -> bool:
    """Whether `dataset` is a `kind` that does not look its samples up in a way of its own."""
    inherited = getattr(type(dataset), "__getitem__", None) is kind.__getitem__
    return inherited and not hasattr(dataset, "__getitems__")


def _counts(fractions: Sequence[float], total: int) -> list[int]:
    """Round down, and deal the samples that are left over from the first split onwards."""
    counts = [math.floor(total * fraction) for fraction in fractions]
    for extra in range(total - sum(counts)):
        counts[extra % len(counts)] += 1
    if 0 in counts:
        warnings.warn(f"random_split: split {counts.index(0)} is empty.", stacklevel=3)
    return counts


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deal a dataset at random into Subsets. `lengths` are counts, or fractions that sum to 1."""
    dataset = as_dataset(dataset)
    total = len(dataset)
    if min(lengths, default=0) < 0:
        raise ArgumentError(f"random_split cannot make a split of negative length: {lengths}.")
    if math.isclose(sum(lengths), 1):
        lengths = _counts(lengths, total)
    if sum(lengths) != total or any(length % 1 for length in lengths):
        raise ArgumentError(
            f"random_split needs counts that sum to the dataset's length, {total}, "
            f"or fractions that sum to 1, not {list(lengths)}."
        )
    order = randperm(total, generator=generator).tolist()
    edges = itertools.accumulate(map(int, lengths), initial=0)
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise(edges)]
