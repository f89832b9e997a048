"""Row normalisation. `rstd` is 1 / sqrt(variance + eps). A weight or a bias may be None."""

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel


def affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    """`x * weight + bias`, without whichever is None."""
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def channel_sum(x: Array) -> Array:
    """The sum over every axis but the second."""
    # NumPy sums pairwise only along contiguous memory, and a channel's values may not be.
    return x.sum(axis=(0, *range(2, x.ndim)), dtype="float64").astype(x.dtype)


@expects(x="M N", weight="N?", bias="N?")
@kernel
def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    """Normalise the rows of `(M, N)`. Also gives each row's mean and rstd."""
    mean = x.mean(axis=1)
    centred = x - mean[:, None]
    rstd = 1 / namespace(x).sqrt((centred * centred).mean(axis=1) + eps)
    return affine(centred * rstd[:, None], weight, bias), mean, rstd


@expects(grad="M N", x="M N", mean="M", rstd="M", weight="N?")
@kernel
def layer_norm_backward(
    grad: Array, x: Array, mean: Array, rstd: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    """Gradients of x, weight and bias."""
    normal = (x - mean[:, None]) * rstd[:, None]
    scaled = affine(grad, weight, None)
    along = (scaled * normal).mean(axis=1, keepdims=True)
    x_grad = (scaled - scaled.mean(axis=1, keepdims=True) - normal * along) * rstd[:, None]
    return x_grad, channel_sum(grad * normal), channel_sum(grad)


@expects(x="M N", weight="N?")
@kernel
def rms_norm(x: Array, weight: Array | None, eps: float) -> tuple[Array, Array]:
    """Divide the rows of `(M, N)` by their root mean square. Also gives each row's rstd."""
    rstd = 1 / namespace(x).sqrt((x * x).mean(axis=1) + eps)
    return affine(x * rstd[:, None], weight, None), rstd


@expects(grad="M N", x="M N", rstd="M", weight="N?")
@kernel
def rms_norm_backward(
    grad: Array, x: Array, rstd: Array, weight: Array | None
) -> tuple[Array, Array]:
    """Gradients of x and weight."""
    normal = x * rstd[:, None]
    scaled = affine(grad, weight, None)
    along = (scaled * normal).mean(axis=1, keepdims=True)
    return (scaled - normal * along) * rstd[:, None], channel_sum(grad * normal)
