import copy
import pickle

import pytest

import nove
from nove import nn, optim
from nove.errors import ArgumentError
from nove.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
    required,
)


class Twice(optim.SGD):
    def step(self, closure=None):
        super().step()
        return super().step(closure)


def make(kind=optim.SGD):
    param = nove.ones(1, requires_grad=True)
    param.grad = nove.ones(1)
    return param, kind([param], lr=1)


@pytest.mark.parametrize(("kind", "moved"), [(optim.SGD, 0), (Twice, -1)])
def test_step_hooks_run_once_and_in_order(kind, moved):
    (param, optimizer), seen = make(kind), []

    def noting(name):
        return lambda given, args, kwargs: seen.append((name, param.item(), args == (given,)))

    with (
        optimizer.register_step_post_hook(noting("after")),
        optimizer.register_step_pre_hook(noting("before")),
        register_optimizer_step_post_hook(noting("after all")),
        register_optimizer_step_pre_hook(noting("before all")),
    ):
        optimizer.step()
    optimizer.step()
    expected = [("before all", 1), ("before", 1), ("after", moved), ("after all", moved)]
    assert seen == [(*each, True) for each in expected]


def test_a_pre_hook_may_replace_the_arguments():
    _, optimizer = make()
    with optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 7})):
        assert optimizer.step() == 7
    optimizer.register_step_pre_hook(lambda *_: 7)
    for _ in range(2):
        with pytest.raises(ArgumentError, match="args, kwargs"):
            optimizer.step()


def test_state_hooks_carry_an_entry_through_a_checkpoint(tmp_path):
    model, seen = nn.Linear(1, 1), []
    optimizer = optim.Adam(model.parameters())
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("saving"))
    optimizer.register_state_dict_post_hook(lambda _, state: state.update(n=state["n"] * 2))
    optimizer.register_state_dict_post_hook(lambda _, state: {**state, "n": 3}, prepend=True)
    optimizer.register_load_state_dict_pre_hook(lambda _, state: seen.append(state.pop("n")))
    optimizer.register_load_state_dict_post_hook(lambda _: seen.append("loaded"))
    with nove.Checkpointer(tmp_path, {"model": model, "optimizer": optimizer}) as checkpointer:
        checkpointer.save(1)
        checkpointer.restore()
    assert seen == ["saving", 6, "loaded"]
    optimizer.load_state_dict(saved := optimizer.state_dict())
    assert saved["n"] == 6


def test_a_copy_has_no_hooks():
    _, optimizer = make()
    optimizer.register_step_pre_hook(lambda *_: 1 / 0)
    for twin in copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer)):
        twin.step()
    with pytest.raises(ZeroDivisionError):
        optimizer.step()


def test_a_required_option_must_be_given():
    param, _ = make()
    assert (
        optim.Optimizer([{"params": param, "lr": 2}], {"lr": required}).param_groups[0]["lr"] == 2
    )
    with pytest.raises(ArgumentError, match="needs lr"):
        optim.Optimizer([param], {"lr": required})
