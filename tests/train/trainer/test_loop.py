"""Limits in steps, validation within epochs, and the hook after a checkpoint."""

import itertools
import threading

import pytest

import nove
import nove.nn.functional as F
from nove import Trainer, nn, optim
from nove.errors import ArgumentError, NonFiniteError
from nove.optim import lr_scheduler as schedules
from nove.train import Callback, EarlyStopping
from nove.train.checkpoint import writer
from nove.train.trainer import loop
from nove.train.trainer.tally import MOST_UNREAD
from tests.train.runs import bits, steps_in
from tests.train.trainer.test_run import BATCHES, logged, small
from tests.train.trainer.test_trainer import At, prepared, sender


@pytest.mark.parametrize(
    ("options", "places"),
    [
        ({"steps": 10}, [(4, 1), (8, 2), (10, 3)]),
        ({"steps": 8}, [(4, 1), (8, 2)]),
        ({"steps": 10, "validate_every": 3}, [(3, 1), (6, 2), (9, 3), (10, 3)]),
        ({"epochs": 2, "validate_every": 5}, [(5, 2), (8, 2)]),
        ({"epochs": 2, "validate_every": 4}, [(4, 1), (8, 2)]),
        ({"epochs": 1, "steps": 9}, [(4, 1)]),
        ({"steps": 0}, []),
    ],
)
def test_when_rows_come(tmp_path, options, places):
    trainer, train, val = prepared(tmp_path, keep=None)
    history = trainer.fit(train, val, **options)
    assert [(row["step"], row["epoch"]) for row in history] == places
    assert steps_in(tmp_path) == [step for step, _ in places]
    losses = logged(tmp_path, "step", "loss")
    for before, row in zip([0, *steps_in(tmp_path)], history, strict=False):
        assert row["loss"] == pytest.approx(sum(own := losses[before : row["step"]]) / len(own))
    assert prepared(tmp_path, 1)[0].fit(train, val, **options) == history


@pytest.mark.parametrize("interval", ["step", "epoch"])
def test_steps_are_a_total_and_validation_changes_no_weight(tmp_path, interval):
    options = {"scheduler_interval": interval, "accumulate": 2}
    for steps in 1, 2, 6:
        trainer, train, val = prepared(tmp_path, **options)
        trainer.fit(train, val, steps=steps, validate_every=5)
    whole, train, _ = prepared(None, **options)
    whole.fit(train, epochs=3)
    assert bits(trainer.model) == bits(whole.model)


def test_an_epoch_that_ends_at_the_limit_keeps_its_rank(tmp_path):
    small(tmp_path).fit(BATCHES, BATCHES, steps=2)
    (row,) = small(tmp_path).fit(BATCHES, BATCHES, epochs=1)
    assert small(tmp_path).restore("best") == row["step"] == 2


@pytest.mark.parametrize("relaunch", [False, True])
def test_an_endless_generator_gives_each_batch_once(tmp_path, relaunch):
    def launch():
        model = nn.Linear(1, 1)
        step = lambda model, n: (seen.append(n) or model.bias.sum(), 1)  # noqa: E731
        optimizer = optim.SGD(model.parameters())
        trainer = Trainer(model, optimizer, step=step, folder=tmp_path, progress=False)
        return trainer, itertools.count()

    seen = []
    trainer, numbers = launch()
    trainer.fit(numbers, steps=3, validate_every=2)
    trainer, numbers = launch() if relaunch else (trainer, numbers)
    assert len(trainer.fit(numbers, steps=6, validate_every=2)) == 4
    assert seen == list(range(6))


def test_a_generator_that_ends_early_is_saved_and_refused(tmp_path):
    with pytest.raises(ArgumentError, match="generator"):
        small(tmp_path).fit(iter(BATCHES), steps=9, validate_every=5)
    assert steps_in(tmp_path) == [2]


