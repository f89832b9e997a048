"""Numbers that differ between traces, and the expressions in known sizes that give them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, combinations_with_replacement, permutations
from typing import Any, NoReturn, TypeAlias

import numpy as np

Expression: TypeAlias = Callable[[Any, Callable[[int], Any]], Any]
"""`expression(m, size)`, where `size(i)` is a known size. `m` is NumPy, or builds a graph."""

_DIVISORS = np.arange(1, 1025)[:, None]
_POWERS = 1, -1, 0.5, -0.5, 2, -2, 0.25, -0.25, 1.5, -1.5
_ROUNDING = 1e-6  # a number may have passed through float32


class Inexpressible(Exception):
    """A step has no ONNX form as it was called. The message says why."""


class NotFixed(Inexpressible):
    """A number cannot change with the sizes as it would have to."""

    def __init__(self, number: Varying, why: str) -> None:
        super().__init__(why)
        self.number = number


class Varying:
    """A number of a step, with its value in each trace. Arithmetic gives another, or a number."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Varying) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.astype(float).tobytes())

    def __index__(self) -> NoReturn:
        raise NotFixed(self, "ONNX needs it to be fixed")

    __bool__ = __float__ = __index__


def number_of(values: Sequence[Any] | np.ndarray) -> Any:
    """The one number that all of `values` are, or else a `Varying`."""
    array = np.asarray(values)
    is_same = (array == array[0]).all() or (array != array).all()  # which is true of NaN
    return array[:1].tolist()[0] if is_same else Varying(array)


def _define(name: str) -> None:
    function = getattr(operator, name)

    def apply(a: Any, b: Any) -> Any:
        return number_of(function(getattr(a, "values", a), getattr(b, "values", b)))

    setattr(Varying, f"__{name}__", apply)
    setattr(Varying, f"__r{name}__", lambda a, b: apply(b, a))


for _name in "add", "sub", "mul", "floordiv", "truediv", "mod", "lt", "le", "gt", "ge":
    _define(_name)


def fit(wanted: np.ndarray, known: Sequence[np.ndarray]) -> Expression | None:
    """The simplest expression that has the `wanted` value in every trace, if any has."""
    is_whole = bool((abs(wanted) < 2**53).all() and (wanted == np.rint(wanted)).all())
    with np.errstate(all="ignore"):
        for terms in _terms(len(known)):
            values = [term(np, known.__getitem__) for term in terms]
            for shape in (_lines, _stairs, _curves) if is_whole else (_curves,):
                for term, x in zip(terms, values, strict=True):
                    for outer in shape(x, wanted) if x.min() < x.max() else ():
                        tolerance = _ROUNDING if shape is _curves else 0
                        if np.allclose(outer(np, x), wanted, tolerance, 0):
                            return lambda m, size: outer(m, term(m, size))
    return None


