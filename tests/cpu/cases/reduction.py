def mean(m, total, count):
    return total / count


def fold(draw):
    for shape, axes in [
        ((37,), (0,)),
        ((9001,), (0,)),
        ((5, 3), (1,)),
        ((41, 35), (0,)),
        ((600, 300), (0,)),
        ((3, 5000), (1,)),
        ((7, 33, 13, 19), (0, 2, 3)),
        ((7, 33, 13, 19), (1,)),
        ((2,) * 6, (0, 2, 5)),
    ]:
        yield draw(*shape), axes, False, "add", mean
        yield draw(*shape), axes, True, "maximum", None
    yield draw(4, 21), (1,), False, "multiply", None
    yield draw(4, 21), (0,), False, "minimum", None
