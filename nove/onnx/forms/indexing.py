"""Reading and writing by index. A write gives the whole tensor anew."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from nove.backend.dtypes import INT64
from nove.onnx.forms.layout import permute, select, sliced
from nove.onnx.graph import Graph, Value

_REDUCTIONS = {"add": ("add", 16), "multiply": ("mul", 16), "maximum": ("max", 18)}
_REDUCTIONS["minimum"] = "min", 18


def _gather(g: Graph, x: Value, ids: Value, axis: int, *_: Any) -> Any:
    return g.op("Gather" if ids.ndim == 1 else "GatherElements", x, ids, axis=axis)


def _take(g: Graph, x: Value, *key: Any) -> Any:
    """`x[key]`, for whole slices and tensors, as one `Gather` from their merged axes."""
    axes = [axis for axis, item in enumerate(key) if isinstance(item, Value)]
    if len(axes) == 1:
        return g.op("Gather", x, key[axes[0]].to(INT64), axis=axes[0])
    ids: Any = None
    for axis in axes:
        index = key[axis].to(INT64) % x.shape[axis]  # a negative one wraps
        ids = index if ids is None else ids * x.shape[axis] + index
    others = [axis for axis in range(x.ndim) if axis not in axes]
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # as NumPy places the picked axes
    x = permute(g, x, [*others[:start], *axes, *others[start:]])
    stop = start + len(axes)
    merged = g.reshape(x, (*x.shape[:start], prod(x.shape[start:stop]), *x.shape[stop:]))
    return g.op("Gather", merged, ids, axis=start)


def _positions(g: Graph, x: Value) -> Any:
    return g.reshape(g.arange(g.op("Size", x, dtype=INT64)), x.shape)


def _scattered(g: Graph, x: Value, ids: Value, values: Value, axis: int, combine: str = "") -> Any:
    if not combine:
        return g.op("ScatterElements", x, ids, values, axis=axis)
    reduction, opset = _REDUCTIONS[combine]
    g.needs(opset)
    return g.op("ScatterElements", x.wide(), ids, values.wide(), axis=axis, reduction=reduction)


def _write_back(g: Graph, x: Value, places: Value, values: Value, combine: str = "") -> Any:
    values = g.op("Expand", values, g.op("Shape", places, dtype=INT64))
    flat = [g.op("Reshape", each, [-1]) for each in (x, places, values)]
    return g.reshape(_scattered(g, flat[0], flat[1], flat[2], 0, combine), x.shape)


def _put(g: Graph, x: Value, value: Any, accumulate: bool, *key: Any) -> Any:
    value = g.tensor(value, x.dtype)
    if len(key) == 1 and key[0] is ... and not accumulate:
        return g.expand(value, x.shape)
    is_basic = any(item is ... for item in key)
    places = (sliced if is_basic else _take)(g, _positions(g, x), *key)
    return _write_back(g, x, places, value, "add" if accumulate else "")


def _scatter(combine: str) -> Callable[..., Any]:
    def form(g: Graph, x: Value, ids: Value, values: Value, axis: int, *_: Any) -> Any:
        if ids.ndim < x.ndim:  # a vector names whole slices
            shape = *x.shape[:axis], ids.shape[0], *x.shape[axis + 1 :]
            ids = g.expand(g.reshape(ids, (*ids.shape, *[1] * (x.ndim - axis - 1))), shape)
        return _scattered(g, x, ids, g.expand(values, ids.shape), axis, combine)

    return form


def _nonzero(g: Graph, x: Value) -> Any:
    return [select(g, g.op("NonZero", x, dtype=INT64), 0, axis) for axis in range(x.ndim)]


def _searchsorted(g: Graph, rows: Value, values: Value, side: str) -> Any:
    row = rows.wide() if rows.ndim == 1 else g.op("Unsqueeze", rows.wide(), axes=[-2])
    value = g.op("Unsqueeze", values.wide(), axes=[-1])
    is_before = ~(row >= value if side == "left" else row > value)  # NaN comes last
    return g.reduce("Sum", is_before.to(INT64), [values.ndim], False)


FORMS: dict[str, Callable[..., Any]] = {
    "add_into": lambda g, target, source: target.wide() + source.wide(),
    "combine_at": lambda g, x, places, values, how: _scattered(g, x, places, values, 0, how),
    "embedding": lambda g, table, ids, padding: g.op("Gather", table, ids.to(INT64)),
    "gather": _gather,
    "nonzero": _nonzero,
    "overwrite": lambda g, target, source: g.expand(source, target.shape),
    "positions": _positions,
    "put": _put,
    "scatter": _scatter(""),
    "scatter_add": _scatter("add"),
    "searchsorted": _searchsorted,
    "take": _take,
    "write_back": _write_back,
}
