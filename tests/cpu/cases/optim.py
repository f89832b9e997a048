import numpy as np

GROUPS = [[(3,), (), (17, 5), (201, 173)], [(4, 4), (0, 2), (9,)], [(2, 3, 3, 3)]]


def _state(draw, shapes):
    return [np.abs(x, out=x) for x in (draw.plain(*shape) for shape in shapes)]


def _start(draw, shapes):
    return [draw(*shape).copy(order="K") for shape in shapes], [draw(*shape) for shape in shapes]


def sgd(draw):
    for shapes in GROUPS:
        yield *_start(draw, shapes), None, 1, 0, 0, 0, False
        yield *_start(draw, shapes), _state(draw, shapes), 0.1, 0.9, 0.2, 0.0, False
        yield *_start(draw, shapes), _state(draw, shapes), 0.1, 0.9, 0.0, 0.3, True


def adam(draw):
    for shapes in GROUPS:
        for amsgrad, decay, decoupled in [
            (False, 0, False),
            (False, 0.2, True),
            (True, 0.2, False),
        ]:
            moments = _state(draw, shapes), _state(draw, shapes)
            peaks = _state(draw, shapes) if amsgrad else None
            yield (
                *_start(draw, shapes),
                *moments,
                peaks,
                3.0,
                0.1,
                0.9,
                0.99,
                1e-3,
                decay,
                decoupled,
            )


def sum_of_squares(draw):
    for shapes in GROUPS:
        yield (_start(draw, shapes)[0],)


def scale(draw):
    for (arrays,) in sum_of_squares(draw):
        yield arrays, np.array(0.3, np.float32)


def count_step(draw):
    for count, step in (1, 0), (3, 41):
        yield ([np.array(step, np.float32) for _ in range(count)],)


def adagrad(draw):
    for shapes in GROUPS:
        yield *_start(draw, shapes), _state(draw, shapes), 3.0, 0.1, 0.2, 1e-3, 0.3


def rmsprop(draw):
    for shapes in GROUPS:
        squares, means = [np.add(x, 30, out=x) for x in _state(draw, shapes)], _state(draw, shapes)
        yield *_start(draw, shapes), _state(draw, shapes), None, None, 0.1, 0.9, 1e-3, 0, 0
        yield *_start(draw, shapes), squares, means, _state(draw, shapes), 0.1, 0.9, 1e-3, 0.8, 0.3


def adadelta(draw):
    for shapes in GROUPS:
        yield *_start(draw, shapes), _state(draw, shapes), _state(draw, shapes), 0.1, 0.9, 1e-3, 0.3


def adamax(draw):
    for shapes in GROUPS:
        states = _state(draw, shapes), _state(draw, shapes)
        yield *_start(draw, shapes), *states, 3.0, 0.1, 0.9, 0.99, 1e-3, 0.3
