import numpy as np

from nove.kernels import softmax as kernels

MATRICES = [(1, 1), (5, 3), (7, 16), (131, 77), (3, 5003), (0, 4)]


def softmax(draw):
    for shape in [*MATRICES, (9,), (2, 3, 21)]:
        yield (draw(*shape, scale=4),)
    yield (draw(6, 19, scale=1000),)
    yield (np.full((2, 5), -np.inf, np.float32),)


log_softmax = softmax


def softmax_backward(draw):
    for (x,) in softmax(draw):
        yield draw(*x.shape), draw.arrange(kernels.softmax.portable(x))


def log_softmax_backward(draw):
    for shape in MATRICES:
        yield draw(*shape), draw.arrange(kernels.log_softmax.portable(draw(*shape)))


def cross_entropy(draw):
    for rows, width in MATRICES:
        yield draw(rows, width, scale=4), draw.random.integers(-1, width, size=2 * rows)[::2]


def cross_entropy_backward(draw):
    for logits, target in cross_entropy(draw):
        log_sum = kernels.cross_entropy.portable(logits, target)[1]
        yield logits, draw(len(target)), target, log_sum


def softmax_along(draw):
    for shape, axis in ((5, 300), 0), ((3, 19, 21), 1), ((2, 7, 9, 11), 1), ((70, 16), 1):
        for logarithm in False, True:
            yield draw(*shape, scale=4), axis, logarithm
    yield draw(60, 19, scale=1000), 0, False


def softmax_along_backward(draw):
    for x, *options in softmax_along(draw):
        y = np.ascontiguousarray(kernels.softmax_along.portable(x, *options))
        yield draw(*x.shape), draw.arrange(y), *options
