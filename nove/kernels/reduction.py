"""Sums, products and extremes over any axes."""

from nove.backend.dtypes import Array, compute_type, upcast_array, widest_type
from nove.backend.table import WORTH_A_TASK, exact_kernel, expects
from nove.kernels.formulas import Formula, math_for

LONG_SUM = 2048
"""Sums of more terms are kept in float64, since across strided memory they are added in turn."""

_METHODS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "logical_and": "all",
    "logical_or": "any",
}  # fmt: skip


@expects(
    x="*S", where=lambda S, axes: all(0 <= axis < len(S) for axis in axes), tuned_from=WORTH_A_TASK
)
@exact_kernel
def fold(
    x: Array, axes: tuple[int, ...], keepdim: bool, combine: str, finish: Formula | None
) -> Array:
    """Fold with the function that NumPy calls `combine`, in float32 or wider.

    The result is the formula `finish(m, total, count)`, in the dtype of `x`.
    """
    count, dtype = 1, compute_type(x.dtype)
    for axis in axes:
        count *= x.shape[axis]
    if combine == "add" or combine == "multiply":
        long = count > LONG_SUM and combine == "add"
        total = getattr(x, _METHODS[combine])(
            axes, widest_type(dtype) if long else dtype, None, keepdim
        )
    else:
        total = getattr(upcast_array(x), _METHODS[combine])(axis=axes, keepdims=keepdim)
    total = total if finish is None else finish(math_for(x), total, count)
    return total.astype(x.dtype, copy=False)
