"""A compiled forward pass under an eager backward."""

import pytest

import nove
from nove import nn
from nove.backend import trees
from nove.compiler import explain
from nove.errors import AutogradError, CompileError
from nove.utils.checkpoint import checkpoint
from tests.compiler.checks import assert_alike, never_replayed, replays, warmed

pytestmark = pytest.mark.usefixtures("portable")


def check(make, use, is_replayed=True):
    """`use(function)` gives the same whether `make()` is eager, replayed, or not replayed yet."""
    found = []
    for prepare in lambda f: f, nove.compile, lambda f: never_replayed(nove.compile(f)):
        nove.manual_seed(0)
        function = prepare(make())
        found.append([use(function) for _ in range(8)])
        if prepare is nove.compile:
            assert bool(replays(function)) == is_replayed, explain(function)
    assert_alike(found[1], found[0], 1e-5)
    assert_alike(found[1], found[2], 0 if is_replayed else 1e-5)


def leaves(*shape):
    return [nove.randn(*shape, requires_grad=True) for _ in range(2)]


def test_gradients_flow_on_into_the_eager_graph_around_it():
    def use(function):
        x, y = leaves(3)
        hidden = x.sin()
        (function(hidden, hidden * y, x) * hidden).sum().backward()
        return x.grad, y.grad

    check(lambda: lambda a, b, c: a * b.tanh() + a + c, use)


def test_two_inputs_never_share_their_gradients_memory():
    def use(function):
        x, y = leaves(3)
        (x.cos() + function(x, y)).sum().backward()
        return x.grad.mul_(2), y.grad

    check(lambda: lambda a, b: (a + b) * 2, use)


def test_an_unused_output_gives_no_gradient_and_no_nan():
    choices = iter([0, 0, 0, 0, 1, 2, 0, 1] * 3)

    def use(function):
        x, y = nove.zeros(2, requires_grad=True), nove.ones(2, requires_grad=True)
        first, second = function(x, y)
        [first, second, first + second][next(choices)].sum().backward()
        return x.grad, y.grad

    check(lambda: lambda x, y: (x.exp() + x[0], x.sqrt() * y + x[1]), use)


def test_a_cell_is_called_many_times_before_one_backward():
    def use(cell):
        cell.zero_grad()
        hidden = nove.zeros(2, 3)
        for x in nove.randn(5, 2, 3):
            hidden = cell(x.clone(), hidden)
        hidden.sum().backward()
        return [param.grad for param in cell.parameters()]

    check(lambda: nn.GRUCell(3, 3), use)


def test_retain_graph_and_a_change_to_the_result():
    def use(function):
        x, y = leaves(3)
        result = function(x, y)
        loss = result.sum()
        first = nove.autograd.grad(loss, x, retain_graph=True)
        result.mul_(2).sum().backward()
        with pytest.raises(AutogradError, match="already run"):
            loss.backward()
        return first, x.grad

    check(lambda: lambda x, y: x.sin() * y, use)


def test_a_change_to_one_result_does_not_reach_what_repeated_work_has_saved():
    def use(function):
        x = leaves(3)[0]
        shown, loss = function(x)
        shown.zero_()
        return nove.autograd.grad(loss, x)

    check(lambda: lambda x: (x.detach().exp(), x.exp().sum()), use)


class Reversal(nove.autograd.Function):
    strength = 2.0

    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return grad * -Reversal.strength


def test_what_a_custom_backward_reads_is_guarded(monkeypatch):
    compiled = nove.compile(lambda x: nove.autograd.grad(Reversal.apply(x * 1).sum(), x)[0])
    for strength in 2.0, 3.0:
        monkeypatch.setattr(Reversal, "strength", strength)
        assert warmed(compiled, leaves(1)[0]).item() == -strength


def test_a_custom_backward_runs_once_in_each_backward_and_in_no_forward():
    class Counted(Reversal):
        @staticmethod
        def backward(ctx, grad):
            seen.append(grad.item())
            return grad

    compiled, seen = nove.compile(lambda x: Counted.apply(x * 1) * 3), []
    for _ in range(5):
        compiled(leaves(1)[0]).backward()
    assert seen == [3] * 5 and "Counted.backward" in explain(compiled)


