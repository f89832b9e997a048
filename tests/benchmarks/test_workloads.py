import numpy as np
import pytest

import nove
from benchmarks.further_workloads import SETS
from benchmarks.workloads import WORKLOADS, train_step


def loss_curve(lib, workload, weights, dtype):
    model = workload.build(lib)
    model.load_state_dict({name: lib.tensor(x.numpy()) for name, x in weights.items()})
    optimizer = lib.optim.AdamW(model.to(dtype).parameters())
    batches = workload.batches(lib, 20, dtype)
    return np.array([train_step(lib, model, optimizer, *batch).item() for batch in batches])


@pytest.mark.parity
@pytest.mark.parametrize("name", WORKLOADS)
def test_20_steps_follow_pytorchs_loss_curve(name):
    import torch

    workload = WORKLOADS[name]
    weights = workload.build(nove).state_dict()
    nove64, torch64, nove32, torch32 = (
        loss_curve(lib, workload, weights, getattr(lib, dtype))
        for dtype in ("float64", "float32")
        for lib in (nove, torch)
    )
    gap64, gap32, own_gap = (
        np.abs(a - b).max() for a, b in [(nove64, torch64), (nove32, torch32), (torch32, torch64)]
    )
    print(f"{name}: float64 {gap64:.1e}, float32 {gap32:.1e}, PyTorch's own gap {own_gap:.1e}")
    assert gap64 <= 1e-6
    assert gap32 <= max(1e-4, 5 * own_gap)


def test_a_name_stands_for_one_workload():
    names = [name for workloads in SETS.values() for name in workloads]
    assert len(names) == len(set(names))
