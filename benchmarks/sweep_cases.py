"""One op of the sweep at one size: its operands, its call, and the check of its results."""

import time
from functools import cache
from math import prod
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.sweep_ops import RANDOM, SIZES, Family

_POOL = 2**22 + 2**20
_SAMPLE = 2**17


class Result(NamedTuple):
    """An output or a gradient. `values` is all of it, or an evenly spaced sample if it is large."""

    shape: tuple[int, ...]
    dtype: str
    values: np.ndarray


@cache
def _pool(distinct: bool) -> np.ndarray:
    rng = np.random.default_rng(0)
    if distinct:
        return (rng.permutation(_POOL) / _POOL).astype(np.float32)
    return rng.standard_normal(_POOL, np.float32)


def _values(shape: tuple[int, ...], place: int, distinct: bool = False) -> np.ndarray:
    """Random values that differ by `place`. They are drawn once, since drawing is slow."""
    return _pool(distinct)[place * 10007 :][: prod(shape)].reshape(shape)


def _length(text: str, lengths: dict[str, int]) -> int:
    """The value of a product with an optional divisor, such as "r*c/8"."""
    factors, _, divisor = text.partition("/")
    return prod(lengths.get(x) or int(x) for x in factors.split("*")) // int(divisor or 1)


def _operand(lib: Any, text: str, lengths: dict[str, int], place: int) -> Any:
    kind, _, axes = text.rpartition(":")
    shape = tuple(_length(axis, lengths) for axis in axes.split())
    values = _values(shape, place, distinct=kind == "distinct")
    match kind.split():
        case [] | ["distinct"]:  # ties would let a sort's indices differ
            return lib.tensor(values).requires_grad_()
        case ["positive"]:
            return lib.tensor(np.abs(values) + 0.5).requires_grad_()
        case ["probability"]:
            return lib.tensor(1 / (1 + np.exp(-values))).requires_grad_()
        case ["bfloat16"]:
            return lib.tensor(values).bfloat16().requires_grad_()
        case ["nhwc"]:
            return lib.tensor(values).contiguous(memory_format=lib.channels_last).requires_grad_()
        case ["constant"]:
            return lib.tensor(values)
        case ["target"]:
            return lib.tensor(1 / (1 + np.exp(-values)))
        case ["mask"]:
            return lib.tensor(values > 0)
        case ["below", bound]:
            rng = np.random.default_rng(place)
            return lib.tensor(rng.integers(_length(bound, lengths), size=shape))
    raise ValueError(f"{text!r} has an unknown kind of operand.")


class Case:
    """An op with operands that are the same for each library. Calling it runs it both ways."""

    def __init__(self, lib: Any, family: Family, name: str, size: str) -> None:
        lengths = {letter: each[SIZES.index(size)] for letter, each in family.lengths.items()}
        self._function, *operands = family.ops[name]
        self._operands: list[Any] = []
        self._leaves: list[Any] = []
        for place, given in enumerate(operands, 1):
            if callable(given):
                operand = given(**lengths)
                leaves = [param for _, param in sorted(operand.named_parameters())]
                for index, param in enumerate(leaves):
                    values = _values(tuple(param.shape), index) / param.shape[-1] ** 0.5
                    param.detach().copy_(lib.tensor(values))
            else:
                operand = _operand(lib, given, lengths, place)
                leaves = [operand] if operand.requires_grad else []
            self._operands.append(operand)
            self._leaves += leaves
        output = self._function(*self._operands)
        self._grad = None
        if output.requires_grad:
            values = lib.tensor(_values(tuple(output.shape), 0))
            self._grad = lib.empty_like(output).copy_(values)

    def __call__(self) -> list[Any]:
        """The output, then the gradients if the op has any."""
        results = [self._function(*self._operands)]
        if self._grad is not None:
            results[0].backward(self._grad)
            for leaf in self._leaves:
                results.append(leaf.grad)
                leaf.grad = None
        return results

    def results(self) -> list[Result]:
        """What one call gives, in a form that is cheap to send to another process."""
        found = []
        for x in self():
            values = x.detach().float().numpy().reshape(-1)
            sample = values[:: len(values) // _SAMPLE | 1].copy()  # an odd step visits each column
            found.append(Result(tuple(x.shape), str(x.dtype).rpartition(".")[2], sample))
        return found

    def seconds(self, duration: float) -> float:
        """The median time of a call, over as many as start within `duration`."""
        marks = [time.perf_counter()]
        while len(marks) == 1 or marks[-1] - marks[0] < duration:
            self()
            marks.append(time.perf_counter())
        return median(np.diff(marks).tolist())


def difference(name: str, ours: list[Result], theirs: list[Result]) -> str | None:
    """How the results of an op differ, if they do. Random ones are compared by their norms."""
    if len(ours) != len(theirs):
        return f"it gives {len(ours) - 1} gradients, not {len(theirs) - 1}"
    tolerance = 3e-2 if any(result.dtype.endswith("float16") for result in theirs) else 1e-3
    for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        what = f"gradient {index}" if index else "the output"
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{what} is {a.dtype} {a.shape}, not {b.dtype} {b.shape}"
        if name in RANDOM:
            norms = np.linalg.norm(a.values), np.linalg.norm(b.values)
            if len(b.values) > 4096 and not np.isclose(*norms, rtol=0.1):
                return f"{what} has a norm of {norms[0]:.3g}, not {norms[1]:.3g}"
        else:
            gap, largest = np.abs(a.values - b.values).max(), np.abs(b.values).max()
            if not gap <= tolerance * largest:
                return f"{what} is off by {gap:.3g}, among values up to {largest:.3g}"
    return None
