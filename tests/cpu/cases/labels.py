from itertools import product
from math import prod

import numpy as np

from nove.backend.devices import IndexRange


def label_loss(draw):
    shapes = (3, 5), (131, 77), (5, 21, 3, 19), (1, 4100)
    for shape, reduction, smoothing in product(shapes, ["mean", "sum", "none"], [0.0, 0.2]):
        labels = draw.random.integers(-1, shape[1], prod(shape) // shape[1])
        yield draw(*shape), labels, reduction, smoothing
    yield draw(70, 71), np.full(70, -1), "mean", 0.1


def label_loss_backward(draw):
    for logs, labels, reduction, smoothing in label_loss(draw):
        grad = draw(len(labels)) if reduction == "none" else draw()
        yield grad, labels, logs.shape, reduction, smoothing


def marked(draw):
    for shape in (), (5,), (70, 71), (3, 41, 43):
        target = draw.random.integers(-1, 9, shape)
        yield np.where(target < 0, -100, target), -100, IndexRange("label", 0, 9)
    yield draw.random.integers(9, size=(70, 72))[:, 1:], 3, IndexRange("label", 0, 9)


def total_loss(draw):
    for size, mean in product([1, 5, 4100], [True, False]):
        yield draw(size), draw.random.integers(-1, 9, size).clip(min=-(size > 1)), mean


def total_loss_backward(draw):
    for _, labels, mean in total_loss(draw):
        yield labels, draw(), mean
    yield np.full(7, -1), draw(), True
