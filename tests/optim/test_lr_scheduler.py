import copy
import inspect
import json
import warnings

import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, MismatchError
from nove.optim import lr_scheduler
from tests.fingerprints import fingerprint_test

SCHEDULES = [
    "StepLR(o, 7, 0.8)",
    "MultiStepLR(o, [30, 4, 4, 50.0, 60.5], 0.5)",
    "ExponentialLR(o, np.float64(0.97))",
    "LinearLR(o)",
    "LinearLR(o, 1.0, 0.0, 40)",
    "LambdaLR(o, lambda step: min((step + 1) / 10, 0.99**step))",
    "LambdaLR(o, [Counting(), lambda step: 1 / (1 + step)])",
    "MultiplicativeLR(o, lambda step: 0.9 + 0.1 * (step % 2))",
    "ConstantLR(o, 0.25, 12)",
    "PolynomialLR(o, 60, 2.0)",
    "CyclicLR(o, 0.01, [0.1, 0.2], 7, 4, 'triangular2')",
    "CyclicLR(o, 0.01, 0.1, 6, mode='exp_range', gamma=0.98, cycle_momentum=False)",
    "CyclicLR(o, 0.01, 0.1, 5, scale_fn=lambda cycle: 1 / cycle)",
    "SWALR(o, [0.05, 0.03], 12)",
    "SWALR(o, 0.05, 7, 'linear')",
    "ChainedScheduler([ConstantLR(o, 0.5, 8), ExponentialLR(o, 0.9)])",
    "CosineAnnealingLR(o, 23, 1e-3)",
    "CosineAnnealingWarmRestarts(o, 9)",
    "CosineAnnealingWarmRestarts(o, 4, 2, 1e-3)",
    "OneCycleLR(o, [1.0, 0.5], 100)",
    "OneCycleLR(o, 1.0, None, 10, 11, 0.25, 'linear', three_phase=True)",
    "OneCycleLR(o, 1.0, 100, cycle_momentum=False)",
    "ReduceLROnPlateau(o, patience=1, factor=0.5, cooldown=2, min_lr=[1e-3, 0])",
    "ReduceLROnPlateau(o, 'max', 0.3, 3, 0.1, 'abs', eps=1e-4)",
    "ReduceLROnPlateau(o, 'max', 0.5, 0, 0.2)",
    "ReduceLROnPlateau(o, 'min', 0.5, 0, 0.2)",
    "SequentialLR(o, [LinearLR(o, 0.1, 1, 10), CosineAnnealingLR(o, 90)], [10])",
    "SequentialLR(o, [ExponentialLR(o, 0.9), LinearLR(o), StepLR(o, 9)], [3, 20])",
    "SequentialLR(o, [LambdaLR(o, lambda n: n / 8), CosineAnnealingWarmRestarts(o, 9, 2)], [8])",
    "SequentialLR(o, [CosineAnnealingWarmRestarts(o, 9), MultiStepLR(o, [5])], [30])",
]
each_schedule = pytest.mark.parametrize("making", SCHEDULES)


class Counting:
    """A factor with state of its own."""

    def __init__(self):
        self.calls = 0

    def __call__(self, step):
        self.calls += 1
        return 1 / self.calls


