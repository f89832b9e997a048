import pytest

import nove
from nove.errors import AutogradError
from tests.op_table import case, suite

TestWritesThroughViews = suite(
    case("[y := a * 1, y[1].mul_(b), y.t()[0].exp_()][0]", (3, 4), (4,)),
    case("[y := a * 1, v := y[:, ::2], y.mul_(b), v * 2][3]", (3, 4), (4,)),
    case("[y := lib.zeros_like(a), v := y.t(), y[0].add_(b), v][3]", (3, 4), (4,)),
    case("[y := a * 1, v := y[:1].expand(2, 4), y[0, 1:].copy_(b), v * v][3]", (3, 4), (3,)),
    case("[y := a * 1, v := y.unfold(0, 3, 1), y.mul_(y.clone()), v][3]", (5,)),
    case("[y := a * 1, y.diagonal().zero_(), put(y.t(), [0, 2], b)][0]", (3, 3), (3,)),
)


def test_a_leaf_is_changed_only_under_no_grad(device):
    x = nove.ones(2, device=device, requires_grad=True)
    for target in x, x[0]:
        with pytest.raises(AutogradError, match="no_grad"):
            target.add_(1)
    with nove.no_grad():
        x -= 3
    assert (x.tolist(), x.is_leaf, x.requires_grad) == ([-2, -2], True, True)


def test_every_alias_sees_a_tracked_write():
    makers = [lambda y: y[:], nove.Tensor.detach, lambda y: y.data, lambda y: y.detach().numpy()]
    for make in makers:
        y = nove.ones(2, requires_grad=True) * 1
        alias = make(y)
        y += 1
        assert alias.tolist() == [2, 2]


def test_a_write_invalidates_what_was_saved_from_any_alias():
    for change in lambda y: y.add_(1), lambda y: y.detach()[0].zero_():
        y = nove.ones(2, requires_grad=True).exp()
        change(y)
        with pytest.raises(AutogradError, match="gradient of exp"):
            y.sum().backward()


def test_a_write_after_an_in_place_op_never_corrupts_its_gradient():
    x = nove.tensor([-1.0, 1.0], requires_grad=True)
    y = (x * 1).relu_()
    y.add_(5)
    with pytest.raises(AutogradError, match="gradient of relu"):
        y.sum().backward()


def test_a_view_made_under_no_grad_is_not_changed_with_gradients_on():
    y = nove.ones(2, requires_grad=True) * 1
    with nove.no_grad():
        view = y[:1]
    with pytest.raises(AutogradError, match="made under no_grad"):
        view.mul_(2)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: nove.ones(1).expand(2).add_(1), "share memory"),
        (lambda: nove.ones(1).add_(nove.ones(2)), r"\(2,\) does not fit shape \(1,\)"),
        (lambda: nove.ones(1).long().div_(2), "does not fit a nove.int64"),
        (lambda: nove.ones(2).copy_(nove.ones(3)), r"shape \(3,\) into shape \(2,\)"),
    ],
)
def test_writes_that_cannot_be_right(write, message):
    with pytest.raises(RuntimeError, match=message):
        write()


@pytest.mark.parametrize("merge", ["y.flatten(1)", "y.reshape(2, -1)", "y[:, :2].view(2, -1)"])
def test_a_write_is_refused_where_pytorch_would_have_given_a_view(merge):
    y = nove.nn.Conv2d(1, 3, 1)(nove.randn(2, 1, 2, 2))
    flat = eval(merge)
    for write in flat.zero_, y.relu_, flat.data.zero_:
        with pytest.raises(RuntimeError, match="would not reach both"):
            write()


def test_a_flattened_convolution_can_be_written_to_once_nothing_else_could_tell():
    nn = nove.nn
    model = nn.Sequential(nn.Conv2d(1, 3, 1), nn.Tanh(), nn.Flatten(), nn.ReLU(inplace=True))
    result = model(nove.randn(2, 1, 2, 2))
    result.sum().backward()
    assert (result >= 0).all()
    assert model[0].weight.grad.any()
