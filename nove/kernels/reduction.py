"""Sums, products and extremes over any axes."""

import math

from nove.backend.dtypes import FLOAT64, Array, compute_type, is_floating, upcast_array
from nove.backend.table import exact_kernel, expects
from nove.kernels.formulas import Formula, math_for

LONG_SUM = 2048
"""Sums of more terms are kept in float64, since across strided memory they are added in turn."""

_METHODS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "logical_and": "all",
    "logical_or": "any",
}  # fmt: skip


@expects(x="*S", where=lambda S, axes: all(0 <= axis < len(S) for axis in axes))
@exact_kernel
def fold(
    x: Array, axes: tuple[int, ...], keepdim: bool, combine: str, finish: Formula | None
) -> Array:
    """Fold with the function that NumPy calls `combine`, in float32 or wider.

    The result is the formula `finish(m, total, count)`, in the dtype of `x`.
    """
    count, method = math.prod([x.shape[axis] for axis in axes]), _METHODS[combine]
    if method in ("sum", "prod"):
        long = method == "sum" and count > LONG_SUM and is_floating(x.dtype)
        wide = FLOAT64 if long else compute_type(x.dtype)
        total = getattr(x, method)(axis=axes, keepdims=keepdim, dtype=wide)
    else:
        total = getattr(upcast_array(x), method)(axis=axes, keepdims=keepdim)
    total = total if finish is None else finish(math_for(x), total, count)
    return total.astype(x.dtype, copy=False)
