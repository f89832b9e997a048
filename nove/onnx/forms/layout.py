"""Creation, views, and copies that join or reorder elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nove.backend.dtypes import FLOAT32, FLOAT64, INT64, NumpyDType, is_floating
from nove.onnx.graph import Graph, Value

_END = 2**63 - 1
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def permute(g: Graph, x: Value, axes: Sequence[int]) -> Any:
    """`x` with its axes in another order."""
    if [*axes] == sorted(axes):
        return x
    y = g.op("Transpose", x, perm=[*axes])
    return y.shaped([x.shape[axis] for axis in axes]) if hasattr(x, "shape") else y


def span(g: Graph, x: Value, axis: int, start: Any, stop: Any = _END) -> Any:
    """A part of one axis."""
    return g.op("Slice", x, [start], [stop], [axis])


def select(g: Graph, x: Value, axis: int, index: Any) -> Any:
    """One place along an axis, which is dropped."""
    return g.op("Gather", x, g.tensor(index, INT64), axis=axis)


def sliced(g: Graph, x: Value, *key: Any) -> Any:
    """`x[key]`, for integers, slices, None and one ellipsis."""
    spare = x.ndim - sum(item is not None and item is not ... for item in key)
    at = next(at for at, item in enumerate(key) if item is ...)
    items = [*key[:at], *[slice(None)] * spare, *key[at + 1 :]]
    own = [item for item in items if item is not None]
    bounds = [
        (0 if s.start is None else s.start, _END if s.stop is None else s.stop, axis, step)
        for axis, s in enumerate(own)
        if type(s) is slice and s != slice(None)
        for step in [1 if s.step is None else s.step]
    ]
    y = g.op("Slice", x, *zip(*bounds, strict=True)) if bounds else x
    for axis in reversed(range(len(own))):
        y = y if type(own[axis]) is slice else select(g, y, axis, own[axis])
    kept = [item for item in items if item is None or type(item) is slice]
    added = [axis for axis, item in enumerate(kept) if item is None]
    return g.op("Unsqueeze", y, axes=added) if added else y


def _split(g: Graph, x: Value, axis: int, bounds: Sequence[Any]) -> Any:
    lengths = [stop - start for start, stop in bounds]
    return g.op("Split", x, lengths, axis=axis, outputs=len(lengths))


def _flip(g: Graph, x: Value, axes: Sequence[int]) -> Any:
    count = len(axes)
    return g.op("Slice", x, [-1] * count, [-_END] * count, axes, [-1] * count) if axes else x


def _roll(g: Graph, x: Any, steps: Sequence[Any], axes: Sequence[int]) -> Any:
    for step, axis in zip(steps, axes, strict=True):
        if (length := g.shape[axis]) != 0:
            cut = (0 - g.tensor(step, INT64)) % length
            cut, along = g.op("Unsqueeze", cut, axes=[0]), [axis]
            parts = g.op("Slice", x, cut, [_END], along), g.op("Slice", x, [0], cut, along)
            x = g.op("Concat", *parts, axis=axis)
    return x


def pad(g: Graph, x: Value, sides: Sequence[Any], mode: str, fill: Any) -> Any:
    """`sides` has what goes before and after each axis."""
    if mode == "circular":
        g.needs(19)
    amounts = [pair[side] for side in (0, 1) for pair in sides]
    return g.op("Pad", x, amounts, g.tensor(fill, x.dtype), mode=_PAD_MODES[mode]) if sides else x


def _unfold(g: Graph, x: Value, axis: int, size: Any, step: Any) -> Any:
    places = g.arange(g.shape[axis], 1) * step + g.arange(size)
    order = [at for at in range(x.ndim + 1) if at != axis + 1]
    return permute(g, g.op("Gather", x, places, axis=axis), [*order, axis + 1])


def _diagonal(g: Graph, x: Value) -> Any:
    flat = g.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))
    return g.op("Gather", flat, g.arange(g.shape[-1]) * (x.shape[-1] + 1), axis=-1)


def _full(g: Graph, shape: Sequence[Any], value: Any, dtype: NumpyDType, *_: Any) -> Any:
    return g.expand(g.tensor(value, dtype), shape)


def _arange(g: Graph, shape: Sequence[Any], first: Any, gap: Any, dtype: Any, *_: Any) -> Any:
    is_whole = not is_floating(g.alike(first, gap)[0].dtype)
    y = g.arange(shape[0]).to(INT64 if is_whole else _precise(dtype))
    y = y if gap == 1 else y * gap
    return y if first == 0 else y + first


def _precise(dtype: NumpyDType) -> NumpyDType:
    """What to count in, for results of this dtype. Some runtimes have no float64."""
    return FLOAT32 if is_floating(dtype) and dtype != FLOAT64 else FLOAT64


def _linspace(g: Graph, shape: Sequence[Any], ends: Sequence[Any], dtype: Any, *_: Any) -> Any:
    start, stop, count = (g.tensor(x, _precise(dtype)) for x in (*ends, shape[0]))
    places = g.arange(shape[0]).to(count.dtype)
    between = places * ((stop - start) / g.op("Max", count - 1, 1)) + start
    return g.where((places == count - 1) & (places > 0), stop, between)


def _constant(g: Graph, values: Any, dtype: NumpyDType, *_: Any) -> Any:
    if isinstance(values, tuple):  # a few numbers, which may be sizes
        return g.reshape(g.sizes(values, dtype).shaped([len(values)]), g.shape)
    return g.tensor(values.array, dtype)


FORMS: dict[str, Callable[..., Any]] = {
    "alias": lambda g, x: x,
    "arange": _arange,
    "cast": lambda g, x, dtype: x.to(dtype),
    "cat": lambda g, axis, sizes, *parts: g.op("Concat", *parts, axis=axis),
    "constant": _constant,
    "diagonal": _diagonal,
    "empty": lambda g, shape, *rest: _full(g, shape, 0, *rest),
    "expand": Graph.expand,
    "eye": lambda g, shape, *_: g.arange(shape[0], 1) == g.arange(shape[1]),
    "flip": _flip,
    "full": _full,
    "linspace": _linspace,
    "pad": pad,
    "permute": permute,
    "repeat": lambda g, x, spaced, copies, shape: g.reshape(
        g.expand(g.reshape(x, spaced), copies), shape
    ),
    "reshape": Graph.reshape,
    "roll": _roll,
    "scale_gradient": lambda g, x, scale: x,
    "slice": sliced,
    "split": _split,
    "stack": lambda g, axis, *parts: g.op(
        "Concat", *(g.op("Unsqueeze", x, axes=[axis]) for x in parts), axis=axis
    ),
    "triangle": lambda g, x, diagonal: g.arange(x.shape[-1]) <= g.arange(x.shape[-2], 1) + diagonal,
    "unbind": lambda g, x, axis: [select(g, x, axis, at) for at in range(len(g.results))],
    "unfold": _unfold,
    "zeros": lambda g, shape, *rest: _full(g, shape, 0, *rest),
}
