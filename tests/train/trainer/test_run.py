"""A resumed run is the run that the script describes."""

import math
import os
import shutil
import signal
import threading
import warnings
from pathlib import Path

import pytest

import nove
import nove.nn.functional as F
from nove import Trainer, nn, optim
from nove.data import DataLoader
from nove.errors import ArgumentError, MismatchError, NonFiniteError, StoreError
from nove.optim import lr_scheduler as schedules
from nove.train import Accuracy, Callback
from nove.train.trainer import stop_signals
from nove.train.trainer.log import read_log
from nove.train.trainer.progress import Progress
from tests.train import release_run
from tests.train.runs import Noisy, bits, flip, steps_in
from tests.train.trainer.test_trainer import At, Crash, crash

BATCHES = [(nove.ones(2, 3) * n, nove.ones(2, 1)) for n in (0.1, 0.2)]


def small(folder, lr=0.1, schedule=None, frozen=(), decay=0, **options):
    nove.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    for name in frozen:
        model.store.freeze(name)
    params = [param for param in model.parameters() if param.requires_grad]
    optimizer = optim.SGD(params, lr, momentum=0.5, weight_decay=decay)
    options |= {"scheduler": schedule and schedule(optimizer), "folder": folder, "progress": False}
    return Trainer(model, optimizer, nn.MSELoss(), **options)


def logged(folder, kind, name):
    return [row[name] for row in read_log(folder / "log.jsonl") if row["kind"] == kind]


def test_a_run_of_the_first_release_ends_as_that_ended_it(tmp_path, capsys):
    shutil.copytree(Path(__file__).parents[1] / "golden" / "v1-fit", tmp_path, dirs_exist_ok=True)
    end = nove.load(tmp_path / "end.safetensors")

    # The bias before a norm has only rounding for a gradient, which Adam magnifies. So that bias,
    # the norm's running mean and the validation loss differ between CPUs, in that release too.
    def take_the_recorded_bias(trainer):
        for name in "0.bias", "1.running_mean":
            trainer.model.state_dict()[name].data.copy_(end["model"][name])

    history, model = release_run.script(tmp_path, 2, [At(12, take_the_recorded_bias)])
    del history[1]["val_loss"], end["history"][1]["val_loss"]
    assert history == [pytest.approx(row, rel=1e-4) for row in end["history"]]
    for name in "0.weight", "1.weight", "1.running_var", "3.weight", "3.bias":
        assert nove.allclose(model.state_dict()[name], end["model"][name], atol=1e-4)
    assert logged(tmp_path, "step", "step") == list(range(1, 13))
    assert "Edited" not in capsys.readouterr().err


def two_fits(folder, crash_at=None):
    """The script of `golden/fits-1`, which crashed at step 7."""

    def swap(trainer):
        trainer.optimizer = optim.SGD(trainer.model.parameters(), 0.03, momentum=0.2)

    trainer = small(folder, frozen=["0"], callbacks=[At(5, swap), At(crash_at, crash)], keep=1)
    loader = DataLoader(BATCHES, None, shuffle=True)
    trainer.fit(loader, epochs=1)
    between = trainer.evaluate(BATCHES)
    trainer.model.store.unfreeze()
    return [between, *trainer.fit(loader, epochs=5)]


@pytest.mark.filterwarnings("ignore:.*CPU thread")
def test_a_stored_run_with_two_fits_and_a_replaced_optimizer_goes_on(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "golden" / "fits-1", tmp_path, dirs_exist_ok=True)
    assert steps_in(tmp_path) == [2, 6]
    assert two_fits(tmp_path, crash_at=1) == [pytest.approx(r, rel=1e-4) for r in two_fits(None)]
    assert logged(tmp_path, "edit", "change") == []


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam])
def test_what_a_schedule_moved_is_no_difference_from_a_run_with_no_record(
    tmp_path, monkeypatch, kind
):
    def fit(epochs):
        optimizer = kind((model := nn.Linear(3, 1)).parameters())
        options = {"scheduler": schedules.OneCycleLR(optimizer, 0.1, 8), "progress": False}
        Trainer(model, optimizer, F.mse_loss, folder=tmp_path, **options).fit(
            BATCHES, epochs=epochs
        )

    with monkeypatch.context() as patch:
        whole = Progress.state_dict
        patch.setattr(Progress, "state_dict", lambda p: whole(p) | {"fit": None, "settings": {}})
        fit(1)
    with warnings.catch_warnings(action="error"):
        fit(2)


