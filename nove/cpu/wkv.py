"""RWKV's matrix memory. Each thread takes its own heads through the whole sequence."""

from nove.backend.dtypes import Array
from nove.cpu.jit.language import Floats, inline
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import copy, dot, load, splat, store
from nove.cpu.layout import copied, row_major
from nove.kernels import wkv as portable


@inline
def _read(vector: Floats, state: Floats, result: Floats, size: int) -> None:
    for j in range(0, size, LANES):
        total = splat(0.0)
        for i in range(size):
            total = total + vector[i] * load(state + (i * size + j), size - j)
        store(result + j, total, size - j)


@inline
def _add_outer(state: Floats, a: Floats, b: Floats, size: int) -> None:
    for i in range(size):
        for j in range(0, size, LANES):
            at, n = state + (i * size + j), size - j
            store(at, load(at, n) + a[i] * load(b + j, n), n)


@inline
def _decay(state: Floats, result: Floats, decay: Floats, a: Floats, b: Floats, size: int) -> None:
    """`result = diag(decay) @ state + outer(a, b)`."""
    for i in range(size):
        for j in range(0, size, LANES):
            at, n = i * size + j, size - j
            store(result + at, decay[i] * load(state + at, n) + a[i] * load(b + j, n), n)


@inline
def _advance(x: Floats, gap: int, state: Floats, result: Floats, probed: Floats, size: int) -> None:
    """One step of one head, whose six inputs begin at `x`, `gap` apart."""
    _read(x + 4 * gap, state, probed, size)
    _decay(state, result, x + gap, x + 5 * gap, probed, size)
    _add_outer(result, x + 2 * gap, x + 3 * gap, size)


@task
def _forward(
    part: Part,
    inputs: Floats,
    states: Floats,
    results: Floats,
    lasts: Floats,
    batch: int,
    steps: int,
    heads: int,
    size: int,
    read_after: bool,
) -> None:
    gap = batch * steps * heads * size
    start, stop = span(part, batch * heads, 1)
    for job in range(start, stop):
        state = lasts + job * size * size
        copy(state, states + job * size * size, size * size)
        for t in range(steps):
            at = ((job // heads * steps + t) * heads + job % heads) * size
            if not read_after:
                _read(inputs + at, state, results + at, size)
            _advance(inputs + at, gap, state, state, part.scratch, size)
            if read_after:
                _read(inputs + at, state, results + at, size)


@inline
def _step_back(
    x: Floats, found: Floats, gap: int, earlier: Floats, grad: Floats, spare: Floats, size: int
) -> None:
    """The gradients of all inputs but the query. The state's `grad` moves back by one step."""
    probed, probed_grad = spare, spare + size
    _read(x + 4 * gap, earlier, probed, size)
    _read(x + 5 * gap, grad, probed_grad, size)
    _read(x + 2 * gap, grad, found + 3 * gap, size)
    for i in range(size):
        row, old = grad + i * size, earlier + i * size
        found[gap + i] = dot(row, old, size)
        found[2 * gap + i] = dot(row, x + 3 * gap, size)
        found[4 * gap + i] = dot(old, probed_grad, size)
        found[5 * gap + i] = dot(row, probed, size)
    _decay(grad, grad, x + gap, x + 4 * gap, probed_grad, size)


@task
def _backward(
    part: Part,
    inputs: Floats,
    states: Floats,
    grads: Floats,
    state_grads: Floats,
    found: Floats,
    histories: Floats,
    batch: int,
    steps: int,
    heads: int,
    size: int,
    read_after: bool,
) -> None:
    gap, area = batch * steps * heads * size, size * size
    history = histories + part.number * (steps + 1) * area
    start, stop = span(part, batch * heads, 1)
    for job in range(start, stop):
        first, grad = (job // heads * steps * heads + job % heads) * size, state_grads + job * area
        copy(history, states + job * area, area)
        for t in range(steps):
            x, state = inputs + (first + t * heads * size), history + t * area
            _advance(x, gap, state, state + area, part.scratch, size)
        for t in range(steps - 1, -1, -1):
            at, earlier = first + t * heads * size, history + t * area
            read = earlier + (area if read_after else 0)
            for i in range(size):
                found[at + i] = dot(read + i * size, grads + at, size)
            if read_after:
                _add_outer(grad, inputs + at, grads + at, size)
            _step_back(inputs + at, found + at, gap, earlier, grad, part.scratch, size)
            if not read_after:
                _add_outer(grad, inputs + at, grads + at, size)


def _parts(inputs: Array) -> int:
    _, batch, _, heads, size = inputs.shape
    return min(parts_for(inputs.size * size), batch * heads)


@stand_in(portable.wkv)
def _wkv(inputs: Array, state: Array, read_after: bool) -> tuple[Array, Array]:
    results, last = empty(inputs.shape[1:]), empty(state.shape)
    given = row_major(inputs), row_major(state)
    _forward(_parts(inputs), *given, results, last, *results.shape, read_after)
    return results, last


@stand_in(portable.wkv_backward)
def _wkv_backward(
    inputs: Array, state: Array, grad: Array, state_grad: Array, read_after: bool
) -> tuple[Array, Array]:
    parts, found, state_grad = _parts(inputs), empty(inputs.shape), copied(state_grad)
    histories = empty((parts, grad.shape[1] + 1, *state.shape[2:]))
    given = row_major(inputs), row_major(state), row_major(grad)
    _backward(parts, *given, state_grad, found, histories, *grad.shape, read_after)
    return found, state_grad
