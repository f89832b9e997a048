"""Finding out how a forward pass depends on sizes, by rehearsing it at many of them.

Sizes flow through a model's Python as plain ints, so only their effects can be seen. Traces that
take the same steps are merged into one, in which numbers may vary. A size with other steps is an
exception, at which the graph must be shown to give the model's outputs all the same.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby
from math import inf, prod
from random import Random
from typing import Any, TypeAlias

from nove.errors import ExportError
from nove.onnx.axes import Axis
from nove.onnx.recorder import Recordings, Step, Trace, filled
from nove.onnx.sizes import Varying, number_of

Sizes: TypeAlias = tuple[int, ...]
"""One for each dynamic axis."""

_LARGEST = 1 << 15
_STRIDES = 1, 2, 3, 4, 7, 8, 14, 16, 28, 32, 64, 128  # a model may take only multiples of one
_MIXTURES = 12
_MOST_MENTIONED = 16
_AFFORDABLE = 32  # times the elements of the example


class NotDynamic(ExportError):
    """An axis cannot be dynamic."""

    def __init__(self, axis: Axis, why: str) -> None:
        super().__init__(f'"{axis.name}" cannot be dynamic: {why}')
        self.axis = axis


class Probes:
    """The traces of one call. `general` has the sizes whose steps become the graph."""

    def __init__(self, recordings: Recordings, axes: Sequence[Axis], example: Trace) -> None:
        self._recordings, self.axes = recordings, [*axes]
        self._shapes = [tuple(x.shape) for x in recordings.call.inputs]
        self._random = Random(0)
        self._traces: dict[Any, Trace | Exception] = {}
        self._structures: dict[Any, Any] = {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the real pass has given those that apply
            self._base = self._move_all()
            self.example = tuple(axis.example for axis in self.axes)
            self.traces = {self.example: example}
            if self.axes:
                self._explore()
            self.general = self._most_general()
            self._extra = self._vary_counts() if recordings.has_counts else []
        for axis, sizes in zip(self.axes, zip(*self.general, strict=True), strict=True):
            if len({*sizes}) == 1:
                why = f"the model ran with no size above 1 but {sizes[0]}. Leave the axis out."
                raise NotDynamic(axis, why)

    def shapes(self, sizes: Sequence[int]) -> list[tuple[int, ...]]:
        """The inputs' shapes."""
        shapes = [[*shape] for shape in self._shapes]
        for axis, size in zip(self.axes, sizes, strict=True):
            for number, index in axis.places:
                shapes[number][index] = size
        return [*map(tuple, shapes)]

    def describe(self, sizes: Sizes) -> str:
        """The sizes, as "batch = 2, length = 9"."""
        return ", ".join(f"{x.name} = {n}" for x, n in zip(self.axes, sizes, strict=True))

    def cost(self, sizes: Sizes) -> int:
        """The elements of the inputs."""
        return sum(map(prod, self.shapes(sizes)))

    def is_affordable(self, sizes: Sizes) -> bool:
        """Whether a real forward pass should not take very much more than the example's."""
        is_small = all(size <= 64 for size in sizes) and prod(sizes) <= 4096
        return is_small or self.cost(sizes) <= _AFFORDABLE * self.cost(self.example)

    def _rehearse(self, sizes: Sequence[int], count: int | None = None) -> Trace | Exception:
        key = *self.shapes(sizes), count
        if key not in self._traces:
            try:
                self._traces[key] = trace = self._recordings.rehearse(self.shapes(sizes), count)
                # Equal structures become one object, and only the first of them keeps its steps.
                first = self._structures.setdefault(trace.structure, trace)
                trace.structure, trace.steps = first.structure, first.steps
            except ExportError:
                raise
            except Exception as error:  # the model does not take this size
                self._traces[key] = error.with_traceback(None)
        return self._traces[key]

    def _move_all(self) -> list[int]:
        """Sizes at which the model runs and no axis is as in the example.

        Axes that can only change together are joined.
        """
        sizes, self._strides, at = [axis.example for axis in self.axes], {}, 0
        while at < len(self.axes):
            axis = self.axes[at]
            tried = self._move(at, sizes)
            if not isinstance(tried, tuple):
                raise NotDynamic(
                    axis,
                    f"the model ran only with {axis.name} = {axis.example}. At another size it "
                    f"raised {type(tried).__name__}: {tried} Leave the axis out, or make the same "
                    "axis of the other inputs dynamic too.",
                )
            size, (first, *others) = tried
            for other in others:
                self.axes[first] = self.axes[first].joined(self.axes[other])
            sizes[first] = size
            self._strides[self.axes[first].name] = abs(size - axis.example)
            for other in reversed(others):
                del self.axes[other], sizes[other]
            at += 1 - sum(other <= at for other in others)
        return sizes

    def _move(self, at: int, sizes: list[int]) -> tuple[int, list[int]] | Trace | Exception | None:
        """A new size for an axis and the axes that must have it too, or else the first error."""
        n, error = self.axes[at].example, None
        peers = [i for i, axis in enumerate(self.axes) if axis.example == n and i != at]
        choices = [
            *(n + step for step in _STRIDES),
            2 * n,
            *(n - step for step in _STRIDES),
            n // 2,
        ]
        partners = (each for count in range(3) for each in combinations(peers, count))
        places = {index for _, index in self.axes[at].places}
        alike = tuple(i for i in peers if self.axes[i].places[0][1] in places)
        for chosen in dict.fromkeys([(), alike, *partners, tuple(peers)]):
            group = sorted([at, *chosen])
            for size in choices:
                if all(max(self.axes[i].least, 2) <= size <= self.axes[i].most for i in group):
                    found = self._rehearse([size if i in group else m for i, m in enumerate(sizes)])
                    if isinstance(found, Trace):
                        return size, group
                    error = error or found
        return error or ValueError("Its min and max allow no other size above 1.")

    def _try(self, sizes: Sequence[int]) -> bool | None:
        """Whether the model takes these sizes. None if they were too large to tell."""
        if not all(x.least <= n <= x.most for x, n in zip(self.axes, sizes, strict=True)):
            return False
        if not isinstance(trace := self._rehearse(sizes), Trace):
            return False
        self.traces.setdefault(tuple(sizes), trace)
        return trace.is_whole or None

    def _explore(self) -> None:
        """Each axis alone at small sizes, then all together, and then each alone at large ones."""
        self._try(self._base)
        near = []
        for at, axis in enumerate(self.axes):
            n, stride = axis.example, self._strides[axis.name]
            sizes = {
                *range(1, 10),
                *range(n - 2, n + 6),
                *range(n - 4 * stride, n + 5 * stride, stride),
            }
            sizes |= {*range(axis.least, axis.least + 2), *(n + step for step in _STRIDES[3:])}
            near.append([size for size in sorted(sizes) if self._try(self._with(at, size))])
        if len(self.axes) > 1:
            self._try([each[0] for each in near])
            for size in sorted(set.intersection(*map(set, near)) - {1})[:2]:
                self._try([size] * len(near))
            for _ in range(_MIXTURES):
                self._try([self._random.choice(each[1:] or each) for each in near])
        self._most_general()  # which refuses a loop before it is run at large sizes
        for at in range(len(self.axes)):
            self._go_far(at, [each[1:] or each for each in near])

    def _with(self, at: int, size: int) -> list[int]:
        return [size if index == at else n for index, n in enumerate(self._base)]

    def _go_far(self, at: int, near: list[list[int]]) -> None:
        axis = self.axes[at]
        n, stride = axis.example, self._strides[axis.name]
        last = int(min(axis.most, max(_LARGEST, 4 * n)))

        def takes(size: int) -> bool | None:
            """Try it, or failing that the multiple of the stride below it."""
            found = self._try(self._with(at, size))
            return (
                self._try(self._with(at, size - (size - n) % stride)) if found is False else found
            )

        good, bad, reach = n, inf, inf
        sizes = [1 << power for power in range(4, last.bit_length())]
        sizes += [self._random.randrange(size + 1, 2 * size) | 1 for size in sizes]
        for size in sorted({*(size for size in sizes if size < last), last}):
            if (found := takes(size)) is None:
                reach = size
                break
            if size > good:
                good, bad = (size, inf) if found else (good, min(bad, size))
        while good + stride < bad < inf:  # find the largest that the model takes
            middle = (good + int(bad)) // 2
            good, bad = (middle, bad) if takes(middle) else (good, middle)
        for size in self._mentioned():
            if size < min(reach, bad):
                self._try(self._with(at, size))
        # What begins at a large size may depend on the other axes, as in `min(t, 50 * b)`.
        for _ in range(3 if len(self.axes) > 1 else 0):
            self._try([good if i == at else self._random.choice(x) for i, x in enumerate(near)])

    def _mentioned(self) -> list[int]:
        """The numbers in the model's code and attributes, with which it may compare a size."""
        recordings = self._recordings
        written = [x for code in recordings.codes.values() for x in code.co_consts]
        held = [x for module in recordings.call.modules for x in vars(module).values()]
        found = [
            sorted({x for x in each if type(x) is int and 9 < x <= _LARGEST})
            for each in (written, held)
        ]
        return [size for each in found for size in each[:_MOST_MENTIONED]]

    def _groups(self) -> list[list[Sizes]]:
        """The sizes of each structure."""
        groups: dict[Any, list[Sizes]] = {}
        for sizes, trace in self.traces.items():
            groups.setdefault(trace.structure, []).append(sizes)
        return [*groups.values()]

    def _most_general(self) -> list[Sizes]:
        """The longest structure that holds while each axis changes.

        A shorter one has usually skipped what is needless at its sizes. Size 1 is left out, since
        broadcasting makes it special.
        """
        groups = [
            [s for s in group if 1 not in s and self.traces[s].is_whole] for group in self._groups()
        ]
        groups = sorted(filter(None, groups), key=lambda g: -len(self.traces[g[0]].steps))

        def spread(group: list[Sizes]) -> list[int]:
            return [len({sizes[at] for sizes in group}) for at in range(len(self.axes))]

        needed = [min(count, 4) for count in spread([s for group in groups for s in group])]
        for group in groups:
            if all(count >= least for count, least in zip(spread(group), needed, strict=True)):
                return group
        if not groups:
            raise ExportError(
                "The model is too large to trace at other sizes. Give a smaller example."
            )
        self.general = max(groups, key=len)
        others = [sizes for group in groups if group is not self.general for sizes in group]
        raise self.refusal(min(others, key=lambda sizes: self._distance(sizes, self.general)))

    def _distance(self, sizes: Sizes, others: Sequence[Sizes]) -> tuple[int, int, Sizes]:
        """How many axes differ from the nearest of `others`, by how much, and which that is."""
        return min(
            (sum(map(int.__ne__, sizes, each)), sum(map(abs, map(int.__sub__, sizes, each))), each)
            for each in others
        )

    def _vary_counts(self) -> list[Trace]:
        """Traces that differ only in the sizes that values decide, which must cause no branch."""
        sizes = min(self.general, key=self.cost)
        usual, traces = self.traces[sizes], []
        for count in (-1, -2, -3, -4, -5, -6, 2, 3, 100, 1000, 0, 1):  # made up, if negative
            if not isinstance(trace := self._rehearse(sizes, count), Trace) or not trace.is_whole:
                continue
            if trace.structure == usual.structure and count not in (0, 1):
                traces.append(trace)
            elif count not in (0, 1) or trace.path != usual.path:
                raise ExportError(
                    f"The model branches on how many elements a mask picks: {_fork(usual, trace)}. "
                    "An ONNX graph cannot follow that; multiply by the mask instead."
                )
        return traces

    def exceptions(self) -> Iterator[Sizes]:
        """A few sizes of each other structure, and those with a 1. Too large a one is refused."""
        whole = {trace.structure for trace in self.traces.values() if trace.is_whole}
        general = self.traces[self.general[0]].structure

        def remoteness(sizes: Sizes) -> tuple[int, int]:
            return self._distance(sizes, self.general)[0], self.cost(sizes)

        groups = [sorted({*group} - {*self.general}, key=remoteness) for group in self._groups()]
        for group in sorted(filter(None, groups), key=lambda group: remoteness(group[0])):
            trace = self.traces[group[0]]
            is_usual = trace.structure == general
            if not trace.is_whole and any(x[: len(trace.steps)] == trace.structure for x in whole):
                continue  # it did nothing new for as long as it ran
            affordable = [*filter(self.is_affordable, group)]
            if not (is_usual or (affordable and trace.is_whole)):
                raise self.refusal(group[0])
            yield from affordable[: len(self.axes) + 1]
            yield from [] if is_usual else sorted(affordable, key=self.cost)[-1:]

    def refusal(self, sizes: Sizes, problem: str = "") -> ExportError:
        """The error for sizes at which the model does something else."""
        usual = self._distance(sizes, self.general)[2]
        at = max(
            range(len(sizes)), key=lambda at: (sizes[at] == 1 != usual[at], sizes[at] != usual[at])
        )
        name, size, other = self.axes[at].name, sizes[at], usual[at]
        own, general = self.traces[sizes], self.traces[usual]
        fork = _fork(general, own) if own.structure != general.structure else problem
        advice = "Leave the axis out"
        if len({each[at] for each in self.general}) > 2:  # the usual steps hold over a range
            limit = f"min={other}" if size < other else f"max={other}"
            like_example = next(group for group in self._groups() if self.example in group)
            if size < other > (largest := max(each[at] for each in like_example)) > 1:
                limit = f"max={largest}"
            advice += f', or limit it as with Dim("{name}", {limit})'
        return NotDynamic(
            self.axes[at],
            f"what the model does with {self.describe(usual)} does not hold with "
            f"{self.describe(sizes)}: {fork}. One graph cannot follow a loop or a branch on a "
            f"size. {advice}.",
        )

    def unfit(self, number: Varying) -> tuple[Axis, str]:
        """The axis that a number changes with, and some of its values in words."""
        rows = [*zip(self.general, number.values.tolist(), strict=False)]
        for at, axis in enumerate(self.axes):
            alone = sorted((s[at], x) for s, x in rows if [*s] == self._with(at, s[at]))
            changes = [next(run) for _, run in groupby(alone, key=lambda row: row[1])]
            if len(changes) > 1:
                return axis, ", ".join(f"{x:g} at {size}" for size, x in changes[:4])
        return self.axes[0], "different from size to size"

    def merged(self) -> list[Step]:
        """The general steps, with a `Varying` for each number that changes."""
        traces = [*(self.traces[sizes] for sizes in self.general), *self._extra]
        steps = []
        for step, *rows in zip(traces[0].steps, *(x.numbers for x in traces), strict=True):
            numbers = (
                rows[0]
                if rows.count(rows[0]) == len(rows)
                else map(number_of, zip(*rows, strict=True))
            )
            steps.append(Step(step.name, *filled(step[1:3], iter(numbers)), step.line))  # type: ignore[call-arg]
        return steps


def _fork(one: Trace, other: Trace) -> str:
    """Where two traces part, in words."""
    pairs = enumerate(zip(one.structure, other.structure, strict=False))
    at = next((at for at, (a, b) in pairs if a != b), min(len(one.steps), len(other.steps)) - 1)
    a, b = (next((x for x in t.steps[at:] if x.line), t.steps[at]) for t in (one, other))
    names = ["a constant" if x.name in ("constant", "stored") else x.name for x in (a, b)]
    places = [f"{name}{x.line and f' at {x.line}'}" for name, x in zip(names, (a, b), strict=True)]
    if places[0] == places[1]:
        return f"they differ in {places[0]}"
    return f"one goes on to {places[0]}, and the other to {places[1]}"
