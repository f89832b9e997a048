"""Softmax over the last axis, and the cross-entropy that is built on it."""

from nove.backend.contract import check_host_indices
from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel


def _check_targets(logits: Array, target: Array) -> None:
    check_host_indices("cross_entropy: target", target, -1, logits.shape[1])


@expects(x="*S")
@kernel
def softmax(x: Array) -> Array:
    """`exp(x) / sum(exp(x))`."""
    powers = namespace(x).exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


@expects(grad="*S", y="*S")
@kernel
def softmax_backward(grad: Array, y: Array) -> Array:
    """The gradient of `softmax`, from its result."""
    return y * (grad - (grad * y).sum(axis=-1, keepdims=True))


@expects(x="*S")
@kernel
def log_softmax(x: Array) -> Array:
    """`x - log(sum(exp(x)))`."""
    xp = namespace(x)
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


@expects(grad="*S", y="*S")
@kernel
def log_softmax_backward(grad: Array, y: Array) -> Array:
    """The gradient of `log_softmax`, from its result."""
    return grad - namespace(y).exp(y) * grad.sum(axis=-1, keepdims=True)


@expects(logits="M C", target="int64 M", indices=_check_targets)
@kernel
def cross_entropy(logits: Array, target: Array) -> tuple[Array, Array]:
    """Each row's loss and log-sum-exp, for `(M, C)` and int64 `(M,)`. A target of -1 has loss 0."""
    xp = namespace(logits)
    peak = logits.max(axis=1)
    log_sum = xp.log(xp.exp(logits - peak[:, None]).sum(axis=1))
    losses = log_sum - (logits[xp.arange(len(target)), target] - peak)
    return xp.where(target < 0, 0, losses), log_sum + peak


@expects(
    grad="M",
    logits="M C",
    target="int64 M",
    log_sum="M",
    indices=lambda grad, logits, target, log_sum: _check_targets(logits, target),
)
@kernel
def cross_entropy_backward(grad: Array, logits: Array, target: Array, log_sum: Array) -> Array:
    """The gradient of the logits, given that of each row's loss."""
    xp = namespace(logits)
    dx = xp.exp(logits - log_sum[:, None])
    dx[xp.arange(len(target)), target] -= 1
    dx *= grad[:, None]
    return xp.where(target[:, None] < 0, 0, dx)
