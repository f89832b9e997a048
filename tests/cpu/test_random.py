"""Tuned draws are the numbers that NumPy draws from the same seed."""

import numpy as np

import nove
from nove.backend.random import current_stream


def test_normal_draws_and_the_stream_after_them_are_numpys():
    nove.manual_seed(3)
    reference = np.random.Generator(np.random.PCG64(3))
    for count in 40_001, 3, 2_000_000, 50_000:  # some start or end in the middle of a word
        wanted = reference.standard_normal(count, np.float32)
        assert nove.randn(count).numpy().tobytes() == wanted.tobytes()
        assert current_stream().numpy.bit_generator.state == reference.bit_generator.state
