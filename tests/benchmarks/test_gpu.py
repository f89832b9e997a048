"""The GPU command: whatever goes wrong, the other results are kept."""

import operator
import os
import time

import pytest

from benchmarks import gpu


def test_a_worker_outlives_a_job_that_raises_dies_or_hangs():
    worker = gpu.Worker()
    try:
        for seconds, job, message in [
            (60, (operator.truediv, 1, 0), "ZeroDivisionError"),
            (60, (os._exit, 7), "died with status 7"),
            (0.1, (time.sleep, 60), "not finished"),
            (0, (abs, 1), "no time was left"),
        ]:
            with pytest.raises(gpu.Failure, match=message):
                worker.call(seconds, *job)
        assert worker.call(60, abs, -3) == 3
    finally:
        worker.stop()


def test_a_row_says_whether_the_goal_is_met():
    assert gpu.row("a", 4, 5, 0.8) == "| a | 4 | 5 | 0.80 | 0.8: met |"
    assert gpu.row("a", 9, 10, 0.8).endswith("0.8: MISSED |")
    assert gpu.row("a", 9, None, 0.8) == "| a | 9 | - | - | 0.8: not compared |"


@pytest.mark.slow
@pytest.mark.parametrize("passes", [True, False])
def test_the_suites_are_reported_and_a_missing_package_is_no_failure(tmp_path, monkeypatch, passes):
    monkeypatch.setattr(gpu, "find_spec", lambda name: None)  # as without xdist
    (tmp_path / "test_it.py").write_text(f"def test_devices(): assert {passes}")
    (tmp_path / "test_other.py").write_text("import not_on_this_machine")
    paths = ["-p", "tests.conftest", str(tmp_path)]
    if passes:
        assert "1 passed, 1 skipped" in gpu.run_suites(paths, 100)
    else:
        with pytest.raises(gpu.Failure, match="1 failed"):
            gpu.run_suites(paths, 100)


@pytest.mark.parity
def test_it_times_nove_beside_pytorch_and_transformers(capsys):
    assert gpu.main(["--device", "cpu", "--tiny", "--timings", "tiny", "decode", "--tests"]) == 0
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split("|") for line in lines if line.startswith(("| tiny", "| decode"))]
    assert len(rows) == 3 and all(float(cell) for row in rows for cell in row[2:5])
