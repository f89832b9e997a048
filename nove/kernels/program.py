"""A formula as a list of steps, from which a back end can generate a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Steps: TypeAlias = tuple[tuple[Any, ...], ...]
"""Each is `("array", n)`, `("constant", n)`, or a function's name and the steps that it takes."""

NUMBERS = frozenset([bool, int, float])
ZEROS: dict[Any, Any] = {repr(zero): zero for zero in (False, 0, 0.0, -0.0)}
"""-0.0 equals 0.0, so in the key of a cache each zero is its text."""

_LEAVES = "array", "constant"
_CHEAP = {
    "abs", "add", "and", "eq", "ge", "gt", "invert", "isfinite", "isinf", "isnan", "le", "lt",
    "maximum", "minimum", "mul", "ne", "neg", "or", "sign", "sub", "truediv", "where", "xor",
}  # fmt: skip
_FUNCTION_COST = 4
_POLYNOMIAL_COST = 16
_POLYNOMIALS = {"erf", "normal_cdf"}  # NumPy has no function for these


class Program(NamedTuple):
    """The last step is the result. Calls that differ only in `constants` can share a kernel."""

    steps: Steps
    constants: np.ndarray[Any, np.dtype[np.float32]]
    cost: int
    """Roughly the work for one element, where an addition is 1."""
    uploaded: dict[str, Any]
    """What each back end has made of the constants."""
    numbers: tuple[float, ...]
    """The constants as the formula gave them."""


class _Tracer:
    """The `m` that writes down what a formula does."""

    def __init__(self) -> None:
        self.steps: dict[tuple[Any, ...], int] = {}
        self.constants: list[float] = []

    def step(self, *step: Any) -> _Element:
        return _Element(self, self.steps.setdefault(step, len(self.steps)))

    def place(self, value: Any) -> int:
        if type(value) is not _Element:
            self.constants.append(value)
            value = self.step("constant", len(self.constants) - 1)
        return value.number

    def apply(self, name: str, *operands: Any) -> _Element:
        return self.step(name, *map(self.place, operands))

    def round(self, x: _Element, digits: int) -> _Element:
        return self.apply("round", x, digits) if digits else self.apply("rint", x)

    def __getattr__(self, name: str) -> Callable[..., _Element]:
        return partial(self.apply, name)


_POWERS: dict[float, Callable[[Any, Any], Any]] = {
    -2: lambda m, x: 1 / (x * x),
    -1: lambda m, x: 1 / x,
    -0.5: lambda m, x: 1 / m.sqrt(x),
    0.5: lambda m, x: m.sqrt(x),
    1: lambda m, x: x,
    2: lambda m, x: x * x,
    3: lambda m, x: x * x * x,
    4: lambda m, x: (x * x) * (x * x),
}


class _Element:
    def __init__(self, tracer: _Tracer, number: int) -> None:
        self.tracer, self.number = tracer, number

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on an element; use m.where.")

    def __pow__(self, exponent: Any) -> _Element:
        if type(exponent) is not _Element and exponent in _POWERS:
            return _POWERS[exponent](self.tracer, self)
        return self.tracer.apply("pow", self, exponent)


def _define_operators(name: str) -> None:
    if name != "pow":
        setattr(_Element, f"__{name}__", lambda x, *other: x.tracer.apply(name, x, *other))
    setattr(_Element, f"__r{name}__", lambda x, other: x.tracer.apply(name, other, x))


for _name in (
    "abs", "add", "and", "eq", "floordiv", "ge", "gt", "invert", "le", "lt", "mod", "mul", "ne",
    "neg", "or", "pow", "sub", "truediv", "xor",
):  # fmt: skip
    _define_operators(_name)


def program_for(formula: Callable[..., Any], values: Sequence[Any]) -> Program:
    """What `formula` does with these numbers, and with any arrays in the other places."""
    return _traced(formula, *[(v or repr(v)) if type(v) in NUMBERS else None for v in values])


@lru_cache(maxsize=1024, typed=True)
def _traced(formula: Callable[..., Any], *numbers: Any) -> Program:
    m = _Tracer()
    operands = [m.step("array", len(m.steps)) if n is None else ZEROS.get(n, n) for n in numbers]
    result = m.place(formula(m, *operands))
    steps = pruned(list(m.steps), result)
    with np.errstate(over="ignore"):
        constants = np.array(m.constants, np.float64).astype(np.float32)
    return Program(steps, constants, cost_of(steps), {}, tuple(m.constants))


def pruned(steps: Sequence[tuple[Any, ...]], result: int) -> Steps:
    """The steps that one of them needs, ending in it."""
    needed = {result}
    for number in range(result, -1, -1):
        if number in needed and steps[number][0] not in _LEAVES:
            needed.update(steps[number][1:])
    places = {number: place for place, number in enumerate(sorted(needed))}
    return tuple(
        (name, *(taken if name in _LEAVES else map(places.__getitem__, taken)))
        for name, *taken in (steps[number] for number in places)
    )


def cost_of(steps: Steps) -> int:
    """Roughly the work for one element, where an addition is 1."""
    costs = (
        1 if name in _CHEAP else _POLYNOMIAL_COST if name in _POLYNOMIALS else _FUNCTION_COST
        for name, *_ in steps
        if name not in _LEAVES
    )
    return max(sum(costs), 1)