def _terms(count: int) -> Iterator[list[Expression]]:
    """The known sizes, then what two of them give, and then products of three."""

    def of(function: Callable[..., Any], choices: Any) -> list[Expression]:
        def term(chosen: tuple[int, ...]) -> Expression:
            return lambda m, size: function(m, *map(size, chosen))

        return [*map(term, choices)]

    each = range(count)
    yield of(lambda m, u: u, combinations(each, 1))
    yield [
        *of(lambda m, u, v: u * v, combinations_with_replacement(each, 2)),
        *of(lambda m, u, v: u + v, combinations(each, 2)),
        *of(lambda m, u, v: u - v, combinations(each, 2)),
        *of(lambda m, u, v: m.minimum(u, v), combinations(each, 2)),
        *of(lambda m, u, v: m.maximum(u, v), combinations(each, 2)),
        *of(lambda m, u, v: u // v, permutations(each, 2)),
        *of(lambda m, u, v: u / v, permutations(each, 2)),
    ]
    yield of(lambda m, u, v, w: u * v * w, combinations_with_replacement(each, 3))


def _line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The slope and the offset of the line through the first and the last point."""
    first, last = x.argmin(), x.argmax()
    slope = (y[last] - y[first]) / (x[last] - x[first]) if first != last else 1
    return float(slope), float(y[first] - slope * x[first])


def _affine(x: Any, slope: float, offset: float) -> Any:
    x = x if slope == 1 else x * slope
    return x + offset if offset else x


def _lines(x: np.ndarray, y: np.ndarray) -> Iterator[Callable[..., Any]]:
    """`a * x + b`, which may stop at a least value or a greatest, as `min(length, 512)` does."""
    low, high = int(y.min()), int(y.max())
    for floor, ceiling in (False, False), (False, True), (True, False), (True, True):
        inside = ((y > low) | (not floor)) & ((y < high) | (not ceiling))
        if x.dtype.kind != "i" or not inside.any():
            continue
        a, b = map(round, _line(x[inside], y[inside]))
        if b and inside.sum() == 1:
            continue  # one point does not tell a ramp from a jump

        def line(m: Any, x: Any, a: int = a, b: int = b, ends: Any = (floor, ceiling)) -> Any:
            x = m.maximum(_affine(x, a, b), low) if ends[0] else _affine(x, a, b)
            return m.minimum(x, high) if ends[1] else x

        yield line


def _stairs(x: np.ndarray, y: np.ndarray) -> Iterator[Callable[..., Any]]:
    """`(p * x + q) // d * a + b + c * x`: halving, rounding up to a multiple, and remainders."""
    for c in (0, 1, -1) if x.dtype.kind == "i" else ():
        rest = y.astype(np.int64) - c * x
        if not (a := int(np.gcd.reduce(rest - rest[0]))):
            continue
        a = a if _line(x, rest)[0] > 0 else -a
        b, steps = int(rest[0] % a), rest // a
        slope, offset = _line(x, steps)
        if abs(steps - slope * x - offset).max() >= 2:
            continue
        slopes = np.rint(slope * _DIVISORS).astype(np.int64).clip(1)
        gaps = steps * _DIVISORS - slopes * x
        lows, highs = gaps.max(1), gaps.min(1) + _DIVISORS[:, 0] - 1
        for at in np.flatnonzero(lows <= highs)[:1]:
            p, d, fitting = int(slopes[at, 0]), int(at) + 1, range(lows[at], highs[at] + 1)
            # Where the traces leave it open, only rounding down or, for padding, up is believed.
            offsets = [
                q for end in (0, d - 1)[:: -1 if c < 0 else 1] for q in fitting if q % d == end
            ]
            for q in fitting if len(fitting) == 1 else offsets[:1]:

                def stairs(m: Any, x: Any, numbers: Any = (p, q, d, a, b, c)) -> Any:
                    p, q, d, a, b, c = numbers
                    y = _affine(_affine(x, p, q) // d, a, b)
                    return y + _affine(x, c, 0) if c else y

                yield stairs


def _curves(x: np.ndarray, y: np.ndarray) -> Iterator[Callable[..., Any]]:
    """`a * x ** p`, `a * log(x) + b` and `(a * x + b) ** p`."""
    y = y.astype(float)
    if len(np.unique(x)) < 4:  # some curve goes through any few points
        return
    for p in _POWERS:
        a = float(y[-1] / np.float64(x[-1]) ** p) if x[-1] else 0.0
        yield lambda m, x, a=a, p=p: _affine(x * 1.0 if p == 1 else (x * 1.0) ** p, a, 0)
    a, b = _line(np.log(x), y)
    yield lambda m, x, a=a, b=b: _affine(m.log(x * 1.0), a, b)
    for p in _POWERS[:4]:
        a, b = _line(x, y ** (1 / p))
        yield lambda m, x, a=a, b=b, p=p: _affine(x * 1.0, a, b) ** p
