"""`average`: several checkpoints, blended one tensor at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nove.backend import dtypes
from nove.backend.arguments import real_number
from nove.backend.devices import to_host
from nove.backend.dtypes import Array
from nove.errors import ArgumentError, MismatchError
from nove.store.files.storage import StorageOptions
from nove.store.load.rename import below, prefix_for_transfer
from nove.store.load.source import Source, TensorInfo, read_array
from nove.store.load.sources import SourceLike, open_source
from nove.store.patterns import join
from nove.store.remote.credentials import redact

_SHOWN = 10


def average(
    sources: Sequence[SourceLike],
    weights: Sequence[float] | None = None,
    prefix: str | None = None,
    *,
    storage_options: StorageOptions = None,
) -> Source:
    """The weighted mean of checkpoints that have the same names and shapes, as a `Source`.

    Each may be anything that `transfer` takes, and `prefix` is as there. The weights are divided
    by their sum, and may be negative. An integer with one element, such as a count of batches,
    is the last checkpoint's. Other integers, such as quantised weights, must be the same in all.

        model.store.transfer(nove.store.average(["a", "b"], weights=[0.7, 0.3]))
    """
    if not isinstance(sources, list | tuple) or not sources:
        raise ArgumentError(
            f"average takes a list of checkpoints, not {redact(repr(sources)):.80}."
        )
    given = [1.0] * len(sources) if weights is None else weights
    numbers = [real_number("Each weight", weight) for weight in np.ravel(given).tolist()]
    if len(numbers) != len(sources):
        raise ArgumentError(f"There are {len(sources)} checkpoints, and {len(numbers)} weights.")
    if not all(map(math.isfinite, numbers)) or not (total := math.fsum(numbers)):
        raise ArgumentError(f"The weights must be finite, and not add up to 0: {numbers}.")
    parts = []
    for each, number in zip(sources, numbers, strict=True):
        source = open_source(each, storage_options=storage_options)
        keys = below(prefix_for_transfer(source, prefix), source)
        parts.append(_Part(source, keys, number / total))
    roots = {part.source.root for part in parts}
    return _Average(parts, roots.pop() if len(roots) == 1 and prefix is None else None)


class _Part(NamedTuple):
    source: Source
    keys: dict[str, str]
    """The source's key for each name."""
    weight: float


class _Average(Source):
    def __init__(self, parts: list[_Part], root: str | None) -> None:
        _add_tied_names(parts)
        names = dict.fromkeys(name for part in parts for name in part.keys)
        label = f"The average of {', '.join(part.source.label for part in parts)}"
        super().__init__((join(root or "", name) for name in names), label)
        self.root, self._parts = root, parts
        self._live = any(part.source._live for part in parts)
        self._keys = {
            join(root or "", name): [part.keys.get(name, "") for part in parts] for name in names
        }
        self._refuse_other_names(list(names))
        self.omitted = self._shared_omissions()
        self._infos = {name: self._info(name) for name in self if name not in self.omitted}
        first: dict[tuple[str, ...], str] = {}
        self.tied = {}
        for name in self._infos:
            origin = tuple(source.tied.get(key, key) for source, key in self._origins(name))
            if first.setdefault(origin, name) != name:
                self.tied[name] = first[origin]

    def _origins(self, name: str) -> list[tuple[Source, str]]:
        return [(p.source, key) for p, key in zip(self._parts, self._keys[name], strict=True)]

    def _refuse_other_names(self, names: list[str]) -> None:
        for part in self._parts:
            if absent := [name for name in names if name not in part.keys]:
                shown = ", ".join(map(repr, absent[:_SHOWN]))
                raise MismatchError(
                    f"{part.source.label} lacks {len(absent)} of the names that it is to be "
                    f"averaged over: {shown}. To average a part of each checkpoint, give a prefix.",
                    missing=absent,
                )

    def _shared_omissions(self) -> dict[str, str]:
        omitted = {}
        for name in self:
            sums = {(key, source.omitted.get(key)) for source, key in self._origins(name)}
            if any(checksum for _, checksum in sums):
                key, checksum = sums.pop()
                if sums or key != name:
                    raise self._refusal(name, "was saved as frozen, without its values")
                omitted[name] = checksum or ""
        return omitted

    def _refusal(self, name: str, reason: str) -> MismatchError:
        message = f"{self.label} cannot be taken: {name!r} {reason}."
        return MismatchError(message, mismatched=[name])

    def _info(self, name: str) -> TensorInfo:
        shapes, kinds = zip(*(source.info(key) for source, key in self._origins(name)), strict=True)
        if len(set(map(tuple, shapes))) > 1:
            raise self._refusal(name, f"has the shapes {', '.join(map(str, shapes))}")
        if len({dtypes.CATEGORY[kind.numpy_dtype] for kind in kinds}) > 1:
            raise self._refusal(name, f"has the dtypes {', '.join(map(str, kinds))}")
        common = reduce(dtypes.promote, (kind.numpy_dtype for kind in kinds))
        return TensorInfo(shapes[0], dtypes.BY_NUMPY[common])

    def info(self, name: str) -> TensorInfo:
        if name in self.omitted:
            raise self._refusal(name, "was saved as frozen, without its values")
        return self._infos[name]

    def read(self, name: str) -> Array:
        shape, dtype = self.info(name)
        weights = (part.weight for part in self._parts)
        origins = [
            (w, *origin) for w, origin in zip(weights, self._origins(name), strict=True) if w
        ]
        values = ((weight, to_host(read_array(source, key))) for weight, source, key in origins)
        if not dtypes.is_inexact(dtype.numpy_dtype):
            *others, last = (value for _, value in values)
            if last.size > 1 and not all(np.array_equal(last, other) for other in others):
                raise self._refusal(name, "holds integers that differ, as quantised weights do")
            return last.astype(dtype.numpy_dtype)
        exact = dtypes.widest_type(dtype.numpy_dtype)
        total = np.zeros(shape, exact)
        with np.errstate(all="ignore"):
            for weight, value in values:
                total += weight * value.astype(exact)
            mean = total.astype(dtype.numpy_dtype)
            if not np.array_equal(np.isfinite(mean), np.isfinite(total)):
                raise self._refusal(name, f"would be too large for {dtype}")
        return mean

    def verify(self, names: Iterable[str]) -> None:
        keys = [self._keys[name] for name in names]
        for number, part in enumerate(self._parts):
            part.source.verify(each[number] for each in keys)


def _add_tied_names(parts: list[_Part]) -> None:
    """A checkpoint that has one name of a tensor has those that another one ties to it."""
    for part in parts:
        groups: dict[str, list[str]] = {}
        for name, key in part.keys.items():
            groups.setdefault(part.source.tied.get(key, key), []).append(name)
        for group in (group for group in groups.values() if len(group) > 1):
            for other in parts:
                if held := [other.keys[name] for name in group if name in other.keys]:
                    other.keys.update({name: held[0] for name in group if name not in other.keys})
