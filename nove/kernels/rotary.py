"""Rotary positions."""

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel


@expects(
    x="B H L D",
    cos="R 1 L W",
    sin="R 1 L W",
    where=lambda B, R, D, W: R in (1, B) and W <= D and W % 2 == 0,
)
@kernel
def rotate(x: Array, cos: Array, sin: Array) -> Array:
    """Turn feature i with feature i + W / 2 of `(B, H, L, D)`, and keep those from W on.

    `cos` and `sin` are `(B or 1, 1, L, W)`, and the first half of `sin` is negated.
    """
    xp, width = namespace(x), cos.shape[3]
    turning = x[..., :width]
    turned = turning * cos + xp.roll(turning, width // 2, 3) * sin
    return turned if width == x.shape[3] else xp.concatenate([turned, x[..., width:]], axis=3)
