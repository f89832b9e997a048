"""Batch normalisation of `(N, C, ...)`, in the terms of `norm.py`."""

from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel
from nove.kernels.norm import affine, channel_sum


def _per_channel(values: Array | None, like: Array) -> Array:
    return None if values is None else values.reshape(-1, *[1] * (like.ndim - 2))


@expects(x="N C *S")
@kernel
def batch_moments(x: Array) -> tuple[Array, Array]:
    """Each channel's mean and biased variance, for `(N, C, ...)` in float32 or float64."""
    count = x.size // x.shape[1]
    mean = channel_sum(x) / count
    return mean, channel_sum((x - _per_channel(mean, x)) ** 2) / count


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
