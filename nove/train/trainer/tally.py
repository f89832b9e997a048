"""The sums of batches' losses and metrics, read from the device as seldom as may be."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor, map_tensors
from nove.backend.trees import leaves
from nove.distributed.ranks import Ranks
from nove.errors import NonFiniteError
from nove.ops.join import cat

Sums: TypeAlias = dict[str, Any]
"""By metric, float64 arrays that add up over batches. Those of a mean are its total and count."""

LOGGED = "logged:"
"""Among sums, begins the name of a mean that `step=` gave beside the loss."""
MOST_UNREAD = 32
"""How many batches are read at a time. A GPU runs ahead meanwhile, and a CPU saves on calls."""


class Measurement(NamedTuple):
    """One batch's numbers. Those on the CPU are plain, and others are tensors with no graph."""

    counted: float
    """The samples or tokens that the loss is a mean of."""
    means: dict[str, Any]
    """The loss, and the `LOGGED` numbers."""
    metrics: dict[str, Any]

    def has_diverged(self) -> bool:
        """Whether the loss is not finite, if that is known without a wait."""
        loss = self.means["loss"]
        return type(loss) is float and not math.isfinite(loss) and self.counted > 0


class Tally:
    """Adds batches to `sums` in their order, so when they are read changes no bit.

    With `late`, they are read `MOST_UNREAD` at a time, and otherwise at once.
    """

    def __init__(self, sums: Sums, late: bool) -> None:
        self.sums, self.late = sums, late
        self._unread: list[Measurement | None] = []

    def add(self, batch: Measurement | None) -> None:
        """Count a batch. None stands for one that only other ranks have."""
        self._unread.append(batch)
        if not self.late or len(self._unread) >= MOST_UNREAD:
            self.settle()

    def settle(self) -> None:
        """Bring `sums` up to date."""
        unread, self._unread = self._unread, []
        if unread:
            self._take(_read(unread))

    def _take(self, batches: list[Sums]) -> None:
        add_sums(self.sums, batches)


class TrainingTally(Tally):
    """A tally over all ranks, which also gives each step's means and refuses a diverged loss."""

    def __init__(self, sums: Sums, late: bool) -> None:
        super().__init__(sums, late)
        self._step: Sums = {}
        self._ends: dict[int, Callable[[dict[str, float]], None]] = {}  # by unread batch

    def end_step(self, then: Callable[[dict[str, float]], None]) -> None:
        """Have `then` called with the means of the step's batches, once they have been read."""
        if self._unread:
            self._ends[len(self._unread) - 1] = then
        else:
            self._give(then)

    def _give(self, then: Callable[[dict[str, float]], None]) -> None:
        step, self._step = self._step, {}
        then(means_in(step))

    def _take(self, batches: list[Sums]) -> None:
        ends, self._ends = self._ends, {}
        for number, parts in enumerate(zip(*Ranks().gather("the losses", batches), strict=True)):
            for part in filter(None, parts):
                finite(float(part["loss"][0]), "The loss")
            add_sums(self.sums, parts)
            add_sums(self._step, parts)
            if number in ends:
                self._give(ends[number])


def _read(batches: list[Measurement | None]) -> list[Sums]:
    """Each batch's sums, on the host."""
    if any(batch and isinstance(batch.means["loss"], Tensor) for batch in batches):
        batches = _on_host(batches)
    return [{} if batch is None else _sums_of(batch) for batch in batches]


def _on_host(tree: Any) -> Any:
    """`tree` with its tensors on the CPU, by one transfer for each dtype."""
    groups: defaultdict[Any, list[Tensor]] = defaultdict(list)
    for leaf in leaves(tree):
        if isinstance(leaf, Tensor):
            groups[leaf.device, leaf.dtype].append(leaf)
    moved: dict[int, Tensor] = {}
    for tensors in groups.values():
        joined = cat([each.flatten() for each in tensors]).cpu()
        parts = joined.split([each.numel() for each in tensors])
        moved |= {id(own): part.view(own.shape) for own, part in zip(tensors, parts, strict=True)}
    return map_tensors(lambda tensor: moved[id(tensor)], tree)


def _sums_of(batch: Measurement) -> Sums:
    count = batch.counted  # the mean over nothing is NaN, and is no fault
    sums = {k: np.array([float(v) * count if count else 0, count]) for k, v in batch.means.items()}
    return sums | {name: as_array(own) for name, own in batch.metrics.items()}


def as_array(sums: Any) -> Any:
    """A copy of a metric's sums for one batch, in float64."""
    return np.array(
        map_tensors(lambda each: each.detach().cpu().double().numpy(), sums), np.float64
    )


def add_sums(sums: Sums, parts: Iterable[Sums]) -> None:
    """Add each of `parts` to `sums`."""
    for part in parts:
        for name, own in part.items():
            sums[name] = sums[name] + own if name in sums else own


def means_in(sums: Sums) -> dict[str, float]:
    """The mean loss, and the means of what was logged with it."""
    pairs = {k: v.tolist() for k, v in sums.items() if k == "loss" or k.startswith(LOGGED)}
    return {
        name.removeprefix(LOGGED): total / count if count else math.nan
        for name, (total, count) in pairs.items()
    }


def finite(value: float, what: str) -> float:
    """`value`, unless it shows that training has diverged."""
    if not math.isfinite(value):
        raise NonFiniteError(f"{what} is {value}.")
    return value
