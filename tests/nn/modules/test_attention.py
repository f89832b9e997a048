import pytest

import nove
from nove import nn
from nove.errors import ArgumentError, DTypeError, ShapeError
from tests.nn.modules.sequence_table import (
    assert_same_initialisation,
    assert_same_signature,
    layer,
    suite,
)
from tests.op_table import given

Q, K = (3, 2, 4), (5, 2, 4)
PADDING = given([[0, 0, 0, 1, 1], [0, 1, 0, 0, 0]], "bool")
PAIRS = given([[0, 1, 1, 1, 1], [0, 0, 1, 1, 1], [0, 0, 0, 1, 1]], "bool")
PLAIN = "MultiheadAttention(4, 2)"

TestAttention = suite(
    layer(PLAIN, "m(a, a, a), m(a, a, a, need_weights=False)", Q),
    layer(PLAIN, "m(a, b, b, c, True, d, False), m(a, b, b, c, False, d)", Q, K, PADDING, PAIRS),
    layer(PLAIN, "m(a, b, b, c, True, d), m(a, b, b, c, False, d)", Q, K, (2, 5), (4, 3, 5)),
    layer(PLAIN, "m(a, b, b, None, False, c, is_causal=True)", Q, K, PAIRS),
    layer(PLAIN, "m(a, b, b, c, False, d, is_causal=True)", Q, K, PADDING, PAIRS),
    layer(PLAIN, "m(a, b, b, c, True, d, False)", (3, 4), (5, 4), (5,), (2, 3, 5)),
    layer(
        "MultiheadAttention(4, 2, 0.5, False, batch_first=True).eval()",
        "m(a, a, a), m(b, b, b)",
        Q,
        (3, 4),
    ),
    layer("MultiheadAttention(4, 2, 1.0)", "m(a, a, a), m(a, a, a, need_weights=False)", Q),
    layer("MultiheadAttention(4, 4, kdim=3, vdim=1)", "m(a, b, c)", Q, (5, 2, 3), (5, 2, 1)),
    layer(
        "MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)",
        "m(a, b, b, c, True, d), m(a, b, b, need_weights=False)",
        *(Q, K, PADDING, PAIRS),
    ),
)


@pytest.mark.parity
def test_signatures_and_initialisation_are_pytorchs():
    import torch

    assert_same_signature(nn.MultiheadAttention, torch.nn.MultiheadAttention)
    assert_same_signature(nn.MultiheadAttention.forward, torch.nn.MultiheadAttention.forward)
    assert_same_initialisation("MultiheadAttention(64, 2, add_bias_kv=True)")
    assert_same_initialisation("MultiheadAttention(64, 2, kdim=16)")


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("extended", [False, True])
def test_is_causal_needs_no_mask(need_weights, extended):
    module, x = nn.MultiheadAttention(4, 2, add_zero_attn=extended), nove.randn(Q)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    found = module(x, x, x, need_weights=need_weights, is_causal=True)[0]
    assert nove.allclose(found, module(x, x, x, attn_mask=mask)[0], atol=1e-6)


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_sequence_that_is_all_padding_gives_zeros(need_weights):
    module, x = nn.MultiheadAttention(4, 2), nove.randn(Q)
    out, _ = module(x, x, x, nove.tensor([[True] * 3, [False] * 3]), need_weights)
    out.sum().backward()
    assert not out[:, 0].any()
    assert module.in_proj_weight.grad.isfinite().all()


def test_bad_input_is_refused():
    module, q, k = nn.MultiheadAttention(4, 2), nove.ones(Q), nove.ones(K)
    with pytest.raises(ShapeError, match=r"\(5, 1, 4\)"):
        module(q, k[:, :1], k[:, :1])
    with pytest.raises(ShapeError, match=r"key_padding_mask must be \(2, 5\), not \(5, 2\)"):
        module(q, k, k, nove.ones(5, 2).bool())
    with pytest.raises(DTypeError, match="attn_mask"):
        module(q, k, k, attn_mask=nove.ones(3, 5).long())
    with pytest.raises(ArgumentError, match="multiple"):
        nn.MultiheadAttention(5, 2)
