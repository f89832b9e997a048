"""Optimizer updates, in place, for lists of parameters of one device and dtype.

State arrays have their parameter's shape, and are float32 if it is a low-precision float.
"""

from math import sqrt

from nove.backend.devices import namespace
from nove.backend.dtypes import Array, upcast_array
from nove.backend.table import exact_kernel, expects


def _penalised(grad: Array, param: Array, weight_decay: float) -> Array:
    """The gradient with that of the L2 penalty, in float32 or wider."""
    return (
        upcast_array(grad) + weight_decay * upcast_array(param)
        if weight_decay
        else upcast_array(grad)
    )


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
        step = _penalised(grads[index], param, weight_decay)
        if velocities is not None:
            velocity = velocities[index]
            velocity *= momentum
            velocity += (1 - dampening) * step
            step = step + momentum * velocity if nesterov else velocity
        param[...] = upcast_array(param) - lr * step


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
        value, grad, mean, square = (
            upcast_array(param),
            upcast_array(grads[index]),
            means[index],
            squares[index],
        )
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
    flat = (upcast_array(array).ravel("K") for array in arrays)
    return xp.stack([xp.vdot(x, x) for x in flat]).sum()[...]


@expects(arrays="N of *s", factor="", writes=["arrays"])
@exact_kernel
def scale(arrays: list[Array], factor: Array) -> None:
    """Multiply each array by a 0-d `factor` of the dtype in which they are computed."""
    for array in arrays:
        if array.dtype == factor.dtype:
            array *= factor
        else:
            array[...] = upcast_array(array) * factor


@exact_kernel
def adagrad(
    params: list[Array],
    grads: list[Array],
    sums: list[Array],
    step: float,
    lr: float,
    lr_decay: float,
    eps: float,
    weight_decay: float,
) -> None:
    """Step number `step` of Adagrad."""
    rate = lr / (1 + (step - 1) * lr_decay)
    for param, given, total in zip(params, grads, sums, strict=True):
        grad = _penalised(given, param, weight_decay)
        total += grad * grad
        param[...] = upcast_array(param) - rate * grad / (total**0.5 + eps)


@exact_kernel
def rmsprop(
    params: list[Array],
    grads: list[Array],
    squares: list[Array],
    means: list[Array] | None,
    velocities: list[Array] | None,
    lr: float,
    alpha: float,
    eps: float,
    momentum: float,
    weight_decay: float,
) -> None:
    """One step of RMSprop, which is centred if there are `means`."""
    for index, param in enumerate(params):
        grad, square = _penalised(grads[index], param, weight_decay), squares[index]
        square *= alpha
        square += (1 - alpha) * grad * grad
        if means is not None:
            means[index] += (1 - alpha) * (grad - means[index])
            square = square - means[index] * means[index]
        change = grad / (square**0.5 + eps)
        if velocities is not None:
            velocities[index] *= momentum
            velocities[index] += change
            change = velocities[index]
        param[...] = upcast_array(param) - lr * change


@exact_kernel
def adadelta(
    params: list[Array],
    grads: list[Array],
    squares: list[Array],
    changes: list[Array],
    lr: float,
    rho: float,
    eps: float,
    weight_decay: float,
) -> None:
    """One step of Adadelta. `changes` are the moving averages of the squared changes."""
    for param, given, square, moved in zip(params, grads, squares, changes, strict=True):
        grad = _penalised(given, param, weight_decay)
        square *= rho
        square += (1 - rho) * grad * grad
        change = (moved + eps) ** 0.5 / (square + eps) ** 0.5 * grad
        moved *= rho
        moved += (1 - rho) * change * change
        param[...] = upcast_array(param) - lr * change