def stages(folder, lr=0.1, later=0.5, **options):
    trainer = small(folder, lr, keep=1, **options)
    trainer.fit(BATCHES, epochs=1)
    between = bits(trainer.model)
    trainer.optimizer.param_groups[0]["lr"] *= later
    trainer.fit(BATCHES[:1], epochs=5)
    return between, bits(trainer.model)


@pytest.mark.parametrize("lost", ["checkpoint", "record"])
def test_without_the_end_of_a_fit_the_run_goes_on_with_a_warning(tmp_path, lost):
    with pytest.raises(Crash):
        stages(tmp_path / "a", callbacks=[At(5, crash)])
    assert steps_in(tmp_path / "a") == [2, 4]
    if lost == "checkpoint":
        shutil.rmtree(tmp_path / "a/step-00000002")
    else:
        flip(tmp_path / "a/fits.json", 12)
    with pytest.warns(UserWarning, match="no longer in|is damaged"):
        assert stages(tmp_path / "a")[1] == stages(tmp_path / "b")[1]


@pytest.mark.parametrize("edit", [{"lr": 0.04}, {"later": 0.2}])
def test_an_edit_reaches_a_later_fit(tmp_path, edit):
    with pytest.raises(Crash):
        stages(tmp_path, callbacks=[At(5, crash)])
    stages(tmp_path, **edit)
    assert logged(tmp_path, "step", "lr") == pytest.approx([0.1, 0.1, 0.05, 0.05, 0.02, 0.02])


def test_one_longer_fit_goes_on_from_several(tmp_path):
    trainer = small(tmp_path / "a")
    for epochs in 1, 2:
        trainer.fit(BATCHES, epochs=epochs)
    assert small(tmp_path / "a").fit(BATCHES, epochs=3) == small(None).fit(BATCHES, epochs=3)


def test_a_hook_that_replaced_the_optimizer_must_do_so_again(tmp_path):
    def swap(trainer):
        trainer.optimizer = optim.SGD(trainer.model.parameters(), 0.01)

    small(tmp_path, callbacks=[At(1, swap)]).fit(BATCHES)
    with pytest.raises(MismatchError, match=r"At\.on_step_end replaced the Trainer's optimizer"):
        small(tmp_path, callbacks=[At(1, id)]).fit(BATCHES, epochs=2)
    small(tmp_path, lr=0.3, callbacks=[At(1, swap)]).fit(BATCHES, epochs=2)
    assert logged(tmp_path, "step", "lr") == [0.1, 0.01, 0.01, 0.01]


def test_a_schedule_made_at_the_start_of_fit_is_restored(tmp_path):
    class Setup(Callback):
        def on_fit_start(self, trainer):
            trainer.scheduler = schedules.LambdaLR(trainer.optimizer, lambda step: 0.5**step)

    for epochs in 1, 2:
        small(tmp_path, callbacks=[Setup()]).fit(BATCHES, epochs=epochs)
    assert logged(tmp_path, "step", "lr") == [0.1, 0.05, 0.025, 0.0125]


def test_what_the_run_unfroze_is_not_frozen_again_at_the_start_of_fit(tmp_path):
    class Thaw(Callback):
        def on_fit_start(self, trainer):
            trainer.model.store.freeze("0")

        def on_epoch_end(self, trainer, row):
            trainer.model.store.unfreeze()

    small(tmp_path, callbacks=[Thaw()]).fit(BATCHES)
    resumed, whole = (small(folder, callbacks=[Thaw()]) for folder in (tmp_path, None))
    assert resumed.fit(BATCHES, epochs=2) == whole.fit(BATCHES, epochs=2)


