"""Reading and writing `tensor[key]`.

As in PyTorch, a key is applied in two stages: its integers, slices and Nones take a view, and its
tensors and lists then pick from that view.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.graph import Partial
from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, array_of, dtype_of, methods, shape_of, shares_memory
from nove.autograd.views import View, accumulate, apply_in_place, check_writable, rewrite_history
from nove.backend.devices import backend_of
from nove.backend.dtypes import BOOL, INT64, Array, NumpyDType, int64
from nove.errors import ShapeError
from nove.kernels.elementwise import embed
from nove.kernels.indexing import add_at, take, take_backward
from nove.ops.arguments import Operand, as_operand, check_indices, warn
from nove.ops.creation import tensor, zeros
from nove.ops.gather import beside, by_tensor
from nove.ops.op import op
from nove.ops.protocols import from_foreign
from nove.ops.selection import as_mask, masked_fill

__all__ = ["index_put"]

Key: TypeAlias = tuple[Any, ...]
_ALL = slice(None)
_BOUNDS = {int, type(None)}


def _item(item: Any, x: Tensor) -> Any:
    """One part of a key, as None, Ellipsis, an int, a slice or a tensor on `x`'s device."""
    if item is None or item is ... or type(item) is int:
        return item
    if isinstance(item, slice):
        if item.step is not None and item.step <= 0:
            raise IndexError("A slice's step must be positive; use flip to reverse.")
        parts = item.start, item.stop, item.step
        if Tensor in map(type, parts):
            return slice(*(None if part is None else operator.index(part) for part in parts))
        return item
    if isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)):
        empty = isinstance(item, (list, tuple, range)) and not item
        item = zeros(0, dtype=int64, device="cpu") if empty else tensor(item, device="cpu")
    if not isinstance(item := from_foreign(item), Tensor):
        try:
            return operator.index(item)
        except TypeError:
            raise IndexError(f"A {type(item).__name__} cannot be an index.") from None
    if dtype_of(item := as_mask(item)).kind not in "ib":
        raise IndexError(f"An index tensor must be long, int or bool, not {item.dtype}.")
    return int(item) if item.ndim == 0 and dtype_of(item) != BOOL else beside(item, x)


def _width(item: Any) -> int:
    """How many dimensions a part of a key uses up."""
    if isinstance(item, Tensor) and dtype_of(item) == BOOL:
        return item.ndim
    return 0 if item is None or item is ... else 1


def _stands_for_tuple(key: list[Any]) -> bool:
    """PyTorch's rule, from early NumPy: a short list that holds more than numbers."""
    parts = Tensor, np.ndarray, Sequence, slice, type(None), type(...)
    return len(key) < 32 and any(isinstance(item, parts) for item in key)


