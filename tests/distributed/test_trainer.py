import os
import shutil

import numpy as np
import pytest

import nove
from tests.distributed.launching import launch


def steps_in(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("step-*"))


def assert_same_end(folder, other, tolerance):
    ours, theirs = (nove.load(each / "result.safetensors") for each in (folder, other))
    assert list(ours["model"]) == ["0.weight", "0.bias", "3.weight", "3.bias"]
    for name, value in ours["model"].items():
        assert (value - theirs["model"][name]).abs().max() <= tolerance
    assert (ours["outputs"] - theirs["outputs"]).abs().max() <= tolerance
    for row, twin in zip(ours["history"], theirs["history"], strict=True):
        assert np.sum(row["confusion"]) == np.sum(row["val_confusion"]) == 61
        for name, value in row.items():
            assert np.abs(np.subtract(value, twin[name])).max() <= tolerance, name


def test_a_rank_killed_during_a_save_changes_no_bit_and_compiling_only_rounds(tmp_path):
    calm, killed = tmp_path / "calm-dropout", tmp_path / "killed-dropout"
    assert launch(2, "fitting", calm).count("Epoch 3/3  lr") == 1
    launch(2, "fitting", killed, "killed", succeeds=False)
    assert steps_in(killed) == [4, 6]
    assert "Restored step 6" in launch(2, "fitting", killed)
    assert_same_end(killed, calm, 0)
    printed = launch(2, "fitting", compiled := tmp_path / "compiled-dropout")
    assert "its backward pass" in printed and ": 0 of" not in printed
    assert_same_end(compiled, calm, 1e-12)


def test_four_sharded_ranks_stop_together_and_go_on_as_two_and_as_one(tmp_path):
    alone, two, one = (tmp_path / name for name in ("alone", "two", "one"))
    launch(1, "fitting", alone)
    assert "Stopped at step 8" in launch(4, "fitting", two, "sigterm", succeeds=False)
    assert steps_in(two) == [4, 6, 8]
    shutil.copytree(two, one)
    for ranks, folder in (2, two), (1, one):
        assert "Restored step 8" in launch(ranks, "fitting", folder)
        assert_same_end(folder, alone, 1e-9)
    (two / "step-00000018/rank.1.safetensors").unlink()
    with pytest.raises(nove.CorruptFileError, match=r"rank\.1\.safetensors is missing"):
        nove.Checkpointer(two, {"trainer": nove.train.trainer.progress.Progress()}).restore(18)


def test_random_scripts_resume_on_two_ranks(tmp_path):
    seeds = os.environ.get("NOVE_SCRIPT_SEEDS", "0:3")
    assert f"Seeds {seeds} ended alike" in launch(2, "random_scripts", tmp_path, seeds)
