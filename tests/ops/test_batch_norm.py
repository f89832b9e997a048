import pytest

import nove
from nove.errors import ArgumentError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, case, normal, positive, suite

RUNNING = normal((3,), grad=False), positive((3,), grad=False)

TestNorm = suite(
    case("F.batch_norm(a, None, None, b, c, True)", (2, 3, 2, 2), (3,), (3,)),
    case("F.batch_norm(a, None, None, training=True, eps=0.1)", (5, 3)),
    case(
        "F.batch_norm(a, m := b.clone(), v := c.clone(), None, None, True, 0.3), m, v",
        (2, 3, 4),
        *RUNNING,
        order=0,
    ),
    case(
        "F.batch_norm(a, b, c, d, e), F.batch_norm(a[:1, :, 0], b, c)",
        (2, 3, 2),
        *RUNNING,
        (3,),
        (3,),
    ),
    case("F.batch_norm(a, m := b.clone(), c, d, e, True), m", (0, 3, 2), *RUNNING, (3,), (3,)),
    case("F.batch_norm(a.expand(2, 3, 4), None, None, b, None, True)", (3, 4), (3,)),
    case("F.instance_norm(a), F.instance_norm(a, weight=b, bias=c)", (2, 3, 2, 3), (3,), (3,)),
    case(
        "F.instance_norm(a, m := b.clone(), v := c.clone(), momentum=0.3), m, v",
        (2, 3, 5),
        *RUNNING,
        order=0,
    ),
    case("F.instance_norm(a, b, c, use_input_stats=False)", (2, 3, 2), *RUNNING),
    case("F.group_norm(a, 2, b, c), F.group_norm(a, 1, eps=0.1)", (2, 4, 3, 2), (4,), (4,)),
    case("F.group_norm(a, 2, b)", (3, 8), (8,)),
    case("F.group_norm(a, 2)", (0, 4, 3), dtypes=WIDE),
    case("F.local_response_norm(a, 2, 0.5)", (1, 3, 2), dtypes=WIDE),
)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, w: F.batch_norm(x, w.new_zeros(4), w.new_ones(4), w, w, True),
        lambda x, w: F.batch_norm(x, w.new_zeros(4), w.new_ones(4), w, w),
        lambda x, w: F.instance_norm(x, weight=w),
        lambda x, w: F.group_norm(x, 2, w, w),
    ],
)
@pytest.mark.parametrize("dtype", [nove.float16, nove.bfloat16])
def test_a_half_input_takes_float32_weights(norm, dtype, device):
    x = (300 * nove.randn(3, 4, 5, device=device)).to(dtype).requires_grad_()
    weight = nove.randn(4, device=device, requires_grad=True)
    y = norm(x, weight)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype, weight.grad.dtype) == (dtype, dtype, nove.float32)
    assert nove.allclose(y.float(), norm(x.float(), weight), 1e-2, 1e-3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, v: F.batch_norm(x[:, :2], v, v), ShapeError, r"\(2, 2, 4\).*\(2,\), not \(3,\)"),
        (lambda x, v: F.batch_norm(x[:1, :, 0], v, v, training=True), ShapeError, "more than one"),
        (lambda x, v: F.batch_norm(v, v, v), ShapeError, r"\(N, C, ...\)"),
        (lambda x, v: F.batch_norm(x, None, None), ArgumentError, "outside training"),
        (lambda x, v: F.batch_norm(x, v, None), ArgumentError, "together"),
        (lambda x, v: F.batch_norm(x, v.requires_grad_(), v), ArgumentError, "no gradient"),
        (lambda x, v: F.instance_norm(x[..., :1]), ShapeError, "more than one"),
        (lambda x, v: F.group_norm(x, 2), ShapeError, "2 equal groups"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.ones(2, 3, 4), nove.ones(3))
