"""The primitives of optimizers and of clipping. Each takes lists of tensors of one kind."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from nove.autograd.primitive import Primitive, Spec, no_results, parameters_of
from nove.autograd.tensor import Tensor, dtype_of
from nove.autograd.views import check_writable
from nove.backend.dtypes import FLOAT32, FLOAT64, compute_type
from nove.backend.recorder import scalar_in
from nove.backend.table import Kernel
from nove.kernels import optim as kernels
from nove.kernels.elementwise import clear_all

count_step = Primitive(
    "count_step",
    kernels.count_step,
    lambda _: Spec((), FLOAT64),
    writes=("counters",),
    launch_only=True,
    assumes=lambda counters: len(set(map(float, counters))) == 1,
)
"""Add 1 to equal counters on the host, and give their new value."""


def _update(kernel: Kernel[..., None], *state: str) -> Primitive:
    """Declare an update of `params` and `state`. A step count or an option may be a 0-d tensor."""

    def run(*arguments: Any) -> None:
        kernel(*[scalar_in(x) if isinstance(x, np.ndarray) else x for x in arguments])

    names, writes = parameters_of(kernel), ("params", *state)
    return Primitive(
        kernel.name, run, no_results, writes=writes, parameters=names, launch_only=True
    )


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
_clear = Primitive("clear_all", clear_all, no_results, writes=("arrays",))


def zero_gradients(params: Iterable[Tensor]) -> None:
    """Fill their gradients with zeros. A GPU's float32 ones share a launch."""
    together = []
    for grad in (param.grad.detach_() for param in params if param.grad is not None):
        if grad.is_cuda and dtype_of(grad) == FLOAT32:
            check_writable("zero_", grad)
            together.append(grad)
        else:
            grad.zero_()
    if together:
        _clear(together)