def test_a_restore_between_fits_sees_no_later_checkpoint(tmp_path):
    for _ in range(2):
        trainer = small(tmp_path, lr=0.02, keep=None)
        trainer.fit(BATCHES, epochs=2)
        assert trainer.restore() == trainer.restore("best") == 4
        history = trainer.fit(BATCHES, epochs=3)
    assert history[2]["loss"] < history[1]["loss"]


def test_a_rerun_finds_the_best_checkpoint_that_was_restored_between_fits(tmp_path):
    class Score(Callback):
        def on_epoch_end(self, trainer, row):
            row["accuracy"] = [0.5, 0.2, 0.7, 0.8][trainer.epoch - 1]

    for _ in range(2):
        trainer = small(tmp_path, keep=1, callbacks=[Score()], best="accuracy")
        trainer.fit(BATCHES, epochs=2)
        assert trainer.restore("best") == 2
        trainer.fit(BATCHES, epochs=4)


def test_the_best_goes_by_validation_once_a_fit_has_some(tmp_path):
    trainer = small(tmp_path, lr=0.02, keep=1)
    trainer.fit(BATCHES)
    trainer.fit(BATCHES, [(x, -y) for x, y in BATCHES], epochs=4)
    assert trainer.restore("best") == 4


def test_a_metric_added_after_an_epochs_last_step_has_no_training_value(tmp_path):
    small(tmp_path, callbacks=[At(2, Trainer.stop)]).fit(BATCHES, BATCHES)
    (row,) = small(tmp_path, metrics=[Accuracy()]).fit(BATCHES, BATCHES)
    assert math.isnan(row["accuracy"]) and row["val_accuracy"] in (0, 0.5, 1)


def test_without_its_schedule_a_run_goes_on_at_the_scripts_rate(tmp_path):
    small(tmp_path, 0.1, lambda optimizer: schedules.ExponentialLR(optimizer, 0.5)).fit(BATCHES)
    small(tmp_path, 0.1).fit(BATCHES, epochs=2)
    assert logged(tmp_path, "step", "lr") == [0.1, 0.05, 0.1, 0.1]


def test_a_schedule_that_is_set_later_is_checked():
    trainer = small(None, 0.1, lambda o: schedules.ExponentialLR(o, 0.5), best="val_accuracy")
    with pytest.raises(ArgumentError, match="needs its mode, 'max'"):
        trainer.scheduler = schedules.ReduceLROnPlateau(trainer.optimizer)
    trainer = small(None, 0.1, lambda optimizer: schedules.ExponentialLR(optimizer, 0.5))
    trainer.optimizer = optim.SGD(trainer.model.parameters())
    with pytest.warns(UserWarning, match="made for another optimizer"):
        trainer.fit(BATCHES)


def test_a_failed_fit_goes_back_before_a_replacement(tmp_path):
    def swap(trainer):
        trainer.optimizer = optim.Adam(trainer.model.parameters())

    mishap = At(4, crash)
    trainer = small(tmp_path, callbacks=[At(3, swap), mishap])
    with pytest.raises(Crash):
        trainer.fit(BATCHES, epochs=3)
    mishap.at = None
    whole = small(None, callbacks=[At(3, swap)])
    assert trainer.fit(BATCHES, epochs=3) == whole.fit(BATCHES, epochs=3)


def test_a_metric_and_a_step_with_state_are_saved(tmp_path):
    class Counts:
        calls = 0

        def state_dict(self):
            return {"calls": self.calls}

        def load_state_dict(self, state):
            self.calls = state["calls"]

    class Step(Counts):
        def __call__(self, model, batch):
            self.calls += 1
            return model(batch[0]).mean(), 2

    class Calls(Counts, nove.train.Metric):
        name = "calls"

        def sums(self, output, target):
            self.calls += 1
            return 0

        def value(self, sums):
            return self.calls

    for epochs in 1, 2:
        history = small(tmp_path / "a", metrics=[Calls()]).fit(BATCHES, epochs=epochs)
        model, step = nn.Linear(3, 1), Step()
        trainer = Trainer(model, optim.SGD(model.parameters()), step=step, folder=tmp_path / "b")
        trainer.fit(BATCHES, epochs=epochs)
    assert history[-1]["calls"] == step.calls == 4


