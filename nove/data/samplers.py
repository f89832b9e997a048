"""Samplers: the order in which a loader reads a dataset.

Those here make all of an epoch's draws in `__iter__`, so that reading ahead cannot change them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from nove.backend.arguments import flag, whole_number
from nove.backend.dtypes import float64
from nove.errors import ArgumentError, ShapeError
from nove.ops.creation import as_tensor
from nove.ops.random import Generator, multinomial, randint, randperm

T_co = TypeVar("T_co", covariant=True)


def count_batches(samples: int, batch_size: int, drop_last: bool) -> int:
    """How many batches this many samples make."""
    return samples // batch_size if drop_last else -(-samples // batch_size)


class Sampler(Generic[T_co]):
    """The base of samplers. A subclass defines `__iter__`, and `__len__` if it can."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices. Without replacement, none repeats until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if len(data_source) == 0:
            raise ArgumentError("An empty dataset cannot be shuffled.")
        self.data_source = data_source
        self.replacement = flag("replacement", replacement)
        self.generator = generator
        self._count = (
            None if num_samples is None else whole_number("num_samples", num_samples, least=1)
        )

    @property
    def num_samples(self) -> int:
        """The number of indices in an epoch: by default, the dataset's length."""
        return len(self.data_source) if self._count is None else self._count

    def __iter__(self) -> Iterator[int]:
        key = int(randint(2**62, (), generator=self.generator))
        indices = itertools.chain.from_iterable(self._rounds(Generator().manual_seed(key)))
        return itertools.islice(indices, self.num_samples)

    def _rounds(self, generator: Generator) -> Iterator[list[int]]:
        # A round at a time, because a huge num_samples is the usual way to sample without end.
        while size := len(self.data_source):
            if self.replacement:
                yield randint(size, (4096,), generator=generator).tolist()
            else:
                yield randperm(size, generator=generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        order = randperm(len(self.indices), generator=self.generator).tolist()
        return (self.indices[position] for position in order)

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, drawn in proportion to `weights`, one for each sample."""

    def __init__(
        self,
        weights: Sequence[float],
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = as_tensor(weights, dtype=float64)
        if self.weights.ndim != 1:
            raise ShapeError(f"weights must be a vector, not shape {tuple(self.weights.shape)}.")
        self.num_samples = whole_number("num_samples", num_samples, least=1)
        self.replacement = flag("replacement", replacement)
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        drawn = multinomial(
            self.weights, self.num_samples, self.replacement, generator=self.generator
        )
        return iter(drawn.tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices in lists of `batch_size`. `drop_last` leaves out a short one."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = sampler
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        self.drop_last = flag("drop_last", drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches(iter(self.sampler))

    def _batches(self, indices: Iterator[int]) -> Iterator[list[int]]:
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


def draws_only_at_start(sampler: object) -> bool:
    """Whether `sampler` is known to draw nothing once `__iter__` has returned."""
    if type(sampler) is BatchSampler:
        return draws_only_at_start(sampler.sampler)
    ours = SequentialSampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler
    return type(sampler) in ours
