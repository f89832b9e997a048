from nove.backend.dtypes import FLOAT32
from nove.kernels.formulas import Elementwise
from tests.cpu.cases.elementwise import SHAPES

BLEND = Elementwise(lambda m, a, b, c: m.where(a > b, a * c, m.tanh(b) - 0.5), 3)


def evaluate(draw):
    for shape in SHAPES:
        a = draw(*shape)
        yield a, BLEND, FLOAT32, a, draw(*shape), 1.5
    for shapes in [(9, 1, 35), (7, 1), (35,)], [(3, 5, 70), (), (3, 1, 1)], [(2, 9001), (2, 1), ()]:
        a, b, c = (draw(*shape) for shape in shapes)
        yield a, BLEND, FLOAT32, a, b, c


def update(draw):
    yield draw.plain(70, 71), BLEND, draw(70, 71), 1.5
    yield draw.plain(5, 40, 61).transpose(1, 2, 0)[:, ::2], BLEND, draw(31, 1), draw(40, 31, 5)
