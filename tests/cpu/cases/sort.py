import numpy as np


def _with_ties(draw, *shape):
    values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1], np.float32)
    x = np.round(draw.plain(*shape, scale=3))
    special = draw.random.random(shape) < draw.random.choice([0.02, 0.98], (*shape[:-1], 1))
    return draw.arrange(np.where(special, draw.random.choice(values, shape), x))


def argsort(draw):
    for shape, axis in ((1100,), 0), ((33, 41), 1), ((3, 90, 5), 1):
        for count in 1, 7, 20, shape[axis] - 1, shape[axis]:
            for descending in False, True:
                yield draw(*shape), axis, descending, count
                yield _with_ties(draw, *shape), axis, descending, count


def argmax(draw):
    for shape, axis in ((8200,), 0), ((9, 1100), 0), ((9, 1100), 1), ((13, 31, 21), 1):
        for smallest in False, True:
            yield draw(*shape), axis, smallest
            yield _with_ties(draw, *shape), axis, smallest