SCHEDULES = {
    "none": lambda total: None,
    "cosine": lambda total: lambda o: schedules.CosineAnnealingLR(o, total, 0.01),
    "lambda": lambda total: lambda o: schedules.LambdaLR(o, lambda step: 1 - step / total),
    "cycle": lambda total: lambda o: schedules.OneCycleLR(o, o.defaults["lr"], total),
    "sequence": lambda total: (
        lambda o: schedules.SequentialLR(
            o, [schedules.LinearLR(o, 0.1, 1, 2), schedules.CosineAnnealingLR(o, total - 2)], [2]
        )
    ),
}


@pytest.mark.parametrize(("lr", "total"), [(0.1, 10), (0.05, 8)])
@pytest.mark.parametrize("name", SCHEDULES)
def test_an_edited_rate_or_length_gives_the_new_scripts_rates(tmp_path, capsys, name, lr, total):
    small(tmp_path / "a", 0.1, SCHEDULES[name](8)).fit(BATCHES, epochs=2)
    for folder, epochs in ("a", 3), ("a", 4), ("b", 4):
        small(tmp_path / folder, lr, SCHEDULES[name](total)).fit(BATCHES, epochs=epochs)
    assert logged(tmp_path / "a", "step", "lr")[4:] == logged(tmp_path / "b", "step", "lr")[4:]
    edits = logged(tmp_path / "a", "edit", "change")
    assert bool(edits) == ((name, lr) != ("none", 0.1))
    assert capsys.readouterr().err == "".join(f"Edited since the checkpoint: {e}\n" for e in edits)


def test_an_edit_keeps_a_plateaus_cuts(tmp_path):
    def plateau(factor):
        options = {"patience": 0, "threshold": 99, "threshold_mode": "abs"}
        return lambda optimizer: schedules.ReduceLROnPlateau(optimizer, factor=factor, **options)

    small(tmp_path, 0.1, plateau(0.5)).fit(BATCHES, epochs=2)
    history = small(tmp_path, 0.02, plateau(0.1)).fit(BATCHES, epochs=4)
    assert [row["lr"] for row in history] == pytest.approx([0.1, 0.1, 0.01, 0.001])


def test_an_edit_leaves_what_the_run_changed(tmp_path):
    def change(trainer):
        trainer.optimizer.param_groups[0]["lr"] = 0.03
        trainer.model[0].bias.requires_grad_(False)

    small(tmp_path, callbacks=[At(1, change)]).fit(BATCHES)
    trainer = small(tmp_path, decay=0.2)
    trainer.fit(BATCHES, epochs=2)
    (group,) = trainer.optimizer.param_groups
    assert (group["lr"], group["weight_decay"]) == (0.03, 0.2)
    assert not trainer.model[0].bias.requires_grad
    assert logged(tmp_path, "edit", "change") == ["optimizer.0.weight_decay: 0 -> 0.2"]


@pytest.mark.parametrize(("before", "after"), [(["0"], []), ([], ["0"])])
def test_an_edit_to_freezing_takes_effect(tmp_path, before, after):
    first = small(tmp_path, frozen=before)
    first.fit(BATCHES)
    second = small(tmp_path, frozen=after)
    second.fit(BATCHES)
    assert bits(second.optimizer.state[second.model[1].bias]) == bits(
        first.optimizer.state[first.model[1].bias]
    )
    second.fit(BATCHES, epochs=2)
    assert second.model[0].weight.equal(first.model[0].weight) == bool(after)
    assert second.model[0].store.frozen == bool(after)


