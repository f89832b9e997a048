import pytest

import nove
from nove import nn
from nove.errors import ArgumentError, DTypeError, ShapeError
from tests.nn.modules.sequence_table import assert_same_initialisation, layer, suite

X, H = (4, 3, 2), (4, 3, 5)
PACKED = "rnn.pack_padded_sequence(a, [2, 4, 1], enforce_sorted=False)"

TestRecurrent = suite(
    layer("LSTM(2, 5)", "m(a)", X),
    layer("LSTM(2, 5)", "m(a)[1][1]", X),
    layer("LSTM(2, 5, 2, bidirectional=True)", "m(a, (b, c))", X, H, H),
    layer("LSTM(2, 5, 2, False, True)", "m(a)", X),
    layer("LSTM(2, 5, batch_first=True)", "m(a, (b, c))", (4, 2), (1, 5), (1, 5)),
    layer("LSTM(2, 5, 2, dropout=1.0)", "m(a)", X),
    layer("LSTM(2, 5, 2, dropout=0.5).eval()", "m(a)", X),
    layer("LSTM(2, 5, 2, bidirectional=True)", f"m({PACKED}, (b, c))", X, H, H),
    layer("LSTM(2, 3, 2, proj_size=2)", f"m({PACKED})", X),
    layer("GRU(2, 5, 2, bidirectional=True, batch_first=True)", "m(a, b)", (3, 4, 2), H),
    layer("GRU(2, 5, bias=False)", "m(a)", (4, 2)),
    layer("GRU(2, 5, bidirectional=True)", "m(rnn.pack_padded_sequence(a, [3, 3, 2]))", X),
    layer("RNN(2, 5, 2, bidirectional=True)", "m(a, b)", X, H),
    layer("RNN(2, 5, 1, 'relu', False)", f"m({PACKED})", X),
    layer("LSTMCell(2, 5)", "m(a, m(a, (b, c)))", (3, 2), (3, 5), (3, 5)),
    layer("LSTMCell(2, 5, bias=False)", "m(a, m(a))", (2,)),
    layer("GRUCell(2, 5)", "m(a, m(a)), m(a[0], b)", (3, 2), (5,)),
    layer("RNNCell(2, 5)", "m(a, b)", (3, 2), (3, 5)),
    layer("RNNCell(2, 5, nonlinearity='relu')", "m(a, m(a))", (3, 2)),
)


@pytest.mark.parity
@pytest.mark.parametrize(
    "making",
    [
        "LSTM(30, 50, 2, batch_first=True, dropout=0.5, bidirectional=True)",
        "LSTM(30, 50, proj_size=20)",
        "GRU(30, 50, bias=False)",
        "RNN(30, 50)",
        "RNNCell(30, 50, False, 'relu')",
        "GRUCell(30, 50)",
        "LSTMCell(30, 50)",
    ],
)
def test_is_initialised_and_printed_as_in_pytorch(making):
    import torch

    assert_same_initialisation(making)
    assert repr(eval(making, vars(nn).copy())) == repr(eval(making, vars(torch.nn).copy()))


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_an_empty_batch(kind):
    module = kind(2, 5)
    output, _ = module(nove.ones(4, 0, 2))
    output.sum().backward()
    assert output.shape == (4, 0, 5)
    assert not module.weight_hh_l0.grad.any()


def test_bad_input_is_refused():
    lstm, x, state = nn.LSTM(2, 5), nove.ones(X), nove.ones(1, 3, 5)
    with pytest.raises(ShapeError, match=r"size 2, not \(4, 3, 1\)"):
        lstm(x[..., :1])
    with pytest.raises(ShapeError, match="no steps"):
        lstm(x[:0])
    with pytest.raises(ShapeError, match=r"\(1, 3, 5\), not \(1, 1, 5\)"):
        lstm(x, (state, state[:, :1]))
    with pytest.raises(DTypeError, match="pair"):
        lstm(x, state)
    with pytest.raises(DTypeError, match="one dtype"):
        lstm(x, (state, state.double()))
    with pytest.raises(ArgumentError, match="proj_size"):
        nn.LSTM(2, 5, proj_size=5)
    with pytest.raises(ArgumentError, match="nonlinearity"):
        nn.RNN(2, 5, nonlinearity="gelu")
    with pytest.warns(UserWarning, match="num_layers is 1"):
        nn.GRU(2, 5, dropout=0.5)
