"""A linear layer together with the activation that follows it."""

from collections.abc import Callable

from nove.backend.dtypes import Array
from nove.backend.table import exact_kernel, expects
from nove.kernels.activation import gelu, relu, silu
from nove.kernels.linalg import linear

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "silu": silu,
    "gelu": lambda x: gelu(x, False),
    "gelu_tanh": lambda x: gelu(x, True),
}


@expects(x="M K", weight="N K", bias="N")
@exact_kernel
def activated_linear(x: Array, weight: Array, bias: Array, kind: str) -> tuple[Array, Array]:
    """One of `ACTIVATIONS` of `linear`'s result, and that result.

    The gradient is the activation's backward kernel and then `linear_backward`.
    """
    before = linear(x, weight, bias)
    return ACTIVATIONS[kind](before), before
