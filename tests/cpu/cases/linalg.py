SIZES = [
    *[(1, 1, 1), (1, 70, 131), (3, 33, 64), (5, 40, 160), (7, 5, 3), (70, 45, 2), (13, 17, 65)],
    *[(50, 801, 83), (131, 67, 129), (9, 300, 900), (0, 3, 4), (3, 0, 4), (3, 4, 0)],
    *[(151, 21, 1), (67, 300, 3), (157, 270, 17)],
]


def matmul(draw):
    for m, k, n in SIZES:
        yield draw(m, k), draw(k, n)
    for left, right in [
        ((3,), (3,)),
        ((2, 1), (5,)),
        ((2, 3), ()),
        ((), (2,)),
        ((2, 1, 2, 2), (2,)),
    ]:
        yield draw(*left, 37, 50), draw(*right, 50, 71)
    for m, k, n in (3, 4, 2), (4, 4, 4), (19, 16, 1), (1, 9, 32), (1, 5, 1):
        yield draw(2, 150, m, k), draw(150, k, n)
    yield draw(0, 2, 3), draw(3, 4)


def linear(draw):
    for m, k, n in SIZES:
        yield draw(m, k), draw(n, k), draw(n)
        yield draw(m, k), draw(n, k), None


def linear_backward(draw):
    for m, k, n in [*SIZES, (2100, 5, 70), (530, 520, 500)]:
        yield draw(m, n), draw(m, k), draw(n, k), True
    yield draw(7, 3), None, draw(3, 5), False
    yield draw(700, 130), None, None, True
    yield draw(7, 3), draw(7, 5), None, False