def test_a_rate_lowered_after_divergence_is_the_rate(tmp_path):
    poison = At(3, lambda trainer: trainer.model[1].bias.data.fill_(nove.nan))
    trainer = small(tmp_path, 0.1, lambda o: schedules.ExponentialLR(o, 0.5), callbacks=[poison])
    with pytest.raises(NonFiniteError, match="lower the learning rate"):
        trainer.fit(BATCHES, epochs=2)
    poison.at, trainer.optimizer.param_groups[0]["lr"] = None, 0.002
    trainer.fit(BATCHES, epochs=2)
    assert logged(tmp_path, "step", "lr") == [0.1, 0.05, 0.002, 0.001]


def test_scoring_a_finished_folder_needs_a_restore(tmp_path):
    class Score(Callback):
        def on_epoch_end(self, trainer, row):
            row["accuracy"] = [0.2, 0.9, 0.5][trainer.epoch - 1]

    options = {"callbacks": [Score()], "best": "accuracy"}
    with pytest.raises(StoreError, match="no checkpoint"):
        small(tmp_path).restore()
    small(tmp_path).evaluate(BATCHES)
    history = small(tmp_path, **options).fit(BATCHES, BATCHES, epochs=3)
    trainer = small(tmp_path)
    for call in trainer.evaluate, trainer.predict:
        with pytest.warns(UserWarning, match=r"trainer\.restore\(\)"):
            call(BATCHES)
    for which, epoch in (None, 3), ("best", 2), (2, 1):
        assert trainer.restore(which) == trainer.step == 2 * epoch
        assert trainer.evaluate(BATCHES)["loss"] == history[epoch - 1]["val_loss"]
    Trainer(trainer.model, trainer.optimizer, nn.MSELoss(), folder=tmp_path).evaluate(BATCHES)
    again = small(tmp_path, **options)
    again.restore(2)
    assert again.fit(BATCHES, BATCHES, epochs=2) == history[:2]
    with pytest.raises(ArgumentError, match="folder"):
        small(None).restore()


@pytest.mark.parametrize(("accumulate", "sample", "saved"), [(1, 8, 2), (2, 12, 0), (1, 16, 4)])
@pytest.mark.parametrize(("number", "raised"), [(15, SystemExit), (2, KeyboardInterrupt)])
def test_a_signal_ends_a_wait_for_data(
    tmp_path, monkeypatch, number, raised, accumulate, sample, saved
):
    class Stalls(Noisy):
        def __init__(self, left):
            self.left = left

        def __getitem__(self, index):
            self.left -= 1
            if self.left == -1:
                os.kill(os.getpid(), number)
                threading.Event().wait()
            return super().__getitem__(index)

    def run(folder, stall):
        nove.manual_seed(0)
        model, data = nn.Sequential(nn.Dropout(), nn.Linear(4, 3)), Stalls(stall)
        options = {"metrics": [Accuracy()], "accumulate": accumulate, "progress": False}
        trainer = Trainer(
            model, optim.Adam(model.parameters()), F.cross_entropy, folder=folder, **options
        )
        return trainer.fit(DataLoader(data, 4, shuffle=True), DataLoader(data, 8), epochs=2)

    monkeypatch.setattr(stop_signals, "GRACE_SECONDS", 0.02)
    with pytest.raises(raised):
        run(tmp_path / "a", sample)
    assert steps_in(tmp_path / "a") == ([saved] if saved else [])
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert run(tmp_path / "a", -1) == run(tmp_path / "b", -1)


def test_a_later_fits_start_does_not_freeze_again_on_a_resume(tmp_path):
    class Freeze(Callback):
        def on_fit_start(self, trainer):
            trainer.model.store.freeze("0")
            trainer.model[0].eval()

    def run(folder, steps):
        unfreeze = At(3, lambda trainer: (trainer.model.store.unfreeze(), trainer.model.train()))
        trainer = small(folder, callbacks=[Freeze(), unfreeze])
        trainer.model[1].eval()
        trainer.fit(BATCHES)
        return trainer.fit(BATCHES, steps=steps), bits(trainer.model), trainer.model[0].training

    run(tmp_path, 4)
    assert run(tmp_path, 6) == run(None, 6)
