"""Choosing, element by element, between operands."""

from __future__ import annotations

import operator
from typing import Any, overload

from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, dtype_of, methods, shape_of
from nove.backend.devices import namespace
from nove.backend.dtypes import BOOL, BY_NUMPY, finfo, is_inexact
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.arguments import Operand, as_operand, common_type, operands, warn
from nove.ops.op import Method, in_place, op
from nove.ops.pointwise import Pointwise

__all__ = [
    "clamp", "clamp_max", "clamp_min", "clip", "masked_fill", "maximum", "minimum", "nan_to_num",
    "tril", "triu", "where",
]  # fmt: skip


def as_mask(mask: Tensor) -> Tensor:
    """Bytes as booleans, for `where` and indices, in which PyTorch still takes them."""
    if dtype_of(mask).char != "B":
        return mask
    warn("A uint8 tensor is taken as a mask. Say so with bool(), or use long() for positions.")
    return mask != 0


def check_mask(name: str, mask: Tensor) -> None:
    """Refuse a mask that is not boolean."""
    if dtype_of(mask) != BOOL:
        raise DTypeError(f"{name} needs a boolean mask, not {mask.dtype}; use bool().")


_where: Pointwise = Pointwise(
    "where",
    lambda m, a, b, mask: m.where(mask, a, b),
    {"a": lambda g, mask: _where(g, 0, mask), "b": lambda g, mask: _where(0, g, mask)},
    options=1,
)


def _choose(name: str, mask: Tensor, a: Operand, b: Operand) -> Tensor:
    check_mask(name, mask)
    a, b = as_operand(a), as_operand(b)
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        a = mask.new_full((), a, dtype=BY_NUMPY[common_type(a, b)])
    return _where(*operands(a, b, mask))


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
@op
def where(condition: Tensor, input: Any = None, other: Any = None) -> Tensor | tuple[Tensor, ...]:
    """`input` where `condition` holds and `other` elsewhere; alone, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return _choose("where", as_mask(condition), input, other)


def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, self, other)


@op
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input` with `value` where `mask` is true."""
    fill = value.to(input.dtype) if isinstance(value, Tensor) else input.new_full((), value)
    if fill.ndim:
        raise ShapeError(f"masked_fill needs a single value, not shape {shape_of(fill)}.")
    return _choose("masked_fill", mask, fill, input)


def _winner_gradient(m: Any, g: Any, loses: Any, ties: Any) -> Any:
    return m.where(loses, 0, m.where(ties, g / 2, g))


_maximum = Pointwise(
    "maximum",
    lambda m, a, b: m.maximum(a, b),
    {
        "a": lambda m, g, a, b: _winner_gradient(m, g, a < b, a == b),
        "b": lambda m, g, a, b: _winner_gradient(m, g, b < a, a == b),
    },
)
_minimum = Pointwise(
    "minimum",
    lambda m, a, b: m.minimum(a, b),
    {
        "a": lambda m, g, a, b: _winner_gradient(m, g, a > b, a == b),
        "b": lambda m, g, a, b: _winner_gradient(m, g, b > a, a == b),
    },
)
_clamp_min = Pointwise(
    "clamp_min",
    lambda m, x, low: m.maximum(x, low),
    {
        "x": lambda m, g, x, low: m.where(x >= low, g, 0),
        "low": lambda m, g, x, low: m.where(x < low, g, 0),
    },
)
_clamp_max = Pointwise(
    "clamp_max",
    lambda m, x, top: m.minimum(x, top),
    {
        "x": lambda m, g, x, top: m.where(x <= top, g, 0),
        "top": lambda m, g, x, top: m.where(x > top, g, 0),
    },
)
_clamp = Pointwise(
    "clamp",
    lambda m, x, low, top: m.minimum(m.maximum(x, low), top),
    {"x": lambda m, g, x, low, top: m.where((x >= low) & (x <= top), g, 0)},
)


@op
def maximum(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair. Equal values share the gradient."""
    return _maximum(*operands(input, other))


@op
def minimum(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair. Equal values share the gradient."""
    return _minimum(*operands(input, other))


@op
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`input`, raised to at least `min`."""
    return _clamp_min(*operands(input, min))


@op
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`input`, lowered to at most `max`."""
    return _clamp_max(*operands(input, max))


@op
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input`, limited to [min, max]."""
    if min is None and max is None:
        raise ArgumentError("clamp needs min, max or both.")
    if type(min) in (int, float) and type(max) in (int, float):
        return _clamp(input, min, max)
    raised = input if min is None else clamp_min(input, min)
    return raised if max is None else clamp_max(raised, max)


clip = clamp

_nan_to_num = Pointwise(
    "nan_to_num",
    lambda m, x, nan, high, low: m.where(
        m.isfinite(x), x, m.where(x > 0, high, m.where(x < 0, low, m.where(m.isnan(x), nan, x)))
    ),
    {"x": lambda g, x: g * x.isfinite()},
    options=3,
)


@op
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN, and infinities by default with the dtype's largest values."""
    if not is_inexact(dtype_of(input)):
        return input.clone()
    limits = finfo(input.dtype)
    high = limits.max if posinf is None else posinf
    low = limits.min if neginf is None else neginf
    return _nan_to_num(input, float(nan or 0), float(high), float(low))


_triangle = Primitive(
    "triangle",
    lambda x, diagonal: namespace(x).tri(*x.shape[-2:], diagonal, BOOL),
    lambda x, diagonal: Spec(x.shape[-2:], BOOL),
)
allow_complex(_where, _triangle)


def _lower(name: str, x: Tensor, diagonal: int) -> Tensor:
    """A mask of the elements on and below a diagonal."""
    if len(shape := shape_of(x)) < 2:
        raise ShapeError(f"{name} needs at least two dimensions, not shape {shape}.")
    return _triangle(x, min(max(operator.index(diagonal), -shape[-2]), shape[-1]))


@op
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal."""
    return _where(input, False, _lower("tril", input, diagonal))


@op
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal."""
    return _where(False, input, _lower("triu", input, diagonal - 1))


@methods
class SelectionMethods:
    """Elementwise choices as methods."""

    where = _where_method
    masked_fill = masked_fill
    maximum = maximum
    minimum = minimum
    clamp = clip = clamp
    clamp_min = clamp_min
    clamp_max = clamp_max
    nan_to_num = nan_to_num
    tril = tril
    triu = triu
    masked_fill_: Method = in_place(masked_fill)
    clamp_: Method = in_place(clamp)
    clip_: Method = clamp_
    clamp_min_: Method = in_place(clamp_min)
    clamp_max_: Method = in_place(clamp_max)
    nan_to_num_: Method = in_place(nan_to_num)
    tril_: Method = in_place(tril)
    triu_: Method = in_place(triu)
