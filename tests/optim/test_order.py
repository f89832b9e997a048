"""Optimizers that wrap others, and state that follows its parameter's name."""

import copy

import pytest

import nove
from nove import Checkpointer, nn, optim
from tests.train.runs import bits


class Sharing(optim.Optimizer):
    """It shares its groups with the inner optimizer, as SAM does."""

    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})
        self.inner = optim.Adam(self.param_groups)
        self.param_groups = self.inner.param_groups

    def step(self):
        self.inner.step()


class SharingState(Sharing):
    def __init__(self, params):
        super().__init__(params)
        self.state = self.inner.state


class SavingItself(Sharing):
    def state_dict(self):
        return {**super().state_dict(), "base": self.inner.state_dict()}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.inner.load_state_dict(state["base"])


class Lookahead(optim.Optimizer):
    def __init__(self, params):
        self.fast = Sharing(params)
        super().__init__(self.fast.param_groups, {"count": 0})

    def add_param_group(self, group):
        if not any(group is own for own in self.fast.param_groups):
            self.fast.add_param_group(group)
        super().add_param_group(group)

    @nove.no_grad()
    def step(self):
        self.fast.step()
        for group in self.param_groups:
            group["count"] += 1
            for param in group["params"] if group["count"] % 2 else ():
                slow = self.state[param].setdefault("slow", param.clone())
                param.copy_(slow.lerp_(param, 0.5))


class Split(optim.Optimizer):
    """One optimizer for the matrices, and another for the rest."""

    def __init__(self, params):
        super().__init__(params, {})
        params = self.param_groups[0]["params"]
        self.parts = [
            optim.Adam([p for p in params if p.ndim == 2], 0.1),
            optim.SGD([p for p in params if p.ndim != 2], 0.1, momentum=0.9),
        ]

    def step(self):
        for part in self.parts:
            part.step()


KINDS = [optim.Adam, Sharing, SharingState, SavingItself, Lookahead, Split]


def make(kind, order="ab", named=False):
    nove.manual_seed(0)
    layers = {name: nn.Linear(2, 2) for name in "ab"}
    model = nn.ModuleDict({name: layers[name] for name in order})
    optimizer = kind(model.named_parameters() if named else model.parameters())
    return {"model": model, "optimizer": optimizer}


def train(state, steps):
    model = state["model"]
    for _ in range(steps):
        model.zero_grad()
        model["b"](model["a"](nove.tensor([1.0, -2.0]))).square().sum().backward()
        state["optimizer"].step()
    return bits(model)


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_resumes_to_the_same_bits(tmp_path, kind, order):
    first, second = make(kind), make(kind, order)
    train(first, 3)
    with Checkpointer(tmp_path, first) as checkpoints:
        checkpoints.save(3)
    Checkpointer(tmp_path, second).restore()
    assert train(second, 3) == train(first, 3)


@pytest.mark.parametrize(("order", "named"), [("ab", False), ("ba", True)])
@pytest.mark.parametrize("kind", KINDS)
def test_so_does_a_state_dict(kind, order, named):
    first, second = make(kind, named=named), make(kind, order, named)
    train(first, 3)
    for key, value in second.items():
        value.load_state_dict(first[key].state_dict())
    assert train(second, 3) == train(first, 3)
    if named:
        assert second["optimizer"].param_groups[0]["param_names"][0] == "b.weight"


def test_a_checkpoints_file_is_matched_by_name_too(tmp_path):
    first, second = make(optim.Adam), make(optim.Adam, "ba", named=True)
    train(first, 2)
    with Checkpointer(tmp_path, first) as checkpoints:
        folder = checkpoints.save(2)
    second["model"].store.load(folder)
    second["optimizer"].load_state_dict(nove.load(folder / "optimizer.safetensors"))
    assert train(second, 2) == train(first, 2)


def test_renamed_parameters_go_by_position_unless_another_has_moved():
    a, b = nn.Parameter(nove.ones(1)), nn.Parameter(nove.ones(1))
    optimizer = optim.Adam([("a", a), ("b", b)])
    (a + 2 * b).backward()
    optimizer.step()
    renamed = optim.Adam([("a", a), ("c", b)])
    renamed.load_state_dict(optimizer.state_dict())
    assert bits(renamed.state[b]) == bits(optimizer.state[b])
    with pytest.raises(nove.MismatchError, match="'a' has another place"):
        optim.Adam([("c", b), ("a", a)]).load_state_dict(optimizer.state_dict())


