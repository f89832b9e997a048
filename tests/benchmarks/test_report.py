import pytest

import nove
from benchmarks.floor import count_operations
from benchmarks.report import ratios, table
from benchmarks.runner import Stepper
from benchmarks.workloads import Workload, lstm, mlp


def test_the_floor_counts_each_product_of_a_step():
    step = Stepper(Workload(lambda lib: mlp(lib, 7, 5, 3), (4, 7), 3), "nove")
    # The first layer's input needs no gradient.
    assert count_operations(step) == 2 * 4 * (2 * 7 * 5 + 3 * 5 * 3)
    step = Stepper(Workload(lambda lib: lstm(lib, 9, 6, 8), (2, 5), 9, tokens=True), "nove")
    assert count_operations(step) == 2 * 10 * 3 * (6 * 32 + 8 * 32 + 8 * 9)


def test_inference_changes_no_weight():
    model = mlp(nove, 7, 3)
    before = model.store.snapshot()
    Stepper(Workload(lambda lib: model, (4, 7), 3, inference=True), "nove")()
    assert all(nove.equal(before[name], x) for name, x in model.state_dict().items())


def test_ratios_use_medians_the_faster_peer_and_the_best_rate():
    rounds = {"nove": [1, 2, 9], "torch": [4, 8, 9], "torch-fused": [5], "torch-compile": [4]}
    row = {"rounds": rounds, "peaks": {"nove": 1e6, "torch": 2e6}, "operations": 100, "rate": 50}
    rows = {"mlp": row, "gpt": row | {"rate": 100}}
    assert list(ratios(rows)["mlp"].values()) == pytest.approx([0.25, 0.625, 0.5, 0.125, 0.5])
    assert "| mlp | 8000 | **0.25** (0.25-1.00) |" in table(rows)


def test_each_set_has_its_mean_and_a_baseline_its_ratio():
    def row(seconds):
        rounds = {"nove": [seconds], "torch": [4], "baseline": [8]}
        return {"rounds": rounds, "peaks": {"nove": 1, "torch": 1}, "operations": 4, "rate": 1}

    text = table({"graph": row(1), "scan": row(4), "lora": row(40), "minilm": row(40)})
    assert "| nove | baseline | floor | nove over baseline |" in text
    assert "| *geometric mean, everyday* |  | 0.50 | 2.00 | 1.00 | 0.25 |" in text
    assert "| *geometric mean, further* |  | 10.00 | 2.00 | 1.00 | 5.00 |" in text


def test_a_compiled_step_is_compared_with_the_other_compilers():
    rounds = {"nove": [4], "torch": [8], "nove-compile": [2], "jax": [4]}
    row = {"rounds": rounds, "peaks": {"nove": 1, "torch": 1}, "operations": 4, "rate": 1}
    assert ratios({"tiny": row})["tiny"]["nove-compile over jax"] == 0.5
    assert "| *geometric mean, all* |  | 0.50 | 0.25 |" in table({"tiny": row, "policy": row})
