"""Rotary positions."""

from collections.abc import Callable
from typing import Any

from nove.backend.dtypes import Array
from nove.kernels import rotary as portable
from nove_cuda.launch import Unsupported, lanes, launch_each, stand_in
from nove_cuda.layout import empty, row_major
from nove_cuda.operands import by_head


@stand_in(portable.rotate, operands=3)
def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    if x.size >> 32:  # the kernel divides in 32 bits
        raise Unsupported
    (batch, heads, length, depth), width = x.shape, cos.shape[3]
    (x, a, b, c), cos, sin = by_head(x), row_major(cos), row_major(sin)
    vector = lanes(depth | width // 2 | a | b | c, x, cos, sin)
    out, count = empty(x, (batch, length, heads, depth)), x.size // vector
    tables = cos, sin, length * width * (len(cos) > 1), width
    name = f"rotary.rotate LANES={vector}"
    launch_each(name, x, count, out, count, length, heads, depth, x, a, b, c, *tables)
    return out.swapaxes(1, 2)


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Half of each head is turned."""
    return {"rotate": (draw(2, 3, 5, 32), draw(2, 1, 5, 16), draw(2, 1, 5, 16))}
