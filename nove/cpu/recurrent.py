"""The LSTM.

With a small weight, each thread takes its own rows of the batch through the whole sequence. With a
large one, each takes its own hidden units through one step a launch, and so reads only its share.
"""

from collections.abc import Callable

from nove.backend.dtypes import Array
from nove.cpu.jit.functions import logistic, tanh
from nove.cpu.jit.language import Floats, Matrix, View, ceil_div, inline, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES, second_level_cache
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import copy, load, store
from nove.cpu.layout import copied, row_major, unit_stride
from nove.cpu.linalg import product
from nove.cpu.matmul.gemm import corner, multiply_panels, pack, packed_size, panels, zero
from nove.cpu.matmul.microkernel import PANEL
from nove.kernels import recurrent as portable

_CACHED = second_level_cache() // 8  # floats of a weight that leave half of it for the states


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


def _packed(weights: Array) -> Array:
    """A stack of matrices as panels, each packed by itself."""
    packed = empty((len(weights), packed_size(*weights.shape[1:])))
    _pack_weights(parts_for(weights.size), weights, packed)
    return packed


@inline
def _multiply(
    rows: int, left: int, right: int, depth: int, a: Matrix, b: Floats, c: Matrix, start: Matrix
) -> None:
    """A panel at a time, since the weight is the large operand and should be read only once."""
    for j in range(left, right, PANEL):
        columns = min(PANEL, right - j)
        panel, initial = panels(b + j * depth, depth, columns), corner(start, 0, j)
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
def _activate(
    gates: Floats, earlier: Floats, cell: Floats, hidden: Floats, count: int, size: int
) -> None:
    for j in range(0, count, LANES):
        n, at = count - j, gates + j
        i, f = logistic(load(at, n)), logistic(load(at + size, n))
        g, o = tanh(load(at + 2 * size, n)), logistic(load(at + 3 * size, n))
        store(at, i, n)
        store(at + size, f, n)
        store(at + 2 * size, g, n)
        store(at + 3 * size, o, n)
        store(cell + j, f * load(earlier + j, n) + i * g, n)
    for j in range(0, count, LANES):
        n = count - j
        store(hidden + j, load(gates + (3 * size + j), n) * tanh(load(cell + j, n)), n)


@task
def _forward(
    part: Part,
    by_units: bool,
    start: int,
    stop: int,
    projected: View,
    hidden: Floats,
    cell: Floats,
    weights: Floats,
    hiddens: Floats,
    cells: Floats,
    gates: Floats,
) -> None:
    batch, width = projected.shape[1], projected.shape[2]
    size = width // 4
    top, bottom, left, right = _share(part, by_units, batch, size)
    for t in range(start, stop):
        now = t * batch * size
        inputs = matrix(projected.data + t * projected.strides[0], projected.strides[1], 1)
        sums = matrix(gates + 4 * now, width, 1)
        state = matrix((hiddens + (now - batch * size) if t else hidden) + top * size, size, 1)
        for gate in range(4):
            weight = weights + gate * size * ceil_div(size, PANEL) * PANEL
            result, added = corner(sums, top, gate * size), corner(inputs, top, gate * size)
            _multiply(bottom - top, left, right, size, state, weight, result, added)
        earlier = cells + (now - batch * size) if t else cell
        for row in range(top, bottom):
            at, own = row * size + left, corner(sums, row, left).data
            _activate(
                own, earlier + at, cells + (now + at), hiddens + (now + at), right - left, size
            )


@inline
def _gate_grads(
    grad: Floats,
    hidden_grad: Floats,
    cell_grad: Floats,
    earlier: Floats,
    cell: Floats,
    gates: Floats,
    dgates: Floats,
    count: int,
    size: int,
) -> None:
    """One row's gate gradients, for `count` units. `cell_grad` moves back by one step."""
    for j in range(0, count, LANES):
        n, at = count - j, gates + j
        i, f, g, o = load(at, n), load(at + size, n), load(at + 2 * size, n), load(at + 3 * size, n)
        squashed = tanh(load(cell + j, n))
        outer = load(hidden_grad + j, n) + load(grad + j, n)
        inner = load(cell_grad + j, n) + outer * o * (1 - squashed * squashed)
        store(dgates + j, inner * g * i * (1 - i), n)
        store(dgates + (size + j), inner * load(earlier + j, n) * f * (1 - f), n)
        store(dgates + (2 * size + j), inner * i * (1 - g * g), n)
        store(dgates + (3 * size + j), outer * squashed * o * (1 - o), n)
        store(cell_grad + j, inner * f, n)