def _stages(x: Tensor, key: Any) -> tuple[Key, Key]:
    """The key that takes a view, and the key of slices and index tensors, empty if unneeded."""
    if type(key) is int:
        return (key, ...), ()
    if isinstance(key, list) and _stands_for_tuple(key):
        warn("This list indexes as a tuple does, one item a dimension. Write a tuple or a tensor.")
        key = tuple(key)
    items = [_item(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    shape = shape_of(x)
    spare = len(shape) - sum(map(_width, items))
    if spare < 0:
        raise IndexError(f"Too many indices for a tensor of shape {shape}.")
    basic: list[Any] = []
    picks: list[Any] = []
    axis = 0
    for item in items:
        width = _width(item)
        if item is ...:
            width, spare = spare, 0
            basic += [_ALL] * width
            picks += [_ALL] * width
        elif isinstance(item, Tensor):
            basic += [_ALL] * width or [None]
            picks += _positions(item, shape, axis)
        else:
            basic.append(item)
            picks += [] if isinstance(item, int) else [_ALL]
        axis += width
    return (*basic, ...), tuple(picks) if any(pick is not _ALL for pick in picks) else ()


def _is_plain(items: Key) -> bool:
    """Whether a key has only what an array library takes as it is, to give a view."""
    for item in items:
        if type(item) is slice:
            if item.step is not None or not {type(item.start), type(item.stop)} <= _BOUNDS:
                return False
        elif type(item) not in _BOUNDS and item is not ...:
            return False
    return items.count(...) < 2


def _positions(index: Tensor, shape: tuple[int, ...], axis: int) -> Sequence[Tensor]:
    if dtype_of(index) != BOOL:
        check_indices(f"dimension {axis}", "index", index, shape[axis], -shape[axis])
        return [index]
    if index.shape != shape[axis : axis + index.ndim]:
        raise IndexError(
            f"A mask of shape {shape_of(index)} does not fit shape {shape} at dimension {axis}."
        )
    return index.nonzero(as_tuple=True)


@lru_cache(maxsize=256)
def _dummy(shape: tuple[int, ...], dtype: NumpyDType = INT64) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _picked(x: Any, *key: Any) -> Spec:
    """The rule of `x[key]`, found by indexing arrays that take no memory."""
    dummies = (_dummy(k.shape) if hasattr(k, "shape") else k for k in key)
    return Spec(_dummy(x.shape, BOOL)[tuple(dummies)].shape, x.dtype)


def _read(x: Tensor, *key: Any) -> Tensor:
    """`x[key]` for one stage of a key. Its gradient is `_embed` or `_spread`."""
    return (_slice if key[-1] is ... else _take)(x, *key)


@np.errstate(all="ignore")
def _stored(target: Array, value: Array, accumulate: bool, *key: Any) -> Array:
    if accumulate:
        add_at(target, value, *key)
    else:
        backend_of(target).store(target, key, value)
    return target


def _slice_gradient(g: Tensor, x_shape: tuple[int, ...], *key: Any) -> Tensor | Partial:
    if mode.grad:
        return _embed(g, x_shape, *key)
    return Partial(
        partial(_embed, g, x_shape, *key), lambda total: accumulate(_slice(total, *key), g)
    )


_slice: View = View("slice", lambda x, *key: x[key], _picked, {"x": _slice_gradient})
_embed: Primitive = Primitive(
    "embed",
    lambda part, shape, *key: embed(part, shape, key),
    lambda part, shape, *key: Spec(shape, part.dtype),
    {"part": lambda g, *key: _slice(g, *key)},
)
_SPREAD = {"x": lambda g, x_shape, *key: _spread(g, x_shape, *key)}
_take = Primitive("take", take, _picked, _SPREAD)
_spread: Primitive = Primitive(
    "spread", take_backward, lambda part, shape, *key: Spec(shape, part.dtype), {"grad": _read}
)
_put: Primitive = Primitive(
    "put",
    _stored,
    gradient={
        "target": lambda g, accumulate, *key: g if accumulate else _put(g.clone(), 0, False, *key),
        "value": _read,
    },
    writes=("target",),
)
"""Its result is the target's memory with the target's new history."""

allow_complex(_embed, _take, _spread, _put)


@op
def getitem(input: Tensor, key: Any) -> Tensor:
    """A view for integers, slices, None and Ellipsis; a copy if the key has tensors or lists."""
    if type(key) is Tensor and (picked := by_tensor(input, key)) is not None:
        return picked
    items = key if type(key) is tuple else (key,)
    if _is_plain(items) and len(items) <= input.ndim:
        return _slice(input, *items) if ... in items else _slice(input, *items, ...)
    basic, picks = _stages(input, key)
    if not picks:
        return _read(input, *basic)
    return _read(_viewed(input, basic), *picks)


def _viewed(x: Tensor, basic: Key) -> Tensor:
    return x if all(item is _ALL for item in basic[:-1]) else _read(x, *basic)


def _write(name: str, target: Tensor, key: Key, value: Any, accumulate: bool = False) -> None:
    """`target[key] = value`, or `+=`, for one stage of a key."""
    value = as_operand(value)
    if isinstance(value, Tensor):
        value = value.to(target.device, target.dtype)
    else:
        value = target.new_full((), value)
    check_writable(name, target, value)
    array = array_of(target)
    shape = array[key].shape if key[-1] is ... else _picked(array, *key).shape
    if value.ndim > len(shape) and value.shape[: value.ndim - len(shape)].numel() == 1:
        value = value.reshape(value.shape[value.ndim - len(shape) :])
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    if value.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ShapeError(f"{name} cannot write shape {shape_of(value)} into shape {shape}.")
    source = value.clone() if shares_memory(value, target) else value
    rewrite_history(target, _put(target, source, accumulate, *key))


@op
def setitem(input: Tensor, key: Any, value: Operand) -> None:
    """Write `value`, broadcast and cast, to the elements that `input[key]` reads."""
    is_mask = type(key) is Tensor and dtype_of(key) == BOOL and shape_of(key) == shape_of(input)
    if is_mask and type(value) in (int, float):  # this need not find where the mask is true
        apply_in_place("setitem", masked_fill, input, beside(key, input), value)
        return
    basic, picks = _stages(input, key)
    _write("setitem", _viewed(input, basic) if picks else input, picks or basic, value)


@op
def index_put_(
    input: Tensor, indices: Sequence[Any], values: Operand, accumulate: bool = False
) -> Tensor:
    """`input[indices] = values`. With `accumulate` it adds, each time that an index appears."""
    basic, picks = _stages(input, tuple(indices))
    target = _viewed(input, basic)
    if accumulate and not picks:
        target.add_(values)
    else:
        _write("index_put_", target, picks or (...,), values, accumulate)
    return input


def index_put(
    input: Tensor, indices: Sequence[Any], values: Operand, accumulate: bool = False
) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)


@op
def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite with `src`, broadcast, cast and moved as needed."""
    _write("copy_", input, (...,), src)
    return input


@op
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Overwrite every element with `value`."""
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"fill_ needs a single value, not shape {shape_of(value)}.")
    _write("fill_", input, (...,), value)
    return input


def zero_(input: Tensor) -> Tensor:
    """Overwrite with zeros."""
    return fill_(input, 0)


@methods
class IndexingMethods:
    """Indexing and overwriting as methods."""

    __getitem__ = getitem
    __setitem__ = setitem
    index_put = index_put
    index_put_ = index_put_
    copy_ = copy_
    fill_ = fill_
    zero_ = zero_
