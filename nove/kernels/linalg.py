"""Matrix products."""

from nove.backend.devices import matrix_product
from nove.backend.dtypes import Array, upcast_array
from nove.backend.table import expects, kernel


def _broadcast(A: tuple[int, ...], B: tuple[int, ...]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(A[::-1], B[::-1], strict=False))


@expects(a="*A M K", b="*B K N", where=_broadcast)
@kernel
def matmul(a: Array, b: Array) -> Array:
    """`(..., M, K) @ (..., K, N)`, with the leading dimensions broadcast."""
    return a @ b


@expects(x="M K", weight="N K", bias="N?")
@kernel
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    """`(M, K) @ (N, K).T + (N,)`. With a float32 `x`, the others may be in half precision."""
    y = matrix_product(x, upcast_array(weight).T)
    if bias is not None:
        y += upcast_array(bias)
    return y


@expects(grad="M N", x="M K?", weight="N K?")
@kernel
def linear_backward(
    grad: Array, x: Array | None, weight: Array | None, with_bias: bool
) -> tuple[Array | None, Array | None, Array | None]:
    """Gradients of x (if `weight` is given), of the weight (if `x` is given) and of the bias."""
    return (
        None if weight is None else grad @ weight,
        None if x is None else grad.T @ x,
        grad.sum(axis=0) if with_bias else None,
    )
