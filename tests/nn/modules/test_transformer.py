import pytest

from nove import nn
from nove.errors import ArgumentError
from tests.nn.modules.sequence_table import (
    assert_same_initialisation,
    assert_same_signature,
    layer,
    suite,
)
from tests.op_table import given

SOURCE, TARGET = (3, 2, 4), (5, 2, 4)
PADDING = given([[0, 0, 1], [0, 0, 0]], "bool")
CAUSAL = "lib.nn.Transformer.generate_square_subsequent_mask(5, a.device, a.dtype)"
ENCODING = "TransformerEncoderLayer(4, 2, 6, 0.0, 'gelu', 1e-2, True, True, False)"
DECODING = "TransformerDecoderLayer(4, 2, 6, 0.0, functional.tanh, norm_first=True)"

TestTransformer = suite(
    layer("TransformerEncoderLayer(4, 2, 6, 0.0)", "m(a, b, c)", SOURCE, (3, 3), (2, 3)),
    layer("TransformerEncoderLayer(4, 2, 6, 1.0)", "m(a)", (3, 4)),
    layer(
        f"TransformerEncoder({ENCODING}, 2, LayerNorm(4), False)",
        "m(a, None, b)",
        (2, 3, 4),
        PADDING,
    ),
    layer(
        "TransformerDecoderLayer(4, 2, 6, activation=PReLU()).eval()",
        "m(a, b, c, d)",
        TARGET,
        SOURCE,
        (5, 5),
        (5, 3),
    ),
    layer(
        f"TransformerDecoder({DECODING}, 2)",
        f"m(a, b, {CAUSAL}, tgt_is_causal=True)",
        TARGET,
        SOURCE,
    ),
    layer(
        "Transformer(4, 2, 2, 1, 6, 0.0, batch_first=True)",
        f"m(a, b, None, {CAUSAL}, None, c, None, c)",
        *((2, 3, 4), (2, 5, 4), PADDING),
    ),
)


@pytest.mark.parity
@pytest.mark.parametrize("part", ["", "Encoder", "Decoder", "EncoderLayer", "DecoderLayer"])
def test_signatures_are_pytorchs(part):
    import torch

    ours, theirs = getattr(nn, f"Transformer{part}"), getattr(torch.nn, f"Transformer{part}")
    assert_same_signature(ours, theirs)
    assert_same_signature(ours.forward, theirs.forward)


@pytest.mark.parity
def test_initialisation_is_pytorchs():
    assert_same_initialisation("Transformer(64, 2, 1, 1, 96, batch_first=True)")
    assert_same_initialisation("TransformerDecoderLayer(64, 2, 96)")


def test_an_unknown_activation_is_refused():
    with pytest.raises(ArgumentError, match="swish"):
        nn.TransformerEncoderLayer(4, 2, activation="swish")
