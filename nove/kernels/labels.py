"""Losses from `(N, C, ...)` log-probabilities and a vector of labels, where -1 is ignored."""

from math import prod

from nove.backend.contract import check_host_indices
from nove.backend.devices import IndexRange, backend_of, namespace
from nove.backend.dtypes import INT64, Array, upcast_array
from nove.backend.table import WORTH_A_TASK, exact_kernel, expects
from nove.kernels import indexing
from nove.kernels.elementwise import contiguous
from nove.kernels.reduction import fold


def _check(labels: Array, classes: int) -> None:
    check_host_indices("nll_loss: label", labels, -1, classes)


def _fits(G: tuple[int, ...], M: int, shape: tuple[int, ...], reduction: str) -> bool:
    has_labels = len(shape) > 1 and prod(indexing.resized(shape, 1, 1)) == M
    return has_labels and ((M,) if reduction == "none" else ()) == G


@expects(target="int64 *S", tuned_from=WORTH_A_TASK)
@exact_kernel
def marked(target: Array, ignore_index: int, allowed: IndexRange) -> Array:
    """Integer labels as a vector with -1 for the ignored. It refuses any that is not `allowed`."""
    labels = target.astype(INT64, copy=False).reshape(-1)
    xp, ignored = namespace(labels), labels == ignore_index
    if labels.size:
        backend_of(labels).check_indices(xp.where(ignored, 0, labels), allowed)
    return xp.where(ignored, -1, labels)


@expects(losses="M", labels="int64 M", tuned_from=WORTH_A_TASK)
@exact_kernel
def total_loss(losses: Array, labels: Array, mean: bool) -> Array:
    """The sum of the losses, or their `mean` over the labels that count."""
    total = losses.sum()
    # The count stays on the device, so that the host need not wait.
    total = total / namespace(labels).count_nonzero(labels >= 0) if mean else total
    return total.astype(losses.dtype)[...]


@expects(labels="int64 M", grad="", tuned_from=WORTH_A_TASK)
@exact_kernel
def total_loss_backward(labels: Array, grad: Array, mean: bool) -> Array:
    """The gradient of each loss, in float32 or wider."""
    xp, each = namespace(labels), upcast_array(grad)
    count = xp.count_nonzero(labels >= 0) if mean else 1
    return xp.full(len(labels), each / (count + (count == 0)), each.dtype)


def reduced_loss(losses: Array, labels: Array, reduction: str) -> Array:
    """The losses, or their sum or mean."""
    return losses if reduction == "none" else total_loss(losses, labels, reduction == "mean")


def reduced_loss_backward(grad: Array, labels: Array, reduction: str) -> Array:
    """The gradient of each loss."""
    if reduction == "none":
        return upcast_array(grad)
    return total_loss_backward(labels, grad, reduction == "mean")


@expects(
    logs="N C *S",
    labels="int64 M",
    where=lambda N, S, M: N * prod(S) == M,
    indices=lambda logs, labels, *_: _check(labels, logs.shape[1]),
    tuned_from=WORTH_A_TASK,
)
@exact_kernel
def label_loss(logs: Array, labels: Array, reduction: str, smoothing: float) -> Array:
    """Minus each label's entry, with a share of `smoothing` from the mean over the classes."""
    ids = labels.reshape(indexing.resized(logs.shape, 1, 1))
    picked = indexing.gather(logs, ids, 1, None)
    if smoothing:
        sums = fold(logs, (1,), True, "add", None)
        picked = (1 - smoothing) * picked + smoothing / logs.shape[1] * sums
    losses = namespace(labels).where(labels < 0, 0, -picked.reshape(-1))
    return reduced_loss(losses, labels, reduction).astype(logs.dtype, copy=False)


@expects(
    grad="*G",
    labels="int64 M",
    where=_fits,
    indices=lambda grad, labels, shape, *_: _check(labels, shape[1]),
)
@exact_kernel
def label_loss_backward(
    grad: Array, labels: Array, shape: tuple[int, ...], reduction: str, smoothing: float
) -> Array:
    """The gradient of `label_loss` for log-probabilities of this shape."""
    xp, ids = namespace(labels), labels.reshape(indexing.resized(shape, 1, 1))
    each = xp.where(labels < 0, 0, -reduced_loss_backward(grad, labels, reduction))
    each = each.astype(grad.dtype, copy=False).reshape(ids.shape)
    if not smoothing:
        return indexing.gather_backward(each, ids, 1, shape[1])
    total = contiguous(xp.broadcast_to(each * (smoothing / shape[1]), shape))
    indexing.scatter_add(total, ids, each * (1 - smoothing), 1, None)
    return total
