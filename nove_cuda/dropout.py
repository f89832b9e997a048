"""Counter-based dropout."""

from collections.abc import Callable
from typing import Any

from nove.backend.dtypes import Array
from nove.kernels import dropout as portable
from nove_cuda.launch import key_argument, lanes, launch_each, stand_in
from nove_cuda.layout import empty, row_major


@stand_in(portable.dropout)
def _dropout(x: Array, p: float, key: int) -> Array:
    x, out, count = row_major(x), empty(x), x.size
    width, settings = lanes(count, x), (key_argument(key), int(p * 2**32), 1 / (1 - float(p)))
    launch_each(f"dropout.dropout LANES={width}", x, count // width, out, x, count, *settings)
    return out


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Arguments for `nove doctor`."""
    return {"dropout": (draw(8, 601), 0.3, 0x1234567_89ABCDEF)}
