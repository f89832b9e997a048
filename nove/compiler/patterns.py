"""Recognising norms and attention that are written out in small ops.

The ops run as they are written, and each result that continues a pattern is given a meaning. The
one that completes it is replaced by the fused primitive's, so the backward pass is fused too, and
a trace drops the small ops unless something else uses them. This is the only optimisation that
rounds differently. It is therefore applied whether or not a call is traced.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

from nove.autograd.autocast import casting
from nove.autograd.modes import mode
from nove.autograd.node import Node, clock
from nove.autograd.primitive import Primitive, Tracer
from nove.autograd.subgraph import allow_writes
from nove.autograd.tensor import Tensor, dtype_of, history_of, shape_of, stamp_of
from nove.backend.dtypes import FLOAT32
from nove.ops.attention import attend
from nove.ops.contraction import Contraction
from nove.ops.norm import layer_norm, rms_norm


class Mean(NamedTuple):
    """Over the last axis, which is kept."""

    x: Tensor


class Centred(NamedTuple):
    """`x - Mean(x)`."""

    x: Tensor


class Square(NamedTuple):
    """`x ** 2`."""

    x: Tensor


class Spread(NamedTuple):
    """`(s + eps) ** power`, where s is the mean square of `x`, or its variance if `centred`."""

    x: Tensor
    centred: bool
    eps: float = 0.0
    power: float = 1.0


class Norm(NamedTuple):
    """`layer_norm` if `centred`, and otherwise `rms_norm`."""

    x: Tensor
    centred: bool
    eps: float
    weight: Tensor | None = None
    bias: Tensor | None = None

    def fused(self) -> Tensor:
        """The same, from one primitive."""
        width = shape_of(self.x)[-1:]
        if self.centred:
            return layer_norm(self.x, width, self.weight, self.bias, self.eps)
        return rms_norm(self.x, width, self.weight, self.eps)


class MinusInfinity(NamedTuple):
    """The 0-d tensor with which `masked_fill` hides scores."""


class Scores(NamedTuple):
    """`query @ key.mT * scale`, with `bias` added and -inf where `hidden`."""

    query: Tensor
    key: Tensor
    is_transposed: bool
    scale: float = 1.0
    bias: Tensor | None = None
    hidden: Tensor | None = None
    is_softmax: bool = False
    p: float = 0.0
    seed: Tensor | None = None
    value: Tensor | None = None

    def fused(self) -> Tensor:
        """With a `value`: the weighted values, from one primitive."""
        assert self.value is not None
        key, mask = self.key.mT if self.is_transposed else self.key, self.bias
        if self.hidden is not None:
            mask = (key.new_zeros(()) if mask is None else mask).masked_fill(self.hidden, -inf)
        mixed = attend(
            self.query, key, self.value, mask, self.p, False, self.scale, False, self.seed
        )
        # A query that sees no key gets NaN from softmax, and zeros from the fused primitive.
        return mixed if mask is None else mixed + mask.amax(-1, True) * 0


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_last(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> bool:
    return keepdim and axes == (x.ndim - 1,) and x.ndim > 1 and x.is_contiguous()


def _is_vector_for(x: Tensor, other: Any) -> bool:
    is_tensor = isinstance(other, Tensor) and dtype_of(other) is FLOAT32
    return is_tensor and shape_of(other) == shape_of(x)[-1:]


def _mean(known: list[Any], x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Any:
    if not _is_last(x, axes, keepdim):
        return None
    return Spread(known[0].x, False) if type(known[0]) is Square else Mean(x)


def _variance(
    known: list[Any],
    x: Tensor,
    _: Any,
    axes: tuple[int, ...],
    keepdim: bool,
    count: int,
    root: bool,
) -> Any:
    is_about_mean = type(known[1]) is Mean and known[1].x is x and _is_last(x, axes, keepdim)
    return Spread(x, True) if is_about_mean and count == shape_of(x)[-1] and not root else None


def _sub(known: list[Any], a: Any, b: Any) -> Any:
    return Centred(a) if type(known[1]) is Mean and known[1].x is a else None


def _pow(known: list[Any], base: Any, exponent: Any) -> Any:
    if not _is_number(exponent):
        return None
    if type(known[0]) is Spread:
        return known[0]._replace(power=known[0].power * exponent)
    return Square(base) if exponent == 2 else None


def _power(exponent: float) -> Callable[..., Any]:
    return lambda known, x: _pow(known, x, exponent)


def _normalised(x: Any, meaning: Any, spread: Any, power: float) -> Norm | None:
    if type(spread) is not Spread or spread.power != power:
        return None
    if type(meaning) is Centred and spread.x is (meaning.x if spread.centred else x):
        return Norm(meaning.x, True, spread.eps)
    return Norm(x, False, spread.eps) if spread.x is x and not spread.centred else None


def _scaled(scores: Any, factor: Any) -> Scores | None:
    if type(scores) is not Scores or not _is_number(factor) or not 0 < factor < inf:
        return None
    is_open = scores.bias is None and not scores.is_softmax
    return scores._replace(scale=scores.scale * factor) if is_open else None


def _mul(known: list[Any], a: Any, b: Any) -> Any:
    if a is b:
        return Square(a)
    for (x, meaning), (other, theirs) in (pairs := [*zip((a, b), known, strict=True)]), pairs[::-1]:
        is_bare = type(meaning) is Norm and meaning.weight is meaning.bias is None
        if is_bare and _is_vector_for(x, other):
            return meaning._replace(weight=other)
        if found := _normalised(x, meaning, theirs, -0.5) or _scaled(meaning, other):
            return found
    return None


def _div(known: list[Any], a: Any, b: Any) -> Any:
    if _is_number(b) and b:
        return _scaled(known[0], 1 / b)
    return _normalised(a, known[0], known[1], 0.5)


def _fits(mask: Any, scores: Tensor) -> bool:
    if not isinstance(mask, Tensor) or mask.requires_grad or not 0 < mask.ndim <= scores.ndim:
        return False
    return all(n in (1, m) for n, m in zip(mask.shape[::-1], scores.shape[::-1], strict=False))


def _add(known: list[Any], a: Any, b: Any) -> Any:
    for (x, meaning), other in zip(zip((a, b), known, strict=True), (b, a), strict=True):
        match meaning:
            case Spread(eps=0, power=1) if _is_number(other) and other >= 0:
                return meaning._replace(eps=other)
            case Norm(centred=True, bias=None) if _is_vector_for(x, other):
                return meaning._replace(bias=other)
            case Scores(bias=None, hidden=None, is_softmax=False) if _fits(other, x):
                return meaning._replace(bias=other) if dtype_of(other) is FLOAT32 else None
    return None


def _where(known: list[Any], _: Any, x: Any, mask: Tensor) -> Any:
    match known:
        case MinusInfinity(), Scores(hidden=None, is_softmax=False) as scores, _ if _fits(mask, x):
            return scores._replace(hidden=mask)
    return None


def _softmax(known: list[Any], x: Tensor, axis: int) -> Any:
    is_open = type(known[0]) is Scores and not known[0].is_softmax and axis == x.ndim - 1
    return known[0]._replace(is_softmax=True) if is_open else None


def _dropout(known: list[Any], x: Tensor, p: float, key: Tensor, channels_last: bool) -> Any:
    match known[0]:
        case Scores(is_softmax=True, seed=None) as weights if not channels_last:
            return weights._replace(p=p, seed=key)
    return None


def _product(known: list[Any], a: Tensor, b: Tensor, contraction: Contraction) -> Any:
    left, right, result = (axes.labels for axes in contraction)
    if not 3 <= a.ndim == b.ndim == len(result) <= 4 or not left[:-2] == right[:-2] == result[:-2]:
        return None
    (row, inner), column = left[-2:], result[-1]
    if None in (row, inner, column) or row != result[-2] or {*right[-2:]} != {inner, column}:
        return None
    if type(known[0]) is Scores and known[0].is_softmax and right[-1] == column:
        return known[0]._replace(value=b)
    return Scores(a, b, right[-1] == column)


_RULES: dict[str, Callable[..., Any]] = {
    "add": _add,
    "contract": _product,
    "div": _div,
    "dropout": _dropout,
    "full": lambda known, shape, value, *_: (
        MinusInfinity() if (shape, value) == ((), -inf) else None
    ),
    "matmul": _product,
    "mean": _mean,
    "mul": _mul,
    "pow": _pow,
    "reciprocal": _power(-1),
    "rsqrt": _power(-0.5),
    "softmax": _softmax,
    "sqrt": _power(0.5),
    "sub": _sub,
    "sum_of_squared_gaps": _variance,
    "where": _where,
}
"""By primitive: the meaning of its result, from those of its arguments and from the arguments."""


def _state(tensor: Tensor) -> tuple[Any, ...]:
    return *stamp_of(tensor), history_of(tensor), mode.grad


class _Match(NamedTuple):
    meaning: Any
    reference: weakref.ref[Tensor]
    state: tuple[Any, ...]
    sources: list[tuple[Tensor, tuple[Any, ...]]]
    """The tensors that it has been computed from, as they were then."""
    nodes: list[Node]
    """Those of the results between the sources and it."""


class Recogniser(Tracer):
    """The tracer of every call of a compiled function that runs in Python."""

    def __init__(self) -> None:
        self.recognised: Counter[str] = Counter()
        self._matches: dict[int, _Match] = {}

    def _match_of(self, tensor: Any) -> _Match | None:
        match = self._matches.get(id(tensor))
        if match is None or match.state != _state(tensor):
            return None
        return match if all(_state(x) == state for x, state in match.sources) else None

    def rewrite(self, primitive: Primitive, args: Sequence[Any], result: Any) -> Any:
        rule = _RULES.get(primitive.name)
        if rule is None or dtype_of(result) is not FLOAT32 or not result.numel():
            return result
        matches = [*map(self._match_of, args)]
        meaning = rule([match and match.meaning for match in matches], *args)
        if meaning is None:
            return result
        kept = {id(field): field for field in meaning if isinstance(field, Tensor)}
        sources, nodes = [(x, _state(x)) for x in kept.values()], []
        for argument, match in zip(args, matches, strict=True):
            if match is not None and id(argument) not in kept:
                sources += match.sources
                nodes += [*match.nodes, *filter(None, [history_of(argument)])]
        if type(meaning) is Norm or (type(meaning) is Scores and meaning.value is not None):
            return self._fuse(meaning, result, sources, nodes)
        return self._remember(meaning, result, sources, nodes)

    def _fuse(self, meaning: Any, result: Tensor, sources: list[Any], nodes: list[Node]) -> Tensor:
        is_plain = all(dtype_of(x) is FLOAT32 for x in meaning[:2] if isinstance(x, Tensor))
        if not is_plain or any(node.hooks or node.retained for node in nodes):
            return result
        for node in nodes:
            node.bypassed = (0,)
        start = next(clock)
        with casting({}):
            fused = meaning.fused()
        allow_writes(fused, start)  # it saves tensors that the small ops did not
        if type(meaning) is Scores:
            self.recognised["attention"] += 1
            return fused
        if meaning.weight is meaning.bias is None:
            self.recognised["layer_norm" if meaning.centred else "rms_norm"] += 1
        return self._remember(meaning, fused, sources, [])

    def _remember(self, meaning: Any, result: Tensor, sources: list[Any], nodes: Any) -> Tensor:
        matches, key = self._matches, id(result)
        reference = weakref.ref(result, lambda _: matches.pop(key, None))
        matches[key] = _Match(meaning, reference, _state(result), sources, nodes)
        return result
