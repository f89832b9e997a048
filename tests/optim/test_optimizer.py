"""What all optimizers share, a user's own included."""

import threading

import numpy as np
import pytest

import nove
from nove import optim
from nove.backend.lock import exclusive
from nove.errors import ArgumentError, AutogradError, DTypeError, MismatchError


class SignDescent(optim.Optimizer):
    """Written as for PyTorch. `between` is called after each parameter's update."""

    def __init__(self, params, lr=1.0, between=lambda: None):
        super().__init__(params, dict(lr=lr))
        self.between = between

    def step(self, closure=None):
        loss = closure() if closure else None
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=0, history=[nove.zeros_like(p)])
                state["step"] += 1
                state["history"][0].add_(p.grad)
                p.data.add_(state["history"][0].sign(), alpha=-group["lr"])
                self.between()
        return loss


def parameters(*sizes, **options):
    params = [nove.ones(size, requires_grad=True, **options) for size in sizes]
    for param in params:
        param.grad = nove.ones_like(param)
    return params


@pytest.fixture
def snapshot_gets_in():
    """A function that tells whether another thread can take the lock now."""
    threads = []

    def enter():
        with exclusive():
            pass

    def attempt(patience):
        threads.append(threading.Thread(target=enter))
        threads[-1].start()
        threads[-1].join(patience)
        return not threads[-1].is_alive()

    yield attempt
    for thread in threads:
        thread.join()


def test_a_users_step_keeps_snapshots_out_but_its_closure_does_not(snapshot_gets_in):
    seen = []
    optimizer = SignDescent(parameters(1), between=lambda: seen.append(snapshot_gets_in(0.05)))
    optimizer.step()
    assert optimizer.step(closure=lambda: snapshot_gets_in(10))
    assert seen == [False, False]


def test_a_step_from_a_mixin_is_guarded(snapshot_gets_in):
    class Mixin:
        def step(self):
            return snapshot_gets_in(0.05)

    class Mixed(Mixin, optim.SGD):
        pass

    assert Mixed(parameters(1)).step() is False


@pytest.mark.parametrize("view", [None, nove.Tensor.detach, lambda param: param.data])
def test_a_closure_lets_snapshots_in_only_before_the_first_write(view, snapshot_gets_in):
    class Perturbing(optim.Adam):
        def step(self, closure):
            if view:
                view(self.param_groups[0]["params"][0]).add_(1)
            return super().step(closure)

    got_in = Perturbing(parameters(1)).step(lambda: snapshot_gets_in(0.05 if view else 10))
    assert got_in == (view is None)


def test_a_failing_closure_releases_the_lock(snapshot_gets_in):
    with pytest.raises(ZeroDivisionError):
        SignDescent(parameters(1)).step(lambda: 1 / 0)
    assert snapshot_gets_in(10)


def test_a_built_in_step_waits_for_a_snapshot():
    (param,) = parameters(1)
    thread = threading.Thread(target=optim.SGD([param], lr=1).step)
    with exclusive():
        thread.start()
        thread.join(0.05)
        assert param.item() == 1
    thread.join()
    assert param.item() == 0


def test_a_write_through_data_is_noticed_by_backward():
    (param,) = parameters(2)
    loss = (param * param).sum()
    SignDescent([param]).step()
    with pytest.raises(AutogradError, match="optimizer step"):
        loss.backward()


def test_a_users_step_may_differentiate_the_gradients():
    class Curvature(optim.Optimizer):
        def step(self):
            return nove.autograd.grad(param.grad.sum(), param)[0]

    param = nove.ones(1, requires_grad=True)
    (param**3).sum().backward(create_graph=True)
    assert Curvature([param], {}).step().item() == 6


def test_a_users_state_is_copied_to_the_parameters_device(device):
    source = SignDescent(parameters(2, dtype=nove.float16), np.float32(0.5))
    source.step()
    saved = source.state_dict()
    assert type(saved["param_groups"][0]["lr"]) is float
    target = SignDescent(parameters(2, dtype=nove.float16, device=device))
    target.load_state_dict(saved)
    target.step()
    (state,) = target.state.values()
    (history,) = state["history"]
    assert (state["step"], history.tolist(), history.dtype) == (2, [2, 2], nove.float16)
    assert saved["state"][0]["history"][0].tolist() == [1, 1]


