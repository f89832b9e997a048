from nove.kernels.random import position_of


def fill_normal(draw):
    for shape in (1,), (13, 7), (3, 20_001):
        yield draw.plain(*shape), position_of(draw.random)
        draw.random.random(dtype="float32")  # takes half of a word
