from itertools import product
from math import prod

import numpy as np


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
