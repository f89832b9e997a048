"""One direction of one recurrent layer, over a sequence.

Each takes the input already multiplied by its weight, `(T, B, gates * H)`, and states `(B, H)`, and
gives every step's hidden state, `(T, B, H)`. Callers have checked the shapes; `T` is at least 1.
"""

from __future__ import annotations

from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.fused import fused
from nove.autograd.primitive import Spec, like_first
from nove.autograd.tensor import Tensor
from nove.backend.dtypes import Array, compute_type
from nove.kernels import recurrent as kernels
from nove.ops.arguments import one_dtype
from nove.ops.join import stack
from nove.ops.linalg import linear
from nove.ops.op import op


def _rnn_composed(projected: Tensor, hidden: Tensor, weight: Tensor, rectified: bool) -> Tensor:
    hiddens = []
    for step in projected.unbind():
        total = step + linear(hidden, weight)
        hiddens.append(hidden := total.relu() if rectified else total.tanh())
    return stack(hiddens)


def _rnn_kernel(projected: Array, hidden: Array, weight: Array, rectified: bool) -> Array:
    one_dtype("rnn", projected, hidden, weight)
    return kernels.rnn(projected, hidden, weight, rectified)


_rnn = fused(
    "rnn",
    _rnn_kernel,
    like_first,
    lambda grad, projected, hidden, weight, rectified, y: kernels.rnn_backward(
        grad, hidden, weight, y, rectified
    ),
    _rnn_composed,
    inputs=3,
    saves=("y",),
    autocast=Cast.HALF,
)


@op
def rnn(projected: Tensor, hidden: Tensor, weight: Tensor, rectified: bool) -> Tensor:
    """An Elman network, with ReLU if `rectified`, else tanh. `projected` includes both biases."""
    return _rnn(projected, hidden, weight.to(projected.dtype), rectified)


def _gru_composed(projected: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    sizes = [2 * hidden.shape[1], hidden.shape[1]]
    hiddens = []
    for gates, candidate in zip(
        *(part.unbind() for part in projected.split(sizes, 2)), strict=True
    ):
        own_gates, own_candidate = linear(hidden, weight, bias).split(sizes, 1)
        reset, update = (gates + own_gates).sigmoid().chunk(2, 1)
        new = (candidate + reset * own_candidate).tanh()
        hidden = new + update * (hidden - new)
        hiddens.append(hidden)
    return stack(hiddens)


def _gru_kernel(projected: Array, hidden: Array, weight: Array, bias: Array | None) -> Any:
    one_dtype("gru", projected, hidden, weight, bias)
    return kernels.gru(projected, hidden, weight, bias)


_gru = fused(
    "gru",
    _gru_kernel,
    lambda x, hidden, *weights: [
        Spec((x.shape[0], *hidden.shape), x.dtype),
        Spec((*x.shape[:2], 4 * hidden.shape[1]), compute_type(x.dtype)),
    ],
    lambda grad, projected, *saved: kernels.gru_backward(grad, *saved),
    _gru_composed,
    inputs=4,
    outputs=("y", "gates"),
    saves=("y", "gates"),
    autocast=Cast.HALF,
)


@op
def gru(projected: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A gated recurrent unit. `bias` is the hidden state's, since the reset gate scales it."""
    return _gru(projected, hidden, weight, bias)[0]


def _lstm_composed(
    projected: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    projection: Tensor | None = None,
) -> list[Tensor]:
    hiddens = []
    for step in projected.unbind():
        i, f, g, o = (step + linear(hidden, weight)).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        hidden = o.sigmoid() * cell.tanh()
        hidden = hidden if projection is None else linear(hidden, projection)
        hiddens.append(hidden)
    return [stack(hiddens), cell]


def _lstm_kernel(projected: Array, hidden: Array, cell: Array, weight: Array) -> list[Array]:
    dtype = one_dtype("lstm", projected, hidden, cell, weight)
    hiddens, cells, gates = kernels.lstm(projected, hidden, cell, weight)
    return [hiddens, cells[-1].astype(dtype), cells, gates]


_lstm = fused(
    "lstm",
    _lstm_kernel,
    lambda x, hidden, cell, weight: [
        Spec((x.shape[0], *hidden.shape), x.dtype),
        cell,
        Spec((x.shape[0], *cell.shape), compute_type(x.dtype)),
        Spec(x.shape, compute_type(x.dtype)),
    ],
    lambda grad, cell_grad, projected, *saved: kernels.lstm_backward(grad, cell_grad, *saved),
    _lstm_composed,
    inputs=4,
    outputs=("y", "last_cell", "cells", "gates"),
    differentiable=2,
    saves=("y", "cells", "gates"),
    autocast=Cast.HALF,
)


@op
def lstm(
    projected: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    projection: Tensor | None = None,
) -> list[Tensor]:
    """The hidden states, each times any `projection`, and the last cell.

    `projected` includes both biases.
    """
    if projection is not None or not hidden.numel():
        return _lstm_composed(projected, hidden, cell, weight, projection)
    return _lstm(projected, hidden, cell, weight)[:2]
