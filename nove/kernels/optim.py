"""Optimizer updates, in place, for lists of parameters of one device and dtype.

State arrays have their parameter's shape, and are float32 if it is a narrower float.
"""

from math import sqrt

from nove.backend.devices import namespace
from nove.backend.dtypes import Array, widen
from nove.backend.table import exact_kernel, expects


@expects(params="N of *s", grads="N of *s", velocities="N of *s?", writes=["params", "velocities"])
@exact_kernel
def sgd(
    params: list[Array],
    grads: list[Array],
    velocities: list[Array] | None,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> None:
    """One step of gradient descent. `velocities` is None without momentum."""
    for index, param in enumerate(params):
        step = widen(grads[index])
        if weight_decay:
            step = step + weight_decay * widen(param)
        if velocities is not None:
            velocity = velocities[index]
            velocity *= momentum
            velocity += (1 - dampening) * step
            step = step + momentum * velocity if nesterov else velocity
        param[...] = widen(param) - lr * step


@expects(
    params="N of *s",
    grads="N of *s",
    means="N of *s",
    squares="N of *s",
    peaks="N of *s?",
    writes=["params", "means", "squares", "peaks"],
)
@exact_kernel
def adam(
    params: list[Array],
    grads: list[Array],
    means: list[Array],
    squares: list[Array],
    peaks: list[Array] | None,
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> None:
    """Step number `step` of Adam, or of AdamW if `decoupled`. `peaks` is AMSGrad's state."""
    xp = namespace(params[0])
    for index, param in enumerate(params):
        value, grad, mean, square = widen(param), widen(grads[index]), means[index], squares[index]
        if weight_decay and decoupled:
            value = value * (1 - lr * weight_decay)
        elif weight_decay:
            grad = grad + weight_decay * value
        mean += (1 - beta1) * (grad - mean)
        square *= beta2
        square += (1 - beta2) * grad * grad
        if peaks is not None:
            square = xp.maximum(peaks[index], square, out=peaks[index])
        spread = xp.sqrt(square) / sqrt(1 - beta2**step) + eps
        param[...] = value - lr / (1 - beta1**step) * (mean / spread)


@expects(arrays="N of *s")
@exact_kernel
def sum_of_squares(arrays: list[Array]) -> Array:
    """The sum of every element's square, 0-d, in float32 or wider."""
    xp = namespace(arrays[0])
    flat = (widen(array).ravel("K") for array in arrays)
    return xp.stack([xp.vdot(x, x) for x in flat]).sum()[...]


@expects(arrays="N of *s", factor="", writes=["arrays"])
@exact_kernel
def scale(arrays: list[Array], factor: Array) -> None:
    """Multiply each array by a 0-d `factor` of the dtype in which they are computed."""
    for array in arrays:
        if array.dtype == factor.dtype:
            array *= factor
        else:
            array[...] = widen(array) * factor
