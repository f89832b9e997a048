"""Scripts that were written for PyTorch. Each asserts at its end that it has learned."""

import itertools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

FOLDER = Path(__file__).parent / "pytorch_scripts"
QUICK = ["gan", "language_model", "policy_gradient", "unet", "vae"]
SLOW = ["ctc_recogniser", "diffusion", "fourier_forecaster", "physics_informed", "ppo_continuous"]
NOVE_RUN = "-m", "nove", "run"
WITH_TORCHVISION = """
import os, runpy, sys
from unittest.mock import patch
sys.path.append(os.environ["NOVE_TEST_TORCHVISION"])
with patch("torch.library.register_fake", lambda *args, **options: lambda f: f):
    from torchvision.datasets import cifar  # its compiled ops may not fit this build of PyTorch
cifar.check_integrity = lambda *args: True  # it takes only files with the published MD5
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run(folder, *words):
    result = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", QUICK + [pytest.param(x, marks=pytest.mark.slow) for x in SLOW])
def test_it_learns_under_nove_run(name, tmp_path):
    run(tmp_path, *NOVE_RUN, FOLDER / f"{name}.py")


@pytest.mark.parity
@pytest.mark.parametrize("name", [*QUICK, *SLOW, "transformer"])
def test_it_learns_with_pytorch(name, tmp_path):
    run(tmp_path, FOLDER / f"{name}.py")


def test_the_transformer_learns_and_has_a_store(tmp_path):
    checks = """
model.store.save("saved")
(restored := Reverser().eval()).store.load("saved")
batch = examples(8)
assert torch.equal(restored(*batch), model(*batch))
"""
    (tmp_path / "script.py").write_text((FOLDER / "transformer.py").read_text() + checks)
    run(tmp_path, *NOVE_RUN, "script.py")


def write_cifar(root):
    """240 noisy images in CIFAR-10's files. A class is a colour, plain or striped."""
    (folder := root / "cifar-10-batches-py").mkdir(parents=True)
    colours = np.array(list(itertools.product([60, 190], repeat=3))[1:6])
    stripes = 50 * (np.arange(32) // 2 % 2 * 2 - 1)[:, None]
    random, labels = np.random.default_rng(0), np.arange(40) % 10
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        images = colours[labels % 5, :, None, None] + (labels // 5)[:, None, None, None] * stripes
        images = (images + random.normal(0, 10, (40, 3, 32, 32))).clip(0, 255).astype(np.uint8)
        batch = {"data": images.reshape(40, -1), "labels": labels.tolist()}
        (folder / name).write_bytes(pickle.dumps(batch, 3))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}, 3))


@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param(NOVE_RUN, id="nove", marks=pytest.mark.slow),
        pytest.param(("-c", WITH_TORCHVISION), id="torch", marks=pytest.mark.parity),
    ],
)
def test_the_cifar_recipe_learns_and_logs(launcher, tmp_path):
    if launcher != NOVE_RUN and "NOVE_TEST_TORCHVISION" not in os.environ:
        pytest.skip("`make parity` installs torchvision, and sets NOVE_TEST_TORCHVISION")
    write_cifar(tmp_path / "cifar")
    run(tmp_path, *launcher, FOLDER / "cifar_recipe.py", "--data-path", "cifar")
    events = EventAccumulator(str(tmp_path / "output" / "tensorboard"), {"histograms": 0}).Reload()
    assert len(events.Scalars("train/loss")) == len(events.Histograms("fc.weight")) == 6
    assert events.Images("augmented")[0].width == 4 * 34 + 2