def make_optimizer(lib=nove, name="Adam"):
    groups = [{"params": [lib.ones(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.02)]
    return getattr(lib.optim, name)(groups)


def attach(making, optimizer, lib=nove):
    schedules = {**vars(lib.optim.lr_scheduler), "SWALR": lib.optim.swa_utils.SWALR}
    return eval(making, {**schedules, **globals(), "o": optimizer})


def run(schedule, steps, *others):
    seen = []
    for step in steps:
        groups = schedule.optimizer.param_groups
        seen.append([[g["lr"], g.get("momentum", 0), *g.get("betas", ())] for g in groups])
        schedule.optimizer.step()
        watches = type(schedule).__name__ == "ReduceLROnPlateau"
        schedule.step(*[np.sin(step) + 3 / (1 + step)] * watches)
        assert schedule.get_last_lr() == [group["lr"] for group in groups]
        for other in others:
            other.step()
    return seen


def rates_and_momenta(lib, making):
    schedules = (attach(making, make_optimizer(lib, name), lib) for name in ("Adam", "SGD"))
    return [("float64", "float64", np.array(run(each, range(100)))) for each in schedules]


test_fingerprint = fingerprint_test(rates_and_momenta, SCHEDULES)


@pytest.mark.parity
@each_schedule
@pytest.mark.parametrize("name", ["Adam", "SGD"])
def test_follows_pytorch(making, name):
    import torch

    ours, theirs = (attach(making, make_optimizer(lib, name), lib) for lib in (nove, torch))
    np.testing.assert_allclose(run(ours, range(100)), run(theirs, range(100)), 1e-9, 1e-14)
    assert ours.optimizer.param_groups[0].keys() == theirs.optimizer.param_groups[0].keys()


@pytest.mark.parity
@each_schedule
def test_resumes_from_pytorchs_state(making):
    import torch

    theirs, ours = (attach(making, make_optimizer(lib), lib) for lib in (torch, nove))
    run(theirs, range(6))
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    ours.load_state_dict(theirs.state_dict())
    np.testing.assert_allclose(run(ours, range(6, 50)), run(theirs, range(6, 50)), 1e-9, 1e-14)


def rates_after_jumps(lib, making):
    schedule, rates = attach(making, make_optimizer(lib), lib), []
    with warnings.catch_warnings(action="ignore"):  # PyTorch deprecates the argument
        for epoch in 3, 31, 9, 0:
            schedule.step(epoch)
            rates.append(schedule.get_last_lr())
    return [("float64", "float64", np.array(rates))]


JUMPING = [making for making in SCHEDULES if not making.startswith(("Red", "Seq", "Cha"))]
test_jumps = fingerprint_test(rates_after_jumps, JUMPING, lambda making: (making, "jumps"))


@pytest.mark.parity
@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("making", JUMPING)
def test_chaining_jumping_and_last_epoch_are_pytorchs(making):
    import torch

    def rates(lib):
        optimizer = make_optimizer(lib)
        schedule = attach(making, optimizer, lib)
        seen = run(schedule, range(12), attach("ExponentialLR(o, 0.9)", optimizer, lib))
        schedule.step(31.5 if "Warm" in making else 31)
        seen += run(schedule, range(3))
        return seen + run(attach(making[:-1] + ", last_epoch=2)", optimizer, lib), range(9))

    np.testing.assert_allclose(rates(nove), rates(torch), 1e-9, 1e-14)


@pytest.mark.parity
@pytest.mark.parametrize("name", lr_scheduler.__all__)
def test_signature_is_pytorchs(name):
    import torch

    def described(lib):
        parameters = inspect.signature(getattr(lib.optim.lr_scheduler, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert described(nove) == described(torch)


@each_schedule
@pytest.mark.parametrize("stop", [0, 2, 10, 33])
@pytest.mark.parametrize(
    "order", ["make optimizer schedule", "make schedule optimizer", "optimizer make schedule"]
)
def test_resumes_exactly_in_any_order(making, stop, order):
    first = attach(making, make_optimizer())
    run(first, range(stop))
    json.dumps(first.state_dict())  # raises unless all of it is plain
    optimizer = make_optimizer()
    for action in order.split():
        if action == "make":
            second = attach(making, optimizer)
        elif action == "optimizer":
            optimizer.load_state_dict(first.optimizer.state_dict())
        else:
            second.load_state_dict(first.state_dict())
    third = copy.deepcopy(first)
    assert (
        run(second, range(stop, 50)) == run(third, range(stop, 50)) == run(first, range(stop, 50))
    )


def test_a_users_schedule_around_another_resumes():
    class WarmUp(lr_scheduler._LRScheduler):
        def __init__(self, optimizer):
            self.after = lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)
            super().__init__(optimizer)

        def get_lr(self):
            if self.last_epoch < 3:
                return [base * self.last_epoch / 3 for base in self.base_lrs]
            self.after.step()
            return self.after.get_last_lr()

    first, second = WarmUp(make_optimizer()), WarmUp(make_optimizer())
    run(first, range(5))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert run(second, range(3)) == run(first, range(3))
    assert second.get_last_lr()[0] == 0.1 * 0.5**6


def test_a_state_that_does_not_fit_changes_nothing():
    making = "SequentialLR(o, [LinearLR(o), {}], [3])"
    source = attach(making.format("StepLR(o, 2)"), make_optimizer())
    target = attach(making.format("CosineAnnealingLR(o, 9)"), make_optimizer())
    run(source, range(2))
    before = target.state_dict()
    with pytest.raises(MismatchError, match="T_max"):
        target.load_state_dict(source.state_dict())
    source.optimizer.add_param_group({"params": [nove.ones(1)]})
    with pytest.raises(MismatchError, match="3 groups"):
        target.load_state_dict(source.state_dict())
    assert target.state_dict() == before


@pytest.mark.parametrize(
    ("making", "cause"),
    [
        ("StepLR(o, 2, last_epoch=5)", "initial_lr"),
        ("LambdaLR(o, [abs])", "1 values for 2"),
        ("LinearLR(o, 0)", "start_factor"),
        ("ConstantLR(o, 2)", "factor"),
        ("CyclicLR(o, 0.1, 1, mode='saw')", "mode"),
        ("CyclicLR(o, 0.1, 1, 0)", "step_size_up"),
        ("SWALR(o, 0.1, -1)", "anneal_epochs"),
        ("ChainedScheduler([ReduceLROnPlateau(o)])", "metric"),
        ("OneCycleLR(o, 1.0)", "total_steps"),
        ("OneCycleLR(o, 1.0, 5).step(6)", "5 steps"),
        ("ReduceLROnPlateau(o, 'lowest')", "mode"),
        ("SequentialLR(o, [LinearLR(o)], [3])", "milestone"),
        ("SequentialLR(o, [LinearLR(make_optimizer())], [])", "own optimizer"),
    ],
)
def test_bad_arguments_are_refused(making, cause):
    with pytest.raises(ArgumentError, match=cause):
        attach(making, make_optimizer())


@each_schedule
def test_resumes_from_a_file(making, tmp_path):
    first, second = (attach(making, make_optimizer()) for _ in range(2))
    for schedule in first, second:
        for group in schedule.optimizer.param_groups:
            group["params"][0].grad = nove.ones(1)
    run(first, range(5))
    nove.save([first.optimizer.state_dict(), first.state_dict()], tmp_path / "state.safetensors")
    optimizer_state, schedule_state = nove.load(tmp_path / "state.safetensors")
    second.optimizer.load_state_dict(optimizer_state)
    second.load_state_dict(schedule_state)
    assert run(second, range(5, 20)) == run(first, range(5, 20))
    assert repr(second.optimizer.state_dict()["state"]) == repr(
        first.optimizer.state_dict()["state"]
    )


@pytest.mark.parametrize("place", [0, 1])
def test_a_chain_takes_its_turn_in_a_sequence(place):
    chain = "ChainedScheduler([ConstantLR(o, 0.5, 2), LinearLR(o, 0.25, 1, 3)])"
    members = [chain, "StepLR(o, 9)"][:: 1 - 2 * place]
    sequence = attach(f"SequentialLR(o, [{', '.join(members)}], [5])", make_optimizer())
    alone = run(attach(chain, make_optimizer()), range(5))
    np.testing.assert_allclose(run(sequence, range(10))[5 * place :][:5], alone)


def test_a_constant_factor_of_zero_ends():
    schedule = attach("ConstantLR(o, 0, 2)", make_optimizer())
    assert [rates[0][0] for rates in run(schedule, range(4))] == [0, 0, 0.1, 0.1]
