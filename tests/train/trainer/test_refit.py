"""A run goes on after its script has gained or lost objects, or changed its data."""

import pytest

import nove
from nove import Trainer, nn, optim
from nove.data import DataLoader, IterableDataset
from nove.optim import lr_scheduler as schedules
from nove.train import EarlyStopping
from nove.utils.data import DistributedSampler
from tests.train.runs import bits
from tests.train.trainer.test_run import BATCHES, SCHEDULES, logged, small
from tests.train.trainer.test_trainer import At, Crash, crash, prepared


@pytest.mark.parametrize("added", [False, True])
def test_what_only_watches_leaves_the_weights_exact(tmp_path, added):
    def run(folder, seed, steps, watching):
        options = {"callbacks": [EarlyStopping()], "ema": 0.9} if watching else {"metrics": []}
        trainer, train, val = prepared(folder, seed, **options)
        trainer.fit(train, val if watching else None, steps=steps)
        return bits([trainer.model, trainer.optimizer])

    run(tmp_path, 0, 6, not added)
    assert run(tmp_path, 1, 10, added) == run(None, 0, 10, not added)
    edits = "\n".join(logged(tmp_path, "edit", "change"))
    word = "added" if added else "removed"
    for said in f"EarlyStopping-1: {word}", f"val_loader: {word}", f"accuracy {word}", "ema: ":
        assert said in edits
    run(tmp_path, 2, 12, added)
    assert "\n".join(logged(tmp_path, "edit", "change")) == edits


@pytest.mark.parametrize("interval", ["step", "epoch"])
@pytest.mark.parametrize(
    ("before", "after"),
    [("none", "cosine"), ("none", "cycle"), ("cycle", "sequence"), ("lambda", "cosine")],
)
def test_a_new_schedule_goes_on_at_its_rate_for_this_step(tmp_path, before, after, interval):
    for folder, name, epochs in ("a", before, 2), ("a", after, 3), ("a", after, 4), ("b", after, 4):
        trainer = small(tmp_path / folder, 0.1, SCHEDULES[name](9), scheduler_interval=interval)
        trainer.fit(BATCHES, epochs=epochs)
    assert logged(tmp_path / "a", "step", "lr")[4:] == logged(tmp_path / "b", "step", "lr")[4:]
    assert "taken at other rates" in logged(tmp_path / "a", "edit", "change")[-1]


def test_a_new_plateau_begins_at_the_scripts_rate(tmp_path):
    small(tmp_path, 0.1, SCHEDULES["cosine"](4)).fit(BATCHES)
    small(tmp_path, 0.05, schedules.ReduceLROnPlateau).fit(BATCHES, epochs=2)
    assert logged(tmp_path, "step", "lr")[2:] == [0.05, 0.05]


def samples_seen(folder, train, val=None, stop_at=None, **limit):
    def step(model, batch):
        seen[model.training] += batch.tolist()
        if not model.training and stop_at in batch.tolist():
            trainer.stop()
        return model.bias.sum(), len(batch)

    model, seen = nn.Linear(1, 1), {True: [], False: []}
    trainer = Trainer(
        model, optim.SGD(model.parameters()), step=step, folder=folder, progress=False
    )
    trainer.fit(train, val, **limit)
    return seen[val is None]


def shuffled(count, size, sharded=False):
    nove.manual_seed(0)
    sampler = DistributedSampler(range(count), 1, 0) if sharded else None
    return DataLoader(range(count), size, shuffle=not sharded, sampler=sampler)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize(
    ("steps", "size", "goes_on_at"), [(2, 2, 8), (2, 3, 6), (1, 6, 0), (4, 5, 14)]
)
def test_another_batch_size_keeps_the_place(tmp_path, steps, size, goes_on_at, sharded):
    order = samples_seen(None, shuffled(14, 4, sharded), epochs=2)
    samples_seen(tmp_path, shuffled(14, 4, sharded), steps=steps)
    assert samples_seen(tmp_path, shuffled(14, size, sharded), epochs=2) == order[goes_on_at:]
    (edit,) = logged(tmp_path, "edit", "change")
    assert edit.startswith(f"train_loader: batch_size 4 -> {size}; epoch 1")
    assert ("goes on" in edit) == bool(goes_on_at)


@pytest.mark.parametrize("limit", [{"steps": 2}, {"epochs": 1}])
def test_more_data_is_all_seen(tmp_path, limit):
    samples_seen(tmp_path, shuffled(12, 4), **limit)
    epochs = 1 + ("epochs" in limit)
    assert sorted(samples_seen(tmp_path, shuffled(20, 4), epochs=epochs)) == list(range(20))
    (edit,) = logged(tmp_path, "edit", "change")
    assert "dataset_length 12 -> 20" in edit and ("repeated" in edit) == ("steps" in limit)


def test_a_stream_in_other_batches_begins_again(tmp_path):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(6))

    samples_seen(tmp_path, DataLoader(Stream(), 2), steps=2)
    assert samples_seen(tmp_path, DataLoader(Stream(), 3), epochs=1) == list(range(6))


def test_a_validation_in_other_batches_begins_again(tmp_path):
    assert samples_seen(tmp_path, shuffled(4, 4), DataLoader(range(6), 2), stop_at=1) == [0, 1]
    assert samples_seen(tmp_path, shuffled(4, 4), DataLoader(range(6), 3)) == list(range(6))


def test_early_stopping_on_another_metric_starts_afresh(tmp_path):
    small(tmp_path, callbacks=[EarlyStopping("lr", patience=2)]).fit(BATCHES, epochs=9)
    trainer = small(tmp_path, callbacks=[EarlyStopping("loss", patience=2)])
    assert trainer.fit(BATCHES, epochs=4)[-1]["epoch"] == 4


def test_an_edit_at_the_end_of_a_fit_is_logged(tmp_path):
    def run(lr, callbacks):
        trainer = small(tmp_path, lr, callbacks=callbacks)
        trainer.fit(BATCHES), trainer.fit(BATCHES, epochs=2)

    with pytest.raises(Crash):
        run(0.1, [At(3, crash)])
    run(0.2, [])
    assert logged(tmp_path, "edit", "change") == ["optimizer.0.lr: 0.1 -> 0.2"]


@pytest.mark.parametrize("added", [False, True])
def test_a_schedule_is_edited_that_a_hook_has_since_dropped(tmp_path, added):
    def switch(trainer):
        trainer.optimizer, trainer.scheduler = optim.Adam(trainer.model.parameters(), 0.3), None

    for epochs, scheduled in (1, not added), (2, added):
        schedule = SCHEDULES["cosine"](9) if scheduled else None
        small(tmp_path, 0.1, schedule, callbacks=[At(1, switch)]).fit(BATCHES, epochs=epochs)
    assert logged(tmp_path, "step", "lr") == [0.1, 0.3, 0.3, 0.3]
