import numpy as np

from nove.kernels import batch_norm as kernels

SHAPES = [(2, 1), (37, 70), (3, 5, 11), (4, 32, 9, 7), (3, 19, 41, 43), (2, 3, 4, 3, 2)]


def batch_moments(draw):
    for shape in SHAPES:
        yield (draw(*shape),)
    yield (draw.plain(5, 3, 40, 50) + 300,)


def count_batch(draw):
    yield (np.array([7]),)


def batch_norm(draw):
    for shape in SHAPES:
        x = draw(*shape)
        mean, variance = kernels.batch_moments.portable(x)
        statistics = mean, (variance + 0.1) ** -0.5
        yield x, *statistics, draw(shape[1]), draw(shape[1])
        yield x, *statistics, None, None


def batch_norm_backward(draw):
    for x, mean, rstd, weight, _ in batch_norm(draw):
        for batch_statistics in True, False:
            yield draw(*x.shape), x, mean, rstd, weight, batch_statistics


def group_norm(draw):
    for shape, groups in zip([*SHAPES[1:], (1, 6, 5000)], (7, 5, 8, 1, 3, 2), strict=True):
        yield draw(*shape), draw(shape[1]), draw(shape[1]), groups, 0.1
        yield draw(*shape), None, None, groups, 0.3


def group_norm_backward(draw):
    for x, weight, bias, groups, eps in group_norm(draw):
        _, mean, rstd = kernels.group_norm.portable(x, weight, bias, groups, eps)
        # An infinite weight gives NaN or infinity by the order in which a group is summed.
        finite = None if weight is None else draw.arrange(draw.plain(len(weight)))
        yield draw(*x.shape), x, mean, rstd, finite
