"""Where the extremes are. CuPy's own kernel would give the last NaN, and not the first."""

from typing import Any

from nove.backend.dtypes import Array
from nove.kernels import sort as portable
from nove_cuda.launch import generated
from nove_cuda.reduction import fold


@generated(portable.argmax)
def _argmax(x: Array, axis: int, smallest: bool) -> Any:
    return fold(x, (axis,), True, "argmin" if smallest else "argmax", None)
