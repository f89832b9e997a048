import numpy as np

SHAPES = [(), (1,), (17,), (0, 3), (5, 1, 7), (3, 5, 9, 11), (7, 33, 13, 19), (257, 131), (2,) * 6]


def pairs(draw):
    for shape in SHAPES:
        yield draw(*shape), draw(*shape)


add = mul = copy_like = pairs


def add_into(draw):
    for target, source in pairs(draw):
        yield target.copy(order="K"), source
    yield draw.plain(9, 40)[:, ::2], draw(9, 20)


def contiguous(draw):
    for shape in [*SHAPES, (3, 4, 5, 6, 7, 8), (40_001,)]:
        yield (draw(*shape),)


def concatenate(draw):
    yield [draw(33, 31, 35), draw(33, 31, 41)], 2
    yield [draw(33, 31, 35), draw(33, 37, 35), draw(33, 31, 35)], 1
    yield [draw(40_001), draw(33_000)], 0
    yield [draw(90, 1, 23) for _ in range(9)], 1
    yield [draw(9000, 1), draw(9000, 0), draw(9000, 2)], 1


def assign(draw):
    yield draw.plain(130, 131), draw(130, 131)
    yield draw.plain(130, 263)[:, ::2], draw(132)
    yield draw.plain(7, 33, 13, 19).transpose(0, 2, 3, 1), draw(7, 1, 19, 33)


def duplicate(draw):
    yield (draw(7, 33, 13, 19),)
    yield (draw(40_001),)


def embed(draw):
    yield draw(130, 65), (131, 130), (slice(1, None), slice(None, None, 2))
    yield draw(7, 13, 19), (7, 33, 13, 19), (slice(None), 5, ...)
    yield draw(7, 30, 13, 19), (7, 33, 13, 19), (slice(None), slice(3, None))


def copy_in_order(draw):
    yield draw(), (3, 37), (1, 3)
    yield draw(70, 1), (70, 65), (65, 1)
    yield draw(70, 65), (70, 65), (1, 70)


def clear_all(draw):
    for shapes in SHAPES[:6], [(17, 5), (9,)]:
        yield ([draw(*shape).copy(order="K") for shape in shapes],)


def add_all_into(draw):
    for (targets,) in clear_all(draw):
        yield targets, [draw(*x.shape) for x in targets]


def cast_all(draw):
    for (arrays,) in clear_all(draw):
        yield arrays, np.dtype(np.float32)