def spoiled(spoil):
    source = optim.Adam(parameters(2, 3), lr=7)
    source.step()
    source.step()
    saved = source.state_dict()
    spoil(saved)
    return saved


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda saved: saved.pop("state"), '"state"'),
        (lambda saved: saved["param_groups"][0]["params"].pop(), r"\[1\] parameters.*\[2\]"),
        (lambda saved: saved["param_groups"][0].pop("betas"), "betas"),
        (lambda saved: saved["state"][1].update(exp_avg_sq=nove.ones(1)), r"\(1,\).*\(3,\)"),
        (lambda saved: saved["state"][1].pop("exp_avg"), "exp_avg"),
        (lambda saved: saved["state"][1].pop("step"), "step"),
        (lambda saved: saved["state"].update({"1": saved["state"].pop(1)}), "no group"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, cause):
    optimizer = optim.Adam(parameters(2, 3))
    optimizer.step()
    before = repr(optimizer.state_dict())
    with pytest.raises(MismatchError, match=cause):
        optimizer.load_state_dict(spoiled(spoil))
    assert repr(optimizer.state_dict()) == before


def test_adamw_stays_decoupled_after_loading_adams_state():
    optimizer = optim.AdamW(parameters(2, 3))
    optimizer.load_state_dict(spoiled(lambda saved: None))
    assert optimizer.param_groups[0]["decoupled_weight_decay"]


def test_groups_take_names_and_defaults():
    a, b = parameters(1, 1)
    optimizer = optim.SGD([("a", a)], lr=nove.tensor(0.5))
    optimizer.add_param_group({"params": [("b", b)], "maximize": True})
    optimizer.step()
    assert (a.item(), b.item()) == (0.5, 1.5)
    assert [group["param_names"] for group in optimizer.param_groups] == [["a"], ["b"]]
    assert "Parameter Group 1\n    dampening: 0" in repr(optimizer)


def test_zero_grad():
    (param,) = parameters(2)
    optimizer = optim.SGD([param])
    optimizer.zero_grad(set_to_none=False)
    assert param.grad.tolist() == [0, 0]
    optimizer.zero_grad()
    assert param.grad is None


def test_bad_parameters_are_refused():
    (param,) = parameters(2)
    for params, error, cause in [
        (param, DTypeError, "in a list"),
        ({param}, DTypeError, "order"),
        ([1.0], DTypeError, "float"),
        (iter([]), ArgumentError, "empty"),
        ([param * 2], ArgumentError, "leaf"),
        ([{"params": [param]}, {"params": param}], ArgumentError, "more than one"),
    ]:
        with pytest.raises(error, match=cause):
            optim.SGD(params)
    with pytest.warns(UserWarning, match="twice"):
        optim.SGD([param, param])


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Muon"])
def test_a_step_between_forward_and_backward_names_the_op(name, device):
    param = nove.ones(2, 2, device=device, requires_grad=True)
    param.grad = nove.ones_like(param)
    loss = param.sin().sum()
    getattr(optim, name)([param], lr=0.1).step()
    with pytest.raises(AutogradError, match="gradient of sin"):
        loss.backward()


class OldAdam(optim.Optimizer):
    """In the spelling of the many optimizers that were derived from PyTorch 1.0's."""

    def __init__(self, params):
        super().__init__(params, dict(lr=1e-3))

    def step(self):
        for p in self.param_groups[0]["params"]:
            grad, state = p.grad.data.float(), self.state[p]
            if len(state) == 0:
                state.update(step=0, mean=nove.zeros_like(p.data), square=nove.zeros_like(p.data))
            state["step"] += 1
            state["mean"].mul_(0.9).add_(0.1, grad)
            state["square"].mul_(0.999).addcmul_(0.001, grad, grad)
            spread = (state["square"] / (1 - 0.999 ** state["step"])).sqrt().add_(1e-8)
            p.data.sub_(1e-5, p.data).addcdiv_(
                -1e-3 / (1 - 0.9 ** state["step"]), state["mean"], spread
            )


def test_a_users_optimizer_may_give_each_factor_before_its_tensors():
    ours, theirs = parameters(3), parameters(3)
    for (param,), optimizer in (ours, OldAdam(ours)), (theirs, optim.AdamW(theirs)):
        for step in range(5):
            param.grad = nove.tensor([1.0, -2, step])
            optimizer.step()
    np.testing.assert_allclose(ours[0].tolist(), theirs[0].tolist(), 1e-6)
