"""One direction of one recurrent layer over a whole sequence. States are `(B, H)`.

For the LSTM, `projected` is `(T, B, 4H)`: the input's product with its weight, plus both biases.
Gates are in PyTorch's order: input, forget, candidate, output. `weight` is `(4H, H)`.

The GRU has three: reset, update, new. Its `projected` includes only the input's bias. It is built
from other kernels, so a device with no stand-in for it gains from theirs. So is Elman's network,
which has no gates.
"""

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import exact_kernel, expects, kernel
from nove.kernels.activation import relu, relu_backward, sigmoid, tanh, tanh_backward
from nove.kernels.elementwise import add, add_into, concatenate
from nove.kernels.linalg import linear, linear_backward, matmul
from nove.kernels.special import logistic


def _quarters(gates: Array) -> list[Array]:
    size = gates.shape[-1] // 4
    return [gates[..., gate * size : (gate + 1) * size] for gate in range(4)]


@expects(projected="T B 4H", hidden="B H", cell="B H", weight="4H H")
@kernel
def lstm(projected: Array, hidden: Array, cell: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Every step's hidden state and cell, `(T, B, H)`, and its gates after their activations."""
    xp = namespace(projected)
    hiddens, cells = (xp.empty((len(projected), *cell.shape), projected.dtype) for _ in range(2))
    gates = xp.empty(projected.shape, projected.dtype)
    for t, step in enumerate(projected):
        sums = step + hidden @ weight.T
        gates[t] = logistic(sums)
        i, f, g, o = _quarters(gates[t])
        g[...] = xp.tanh(_quarters(sums)[2])
        cells[t] = cell = f * cell + i * g
        hiddens[t] = hidden = o * xp.tanh(cell)
    return hiddens, cells, gates


@expects(
    grad="T B H",
    cell_grad="B H",
    hidden="B H",
    cell="B H",
    weight="4H H",
    hiddens="T B H",
    cells="T B H",
    gates="T B 4H",
)
@kernel
def lstm_backward(
    grad: Array,
    cell_grad: Array,
    hidden: Array,
    cell: Array,
    weight: Array,
    hiddens: Array,
    cells: Array,
    gates: Array,
) -> tuple[Array, Array, Array, Array]:
    """Gradients of `lstm`'s four arguments, given those of `hiddens` and of the last cell."""
    xp = namespace(grad)
    (i, f, g, o), squashed = _quarters(gates), xp.tanh(cells)
    # All that does not depend on later steps is computed for the whole sequence at once.
    others = [g, xp.concatenate([cell[None], cells[:-1]]), i, squashed]
    gate_grads = gates * (1 - gates)
    _quarters(gate_grads)[2][...] = 1 - g * g
    gate_grads *= xp.concatenate(others, axis=2)
    to_cell, hidden_grad = o * (1 - squashed * squashed), xp.zeros_like(hidden)
    for t in reversed(range(len(gates))):
        hidden_grad = hidden_grad + grad[t]
        cell_grad = cell_grad + hidden_grad * to_cell[t]
        gate_grads[t] *= xp.concatenate([cell_grad, cell_grad, cell_grad, hidden_grad], axis=1)
        hidden_grad, cell_grad = gate_grads[t] @ weight, cell_grad * f[t]
    earlier = xp.concatenate([hidden[None], hiddens[:-1]]).reshape(-1, weight.shape[1])
    return gate_grads, hidden_grad, cell_grad, gate_grads.reshape(-1, len(weight)).T @ earlier


@expects(projected="T B 3H", hidden="B H", weight="3H H", bias="3H?")
@kernel
def gru(projected: Array, hidden: Array, weight: Array, bias: Array | None) -> tuple[Array, Array]:
    """Every step's hidden state, and `(T, B, 4H)`: reset, update, what reset scaled, and new."""
    xp, size = namespace(projected), hidden.shape[1]
    hiddens = xp.empty((len(projected), *hidden.shape), hidden.dtype)
    gates = xp.empty((*projected.shape[:2], 4 * size), hidden.dtype)
    for t, step in enumerate(projected):
        own = linear(hidden, weight, bias)
        both = sigmoid(step[:, : 2 * size] + own[:, : 2 * size])
        reset, update, scaled = both[:, :size], both[:, size:], own[:, 2 * size :]
        new = tanh(step[:, 2 * size :] + reset * scaled)
        hiddens[t] = hidden = new + update * (hidden - new)
        gates[t] = xp.concatenate([both, scaled, new], axis=1)
    return hiddens, gates


@expects(grad="T B H", hidden="B H", weight="3H H", bias="3H?", hiddens="T B H", gates="T B 4H")
@kernel
def gru_backward(
    grad: Array, hidden: Array, weight: Array, bias: Array | None, hiddens: Array, gates: Array
) -> tuple[Array, Array, Array, Array | None]:
    """Gradients of `gru`'s four arguments, given that of `hiddens`."""
    xp, size = namespace(grad), hidden.shape[1]
    earlier = xp.concatenate([hidden[None], hiddens[:-1]])
    input_grads, own_grads = (xp.empty((*grad.shape[:2], 3 * size), grad.dtype) for _ in range(2))
    hidden_grad = xp.zeros_like(hidden)
    for t in reversed(range(len(gates))):
        reset, update, scaled, new = _quarters(gates[t])
        hidden_grad = hidden_grad + grad[t]
        mixed = hidden_grad * (1 - update)
        new_grad = mixed * (1 - new * new)
        scaled_grad = new_grad * reset
        both = [scaled_grad * scaled * (1 - reset), mixed * update * (earlier[t] - new)]
        input_grads[t] = xp.concatenate([*both, new_grad], axis=1)
        own_grads[t] = xp.concatenate([*both, scaled_grad], axis=1)
        hidden_grad = hidden_grad * update + matmul(own_grads[t], weight)
    rows = own_grads.reshape(-1, 3 * size), earlier.reshape(-1, size)
    _, weight_grad, bias_grad = linear_backward(*rows, None, bias is not None)
    return input_grads, hidden_grad, weight_grad, bias_grad


def _stacked(steps: list[Array]) -> Array:
    return concatenate([step[None] for step in steps], 0)


@expects(projected="T B H", hidden="B H", weight="H H")
@exact_kernel
def rnn(projected: Array, hidden: Array, weight: Array, rectified: bool) -> Array:
    """Every step's hidden state, after ReLU if `rectified` and otherwise after tanh."""
    activation, hiddens = relu if rectified else tanh, []
    for step in projected:
        hiddens.append(hidden := activation(add(step, linear(hidden, weight, None))))
    return _stacked(hiddens)


@expects(grad="T B H", hidden="B H", weight="H H", hiddens="T B H")
@exact_kernel
def rnn_backward(
    grad: Array, hidden: Array, weight: Array, hiddens: Array, rectified: bool
) -> tuple[Array, Array, Array]:
    """Gradients of `rnn`'s three arrays, given that of `hiddens`."""
    through, sum_grads = relu_backward if rectified else tanh_backward, []
    hidden_grad: Array = None
    weight_grad: Array = None
    for t in reversed(range(len(grad))):
        total = grad[t] if hidden_grad is None else add(grad[t], hidden_grad)
        sum_grads.append(through(total, hiddens[t]))
        earlier = hiddens[t - 1] if t else hidden
        hidden_grad, own, _ = linear_backward(sum_grads[-1], earlier, weight, False)
        if weight_grad is None:
            weight_grad = own
        else:
            add_into(weight_grad, own)
    return _stacked(sum_grads[::-1]), hidden_grad, weight_grad
