"""The floor: how long a step's products would take at the machine's best matrix rate."""

import time
from collections.abc import Callable
from math import prod
from typing import Any
from unittest import mock


def _attention(query: Any, key: Any, value: Any, causal: bool) -> int:
    length, keys = query.shape[2], key.shape[2]
    pairs = sum(min(i + 1, keys) for i in range(length)) if causal else length * keys
    return prod(query.shape[:2]) * pairs * (key.shape[3] + value.shape[3])


def _linear_backward(_: Any, grad: Any, x: Any, weight: Any, with_bias: bool) -> int:
    return sum(grad.size * other.shape[1] for other in (x, weight) if other is not None)


_MULTIPLICATIONS: dict[str, Callable[..., int]] = {
    "matmul": lambda y, a, b: y.size * a.shape[-1],
    "linear": lambda y, x, *_: y.size * x.shape[1],
    "linear_backward": _linear_backward,
    "conv": lambda y, x, weight, *_: y.size * weight[0].size,
    "conv_input_grad": lambda _, grad, weight, *__: grad.size * weight[0].size,
    "conv_transpose": lambda _, x, weight, *__: x.size * weight[0].size,
    "conv_weight_grad": lambda found, grad, *_: grad.size * found[0].size,
    "attention": lambda _, q, k, v, mask, causal, *__: _attention(q, k, v, causal),
    "attention_backward": lambda _, grad, q, k, v, *rest: 2 * _attention(q, k, v, rest[3]),
    "lstm": lambda _, projected, hidden, *__: projected.size * hidden.shape[1],
    "lstm_backward": lambda found, grad, *_: 2 * found[0].size * grad.shape[2],
    "gru": lambda _, projected, hidden, *__: projected.size * hidden.shape[1],
    "gru_backward": lambda found, grad, *_: 2 * found[0].size * grad.shape[2],
}
"""By kernel, from its result and its arguments. A convolution counts as the direct sum."""


def count_operations(step: Callable[[], object]) -> int:
    """The floating-point operations in the products of one of nove's steps."""
    from nove.backend.table import Kernel  # a baseline's process imports this file too

    call, counts = Kernel.__call__, []

    def counting(kernel: Any, *args: Any) -> Any:
        result = call(kernel, *args)
        if kernel.name in _MULTIPLICATIONS:
            counts.append(_MULTIPLICATIONS[kernel.name](result, *args))
        return result

    with mock.patch.object(Kernel, "__call__", counting):
        step()
    return 2 * sum(counts)


def matrix_rate(lib: Any, side: int = 1024) -> float:
    """Operations a second in the quickest of a few products of square float32 matrices."""
    a, b, times = lib.randn(side, side), lib.randn(side, side), []
    for _ in range(4):
        start = time.perf_counter()
        a @ b
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)
