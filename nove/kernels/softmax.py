"""Softmax, over the last axis unless one is given, and the cross-entropy that is built on it."""

from nove.backend.contract import check_host_indices
from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, LOW_PRECISION, Array
from nove.backend.table import cast, exact_kernel, expects, kernel

_FEW = 1 << 10  # elements, which go by rows and so need no second task compiled


def _check_targets(logits: Array, target: Array) -> None:
    check_host_indices("cross_entropy: target", target, -1, logits.shape[1])


def _last(ndim: int, axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The order of axes that puts this one last, and the order that undoes it."""
    front = range(axis)
    return (*front, *range(axis + 1, ndim), axis), (*front, ndim - 1, *range(axis, ndim - 1))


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


@expects(x="*S", where=lambda S, axis: 0 <= axis < len(S), tuned_from=_FEW)
@exact_kernel
def softmax_along(x: Array, axis: int, logarithm: bool) -> Array:
    """`softmax` or `log_softmax` along any axis."""
    order, back = _last(x.ndim, axis)
    return (log_softmax if logarithm else softmax)(x.transpose(order)).transpose(back)


@expects(grad="*S", y="*S", where=lambda S, axis: 0 <= axis < len(S), tuned_from=_FEW)
@exact_kernel
def softmax_along_backward(grad: Array, y: Array, axis: int, logarithm: bool) -> Array:
    """The gradient of `softmax_along`, from its result."""
    order, back = _last(y.ndim, axis)
    backward = log_softmax_backward if logarithm else softmax_backward
    return backward(grad.transpose(order), y.transpose(order)).transpose(back)


@expects(logits="M C", target="int64 M", indices=_check_targets)
@exact_kernel
def cross_entropy(logits: Array, target: Array) -> tuple[Array, Array]:
    """Each row's loss and log-sum-exp, in float32 or wider. A target of -1 has loss 0."""
    if logits.dtype in LOW_PRECISION:
        return cross_entropy(cast(logits, FLOAT32), target)
    xp = namespace(logits)
    peak = logits.max(axis=1)
    log_sum = xp.log(xp.exp(logits - peak[:, None]).sum(axis=1))
    losses = log_sum - (logits[xp.arange(len(target)), target] - peak)
    return xp.where(target < 0, 0, losses), log_sum + peak


@expects(
    logits="M C",
    grad="M",
    target="int64 M",
    log_sum="M",
    indices=lambda logits, grad, target, log_sum: _check_targets(logits, target),
)
@kernel
def cross_entropy_backward(logits: Array, grad: Array, target: Array, log_sum: Array) -> Array:
    """The gradient of the logits, given that of each row's loss."""
    xp = namespace(logits)
    dx = xp.exp(logits - log_sum[:, None])
    dx[xp.arange(len(target)), target] -= 1
    dx *= grad[:, None]
    return xp.where(target[:, None] < 0, 0, dx)