@pytest.mark.parametrize("kind", [Sharing, Lookahead])
def test_added_groups_are_rebuilt_and_undone(tmp_path, kind):
    def begin():
        state = make(kind)
        return state | {"optimizer": kind(state["model"]["a"].parameters())}

    first, second = begin(), begin()
    with Checkpointer(tmp_path, first) as checkpoints:
        checkpoints.save(0)
        first["optimizer"].add_param_group({"params": first["model"]["b"].parameters(), "lr": 0.3})
        for group in first["optimizer"].param_groups:
            group.update(optim.Adam([nove.ones(1)]).defaults | group)
        train(first, 2)
        checkpoints.save(2)
    checkpoints = Checkpointer(tmp_path, second)
    checkpoints.restore()
    assert train(second, 2) == train(first, 2)
    checkpoints.restore(0)
    assert train(second, 2) == train(begin(), 2)


def test_an_inner_state_that_does_not_fit_changes_nothing():
    first, second = make(Split), make(Split)
    train(first, 2), train(second, 1)
    saved, before = first["optimizer"].state_dict(), copy.deepcopy(bits(second))
    del saved["wrapped_optimizers"]["parts.1"]["state_dict"]["param_groups"][0]["momentum"]
    with pytest.raises(nove.MismatchError, match="momentum"):
        second["optimizer"].load_state_dict(saved)
    assert bits(second) == before


def test_a_state_without_the_inner_one_loads_with_a_warning():
    optimizer = make(Sharing)["optimizer"]
    saved = optimizer.state_dict()
    del saved["wrapped_optimizers"]
    with pytest.warns(UserWarning, match="nothing for the wrapped optimizer 'inner'"):
        optimizer.load_state_dict(saved)


def test_unnamed_tensors_are_not_given_to_other_parameters(tmp_path):
    class Listing(optim.SGD):
        def state_dict(self):
            return {
                **super().state_dict(),
                "slow": [p.data for p in self.param_groups[0]["params"]],
            }

    with Checkpointer(tmp_path, make(Listing)) as checkpoints:
        checkpoints.save(1)
    assert Checkpointer(tmp_path, make(Listing)).restore() == 1
    with pytest.raises(nove.MismatchError, match="'slow' in its state have no names"):
        Checkpointer(tmp_path, make(Listing, "ba")).restore()


def test_state_that_a_checkpoint_would_lack_is_named(tmp_path):
    state = make(Sharing)
    copies = [param.detach().clone() for param in state["model"].parameters()]
    with Checkpointer(tmp_path, state) as checkpoints:
        state["optimizer"].slow = copies
        with pytest.warns(UserWarning, match=r"Sharing\.slow, which are not saved"):
            checkpoints.save(1)
        del state["optimizer"].slow
        state["optimizer"].inner = optim.Adam(copies)
        with pytest.raises(nove.StoreError, match=r"Cannot name .* in 'optimizer\.inner'"):
            checkpoints.save(2)


def test_parameters_that_were_frozen_may_have_joined_the_optimizer(tmp_path):
    first, second = make(optim.Adam), make(optim.Adam)
    first["model"].store.freeze("a")
    first["optimizer"] = optim.Adam(first["model"]["b"].parameters())
    train(first, 2)
    with Checkpointer(tmp_path, first) as checkpoints:
        checkpoints.save(2)
    with pytest.warns(UserWarning, match=r"lacks 2 .* 'model\.a\.weight', which were frozen"):
        Checkpointer(tmp_path, second).restore()
    assert train(second, 2) == train(first, 2)


def test_a_state_dict_that_leaves_out_the_wrappers_own_state_is_named(tmp_path):
    class Delegating(Lookahead):
        def state_dict(self):
            return self.fast.state_dict()

    train(state := make(Delegating), 1)
    with Checkpointer(tmp_path, state) as checkpoints, pytest.warns(match="has 4 tensors of state"):
        checkpoints.save(1)
