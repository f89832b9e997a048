import tracemalloc

import numpy as np
import pytest

from nove.kernels.quantized import BITS, pack, quantized_linear, quantized_linear_backward, unpack
from tests.cpu.cases import Draw
from tests.cpu.test_half_precision import assert_rounded, both_dtypes, wide

every_kind = pytest.mark.parametrize("kind", BITS)


@every_kind
@both_dtypes
@pytest.mark.parametrize("rows", [1, 7, 30])
def test_narrow_inputs_round_once(kind, dtype, rows):
    draw = Draw()
    packed = pack(draw(37, 83), kind)
    weight = wide(unpack(packed, kind, 83))
    x, bias, grad = (draw(*shape).astype(dtype) for shape in ((rows, 83), (37,), (rows, 37)))
    assert_rounded(quantized_linear(x, packed, kind, bias), wide(x) @ weight.T + wide(bias), dtype)
    assert_rounded(quantized_linear_backward(grad, packed, kind, 83), wide(grad) @ weight, dtype)


@every_kind
def test_a_row_gives_the_same_bits_in_a_small_batch(kind):
    draw = Draw()
    x, packed = draw(7, 200), pack(draw(37, 200), kind)
    alone = np.concatenate([quantized_linear(row[None], packed, kind, None) for row in x])
    assert quantized_linear(x, packed, kind, None).tobytes() == alone.tobytes()


@every_kind
@pytest.mark.parametrize("rows", [1, 20])
def test_a_weight_is_not_unpacked(kind, rows):
    x, packed = np.ones((rows, 2048), "f"), pack(np.ones((1, 2048), "f"), kind).repeat(2048, 0)

    def both_ways():
        quantized_linear_backward(quantized_linear(x, packed, kind, None), packed, kind, 2048)

    both_ways()
    tracemalloc.start()
    both_ways()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < packed.nbytes / 2
