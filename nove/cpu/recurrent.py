"""The LSTM and the GRU: one scan forward and one backward, around the formulas of their gates.

Each thread takes its own rows of the batch through the whole sequence. With a large weight and few
rows, each takes its own hidden units through one step a launch, and so reads only its share.

Both keep four values for each unit and step. Where the LSTM has a cell, the GRU passes its hidden
state again.
"""

from collections.abc import Callable

from nove.backend.dtypes import Array
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.functions import logistic, tanh
from nove.cpu.jit.language import Floats, Matrix, View, ceil_div, inline, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES, second_level_cache
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import copy, load, store
from nove.cpu.layout import copied, row_major, unit_stride
from nove.cpu.linalg import column_sums, product
from nove.cpu.matmul.gemm import corner, gemm, multiply_panels, pack, packed_size, panels, zero
from nove.cpu.matmul.microkernel import PANEL
from nove.kernels import recurrent as portable
from nove.kernels.elementwise import ZERO, assign

_CACHED = second_level_cache() // 8  # floats of a weight that leave half of it for the states
_ENOUGH_ROWS = 8  # for a thread's arithmetic to hide its reading of the whole weight


@task
def _pack_weights(part: Part, weights: View, packed: Floats) -> None:
    count, depth, width = weights.shape[:3]
    each = ceil_div(width, PANEL)
    start, stop = span(part, count * each, 1)
    for index in range(start, stop):
        which, j = index // each, index % each * PANEL
        data = weights.data + (which * weights.strides[0] + j * weights.strides[2])
        source = matrix(data, weights.strides[1], weights.strides[2])
        pack(depth, min(PANEL, width - j), source, packed + index * depth * PANEL)


def _packed(weights: Array, steps: int) -> Array | None:
    """A stack of matrices as panels, each packed by itself, unless they are used only once."""
    if steps == 1:
        return None
    packed = empty((len(weights), packed_size(*weights.shape[1:])))
    _pack_weights(parts_for(weights.size), weights, packed)
    return packed


@routine
def _multiply(
    rows: int,
    left: int,
    right: int,
    a: Matrix,
    weights: View,
    packed: Floats,
    which: int,
    c: Matrix,
    start: Matrix,
    scratch: Floats,
) -> None:
    """Columns `left` to `right` of `c = a @ weights[which] + start`."""
    depth, width = weights.shape[1], weights.shape[2]
    if not bool(packed):
        b = matrix(
            weights.data + which * weights.strides[0], weights.strides[1], weights.strides[2]
        )
        b, c, start = corner(b, 0, left), corner(c, 0, left), corner(start, 0, left)
        gemm(rows, right - left, depth, a, b, c, start, scratch)
        return
    # A panel at a time, since the weight is the large operand and should be read only once.
    for j in range(left, right, PANEL):
        columns, at = min(PANEL, right - j), which * ceil_div(width, PANEL) * PANEL + j
        panel, initial = panels(packed + at * depth, depth, columns), corner(start, 0, j)
        multiply_panels(rows, columns, depth, a, panel, corner(c, 0, j), initial)


@inline
def _share(part: Part, by_units: bool, batch: int, size: int) -> tuple[int, int, int, int]:
    """This part's first and last rows of the batch, and its first and last hidden units."""
    if by_units:
        left, right = span(part, size, PANEL)
        return 0, batch, left, right
    top, bottom = span(part, batch, 1)
    return top, bottom, 0, size


@inline
def _lstm_step(
    inputs: Floats,
    gates: Floats,
    earlier: Floats,
    cell: Floats,
    hidden: Floats,
    count: int,
    size: int,
) -> None:
    """`count` units of one row. `gates` arrives as the hidden state's product with the weight."""
    for gate in range(4):
        for j in range(gate * size, gate * size + count, LANES):
            n = gate * size + count - j
            total = load(gates + j, n) + load(inputs + j, n)
            store(gates + j, tanh(total) if gate == 2 else logistic(total), n)
    for j in range(0, count, LANES):
        n, at = count - j, gates + j
        kept = load(at + size, n) * load(earlier + j, n) + load(at, n) * load(at + 2 * size, n)
        store(cell + j, kept, n)
        store(hidden + j, load(at + 3 * size, n) * tanh(kept), n)


@inline
def _gru_step(
    inputs: Floats,
    gates: Floats,
    earlier: Floats,
    cell: Floats,
    hidden: Floats,
    count: int,
    size: int,
) -> None:
    for gate in range(2):
        for j in range(gate * size, gate * size + count, LANES):
            n = gate * size + count - j
            store(gates + j, logistic(load(gates + j, n) + load(inputs + j, n)), n)
    for j in range(0, count, LANES):
        n, at = count - j, gates + j
        new = tanh(load(inputs + (2 * size + j), n) + load(at, n) * load(at + 2 * size, n))
        store(at + 3 * size, new, n)
        store(hidden + j, new + load(at + size, n) * (load(earlier + j, n) - new), n)


