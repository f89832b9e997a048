from tests.cpu.cases.windows import random_windows, window

# Images, input channels, output channels, groups and the window.
SHAPES = [
    (0, 3, 4, 1, window((5, 5), 3)),
    (2, 2, 3, 1, window((4, 3, 4), 2)),
    (3, 5, 7, 1, window((41,), 5, 2, 2)),
    (2, 6, 6, 6, window((19,), 4, 1, 1, extra=1)),
    (5, 1, 32, 1, window((17, 19), 3, 1, 1)),
    (1, 3, 20, 1, window((37, 30), 7, 2, 3)),
    (2, 19, 70, 1, window((9, 7), 1)),
    (3, 33, 17, 1, window((9, 8), 1, 2)),
    (1, 40, 150, 1, window((7, 7), 3, 2, 1)),
    (2, 12, 18, 3, window((11, 10), 3, 1, 1)),
    (2, 4, 8, 4, window((6, 7), 3, 1, 1)),
    (3, 37, 37, 37, window((13, 12), 3, 1, 1)),
    (2, 16, 16, 16, window((14, 15), 5, 2, 2)),
    (2, 17, 20, 1, window((5, 4, 6), 3, (1, 2, 1), 1)),
    (1, 5, 5, 5, window((4, 5, 3), (2, 3, 2), 1, 1)),
    (1, 70, 70, 70, window((6, 5), 7, 1, 3)),
    (2, 8, 144, 2, window((8, 6), 4, 2, 1)),
    # Few outputs, and few inputs for the transpose.
    (2, 32, 3, 1, window((7, 9), 3, 1, 1)),
    (2, 5, 16, 1, window((8, 10), 4, 2, 1)),
    (1, 32, 2, 2, window((30,), 5, 1, 4, 2)),
    # Winograd's method: many tiles, few tiles, uneven padding, and none.
    (5, 24, 33, 1, window((19, 22), 3, 1, 1)),
    (2, 83, 70, 1, window((7, 8), 3, 1, 1)),
    (2, 32, 32, 1, window((10, 11), 3, 1, (3, 0), extra=1)),
    (1, 32, 80, 1, window((14, 18), 3)),
    *((2, 3, 5, 1, each) for each in random_windows(10)),
    *((2, 3, 3, 3, each) for each in random_windows(6)),
]


def conv(draw):
    for number, (images, inputs, outputs, groups, each) in enumerate(SHAPES):
        x, weight = draw(images, inputs, *each.input), draw(outputs, inputs // groups, *each.size)
        yield x, weight, draw(outputs) if number % 3 else None, each, groups


def conv_input_grad(draw):
    for images, inputs, outputs, groups, each in SHAPES:
        weight = draw(outputs, inputs // groups, *each.size)
        yield draw(images, outputs, *each.output), weight, each, groups


def conv_transpose(draw):
    for grad, weight, each, groups in conv_input_grad(draw):
        yield grad, weight, draw(groups * weight.shape[1]), each, groups


def conv_weight_grad(draw):
    for images, inputs, outputs, groups, each in SHAPES:
        yield draw(images, outputs, *each.output), draw(images, inputs, *each.input), each, groups


def conv_bias_grad(draw):
    for shape in (3, 5, 7), (2, 37, 30, 31), (2, 3, 4, 3, 2), (0, 2, 3, 3):
        yield (draw(*shape),)
