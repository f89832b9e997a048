"""Running sums."""

from nove.backend.devices import namespace
from nove.backend.dtypes import Array, widest_type
from nove.backend.table import expects, kernel


@expects(x="*S", where=lambda S, axis: 0 <= axis < len(S))
@kernel
def cumsum(x: Array, axis: int, backwards: bool) -> Array:
    """Along `axis`, from its start or `backwards` from its end. Floats are added in float64."""
    xp, wide = namespace(x), widest_type(x.dtype)
    if backwards:
        return xp.flip(xp.flip(x, axis).cumsum(axis=axis, dtype=wide), axis).astype(x.dtype)
    return x.cumsum(axis=axis, dtype=wide).astype(x.dtype, copy=False)
