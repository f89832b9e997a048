"""The primitives of optimizers and of clipping. Each takes lists of tensors of one kind."""

from __future__ import annotations

from typing import Any

import numpy as np

from nove.autograd.primitive import Primitive, Spec, no_results, parameters_of
from nove.backend.dtypes import FLOAT64, Array, compute_type
from nove.backend.table import Kernel
from nove.kernels import optim as kernels


def _counted(counters: list[Array]) -> Array:
    step = counters[0].item() + 1.0
    for counter in counters:
        counter[()] = step
    return np.array(step)


count_step = Primitive("count_step", _counted, lambda _: Spec((), FLOAT64), writes=("counters",))
"""Add 1 to equal counters on the host, and give their new value."""


def _update(kernel: Kernel[..., None], *state: str) -> Primitive:
    """Declare an update of `params` and `state`. Its `step`, if any, is `count_step`'s result."""
    names = parameters_of(kernel)
    place = names.index("step") if "step" in names else None

    def run(*arguments: Any) -> None:
        if place is not None:
            arguments = (*arguments[:place], float(arguments[place]), *arguments[place + 1 :])
        kernel(*arguments)

    return Primitive(kernel.name, run, no_results, writes=("params", *state), parameters=names)


sgd = _update(kernels.sgd, "velocities")
adam = _update(kernels.adam, "means", "squares", "peaks")
adagrad = _update(kernels.adagrad, "sums")
rmsprop = _update(kernels.rmsprop, "squares", "means", "velocities")
adadelta = _update(kernels.adadelta, "squares", "changes")
adamax = _update(kernels.adamax, "means", "peaks")
nadam = _update(kernels.nadam, "means", "squares", "products")
radam = _update(kernels.radam, "means", "squares")
asgd = _update(kernels.asgd, "averages", "rates", "shares")
rprop = _update(kernels.rprop, "previous", "sizes")
adafactor = _update(kernels.adafactor, "rows", "columns")
scale = Primitive("scale", kernels.scale, no_results, writes=("arrays",))
sum_of_squares = Primitive(
    "sum_of_squares", kernels.sum_of_squares, lambda xs: Spec((), compute_type(xs[0].dtype))
)
