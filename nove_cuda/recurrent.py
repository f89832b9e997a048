"""Recurrent layers: a GEMM and one kernel for each time step, in each direction."""

from collections.abc import Callable
from typing import Any

from nove.backend.dtypes import FLOAT32, Array
from nove.kernels import recurrent as portable
from nove_cuda import columns
from nove_cuda.cublas import gemm
from nove_cuda.launch import Unsupported, launch_each, stand_in
from nove_cuda.layout import empty, floats, row_major


def _steps(x: Array) -> range:
    """The address of each time step of a row-major array."""
    return range(x.data.ptr, x.data.ptr + x.nbytes, x.nbytes // len(x))


class _Layer:
    """The products with a layer's `(gates * size, size)` weight, all of which give float32."""

    def __init__(self, hidden: Array, weight: Array, hiddens: Array) -> None:
        if hidden.size >> 32:  # the kernels divide in 32 bits
            raise Unsupported
        self._first, self._weight, self.hiddens = map(row_major, (hidden, weight, hiddens))
        (self._batch, self.size), self._width = hidden.shape, len(weight)
        self._dtype, self.count = weight.dtype, hidden.size
        self.earlier = [self._first.data.ptr, *_steps(self.hiddens)[:-1]]
        """The address of the hidden state before each step."""

    def launch(self, name: str, *args: Any) -> None:
        """Start a kernel with a thread for each unit."""
        launch_each(f"recurrent.{name}", self._first, self.count, self.count, *args)

    def multiply(self, step: int, out: int, stride: int) -> None:
        """`out = the hidden state before a step @ weight.T`."""
        a, b = (self.earlier[step], self.size, False), (self._weight.data.ptr, self.size, True)
        gemm(self._dtype, (self._batch, self.size, self._width), a, b, out, stride, FLOAT32)

    def pass_back(self, grads: int, out: Array, accumulate: bool = False) -> None:
        """`out = grads @ weight`, or `+=`."""
        a, b = (grads, self._width, False), (self._weight.data.ptr, self.size, False)
        sizes = self._batch, self._width, self.size
        gemm(self._dtype, sizes, a, b, out.data.ptr, self.size, FLOAT32, accumulate)

    def weight_grad(self, grads: Array) -> Array:
        """From every step's gradient of `multiply`. The first state lies apart from the others."""
        out = empty(grads, self._weight.shape, FLOAT32)
        for step, count in enumerate((1, len(grads) - 1)[: len(grads)]):
            a, b = (_steps(grads)[step], self._width, True), (self.earlier[step], self.size, False)
            sizes = self._width, count * self._batch, self.size
            gemm(self._dtype, sizes, a, b, out.data.ptr, self.size, FLOAT32, step > 0)
        return out


def _new_layer(projected: Array, hidden: Array, weight: Array) -> _Layer:
    return _Layer(hidden, weight, empty(hidden, (len(projected), *hidden.shape)))


@stand_in(portable.lstm, operands=4)
def _lstm(projected: Array, hidden: Array, cell: Array, weight: Array) -> tuple[Array, ...]:
    layer = _new_layer(projected, hidden, weight)
    projected, cell = row_major(projected), row_major(cell)
    cells, gates = empty(layer.hiddens, dtype=FLOAT32), empty(projected, dtype=FLOAT32)
    arrays = layer.hiddens, cells, gates, projected
    for t, places in enumerate(zip(*map(_steps, arrays), strict=True)):
        layer.multiply(t, places[2], 4 * layer.size)
        layer.launch("lstm", layer.size, *places, None if t else cell)
    return layer.hiddens, cells, gates


@stand_in(portable.lstm_backward, operands=6)
def _lstm_backward(
    grad: Array,
    cell_grad: Array,
    hidden: Array,
    cell: Array,
    weight: Array,
    hiddens: Array,
    cells: Array,
    gates: Array,
) -> tuple[Array, ...]:
    layer, cell, last = _Layer(hidden, weight, hiddens), row_major(cell), row_major(cell_grad)
    gate_grads, inputs = empty(grad, gates.shape), (row_major(grad), floats(gates), floats(cells))
    carried = empty(hidden, dtype=FLOAT32), empty(cell, dtype=FLOAT32)
    steps = enumerate(zip(*map(_steps, (gate_grads, *inputs)), strict=True))
    for t, (out, *places) in reversed([*steps]):
        ends = None if t else cell, last if t == len(grad) - 1 else None
        layer.launch("lstm_backward", layer.size, out, *carried, *places, *ends)
        layer.pass_back(out, carried[0])
    return gate_grads, *carried, layer.weight_grad(gate_grads)


@stand_in(portable.gru, operands=4)
def _gru(projected: Array, hidden: Array, weight: Array, bias: Array | None) -> tuple[Array, Array]:
    layer, projected = _new_layer(projected, hidden, weight), row_major(projected)
    gates = empty(hidden, (*projected.shape[:2], 4 * layer.size), FLOAT32)
    bias = None if bias is None else row_major(bias)
    for t, places in enumerate(zip(*map(_steps, (layer.hiddens, gates, projected)), strict=True)):
        layer.multiply(t, places[1], 4 * layer.size)
        layer.launch("gru", layer.size, *places, layer.earlier[t], bias)
    return layer.hiddens, gates


@stand_in(portable.gru_backward, operands=5)
def _gru_backward(
    grad: Array, hidden: Array, weight: Array, bias: Array | None, hiddens: Array, gates: Array
) -> tuple[Array | None, ...]:
    layer, inputs = _Layer(hidden, weight, hiddens), (row_major(grad), floats(gates))
    input_grads, own_grads = (empty(grad, (*grad.shape[:2], len(weight))) for _ in range(2))
    carried = empty(hidden, dtype=FLOAT32)
    steps = enumerate(zip(*map(_steps, (input_grads, own_grads, *inputs)), strict=True))
    for t, (for_input, own, *places) in reversed([*steps]):
        others = layer.earlier[t], t == len(grad) - 1
        layer.launch("gru_backward", layer.size, for_input, own, carried, *places, *others)
        layer.pass_back(own, carried, accumulate=True)
    bias_grad = None if bias is None else columns.sums(own_grads.reshape(-1, len(weight)))
    return input_grads, carried, layer.weight_grad(own_grads), bias_grad


@stand_in(portable.rnn, operands=3)
def _rnn(projected: Array, hidden: Array, weight: Array, rectified: bool) -> Array:
    layer, projected = _new_layer(projected, hidden, weight), row_major(projected)
    own = empty(hidden, dtype=FLOAT32)
    for t, (out, step) in enumerate(zip(_steps(layer.hiddens), _steps(projected), strict=True)):
        layer.multiply(t, own.data.ptr, layer.size)
        layer.launch("rnn", out, own, step, bool(rectified))
    return layer.hiddens


@stand_in(portable.rnn_backward, operands=4)
def _rnn_backward(
    grad: Array, hidden: Array, weight: Array, hiddens: Array, rectified: bool
) -> tuple[Array, Array, Array]:
    layer, grad = _Layer(hidden, weight, hiddens), row_major(grad)
    sum_grads, carried = empty(grad), empty(hidden, dtype=FLOAT32)
    steps = zip(*map(_steps, (sum_grads, grad, layer.hiddens)), strict=True)
    for later, (out, *places) in enumerate(reversed([*steps])):
        layer.launch("rnn_backward", out, carried if later else None, *places, bool(rectified))
        layer.pass_back(out, carried)
    return sum_grads, carried, layer.weight_grad(sum_grads)


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Three steps of five sequences."""
    hidden, cell, grad = draw(5, 11), draw(5, 11), draw(3, 5, 11)
    lstm = draw(3, 5, 44), hidden, cell, draw(44, 11) / 8
    gru = draw(3, 5, 33), hidden, draw(33, 11) / 8, draw(33)
    rnn = draw(3, 5, 11), hidden, draw(11, 11) / 8
    return {
        "lstm": lstm,
        "lstm_backward": (grad, draw(5, 11), *lstm[1:], *portable.lstm.portable(*lstm)),
        "gru": gru,
        "gru_backward": (grad, *gru[1:], *portable.gru.portable(*gru)),
        "rnn": (*rnn, False),
        "rnn_backward": (grad, *rnn[1:], portable.rnn.portable(*rnn, False), False),
    }
