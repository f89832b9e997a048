import nove
from nove import nn, optim


def test_a_step_is_accounted_for_by_outermost_op():
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 2))
    optimizer = optim.AdamW(model.parameters())
    x, y = nove.ones(3, 4), nove.ones(3, 2)
    with nove.profile() as step:
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    model(x)
    calls = {name: time.calls for name, time in step.ops.items()}
    assert calls == {"linear": 2, "gelu": 1, "mse_loss": 1, "AdamW.step": 1}
    assert [name for name, time in step.ops.items() if not time.backward] == ["AdamW.step"]
    assert len(str(step).splitlines()) == 7
