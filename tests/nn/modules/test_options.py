"""Each option of each layer, in turn as a NumPy value and as nonsense."""

import inspect

import numpy as np
import pytest

import nove
from nove import nn
from nove.errors import ArgumentError
from tests.nn.modules.test_layers import LAYERS
from tests.op_table import case, flatten, make_inputs

STEPS = (3, 2, 4)
ROWS = [row for row in LAYERS if not any(name in str(row) for name in ("Identity", "from_pre"))] + [
    *(case(f"nn.{name}(4, 5, 2)", STEPS) for name in ("RNN", "GRU", "LSTM")),
    *(case(f"nn.{name}Cell(4, 5)", (2, 4)) for name in ("RNN", "GRU", "LSTM")),
    case("nn.MultiheadAttention(4, 2, kdim=4, vdim=4)", STEPS, STEPS, STEPS),
    case("nn.TransformerEncoderLayer(4, 2, 6)", STEPS),
    case("nn.TransformerDecoderLayer(4, 2, 6)", STEPS, STEPS),
    case("nn.Transformer(4, 2, 1, 1, 6)", STEPS, STEPS),
]
each_row = pytest.mark.parametrize("row", ROWS, ids=str)


def options_of(row):
    """The row's class, and all its arguments by name."""
    name, arguments = row.expression.removeprefix("nn.").split("(", 1)
    kind = getattr(nn, name)
    bound = eval(f"bind({arguments}", {"bind": inspect.signature(kind).bind, "lib": nove})
    bound.apply_defaults()
    return kind, bound.arguments


def results(row, kind, options):
    nove.manual_seed(0)
    outputs = flatten(kind(**options)(*(x.detach() for x in make_inputs(nove, row, "float32"))))
    return [(y.dtype, y.tolist()) for y in outputs]


@each_row
def test_numpy_values_give_the_same_results(row):
    def as_numpy(value):
        if isinstance(value, tuple):
            return tuple(map(as_numpy, value))
        return np.array(value)[()] if isinstance(value, int | float) else value

    kind, options = options_of(row)
    converted = {name: as_numpy(value) for name, value in options.items()}
    assert results(row, kind, converted) == results(row, kind, options)


@each_row
def test_a_flag_as_text_and_a_nan_are_refused_at_once(row):
    kind, options = options_of(row)
    for name, value in options.items():
        if isinstance(value, bool):
            wrong = ["False"]
        elif name == "negative_slope":  # published code passes True, for a slope of 1
            wrong = [float("nan"), "high"]
        else:
            wrong = [float("nan"), True, "high"] if isinstance(value, float) else []
        for other in wrong + ([-1e-5] if name.endswith("eps") else []):
            with pytest.raises(ArgumentError):
                kind(**{**options, name: other})


@pytest.mark.parametrize(
    ("making", "cause"),
    [
        ("LSTM(2, 3, batch_first='False')", "batch_first must be True or False, not 'False'"),
        ("LSTM(2, 3, True)", "num_layers"),
        ("RMSNorm(3, -1e-5)", "eps must be a number of at least 0, not -1e-05"),
        ("BatchNorm1d(3, momentum=1.5)", "momentum"),
        ("Linear(3, True)", "out_features"),
        ("Linear(-1, 2)", "in_features"),
        ("Conv2d(3, 8 / 2, 1)", "out_channels"),
        ("Embedding(3, 2, max_norm=-1)", "max_norm"),
        ("Embedding(3, 2, 0.5)", "padding_idx"),
        ("Upsample(4, mode='linear', align_corners='False')", "align_corners"),
        ("TransformerEncoder(Identity(), -1)", "num_layers"),
    ],
)
def test_the_error_names_the_option(making, cause):
    with pytest.raises(ArgumentError, match=cause):
        eval(making, vars(nn).copy())


@pytest.mark.parametrize(
    ("loose", "plain"),
    [
        ("LayerNorm(4, '1e-1')", "LayerNorm(4, 0.1)"),
        ("LayerNorm(4, tensor(0.5))", "LayerNorm(4, 0.5)"),
        ("Linear(tensor(4), tensor(2), bias=None)", "Linear(4, 2, False)"),
        ("Dropout(False)", "Dropout(0)"),
        ("ReLU(0.2)", "ReLU()"),
        ("InstanceNorm1d(None)", "InstanceNorm1d(2)"),
    ],
)
def test_a_loose_value_with_one_meaning_passes(loose, plain):
    row, scope = case("", STEPS), {**vars(nn), "tensor": nove.tensor}
    assert results(row, lambda: eval(loose, scope), {}) == results(
        row, lambda: eval(plain, scope), {}
    )


def test_an_option_can_be_trained():
    layer = nn.ELU(nn.Parameter(nove.tensor(2.0)))
    layer(nove.tensor([-1.0])).sum().backward()
    assert layer.alpha.grad.item() == pytest.approx(np.expm1(-1))
