"""Dropout whose mask is a hash of a key and each element's row-major position.

No mask is stored: the backward pass applies the same key to the gradient, and every device and
thread count drops the same elements.
"""

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel

MULTIPLIERS = 0x85EBCA6B, 0xC2B2AE35  # the constants of MurmurHash3's 32-bit finaliser


def _mix(bits: Array) -> Array:
    bits = (bits ^ (bits >> 16)) * MULTIPLIERS[0]
    bits = (bits ^ (bits >> 13)) * MULTIPLIERS[1]
    return bits ^ (bits >> 16)


@expects(x="*S")
@kernel
def dropout(x: Array, p: float, key: int) -> Array:
    """Multiply by 0 with probability `p`, in [0, 1), and otherwise by 1 / (1 - p)."""
    position = namespace(x).arange(x.size).astype("uint32")
    bits = _mix(_mix(position + (key & 0xFFFFFFFF)) ^ (key >> 32 & 0xFFFFFFFF))
    keep = (bits >= int(p * 2**32)).reshape(x.shape)
    return x * (keep.astype(x.dtype) * (1 / (1 - p)))