@task
def _backward(
    part: Part,
    by_units: bool,
    start: int,
    stop: int,
    grad: View,
    cell: Floats,
    weight: Floats,
    cells: Floats,
    gates: Floats,
    gate_grads: Floats,
    hidden_grad: Floats,
    cell_grad: Floats,
) -> None:
    """Rounds count back from the last step. One more than the steps gives the first state's."""
    steps, batch, size = grad.shape[:3]
    top, bottom, left, right = _share(part, by_units, batch, size)
    carried = matrix(hidden_grad + top * size, size, 1)
    for t in range(steps - 1 - start, steps - 1 - stop, -1):
        if t < steps - 1:
            dgates = matrix(gate_grads + ((t + 1) * batch + top) * 4 * size, 4 * size, 1)
            _multiply(bottom - top, left, right, 4 * size, dgates, weight, carried, zero())
        earlier = cells + (t - 1) * batch * size if t else cell
        for row in range(top, bottom if t >= 0 else top):
            at, now = row * size + left, (t * batch + row) * size
            _gate_grads(
                grad.data + (t * grad.strides[0] + row * grad.strides[1] + left),
                hidden_grad + at,
                cell_grad + at,
                earlier + at,
                cells + (now + left),
                gates + (4 * now + left),
                gate_grads + (4 * now + left),
                right - left,
                size,
            )


@task
def _earlier_states(
    part: Part, hidden: Floats, hiddens: Floats, earlier: Floats, steps: int, size: int
) -> None:
    start, stop = span(part, steps, 1)
    for t in range(start, stop):
        copy(earlier + t * size, hiddens + (t - 1) * size if t else hidden, size)


def _scan(run: Callable[..., None], rounds: int, batch: int, size: int, *arrays: Array) -> None:
    step_work = batch * size * size // 8
    parts = parts_for(step_work + size * size, size // PANEL)
    if parts > 1 and 4 * size * size > _CACHED:
        for index in range(rounds):
            run(parts, True, index, index + 1, *arrays)
    else:
        run(parts_for(rounds * step_work, batch), False, 0, rounds, *arrays)


@stand_in(portable.lstm)
def _lstm(
    projected: Array, hidden: Array, cell: Array, weight: Array
) -> tuple[Array, Array, Array]:
    shape = (len(projected), *hidden.shape)
    results = empty(shape), empty(shape), empty(projected.shape)
    by_gate = _packed(weight.reshape(4, -1, weight.shape[1]).transpose(0, 2, 1))
    inputs = unit_stride(projected), row_major(hidden), row_major(cell), by_gate
    _scan(_forward, *shape, *inputs, *results)
    return results


@stand_in(portable.lstm_backward)
def _lstm_backward(
    grad: Array,
    cell_grad: Array,
    hidden: Array,
    cell: Array,
    weight: Array,
    hiddens: Array,
    cells: Array,
    gates: Array,
) -> tuple[Array, Array, Array, Array]:
    gate_grads, hidden_grad, cell_grad = empty(gates.shape), empty(hidden.shape), copied(cell_grad)
    saved = row_major(cell), _packed(weight[None]), row_major(cells), row_major(gates)
    hidden_grad.fill(0)
    results = gate_grads, hidden_grad, cell_grad
    _scan(_backward, len(gates) + 1, *hidden.shape, unit_stride(grad), *saved, *results)
    earlier = empty((len(gates) * len(hidden), hidden.shape[1]))
    states = row_major(hidden), row_major(hiddens)
    _earlier_states(parts_for(earlier.size), *states, earlier, len(gates), hidden.size)
    weight_grad = product(gate_grads.reshape(len(earlier), -1).T, earlier)
    return gate_grads, hidden_grad, cell_grad, weight_grad
