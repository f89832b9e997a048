import pytest

import nove
import nove.nn.functional as F
from nove.errors import DTypeError
from tests.op_table import case, ints, suite

TestLinalg = suite(
    case("a @ b, lib.mm(a, b), b.T.mm(a.T)", (3, 4), (4, 2)),
    case("a @ a, a @ b, b.mT @ a, lib.dot(a, a), lib.outer(a, b[0, 0])", (3,), (2, 3, 4)),
    case("lib.matmul(a, b), a @ b[0], a[0, 0] @ b", (2, 1, 3, 2), (3, 2, 2)),
    case("lib.bmm(a, b)", (2, 3, 4), (2, 4, 2)),
    case("a @ b, b @ b.T", (2, 0), (0, 3)),
    case("a @ b", ints((3, 4), 9), ints((4, 2), 9), order=0),
    in_databases=True,
)


@pytest.mark.parametrize("dtype", [nove.bfloat16, nove.float16])
@pytest.mark.parametrize("rows", [1, 40])
def test_linear_takes_a_half_precision_weight_with_a_float32_input(dtype, rows, device):
    x = nove.randn(2, rows, 33, device=device, requires_grad=True)
    half = [nove.randn(shape, device=device).to(dtype).requires_grad_() for shape in [(9, 33), 9]]
    found, expected = F.linear(x, *half), F.linear(x, *(each.float() for each in half))
    assert found.dtype is nove.float32
    assert nove.allclose(found, expected, atol=1e-4)
    gradients = (nove.autograd.grad(y.sum(), [x, *half]) for y in (found, expected))
    for ours, theirs in zip(*gradients, strict=True):
        assert ours.dtype is theirs.dtype
        assert nove.allclose(ours, theirs, rtol=1e-2, atol=1e-4)
    with pytest.raises(DTypeError, match="one dtype"):
        F.linear(x.to(dtype), half[0].float())