def test_a_parameters_hook_runs_once():
    model, seen = nn.Linear(2, 1), []
    model.bias.register_hook(lambda grad: seen.append(grad.item()))
    compiled = nove.compile(model)
    for _ in range(5):
        compiled(nove.ones(3, 2)).sum().backward()
    assert seen == [3] * 5 and replays(compiled) == 4


def test_a_hook_on_an_inner_tensor_runs_in_each_backward_and_no_other():
    seen = []

    def function(x):
        (hidden := x * 2).register_hook(lambda grad: seen.append(grad.item()))
        return hidden * 3

    compiled = nove.compile(function)
    for _ in range(5):
        compiled(nove.ones(1, requires_grad=True)).backward()
    assert seen == [3] * 5


class WithAuxiliaryLoss(nn.Linear):
    def forward(self, x):
        hidden = super().forward(x)
        self.penalty = hidden.square().sum()
        return hidden.tanh()


def test_a_tensor_that_is_kept_in_an_attribute_keeps_its_history():
    def use(model):
        model.zero_grad()
        (model(nove.randn(2)).sum() + model.penalty).backward()
        return model.weight.grad

    check(lambda: WithAuxiliaryLoss(2, 2), use, is_replayed=False)


@pytest.mark.parametrize("function", [lambda x: (y := x.sin(), y[0]), Reversal.apply])
def test_a_first_call_leaves_the_graph_that_later_eager_ones_do(function):
    """Else a resumed run would add its gradients up in another order."""
    compiled, x = nove.compile(function), leaves(2)[0]
    assert len({repr(trees.leaves(compiled(x))[0].grad_fn) for _ in range(5)}) == 1
    assert not replays(compiled)


def test_a_gradient_penalty_keeps_it_eager():
    def use(critic):
        critic.zero_grad()
        x = leaves(3, 2)[0]
        (slope,) = nove.autograd.grad(critic(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        return critic[0].weight.grad

    check(lambda: nn.Sequential(nn.Linear(2, 2), nn.Tanh()), use, is_replayed=False)


def test_a_late_create_graph_is_refused():
    compiled, x = nove.compile(lambda x: x.sin().sum()), leaves(2)[0]
    with pytest.raises(CompileError, match="Compile the whole step"):
        nove.autograd.grad(warmed(compiled, x), x, create_graph=True)


def test_the_gradient_of_a_result_that_another_was_made_from_is_refused():
    compiled, x = nove.compile(lambda x: (hidden := x * 2, hidden.sin())), leaves(2)[0]
    for hidden, y in compiled(x), warmed(compiled, x):
        with pytest.raises(AutogradError, match="has fused with later ops"):
            nove.autograd.grad(hidden.sum() + y.sum(), hidden)


def test_it_may_ask_for_an_arguments_gradient():
    def residual(x):
        u = x.requires_grad_().sin()
        return nove.autograd.grad(u.sum(), x, create_graph=True)[0].square().sum()

    def use(function):
        function(x := nove.randn(3)).backward()
        return x, x.grad

    check(lambda: residual, use)


def test_a_weight_that_changes_before_backward_is_refused():
    model = nn.Linear(2, 2)
    y = warmed(nove.compile(model), leaves(2)[0])
    model.load_state_dict(nn.Linear(2, 2).state_dict())
    with pytest.raises(AutogradError, match="changed after the forward pass"):
        y.sum().backward()


@pytest.mark.parametrize("outside", [False, True])
def test_activation_checkpointing(outside):
    def use(function):
        x = leaves(3)[0]
        (checkpoint(function, x) if outside else function(x)).sum().backward()
        return x.grad

    def plain(x):
        return x.sin().exp()

    check(lambda: plain if outside else lambda x: checkpoint(plain, x), use, not outside)


def test_a_backward_inside_it_may_not_run_into_an_outer_graph():
    def use(function):
        x, y = leaves(2)
        function(x * 2 if x[0] > 0 else y + 1)
        return x.grad, y.grad

    check(lambda: lambda hidden: hidden.sum().backward(), use, is_replayed=False)
