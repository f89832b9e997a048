"""Orders along an axis. NaN counts as the largest value, and ties keep their order."""

from nove.backend.devices import namespace
from nove.backend.dtypes import INT64, Array
from nove.backend.table import exact_kernel, expects


@expects(
    x="*S",
    where=lambda S, axis, count: 0 <= axis < len(S) and 0 <= count <= S[axis],
    tuned_from=1 << 10,
)
@exact_kernel
def argsort(x: Array, axis: int, descending: bool, count: int) -> Array:
    """The first `count` of the indices that sort along `axis`."""
    xp, front = namespace(x), [slice(None)] * axis
    if descending:
        flip = (*front, slice(None, None, -1))
        order = x.shape[axis] - 1 - xp.argsort(x[flip], axis, kind="stable")[flip]
    else:
        order = xp.argsort(x, axis, kind="stable")
    if count < x.shape[axis]:
        order = order[(*front, slice(count))].copy()
    return order.astype(INT64, copy=False)


@expects(x="*S", where=lambda S, axis: 0 <= axis < len(S), tuned_from=1 << 13)
@exact_kernel
def argmax(x: Array, axis: int, smallest: bool) -> Array:
    """Where the first NaN is, or else the first largest or `smallest` value. The axis is kept."""
    return (x.argmin if smallest else x.argmax)(axis=axis, keepdims=True).astype(INT64, copy=False)
