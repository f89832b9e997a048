"""RWKV's matrix memory: one launch for a whole sequence, and three for its gradients."""

from collections.abc import Callable
from typing import Any

from nove.backend.dtypes import FLOAT32, Array
from nove.kernels import wkv as portable
from nove_cuda.launch import Unsupported, launch, stand_in
from nove_cuda.layout import empty, row_major

_CHUNK = 16  # as in the source
_WIDEST = 128  # a thread keeps this many numbers in registers


def _launch(name: str, inputs: Array, each: int, read_after: bool, *args: Array | None) -> None:
    """Start `each` blocks for each head of each sequence."""
    _, batch, steps, heads, width = inputs.shape
    if width > _WIDEST:
        raise Unsupported
    sizes = batch, steps, heads, bool(read_after)
    launch(f"wkv.{name} WIDTH={width}", inputs, batch * heads * each, width, *sizes, inputs, *args)


@stand_in(portable.wkv, operands=2)
def _wkv(inputs: Array, state: Array, read_after: bool) -> tuple[Array, Array]:
    results = empty(inputs, inputs.shape[1:]), empty(state, dtype=FLOAT32)
    _launch("scan", row_major(inputs), 1, read_after, row_major(state), *results, None, None)
    return results


@stand_in(portable.wkv_backward, operands=4)
def _wkv_backward(
    inputs: Array, state: Array, grad: Array, state_grad: Array, read_after: bool
) -> tuple[Array, Array]:
    inputs, grad, chunks = row_major(inputs), row_major(grad), -(-grad.shape[1] // _CHUNK)
    results = empty(inputs), empty(state, dtype=FLOAT32)
    probed, probed_grad = (empty(grad, dtype=FLOAT32) for _ in range(2))
    states, state_grads = (empty(state, (chunks * state.size,), FLOAT32) for _ in range(2))
    _launch("scan", inputs, 1, read_after, row_major(state), None, None, probed, states)
    given = grad, row_major(state_grad)
    _launch("scan_back", inputs, 1, read_after, *given, *results, probed_grad, state_grads)
    kept = probed, probed_grad, states, state_grads
    _launch("sum_rows", inputs, chunks, read_after, grad, results[0], *kept)
    return results


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """A chunk and a bit."""
    inputs, state = draw(6, 2, 19, 2, 7) / 4, draw(2, 2, 7, 7)
    return {
        "wkv": (inputs, state, True),
        "wkv_backward": (inputs, state, draw(2, 19, 2, 7), draw(2, 2, 7, 7), False),
    }
