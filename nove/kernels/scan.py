"""Running sums."""

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT64, Array, is_floating
from nove.backend.table import expects, kernel


@expects(x="*S", where=lambda S, axis: 0 <= axis < len(S))
@kernel
def cumsum(x: Array, axis: int, backwards: bool) -> Array:
    """Along `axis`, from its start or `backwards` from its end. Floats are added in float64."""
    xp, wide = namespace(x), FLOAT64 if is_floating(x.dtype) else x.dtype
    if backwards:
        return xp.flip(xp.flip(x, axis).cumsum(axis=axis, dtype=wide), axis).astype(x.dtype)
    return x.cumsum(axis=axis, dtype=wide).astype(x.dtype, copy=False)
