"""A Trainer's `trainable_only` checkpoints stay usable after what they left out has trained."""

import pytest

import nove
import nove.nn.functional as F
from nove import Trainer, optim
from nove.errors import MismatchError
from nove.train import Callback
from tests.train.runs import bits, build


class FirstIsBest(Callback):
    def __init__(self, unfreeze_at):
        self.unfreeze_at = unfreeze_at

    def on_step_end(self, trainer, row):
        if row["step"] == self.unfreeze_at:
            trainer.model.store.unfreeze()

    def on_epoch_end(self, trainer, row):
        row["cost"] = row["epoch"]


def head_first(folder, device="cpu", unfreeze_at=None, seed=0):
    state = build(seed, device)
    model = state["model"]
    model.store.freeze(["0", "1"])
    options = {"callbacks": [FirstIsBest(unfreeze_at)], "best": "cost", "keep": 1, "ema": 0.5}
    options |= {"folder": folder, "trainable_only": True, "progress": False}
    trainer = Trainer(model, optim.AdamW(model.parameters(), 0.1), F.cross_entropy, **options)
    return trainer, state["loader"]


def weights(trainer):
    with trainer.averaged():
        averaged = bits(trainer.model)
    return bits(trainer.model), averaged


@pytest.mark.parametrize("by_hook", [False, True])
def test_the_best_is_from_before_the_unfreezing(tmp_path, device, by_hook):
    expected, loader = head_first(None, device)
    expected.fit(loader)
    for epochs in 2, 3, 3:  # the first launch, one that trains on, and one with nothing to do
        trainer, loader = head_first(tmp_path, device, 6 if by_hook else None)
        if not by_hook:
            trainer.fit(loader)
            trainer.model.store.unfreeze()
        trainer.fit(loader, epochs=epochs)
        last = weights(trainer)
        assert last[0]["0.weight"] != bits(expected.model)["0.weight"]
        assert trainer.restore("best") == 4 and weights(trainer) == weights(expected)
    assert "model.0.weight" not in nove.load(tmp_path / "step-00000004/model.safetensors")
    trainer, _ = head_first(tmp_path, device)
    assert trainer.restore() == 12 and weights(trainer) == last
    assert trainer.restore("best") == 4 and weights(trainer) == weights(expected)


def test_other_base_weights_are_still_refused(tmp_path):
    trainer, loader = head_first(tmp_path, unfreeze_at=6)
    trainer.fit(loader, epochs=2)
    other, _ = head_first(tmp_path, seed=1)
    other.restore()
    with pytest.raises(MismatchError, match="saved as frozen"):
        other.restore("best")
    assert bits(other.model) == bits(trainer.model)
