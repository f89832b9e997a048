import pytest

import nove
from nove.autograd import gradcheck, gradgradcheck
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.nn import functional as F
from tests.op_table import case, suite

# Draws differ from PyTorch's, so the table has the cases that do not depend on them.
TestDropout = suite(
    case("F.dropout(a, 0.0), F.dropout(a, 1.0), F.dropout(a, 0.5, False)", (3, 4)),
    case("F.dropout(a), F.dropout(b, 1.0)", (0, 3), ()),
    case("F.dropout1d(a, 1.0), F.dropout2d(a[None], 1.0), F.dropout3d(a[None], 0.0)", (2, 3, 2)),
)


@pytest.mark.parametrize("dtype", [nove.float64, nove.float32, nove.float16, nove.bfloat16])
def test_it_drops_the_share_asked_for_and_the_gradient_follows(dtype, device):
    x = nove.ones(200, 100, dtype=dtype, device=device, requires_grad=True)
    y = F.dropout(x, 0.75)
    y.sum().backward()
    assert y.dtype == dtype
    assert y.detach().float().unique().tolist() == [0, 4]
    assert (y == 0).float().mean().item() == pytest.approx(0.75, abs=0.01)
    assert nove.equal(x.grad, y.detach())


def test_a_seed_repeats_the_mask_on_every_device_and_calls_differ():
    masks = []
    for device in "cpu", "strict":
        nove.manual_seed(1)
        masks.append([F.dropout(nove.ones(99, device=device)).tolist() for _ in range(2)])
    assert masks[0] == masks[1]
    assert masks[0][0] != masks[0][1]


@pytest.mark.parametrize("function", [F.dropout, F.dropout2d])
@pytest.mark.parametrize("layout", [nove.contiguous_format, nove.channels_last])
@pytest.mark.parametrize("inplace", [False, True])
def test_derivatives(function, layout, inplace):
    def dropped(x):
        nove.manual_seed(2)
        return function(x.clone(memory_format=layout), 0.4, inplace=inplace) ** 2

    x = nove.randn(2, 3, 2, 2, dtype=nove.float64, requires_grad=True)
    assert gradcheck(dropped, [x])
    assert gradgradcheck(dropped, [x])


@pytest.mark.parametrize(
    ("function", "spatial"), [(F.dropout1d, 1), (F.dropout2d, 2), (F.dropout3d, 3)]
)
def test_channels_go_whole(function, spatial, device):
    y = function(nove.ones(40, 50, *[2] * spatial, device=device)).flatten(2)
    assert nove.equal(y.amin(2), y.amax(2))
    assert 0 < (y[0, :, 0] == 0).sum() < 50
    assert 0 < (y[:, 0, 0] == 0).sum() < 40
    assert y.mean().item() == pytest.approx(1, abs=0.1)


def test_inplace_and_eval_give_back_the_input():
    x = nove.ones(64)
    assert F.dropout(x, training=False) is x
    assert F.dropout(x, inplace=True) is x
    assert x.unique().tolist() == [0, 2]


def test_bad_input():
    for p in -0.1, 1.1, nove.nan:
        with pytest.raises(ArgumentError, match="between 0 and 1"):
            F.dropout(nove.ones(2), p, training=False)
    with pytest.raises(DTypeError, match="dropout"):
        F.dropout(nove.arange(2))
    with pytest.raises(ShapeError, match=r"dropout3d.*\(2,\)"):
        F.dropout3d(nove.ones(2))


@pytest.mark.parametrize(
    ("function", "per_channel"), [(F.alpha_dropout, False), (F.feature_alpha_dropout, True)]
)
def test_alpha_dropout_keeps_the_mean_and_the_variance(function, per_channel, device):
    x = nove.randn(200, 100, 2, device=device)
    y = function(x, 0.3, training=True)
    assert abs(y.mean()) < 0.02 and abs(y.var() - 1) < 0.03
    dropped = y == function(nove.zeros(1, 99), 0.3, training=True).min().item()
    assert abs(dropped.float().mean() - 0.3) < 0.02
    assert dropped[..., 0].equal(dropped[..., 1]) == per_channel
    assert function(x, 0.3) is x and not function(x, 1.0, training=True).any()
