from math import inf

import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.nn.functional import scaled_dot_product_attention as attend
from tests.op_table import WIDE, case, given, mask, normal, suite

QKV = (2, 2, 3, 4), (2, 2, 4, 4), (2, 2, 4, 2)
SMALL = (1, 2, 2, 3), (1, 2, 3, 3), (1, 2, 3, 2)
BLIND = [[0.5, -inf, 0.0], [-inf, -inf, -inf]]


def attention(arguments, *inputs, **options):
    return case(f"F.scaled_dot_product_attention({arguments})", *inputs, **options)


TestAttention = suite(
    attention("a, b, c", *QKV),
    attention("a, b, c, is_causal=True, scale=0.3", *SMALL),
    attention("b, a, a, is_causal=True", *SMALL[:2]),
    attention("a, a, a", (3, 4)),
    attention("a, b, c, d", (2, 2, 3), (2, 3, 3), (2, 3, 1), mask((2, 1, 3))),
    attention("a, b, c, attn_mask=d", *QKV, mask((2, 1, 3, 4))),
    attention("a, b, c, d", *SMALL, normal((2, 3), grad=False)),
    attention(
        "a, b, c, d", *SMALL, normal((2, 3), "float32", grad=False), dtypes=("bfloat16",), order=0
    ),
    attention("a, b, c, d", *SMALL, (2, 1, 3)),
    attention("a, b, c, d", *SMALL, given(BLIND, grad=False)),
    attention("a, b, c, d", *SMALL, given(BLIND), order=0),
    attention("a, b, c, enable_gqa=True", (1, 4, 2, 2), (1, 2, 3, 2), (1, 2, 3, 2)),
    attention("a, b, c, enable_gqa=True", (1, 4, 2, 2), (1, 2, 3, 2), (1, 1, 3, 2)),
    attention("a, b, c", (2, 1, 2, 2), (1, 3, 2, 2), (2, 2), dtypes=WIDE),
    attention("a, b, c, d", (2, 2, 1, 2, 2), (2, 1, 3, 2), (2, 1, 1, 3, 1), mask((2, 1, 1, 3))),
    attention("a, b, c", (0, 2, 2, 3), (0, 2, 3, 3), (0, 2, 3, 2), order=0),
    attention("a, b, c", (2, 2, 3), (2, 0, 3), (2, 0, 2), order=0),
    attention("*a.unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)", (2, 70, 48), order=0),
)


@pytest.mark.parametrize("dropout_p", [0.0, 0.5])
def test_a_wholly_masked_row_gives_zeros_and_finite_gradients(dropout_p, device):
    inputs = [nove.randn(shape, device=device, requires_grad=True) for shape in SMALL]
    out = attend(*inputs, nove.tensor(BLIND, device=device) > -inf, dropout_p)
    assert not out[:, :, 1].any()
    assert all(grad.isfinite().all() for grad in nove.autograd.grad(out.sum(), inputs))


def test_dropout_acts_on_the_weights(device):
    zeros = nove.zeros(100, 2, device=device)
    weights = attend(zeros, zeros, nove.eye(100, device=device), dropout_p=0.2).cpu().numpy()
    np.testing.assert_allclose(np.unique(weights), [0, 0.01 / 0.8], 1e-6)
    assert (weights == 0).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("causal", [False, True])
def test_dropout_has_one_mask_in_the_kernels_and_the_composed_form(causal, device):
    shapes = (2, 4, 70, 8), (2, 2, 131, 8), (2, 2, 131, 5)
    inputs = [nove.randn(shape, device=device, requires_grad=True) for shape in shapes]
    grad, outcomes = nove.randn(2, 4, 70, 5, device=device), []
    for learned_mask, create_graph in (False, False), (False, True), (True, False):
        bias = nove.zeros(70, 131, device=device, requires_grad=learned_mask)
        nove.manual_seed(3)
        out = attend(*inputs, bias, 0.4, causal, enable_gqa=True)
        outcomes.append([out, *nove.autograd.grad(out, inputs, grad, create_graph=create_graph)])
    for fused, *others in zip(*outcomes, strict=True):
        assert all(nove.allclose(fused, other, atol=1e-4) for other in others)
    assert not attend(*inputs, dropout_p=1, enable_gqa=True).any()


def test_bad_input_is_refused():
    q, k = nove.ones(1, 4, 2, 3), nove.ones(1, 2, 5, 3)
    with pytest.raises(ShapeError, match=r"\(1, 4, 2, 3\).*enable_gqa"):
        attend(q, k, k)
    with pytest.raises(ShapeError, match="must divide"):
        attend(q[:, :3], k, k, enable_gqa=True)
    with pytest.raises(ShapeError, match="S, E"):
        attend(k, k, k[:, :, :4])
    with pytest.raises(ShapeError, match="attn_mask"):
        attend(k, k, k, nove.ones(3, 1, 5, 5))
    with pytest.raises(DTypeError, match="attn_mask"):
        attend(k, k, k, nove.ones(5, 5).long())
    with pytest.raises(DTypeError, match="one dtype"):
        attend(k, k.double(), k)
    with pytest.raises(ArgumentError, match="between 0 and 1"):
        attend(k, k, k, dropout_p=2)
