"""Recurrent layers, as operators that run over a sequence of any length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nove.onnx.forms.layout import permute, select, span
from nove.onnx.graph import Graph, Value


def _layer(
    g: Graph,
    kind: str,
    gates: Sequence[int],
    projected: Value,
    states: Sequence[Value],
    weight: Value,
    bias: Value | None = None,
    **options: Any,
) -> list[Any]:
    """`gates` lists PyTorch's gates in ONNX's order. The operator does the projection itself."""
    size, dtype = weight.shape[1], projected.dtype
    if projected.origin[0] == "linear":
        _, x, input_weight, input_bias = projected.origin
    else:
        x, input_weight, input_bias = projected, g.tensor(np.eye(len(gates) * size), dtype), None

    def arranged(w: Value | None) -> Any:
        w = g.tensor(np.zeros(len(gates) * size) if w is None else w, dtype)
        parts = [span(g, w, 0, gate * size, (gate + 1) * size) for gate in gates]
        return g.op("Unsqueeze", g.op("Concat", *parts, axis=0), axes=[0])

    biases = g.op("Concat", arranged(input_bias), arranged(bias), axis=1)
    starts = [g.op("Unsqueeze", state, axes=[0]) for state in states]
    inputs = x, arranged(input_weight), arranged(weight), biases, None, *starts
    y, *ends = g.op(kind, *inputs, outputs=1 + len(states), hidden_size=size, **options)
    return [g.op("Squeeze", y, axes=[1]), *(g.op("Squeeze", end, axes=[0]) for end in ends)]


def _lstm(g: Graph, projected: Value, hidden: Value, cell: Value, weight: Value) -> Any:
    y, _, last_cell = _layer(g, "LSTM", (0, 3, 1, 2), projected, [hidden, cell], weight)
    return [y, last_cell, None, None]


def _gru(g: Graph, projected: Value, hidden: Value, weight: Value, bias: Value | None) -> Any:
    y, _ = _layer(g, "GRU", (1, 0, 2), projected, [hidden], weight, bias, linear_before_reset=1)
    return [y, None]


def _rnn(g: Graph, projected: Value, hidden: Value, weight: Value, rectified: bool) -> Any:
    activation = "Relu" if rectified else "Tanh"
    return _layer(g, "RNN", (0,), projected, [hidden], weight, activations=[activation])[0]


def _wkv(g: Graph, inputs: Value, state: Value, read_after: bool) -> Any:
    def step(earlier: Any, each: Value) -> list[Any]:
        rows = g.op("Unsqueeze", each, axes=[3])
        query, decay, key, value, probe, erase = (select(g, rows, 0, at) for at in range(6))
        decay, key, erase = (permute(g, x, [0, 1, 3, 2]) for x in (decay, key, erase))
        later = decay * earlier + erase * (probe @ earlier) + key * value
        return [later, g.op("Squeeze", query @ (later if read_after else earlier), axes=[2])]

    last, results = g.scan(step, [state], permute(g, inputs, [2, 0, 1, 3, 4]))
    return [permute(g, results, [1, 0, 2, 3]), last]


def _decaying_sums(g: Graph, level: Value, sums: Value, rate: Value) -> Any:
    def step(earlier: Any, total: Any, own: Any, terms: Any) -> list[Any]:
        top = g.op("Max", earlier - rate, own)
        total = g.op("Exp", earlier - rate - top) * total + g.op("Exp", own - top) * terms
        return [top, total, top, total]

    first, nothing = select(g, level, 1, 0), g.tensor(0, sums.dtype)
    starts = [first - abs(rate), g.expand(nothing, (*sums.shape[:2], sums.shape[3]))]
    steps = permute(g, level, [1, 0, 2]), permute(g, sums, [2, 0, 1, 3])
    _, _, levels, totals = g.scan(step, starts, *steps)
    return [permute(g, levels, [1, 0, 2]), permute(g, totals, [1, 2, 0, 3])]


FORMS: dict[str, Callable[..., Any]] = {
    "decaying_sums": _decaying_sums,
    "gru": _gru,
    "lstm": _lstm,
    "rnn": _rnn,
    "wkv": _wkv,
}
