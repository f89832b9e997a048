"""A zip's CRC-32, faster than zlib's, which takes about as long as the rest of a load.

A CRC is the remainder of the message, as a polynomial over GF(2), by a fixed one. That one divides
x^91639 + x^41678 + 1, and so it does with x^16 for x, since squaring is linear in GF(2). Reducing
the message by this trinomial takes only XORs of long runs of bytes, and leaves little to zlib.
"""

import zlib

import numpy as np

from nove.backend.dtypes import Array

_DEGREE, _MIDDLE = 2 * 91639, 2 * 41678  # in bytes
_GAP = _DEGREE - _MIDDLE
_ONES = 0xFFFFFFFF


def crc32(data: Array) -> int:
    """`zlib.crc32` of a flat array of bytes."""
    if len(data) < 3 * _DEGREE:
        return zlib.crc32(data)
    # Horner's rule, a chunk a step. The first byte has the highest power.
    first = len(data) % _DEGREE
    chunks, (rest, result) = data[first:].reshape(-1, _DEGREE), np.zeros((2, _DEGREE), np.uint8)
    # What comes before the chunks leaves four bytes, which are added to the four that follow.
    rest[:] = chunks[0]
    rest[:4] ^= np.array([zlib.crc32(data[:first]) ^ _ONES], "<u4").view(np.uint8)
    for chunk in chunks[1:]:  # result = rest * (x^_MIDDLE + 1) + chunk
        overflow = rest[:_MIDDLE]
        np.bitwise_xor(rest, chunk, out=result)
        result[:_GAP] ^= rest[_MIDDLE:]
        result[_GAP:] ^= overflow
        result[_GAP - _MIDDLE : _GAP] ^= overflow
        rest, result = result, rest
    return zlib.crc32(rest.data, _ONES)