def _forward_scan(step: Callable[..., None]) -> Callable[..., None]:
    @task
    def run(
        part: Part,
        by_units: bool,
        start: int,
        stop: int,
        projected: View,
        weights: View,
        packed: Floats,
        bias: Floats,
        hidden: Floats,
        cell: Floats,
        hiddens: Floats,
        cells: Floats,
        gates: Floats,
    ) -> None:
        batch, size = projected.shape[1], weights.shape[1]
        top, bottom, left, right = _share(part, by_units, batch, size)
        for t in range(start, stop):
            now = t * batch * size
            sums = matrix(gates + 4 * now, 4 * size, 1)
            state = matrix((hiddens + (now - batch * size) if t else hidden) + top * size, size, 1)
            for gate in range(weights.shape[0]):
                c, added = (
                    corner(sums, top, gate * size),
                    matrix(bias + gate * size, 0, 1) if bias else zero(),
                )
                _multiply(
                    bottom - top, left, right, state, weights, packed, gate, c, added, part.scratch
                )
            earlier = cells + (now - batch * size) if t else cell
            for row in range(top, bottom):
                at = row * size + left
                step(
                    projected.data + (t * projected.strides[0] + row * projected.strides[1] + left),
                    corner(sums, row, left).data,
                    earlier + at,
                    cells + (now + at),
                    hiddens + (now + at),
                    right - left,
                    size,
                )

    return run


@inline
def _lstm_step_back(
    grad: Floats,
    hidden_grad: Floats,
    cell_grad: Floats,
    earlier: Floats,
    cell: Floats,
    gates: Floats,
    input_grads: Floats,
    own_grads: Floats,
    count: int,
    size: int,
) -> None:
    """Gradients of `count` units of one row: of the input's product and the hidden state's own.

    Those of the states move back by one step, but for what the own product will add.
    """
    for j in range(0, count, LANES):
        n, at = count - j, gates + j
        i, f, g, o = load(at, n), load(at + size, n), load(at + 2 * size, n), load(at + 3 * size, n)
        squashed = tanh(load(cell + j, n))
        outer = load(hidden_grad + j, n) + load(grad + j, n)
        inner = load(cell_grad + j, n) + outer * o * (1 - squashed * squashed)
        store(own_grads + j, inner * g * i * (1 - i), n)
        store(own_grads + (size + j), inner * load(earlier + j, n) * f * (1 - f), n)
        store(own_grads + (2 * size + j), inner * i * (1 - g * g), n)
        store(own_grads + (3 * size + j), outer * squashed * o * (1 - o), n)
        store(cell_grad + j, inner * f, n)
        store(hidden_grad + j, 0, n)


@inline
def _gru_step_back(
    grad: Floats,
    hidden_grad: Floats,
    cell_grad: Floats,
    earlier: Floats,
    cell: Floats,
    gates: Floats,
    input_grads: Floats,
    own_grads: Floats,
    count: int,
    size: int,
) -> None:
    for j in range(0, count, LANES):
        n, at = count - j, gates + j
        reset, update, new = load(at, n), load(at + size, n), load(at + 3 * size, n)
        outer = load(hidden_grad + j, n) + load(grad + j, n)
        mixed = outer * (1 - update)
        new_grad = mixed * (1 - new * new)
        reset_grad = new_grad * reset * load(at + 2 * size, n) * (1 - reset)
        update_grad = mixed * update * (load(earlier + j, n) - new)
        store(input_grads + j, reset_grad, n)
        store(input_grads + (size + j), update_grad, n)
        store(input_grads + (2 * size + j), new_grad, n)
        store(own_grads + j, reset_grad, n)
        store(own_grads + (size + j), update_grad, n)
        store(own_grads + (2 * size + j), new_grad * reset, n)
        store(hidden_grad + j, outer * update, n)


def _backward_scan(step_back: Callable[..., None]) -> Callable[..., None]:
    @task
    def run(
        part: Part,
        by_units: bool,
        start: int,
        stop: int,
        grad: View,
        weights: View,
        packed: Floats,
        hidden: Floats,
        cell: Floats,
        hiddens: Floats,
        cells: Floats,
        gates: Floats,
        cell_grad: Floats,
        hidden_grad: Floats,
        input_grads: Floats,
        own_grads: Floats,
        earlier_hiddens: Floats,
    ) -> None:
        """Rounds count back from the last step. One more than the steps gives the first state's."""
        steps, batch, size = grad.shape[:3]
        top, bottom, left, right = _share(part, by_units, batch, size)
        c, width = matrix(hidden_grad + top * size, size, 1), weights.shape[1]
        for t in range(steps - 1 - start, steps - 1 - stop, -1):
            if t < steps - 1:
                later = matrix(own_grads + ((t + 1) * batch + top) * width, width, 1)
                _multiply(bottom - top, left, right, later, weights, packed, 0, c, c, part.scratch)
            state = hiddens + (t - 1) * batch * size if t else hidden
            earlier = cells + (t - 1) * batch * size if t else cell
            for row in range(top, bottom if t >= 0 else top):
                at, now = row * size + left, t * batch + row
                copy(earlier_hiddens + (now * size + left), state + at, right - left)
                step_back(
                    grad.data + (t * grad.strides[0] + row * grad.strides[1] + left),
                    hidden_grad + at,
                    cell_grad + at,
                    earlier + at,
                    cells + (now * size + left),
                    gates + (now * 4 * size + left),
                    input_grads + (now * width + left),
                    own_grads + (now * width + left),
                    right - left,
                    size,
                )

    return run


