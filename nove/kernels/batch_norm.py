"""Normalisation of `(N, C, ...)` by batch and by group, in the terms of `norm.py`."""

from nove.backend.devices import namespace
from nove.backend.dtypes import Array, upcast_array
from nove.backend.table import WORTH_A_TASK, exact_kernel, expects, kernel
from nove.kernels.elementwise import assign, contiguous
from nove.kernels.formulas import Elementwise
from nove.kernels.norm import affine, channel_sum, layer_norm, layer_norm_backward
from nove.kernels.windows import channels_first, channels_last

inverse_std = Elementwise(lambda m, variance, eps: 1 / m.sqrt(variance + eps), 2)
moving_average = Elementwise(
    lambda m, old, new, scale, keep, share: old * keep + new * scale * share, 5
)
_standardised = Elementwise(lambda m, x, mean, rstd: (x - mean) * rstd, 3)


def _per_channel(values: Array | None, like: Array) -> Array:
    return None if values is None else values.reshape(-1, *[1] * (like.ndim - 2))


@expects(x="N C *S")
@kernel
def batch_moments(x: Array) -> tuple[Array, Array]:
    """Each channel's mean and biased variance, for `(N, C, ...)` in float32 or float64."""
    count = x.size // x.shape[1]
    mean = channel_sum(x) / count
    return mean, channel_sum((x - _per_channel(mean, x)) ** 2) / count


@expects(batches="int64 *B", writes=["batches"], tuned_from=WORTH_A_TASK)
@exact_kernel
def count_batch(batches: Array) -> None:
    """Add 1. As a kernel, it keeps `batch_statistics` out of Python in a compiled step."""
    batches += 1


@expects(x="N C *S", mean="C?", var="C?", batches="int64 *B?", writes=["mean", "var", "batches"])
@exact_kernel
def batch_statistics(
    x: Array, mean: Array | None, var: Array | None, batches: Array | None, share: float, eps: float
) -> tuple[Array, Array]:
    """Each channel's mean and rstd, in float32 or wider, for more than one value of each.

    The running `mean` and unbiased `var` move to the batch's by `share`, and `batches` gains 1.
    """
    own_mean, variance = batch_moments(upcast_array(x))
    rstd, count = inverse_std.run(variance, eps), x.size // x.shape[1]
    moved = (mean, own_mean, 1.0), (var, variance, count / (count - 1))
    # Everything that can fail comes before the first write.
    writes = [
        (old, moving_average.run(old, new, scale, 1 - share, share))
        for old, new, scale in moved
        if old is not None
    ]
    for target, value in writes:
        assign(target, value)
    if batches is not None:
        count_batch(batches)
    return own_mean, rstd


@expects(x="N C *S", mean="C", rstd="C", weight="C?", bias="C?")
@kernel
def batch_norm(
    x: Array, mean: Array, rstd: Array, weight: Array | None, bias: Array | None
) -> Array:
    """`(x - mean) * rstd * weight + bias`, with one value of each for a channel."""
    scale = _per_channel(affine(rstd, weight, None), x)
    return affine(x - _per_channel(mean, x), scale, _per_channel(bias, x))


@expects(grad="N C *S", x="N C *S", mean="C", rstd="C", weight="C?")
@kernel
def batch_norm_backward(
    grad: Array, x: Array, mean: Array, rstd: Array, weight: Array | None, batch_statistics: bool
) -> tuple[Array, Array, Array]:
    """Gradients of x, weight and bias. With `batch_statistics`, mean and rstd depend on x."""
    normal = (x - _per_channel(mean, x)) * _per_channel(rstd, x)
    weight_grad, bias_grad = channel_sum(grad * normal), channel_sum(grad)
    if batch_statistics:
        count = x.size // x.shape[1]
        grad = grad - affine(
            normal, _per_channel(weight_grad / count, x), _per_channel(bias_grad / count, x)
        )
    return grad * _per_channel(affine(rstd, weight, None), x), weight_grad, bias_grad


def _rows(x: Array, count: int) -> Array:
    return (x if x.flags.c_contiguous else contiguous(x)).reshape(count, -1)


def _laid_out_as(x: Array, rows: Array) -> Array:
    """Rows in the shape of `x`, and channels-last unless that is row-major."""
    result = rows.reshape(x.shape)
    return result if x.flags.c_contiguous else channels_first(contiguous(channels_last(result)))


def _unit_statistics(x: Array) -> tuple[Array, Array]:
    return namespace(x).zeros(x.shape[1], x.dtype), namespace(x).ones(x.shape[1], x.dtype)


@expects(
    x="N C *S",
    weight="C?",
    bias="C?",
    where=lambda N, C, S, groups: min(N, C, *S, groups) > 0 and C % groups == 0,
)
@kernel
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> tuple[Array, Array, Array]:
    """Normalise each group of channels of each example. Also gives mean and rstd, `(N, groups)`.

    It is made of other kernels, so a device with stand-ins for those needs none for this.
    """
    normal, mean, rstd = layer_norm(_rows(x, len(x) * groups), None, None, eps)
    y = _laid_out_as(x, normal)
    if weight is not None or bias is not None:
        y = batch_norm(y, *_unit_statistics(x), weight, bias)
    return y, mean.reshape(-1, groups), rstd.reshape(-1, groups)


@expects(
    grad="N C *S",
    x="N C *S",
    mean="N G",
    rstd="N G",
    weight="C?",
    where=lambda N, C, S, G: min(N, C, *S, G) > 0 and C % G == 0,
)
@kernel
def group_norm_backward(
    grad: Array, x: Array, mean: Array, rstd: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    """Gradients of x, weight and bias."""
    rows, mean, rstd = _rows(x, mean.size), mean.reshape(-1), rstd.reshape(-1)
    normal = _standardised.run(rows, mean[:, None], rstd[:, None]).reshape(x.shape)
    scaled, *others = batch_norm_backward(grad, normal, *_unit_statistics(x), weight, False)
    x_grad = layer_norm_backward(_rows(scaled, mean.size), rows, mean, rstd, None)[0]
    return _laid_out_as(x, x_grad), others[0], others[1]
