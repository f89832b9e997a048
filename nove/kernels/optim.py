"""Optimizer updates, in place, for lists of parameters of one device and dtype.

State arrays have their parameter's shape, and are float32 if it is a low-precision float.
"""

from math import sqrt

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import Array, upcast_array
from nove.backend.table import WORTH_A_TASK, exact_kernel, expects


def _penalised(grad: Array, param: Array, weight_decay: float) -> Array:
    """The gradient with that of the L2 penalty, in float32 or wider."""
    return (
        upcast_array(grad) + weight_decay * upcast_array(param)
        if weight_decay
        else upcast_array(grad)
    )


@expects(counters="N of *s", writes=["counters"], tuned_from=WORTH_A_TASK)
@exact_kernel
def count_step(counters: list[Array]) -> Array:
    """Add 1 to equal 0-d counters on the host, and give their new value in float64."""
    step = counters[0].item() + 1.0
    for counter in counters:
        counter[()] = step
    return np.array(step)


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


@expects(params="N of *s", grads="N of *s", sums="N of *s", writes=["params", "sums"])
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


@expects(
    params="N of *s",
    grads="N of *s",
    squares="N of *s",
    means="N of *s?",
    velocities="N of *s?",
    writes=["params", "squares", "means", "velocities"],
)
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


@expects(
    params="N of *s",
    grads="N of *s",
    squares="N of *s",
    changes="N of *s",
    writes=["params", "squares", "changes"],
)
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


def _decayed(
    grad: Array, param: Array, lr: float, weight_decay: float, decoupled: bool
) -> tuple[Array, Array]:
    """The gradient and the parameter, with weight decay applied to one of them."""
    if decoupled:
        return upcast_array(grad), upcast_array(param) * (1 - lr * weight_decay)
    return _penalised(grad, param, weight_decay), upcast_array(param)


def _move_towards(average: Array, value: Array, share: float) -> None:
    average += share * (value - average)


@expects(
    params="N of *s",
    grads="N of *s",
    means="N of *s",
    peaks="N of *s",
    writes=["params", "means", "peaks"],
)
@exact_kernel
def adamax(
    params: list[Array],
    grads: list[Array],
    means: list[Array],
    peaks: list[Array],
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    """Step number `step` of Adamax. `peaks` are the decaying maxima of the gradients' sizes."""
    xp = namespace(params[0])
    for param, given, mean, peak in zip(params, grads, means, peaks, strict=True):
        grad = _penalised(given, param, weight_decay)
        _move_towards(mean, grad, 1 - beta1)
        xp.maximum(peak * beta2, abs(grad) + eps, out=peak)
        param[...] = upcast_array(param) - lr / (1 - beta1**step) * (mean / peak)


@exact_kernel
def nadam(
    params: list[Array],
    grads: list[Array],
    means: list[Array],
    squares: list[Array],
    products: list[Array],
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    momentum_decay: float,
    decoupled: bool,
) -> None:
    """Step number `step` of NAdam. `products` of the momenta so far are 0-d, and on the host."""
    now, ahead = (beta1 * (1 - 0.5 * 0.96 ** (n * momentum_decay)) for n in (step, step + 1))
    for index, param in enumerate(params):
        grad, value = _decayed(grads[index], param, lr, weight_decay, decoupled)
        mean, square = means[index], squares[index]
        _move_towards(mean, grad, 1 - beta1)
        _move_towards(square, grad * grad, 1 - beta2)
        products[index] *= now
        product = products[index].item()
        change = (1 - now) / (1 - product) * grad + ahead / (1 - product * ahead) * mean
        param[...] = value - lr * change / ((square / (1 - beta2**step)) ** 0.5 + eps)


@exact_kernel
def radam(
    params: list[Array],
    grads: list[Array],
    means: list[Array],
    squares: list[Array],
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> None:
    """Step number `step` of RAdam."""
    # The number of gradients that the average of squares amounts to, in the limit and by now.
    limit, unbiased = 2 / (1 - beta2) - 1, 1 - beta2**step
    count = limit - 2 * step * beta2**step / unbiased
    for param, given, mean, square in zip(params, grads, means, squares, strict=True):
        grad, value = _decayed(given, param, lr, weight_decay, decoupled)
        _move_towards(mean, grad, 1 - beta1)
        _move_towards(square, grad * grad, 1 - beta2)
        change = lr / (1 - beta1**step) * mean
        if count > 5:
            rectifier = (count - 4) * (count - 2) * limit / ((limit - 4) * (limit - 2) * count)
            change = change * sqrt(rectifier * unbiased) / (square**0.5 + eps)
        param[...] = value - change


@exact_kernel
def asgd(
    params: list[Array],
    grads: list[Array],
    averages: list[Array],
    rates: list[Array],
    shares: list[Array],
    step: float,
    lr: float,
    lambd: float,
    alpha: float,
    t0: float,
    weight_decay: float,
) -> None:
    """Step number `step` of averaged SGD. `rates` and `shares` are 0-d, and on the host."""
    for index, param in enumerate(params):
        rate, share = rates[index].item(), shares[index].item()
        grad = _penalised(grads[index], param, weight_decay)
        param[...] = upcast_array(param) * (1 - lambd * rate) - rate * grad
        if share == 1:
            averages[index][...] = upcast_array(param)
        else:
            _move_towards(averages[index], upcast_array(param), share)
        rates[index][...] = lr / (1 + lambd * lr * step) ** alpha
        shares[index][...] = 1 / max(1, step - t0)


@exact_kernel
def rprop(
    params: list[Array],
    grads: list[Array],
    previous: list[Array],
    sizes: list[Array],
    shrink: float,
    grow: float,
    least: float,
    most: float,
) -> None:
    """One step of Rprop. An element whose gradient has changed sign waits for a step."""
    xp = namespace(params[0])
    for param, given, before, size in zip(params, grads, previous, sizes, strict=True):
        grad = upcast_array(given)
        agreement = grad * before
        resized = xp.where(agreement > 0, size * grow, xp.where(agreement < 0, size * shrink, size))
        size[...] = resized.clip(least, most)
        before[...] = xp.where(agreement < 0, 0, grad)
        signed = xp.where(before > 0, size, xp.where(before < 0, -size, 0))
        param[...] = upcast_array(param) - signed


@exact_kernel
def adafactor(
    params: list[Array],
    grads: list[Array],
    rows: list[Array],
    columns: list[Array] | None,
    step: float,
    lr: float,
    beta2_decay: float,
    d: float,
    weight_decay: float,
    eps1: float,
    eps2: float,
) -> None:
    """Step number `step` of Adafactor. Without `columns`, `rows` has each element's variance."""
    xp, share = namespace(params[0]), step**beta2_decay

    def root_mean_square(x: Array) -> Array:
        return ((x * x).sum() / max(x.size, 1)) ** 0.5

    for index, param in enumerate(params):
        value, grad, variance = upcast_array(param), upcast_array(grads[index]), rows[index]
        square = grad * grad
        if columns is None:
            _move_towards(variance, square, share)
        elif param.size:
            _move_towards(variance, square.mean(-1, keepdims=True), share)
            _move_towards(columns[index], square.mean(-2, keepdims=True), share)
            overall = xp.maximum(variance.mean(-2, keepdims=True), eps1)
            variance = variance * columns[index] / overall
        change = grad / xp.maximum(variance, eps1 * eps1) ** 0.5
        rate = min(lr, step**-0.5) * xp.maximum(root_mean_square(value), eps2)
        rate = rate / xp.maximum(root_mean_square(change) / d, 1)
        param[...] = value * (1 - lr * weight_decay) - rate * change