_LSTM_FORWARD, _GRU_FORWARD = _forward_scan(_lstm_step), _forward_scan(_gru_step)
_LSTM_BACKWARD, _GRU_BACKWARD = _backward_scan(_lstm_step_back), _backward_scan(_gru_step_back)


def _scan(
    run: Callable[..., None], rounds: int, batch: int, weight: Array, *args: Array | None
) -> None:
    step_work = batch * weight.size // 32
    parts = parts_for(step_work + weight.size // 4, weight.shape[1] // PANEL)
    if parts > 1 and weight.size > _CACHED and batch < _ENOUGH_ROWS * parts:
        for index in range(rounds):
            run(parts, True, index, index + 1, *args)
    else:
        run(parts_for(rounds * step_work, batch), False, 0, rounds, *args)


def _forward(
    run: Callable[..., None], projected: Array, weight: Array, *given: Array | None
) -> tuple[Array, Array, Array]:
    """The hidden states, cells and gates, `given` the bias and the first hidden state and cell."""
    (steps, batch, width), size = projected.shape, weight.shape[1]
    hiddens, gates = empty((steps, batch, size)), empty((steps, batch, 4 * size))
    results = hiddens, empty(hiddens.shape) if width == 4 * size else hiddens, gates
    by_gate = weight.reshape(-1, size, size).transpose(0, 2, 1)
    inputs = unit_stride(projected), by_gate, _packed(by_gate, steps), *map(row_major, given)
    _scan(run, steps, batch, weight, *inputs, *results)
    return results


def _backward(
    run: Callable[..., None], grad: Array, cell_grad: Array | None, weight: Array, *saved: Array
) -> tuple[Array, Array, Array, Array]:
    """Gradients of both products, the first hidden state and the weight. `cell_grad` changes."""
    (steps, batch, size), width = grad.shape, len(weight)
    hidden_grad, earlier = empty((batch, size)), empty((steps * batch, size))
    assign(hidden_grad, ZERO)
    input_grads = empty((steps, batch, width))
    own_grads = (input_grads if width == 4 * size else empty(input_grads.shape)).reshape(-1, width)
    inputs = unit_stride(grad), weight[None], _packed(weight[None], steps), *map(row_major, saved)
    results = cell_grad, hidden_grad, input_grads, own_grads, earlier
    _scan(run, steps + 1, batch, weight, *inputs, *results)
    return input_grads, own_grads, hidden_grad, product(own_grads.T, earlier)


@stand_in(portable.lstm)
def _lstm(
    projected: Array, hidden: Array, cell: Array, weight: Array
) -> tuple[Array, Array, Array]:
    return _forward(_LSTM_FORWARD, projected, weight, None, hidden, cell)


@stand_in(portable.lstm_backward)
def _lstm_backward(
    grad: Array, cell_grad: Array, hidden: Array, cell: Array, weight: Array, *saved: Array
) -> tuple[Array, Array, Array, Array]:
    cell_grad = copied(cell_grad)
    input_grads, _, hidden_grad, weight_grad = _backward(
        _LSTM_BACKWARD, grad, cell_grad, weight, hidden, cell, *saved
    )
    return input_grads, hidden_grad, cell_grad, weight_grad


@stand_in(portable.gru)
def _gru(projected: Array, hidden: Array, weight: Array, bias: Array | None) -> tuple[Array, Array]:
    hiddens, _, gates = _forward(_GRU_FORWARD, projected, weight, bias, hidden, hidden)
    return hiddens, gates


@stand_in(portable.gru_backward)
def _gru_backward(
    grad: Array, hidden: Array, weight: Array, bias: Array | None, hiddens: Array, gates: Array
) -> tuple[Array, Array, Array, Array | None]:
    saved = hidden, hidden, hiddens, hiddens, gates
    input_grads, own_grads, hidden_grad, weight_grad = _backward(
        _GRU_BACKWARD, grad, None, weight, *saved
    )
    return input_grads, hidden_grad, weight_grad, None if bias is None else column_sums(own_grads)
