def cumsum(draw):
    for shape, axis in ((2100,), 0), ((31, 77), 1), ((9, 1100), 0), ((5, 30, 21), 1), ((0, 3), 1):
        for backwards in False, True:
            yield draw(*shape), axis, backwards
