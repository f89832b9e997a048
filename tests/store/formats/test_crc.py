import zlib

import numpy as np

from nove.store.formats.crc import _DEGREE, crc32


def test_it_is_zlibs_at_any_length_and_alignment():
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, 7 * _DEGREE, np.uint8)
    edges = [0, 1, *(count * _DEGREE + more for count in (3, 4) for more in range(-1, 6))]
    for length in [*edges, *rng.integers(3 * _DEGREE, len(data) - 8, 10)]:
        part = data[length % 8 :][:length]
        assert crc32(part) == zlib.crc32(part), length
