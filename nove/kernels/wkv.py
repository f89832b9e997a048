"""The matrix memory of RWKV 5, 6 and 7, over a whole sequence.

Each head keeps a square state S, with a row for each key feature. With `*` for an outer product,

    S[t] = diag(decay[t]) @ S[t-1] + erase[t] * (probe[t] @ S[t-1]) + key[t] * value[t]

and the result is `query[t] @ S[t]` if `read_after`, else `query[t] @ S[t-1]`. The inputs are one
`(6, B, T, H, N)` array: query, decay, key, value, probe, erase. The state is `(B, H, N, N)`.
"""

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel


def _read(vector: Array, matrix: Array) -> Array:
    return (vector[..., None, :] @ matrix)[..., 0, :]


def _outer(a: Array, b: Array) -> Array:
    return a[..., None] * b[..., None, :]


def _advance(state: Array, inputs: Array, t: int) -> Array:
    _, decay, key, value, probe, erase = inputs[:, :, t]
    return decay[..., None] * state + _outer(erase, _read(probe, state)) + _outer(key, value)


@expects(inputs="6 B T H N", state="B H N N")
@kernel
def wkv(inputs: Array, state: Array, read_after: bool) -> tuple[Array, Array]:
    """The `(B, T, H, N)` results and the last state, in float32 or float64."""
    query, results = inputs[0], []
    for t in range(query.shape[1]):
        earlier, state = state, _advance(state, inputs, t)
        results.append(_read(query[:, t], state if read_after else earlier))
    return namespace(query).stack(results, axis=1), state


@expects(inputs="6 B T H N", state="B H N N", grad="B T H N", state_grad="B H N N")
@kernel
def wkv_backward(
    inputs: Array, state: Array, grad: Array, state_grad: Array, read_after: bool
) -> tuple[Array, Array]:
    """Gradients of the inputs and of the first state. The states are computed again."""
    xp = namespace(inputs)
    states, found = [state], xp.empty(inputs.shape, inputs.dtype)
    for t in range(grad.shape[1]):
        states.append(_advance(states[-1], inputs, t))
    for t in reversed(range(grad.shape[1])):
        query, decay, key, value, probe, erase = inputs[:, :, t]
        later, earlier = states.pop(), states[-1]
        from_reading = _outer(query, grad[:, t])
        if read_after:
            state_grad = state_grad + from_reading
        probed_grad = _read(erase, state_grad)
        step = [
            _read(grad[:, t], (later if read_after else earlier).swapaxes(2, 3)),
            (state_grad * earlier).sum(axis=3),
            _read(value, state_grad.swapaxes(2, 3)),
            _read(key, state_grad),
            _read(probed_grad, earlier.swapaxes(2, 3)),
            _read(_read(probe, earlier), state_grad.swapaxes(2, 3)),
        ]
        found[:, :, t] = xp.stack(step)
        state_grad = decay[..., None] * state_grad + _outer(probe, probed_grad)
        if not read_after:
            state_grad += from_reading
    return found, state_grad
