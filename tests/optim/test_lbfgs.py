import numpy as np
import pytest

import nove
from nove import nn, optim
from nove.errors import ArgumentError, MismatchError

each_search = pytest.mark.parametrize("search", [None, "strong_wolfe"])


def rosenbrock(lib, device="cpu", dtype="float64", **options):
    """An optimizer and its closure. The last parameter gets no gradient."""
    params = [
        lib.tensor(start, dtype=getattr(lib, dtype), device=device, requires_grad=True)
        for start in ([[-1.2, 0.5]], [1.0, -0.3], 3.0)
    ]
    optimizer = lib.optim.LBFGS(params, **options)

    def closure():
        optimizer.zero_grad()
        x, y, _ = params
        loss = (100 * (y - x * x) ** 2 + (1 - x) ** 2).sum()
        loss.backward()
        return loss.detach()

    return optimizer, closure


def values(optimizer):
    params = optimizer.param_groups[0]["params"]
    return [number for param in params for number in param.flatten().tolist()]


def test_finds_the_minimum(device):
    optimizer, closure = rosenbrock(nove, device, max_iter=200, line_search_fn="strong_wolfe")
    assert optimizer.step(closure).item() == pytest.approx(54.7)
    np.testing.assert_allclose(values(optimizer), [1, 1, 1, 1, 3], 1e-4)


@pytest.mark.parity
@each_search
@pytest.mark.parametrize(
    "options",
    [{"lr": 0.1}, {"history_size": 3, "max_iter": 7}, {"lr": 1e-3, "max_eval": 4}, {"max_iter": 1}],
    ids=str,
)
def test_follows_pytorch(search, options):
    import torch

    ours, theirs = (rosenbrock(lib, line_search_fn=search, **options) for lib in (nove, torch))
    for _ in range(3):
        for optimizer, closure in ours, theirs:
            optimizer.step(closure)
        np.testing.assert_allclose(values(ours[0]), values(theirs[0]), 1e-6)
        counts = [
            [each.state_dict()["state"][0][key] for key in ("n_iter", "func_evals")]
            for each, _ in (ours, theirs)
        ]
        assert counts[0] == counts[1]


@each_search
def test_resumes_to_the_bit_from_a_checkpoint(search, device, tmp_path):
    x = nove.linspace(-1, 1, 20, device=device)[:, None]

    def start(order=1):
        model = nn.Sequential(nn.Linear(1, 5), nn.Tanh(), nn.Linear(5, 1)).to(device)
        first, *others = model.parameters()
        optimizer = optim.LBFGS([first, *others[::order]], 0.5, 3, None, 0, 0, 4, search)

        def closure():
            optimizer.zero_grad()
            (loss := (model(x) - (3 * x).sin()).square().mean()).backward()
            return loss

        state = {"model": model, "optimizer": optimizer}
        return optimizer, lambda: optimizer.step(closure).item(), nove.Checkpointer(tmp_path, state)

    first, step, checkpointer = start()
    losses = [step(), step()]
    with checkpointer:
        checkpointer.save(2)
    expected = [step(), step()]
    second, step, checkpointer = start()
    with checkpointer:
        checkpointer.restore()
    assert [step(), step()] == expected
    assert values(first) == values(second)
    assert expected[-1] < losses[0]
    with start(-1)[2] as checkpointer, pytest.raises(MismatchError, match="another order"):
        checkpointer.restore()


def test_a_state_of_another_size_is_refused():
    source, closure = rosenbrock(nove)
    source.step(closure)
    target = optim.LBFGS([nove.ones(2, requires_grad=True) for _ in range(3)])
    with pytest.raises(MismatchError, match="5 elements, not 6"):
        target.load_state_dict(source.state_dict())


def test_an_interrupted_search_keeps_the_last_iteration_and_can_go_on():
    optimizer, closure = rosenbrock(nove, max_iter=200, line_search_fn="strong_wolfe")
    losses = []

    def interrupted():
        if len(losses) == 9:
            raise KeyboardInterrupt
        losses.append(closure().item())
        return losses[-1]

    with pytest.raises(KeyboardInterrupt):
        optimizer.step(interrupted)
    assert closure().item() == min(losses) < losses[0]
    optimizer.step(closure)
    np.testing.assert_allclose(values(optimizer), [1, 1, 1, 1, 3], 1e-4)


def test_a_search_backs_away_from_nan():
    x = nove.tensor([4.0], requires_grad=True)
    optimizer = optim.LBFGS([x], 10, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (x - x.log()).sum()).backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-2)


def test_misuse_is_refused():
    optimizer, _ = rosenbrock(nove)
    with pytest.raises(ArgumentError, match="needs a closure"):
        optimizer.step()
    with pytest.raises(ArgumentError, match="return the loss"):
        optimizer.step(lambda: None)
    with pytest.raises(ArgumentError, match="one parameter group"):
        optimizer.add_param_group({"params": nove.ones(1, requires_grad=True)})
    for option, value in ("line_search_fn", "armijo"), ("history_size", 0), ("lr", -1):
        with pytest.raises(ArgumentError, match=option):
            rosenbrock(nove, **{option: value})
