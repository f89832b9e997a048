import pytest

import nove
from nove.errors import DTypeError, ShapeError
from nove.nn import functional as F
from tests.op_table import case, normal, suite

TestNorm = suite(
    case("F.layer_norm(a, (4,), b, c)", (2, 3, 4), (4,), (4,)),
    case("F.layer_norm(a, [2, 3], b, c, 0.1)", (2, 2, 3), (2, 3), (2, 3)),
    case("F.layer_norm(a, (5,)), F.layer_norm(a, (5,), b)", (5,), (5,)),
    case("F.layer_norm(a, (4,), b, c)", (0, 4), (4,), (4,)),
    case("F.layer_norm(a.expand(3, 4), (4,), b)", (4,), normal((4,), grad=False)),
    case(
        "F.layer_norm(a.half(), (4,), b.float(), c.float())",
        (3, 4),
        (4,),
        (4,),
        order=0,
        dtypes=("float16",),
    ),
    case("F.rms_norm(a, (4,), b), F.rms_norm(a, (3, 4), eps=0.1)", (2, 3, 4), (4,)),
    case("F.rms_norm(a, (2, 3), b)", (2, 3), (2, 3)),
    case("F.rms_norm(a * 0.01, (8,))", (2, 8)),
    case("F.rms_norm(a, (4,), b)", (0, 4), (4,)),
)


@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
@pytest.mark.parametrize("dtype", [nove.float16, nove.bfloat16])
def test_a_half_input_takes_float32_weights(norm, dtype, device):
    x = (300 * nove.randn(3, 8, device=device)).to(dtype).requires_grad_()
    weight = nove.randn(8, device=device, requires_grad=True)
    y = norm(x, (8,), weight)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype, weight.grad.dtype) == (dtype, dtype, nove.float32)
    assert nove.allclose(y.float(), norm(x.float(), (8,), weight), 1e-2, 1e-3)


def test_bad_input():
    x = nove.ones(2, 3)
    with pytest.raises(ShapeError, match=r"layer_norm.*\(2, 3\).*\(2,\)"):
        F.layer_norm(x, (2,))
    with pytest.raises(ShapeError, match=r"rms_norm.*weight of shape \(3,\), not \(1,\)"):
        F.rms_norm(x, (3,), nove.ones(1))
    with pytest.raises(DTypeError, match=r"float32 input.*float64 bias"):
        F.layer_norm(x, (3,), None, nove.ones(3).double())
