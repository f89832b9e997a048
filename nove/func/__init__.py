"""Transforms of functions: derivatives, mapping over a batch, and modules with other weights.

They nest, as in `vmap(grad(loss), in_dims=(None, 0, 0))`, which gives per-sample gradients.
"""

from nove.func.batching import vmap
from nove.func.derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from nove.func.stateless import functional_call, stack_module_state

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "linearize",
    "stack_module_state", "vjp", "vmap",
]  # fmt: skip
