import numpy as np

from nove.kernels import pool as kernels
from tests.cpu.cases.windows import random_windows, window

SHAPES = [
    (0, 3, window((4, 4), 2, 2)),
    (2, 3, window((4, 4, 4), 2, 2)),
    (2, 18, window((5, 4, 7), 3, 2, 1)),
    (3, 5, window((23,), 3, 2, 1)),
    (4, 32, window((20, 21), 2, 2)),
    (3, 37, window((22, 19), 3, 2, 1, extra=1)),
    (2, 20, window((16, 16), 16)),
    (1, 2, window((17, 18), 17)),
    *((2, 3, each) for each in random_windows(12)),
]


def max_pool(draw):
    for images, channels, each in SHAPES:
        yield draw(images, channels, *each.input), each
    ties = draw.random.choice(np.float32([-np.inf, -np.inf, -np.inf, 0, np.nan]), (2, 19, 6, 7))
    yield draw.arrange(ties), window((6, 7), 3, 2, 1)


def max_pool_backward(draw):
    for x, each in max_pool(draw):
        _, winner = kernels.max_pool.portable(x, each)
        yield draw(*winner.shape), winner, each
        yield draw(*winner.shape), winner.copy(), each


def sum_pool(draw):
    for images, channels, each in SHAPES:
        yield draw(images, channels, *each.input), each, 0.3


def sum_pool_backward(draw):
    for images, channels, each in SHAPES:
        yield draw(images, channels, *each.output), each, 0.3