def test_stopping_plateaus_and_the_best_go_by_validations(tmp_path):
    class Score(Callback):
        def on_epoch_end(self, trainer, row):
            row["score"] = [5, 3, 4, 4, 4, 1][row["step"] // 3 - 1]
            trainer.model.eval()

        def on_step_end(self, trainer, row):
            assert trainer.model.training

    def plateau(optimizer):
        return schedules.ReduceLROnPlateau(optimizer, patience=1, factor=0.5)

    for steps in 6, 99, 99:
        callbacks = [Score(), EarlyStopping("score")]
        trainer = small(tmp_path, 0.1, plateau, callbacks=callbacks, best="score", keep=1)
        history = trainer.fit(itertools.cycle(BATCHES), steps=steps, validate_every=3)
    assert [row["lr"] for row in history] == [0.1] * 4 + [0.05]
    assert steps_in(tmp_path) == [6, 15]


def test_batches_that_never_count_end_a_fit():
    model = nn.Linear(3, 2)
    trainer = Trainer(model, optim.SGD(model.parameters()), F.cross_entropy, progress=False)
    with pytest.raises(NonFiniteError, match="count of 0"):
        trainer.fit([(nove.ones(1, 3), nove.tensor([-100]))], steps=5, validate_every=2)


@pytest.mark.parametrize("at", [3, MOST_UNREAD + 2])
def test_a_loss_that_is_read_late_still_replaces_no_checkpoint(tmp_path, device, at):
    def step(model, number):
        return model.bias.sum() + (nove.inf if number == at else 0), 1  # with a finite gradient

    model = nn.Linear(1, 1).to(device)
    options = {"folder": tmp_path, "save_every": at - 1, "progress": False}
    trainer = Trainer(model, optim.SGD(model.parameters()), step=step, **options)
    with pytest.raises(NonFiniteError, match="loss is inf"):
        trainer.fit(itertools.count(1), steps=99)
    assert steps_in(tmp_path) == [at - 1]
    assert logged(tmp_path, "step", "step") == list(range(1, at))


def test_reading_late_changes_no_bit(tmp_path, device):
    def run(folder, *callbacks):
        trainer, train, val = prepared(folder, 0, device, accumulate=3, callbacks=callbacks)
        history = trainer.fit(list(train) * 10, list(val) * 12)
        return history, bits(trainer.model), (folder / "log.jsonl").read_text()

    assert run(tmp_path / "late") == run(tmp_path / "at once", At(None, None))


def test_slow_steps_are_logged_as_they_are_taken(tmp_path, monkeypatch):
    def batches():
        for taken in range(4):
            assert len(logged(tmp_path, "step", "step")) == taken
            yield BATCHES[0]

    monkeypatch.setattr(loop, "_MOST_LAG", 0)
    small(tmp_path).fit(batches())


def test_a_stop_that_comes_with_a_signal_is_made_in_the_next_launch(tmp_path):
    with pytest.raises(SystemExit):
        small(tmp_path, callbacks=[At(1, Trainer.stop), At(1, sender(15))]).fit(BATCHES)
    assert [len(small(tmp_path).fit(BATCHES)) for _ in range(2)] == [0, 1]


class Told(Callback):
    def __init__(self):
        self.calls = []

    def on_checkpoint(self, trainer, path, step):
        assert (path / "manifest.json").exists() and path.name == f"step-{step:08}"
        self.calls.append((step, trainer.step))


def test_each_checkpoint_is_announced(tmp_path):
    small(tmp_path, callbacks=[told := Told()], save_every=3, keep=1).fit(BATCHES, steps=5)
    assert told.calls == [(step, step) for step in (2, 3, 4, 5)]


def test_an_upload_is_announced_once_it_is_committed(tmp_path, monkeypatch):
    pytest.importorskip("fsspec")
    allowed, commit = threading.Event(), writer.commit

    def held_commit(stage, manifest, target):
        allowed.wait()
        if manifest.step == 10:
            raise OSError("No room.")
        commit(stage, manifest, target)

    def release(trainer):
        if not allowed.is_set():
            allowed.set()
            trainer._run._checkpoints._job._ended.wait()

    monkeypatch.setattr(writer, "commit", held_commit)
    trainer = small(f"memory://{tmp_path.name}", callbacks=[told := Told(), At(7, release)])
    with pytest.raises(OSError, match="No room"):
        trainer.fit(BATCHES, steps=10, validate_every=5)
    assert told.calls == [(5, 7)]
    trainer.fit(BATCHES, steps=9, validate_every=5)
    assert told.calls == [(5, 7), (9, 9)]


@pytest.mark.parametrize("options", [{"steps": -1}, {"steps": 2.5}, {"validate_every": 0}])
def test_bad_limits_are_refused(options):
    with pytest.raises((ArgumentError, TypeError), match=next(iter(options))):
        small(None).fit(BATCHES, **options)
