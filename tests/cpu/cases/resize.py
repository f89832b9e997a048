from nove.kernels.resize import Blend

# The input's shape, and the result's size.
SIZES = [
    ((1, 3, 5, 4), (7, 9)), ((2, 37, 3, 21), (2, 40)), ((2, 9, 75), (4,)), ((1, 2, 20000), (9,)),
    ((2, 2, 3, 4, 5), (4, 3, 2)), ((0, 2, 3), (4,)),
]  # fmt: skip


def _blend(random, length, size):
    targets, sources = (random.integers(limit, size=2 * size) for limit in (size, length))
    return Blend(targets, sources, random.random(2 * size), size, length)


def resample(draw):
    for shape, sizes in SIZES:
        pairs = zip(shape[2:], sizes, strict=True)
        yield draw(*shape), tuple(_blend(draw.random, *pair) for pair in pairs)
