from nove.kernels.resize import Blend


def resample(draw):
    shapes = ((3, 5, 4), 1, 7), ((2, 37, 21), 2, 40), ((2, 9, 75), 1, 4), ((2, 20000), 1, 9)
    for shape, axis, size in shapes:
        length = shape[axis]
        targets, sources = (draw.random.integers(limit, size=2 * size) for limit in (size, length))
        weights = draw.random.random(2 * size)
        yield draw(*shape), axis, Blend(targets, sources, weights, size, length)
