"""Training that goes nowhere, or is scored wrongly, says so."""

import functools

import pytest

import nove
import nove.nn.functional as F
from nove import Trainer, nn, optim
from nove.data import ConcatDataset, DataLoader, IterableDataset, Subset, TensorDataset
from nove.errors import ArgumentError, DTypeError, MismatchError, NonFiniteError
from nove.train import F1, Accuracy, Callback, EarlyStopping, Metric
from nove.train.trainer.log import read_log

BATCHES = [(nove.arange(12.0).view(4, 3).sin(), nove.ones(4, 1))] * 4


def two_layers():
    nove.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))


def fit(model, optimizer, loss=F.mse_loss, epochs=1, **options):
    return Trainer(model, optimizer, loss, progress=False, **options).fit(BATCHES, epochs=epochs)


@pytest.mark.parametrize(
    ("name", "higher", "mode", "epoch"),
    [
        ("accuracy", None, None, 2),
        ("gain", True, None, 2),
        ("accuracy", False, None, 1),
        ("accuracy", True, "min", 1),
        ("accuracy_loss", None, None, 1),
    ],
)
def test_a_metric_knows_which_way_is_better(tmp_path, name, higher, mode, epoch):
    class Scripted(Metric):
        def sums(self, output, target):
            return 0

        def value(self, sums):
            return [0.1, 0.9, 0.5, 0.4][trainer.epoch - 1]

    metric, model, best = Scripted(), two_layers(), f"val_{name}"
    metric.name, metric.higher_is_better = name, higher
    options = {"metrics": [metric], "best": best, "mode": mode, "folder": tmp_path}
    stopping = EarlyStopping(best, patience=1, mode=mode)
    trainer = Trainer(
        model, optim.SGD(model.parameters()), F.mse_loss, callbacks=[stopping], **options
    )
    assert len(trainer.fit(BATCHES, BATCHES, epochs=4)) == epoch + 1
    assert trainer.restore("best") == 4 * epoch


def test_a_checkpointer_goes_by_the_name(tmp_path):
    with nove.Checkpointer(tmp_path, {"model": two_layers()}, best="val/acc") as checkpoints:
        for step, value in enumerate([0.1, 0.9, 0.5]):
            checkpoints.save(step, {"val/acc": value})
        assert checkpoints.restore("best") == 1


def scores(loss, metric, outputs, labels):
    model = nn.Identity()
    model.unused = nn.Parameter(nove.ones(1))
    trainer = Trainer(model, optim.SGD([model.unused]), loss, metrics=[metric])
    return trainer.evaluate([(nove.tensor(outputs), nove.tensor(labels))])[metric.name]


def test_metrics_follow_the_loss():
    outputs, labels = [0.1, 0.2, 0.4, 0.9] * 4, [0.0, 0, 1, 1] * 4
    assert scores(nn.BCELoss(), Accuracy(), outputs, labels) == 0.75
    assert scores(F.binary_cross_entropy, F1("binary"), outputs, labels) == pytest.approx(2 / 3)
    assert scores(nn.BCEWithLogitsLoss(), Accuracy(), outputs, labels) == 0.5
    assert scores(F.mse_loss, Accuracy(probabilities=True), outputs, labels) == 0.75
    with pytest.warns(UserWarning, match="probabilities="):
        scores(F.mse_loss, Accuracy(), outputs, labels)
    padded = functools.partial(F.cross_entropy, ignore_index=0), [[0.0, 9]] * 4, [1, 0, 0, 0]
    assert scores(padded[0], Accuracy(), *padded[1:]) == 1
    assert scores(padded[0], Accuracy(ignore_index=-100), *padded[1:]) == 0.25


def test_tables_that_number_their_classes_apart():
    tables = [{"x": [0.5, 1.5], "kind": kinds} for kinds in (["a", "b"], ["b", "c"])]
    loaders = [DataLoader(nove.data.TableDataset(table, "kind")) for table in tables]
    model = nn.Linear(1, 2)
    trainer = Trainer(model, optim.SGD(model.parameters()), F.cross_entropy, progress=False)
    with pytest.raises(ArgumentError, match="like=train"):
        trainer.fit(*loaders)
    trainer.fit(loaders[0])
    with pytest.raises(ArgumentError, match="like=train"):
        trainer.evaluate(loaders[1])


def test_an_optimizer_made_before_an_adapter():
    model = two_layers()
    optimizer = optim.AdamW(model.parameters())
    nn.lora.attach(model, "0")
    model[1].requires_grad_(False)
    with pytest.raises(ArgumentError, match="none can"):
        fit(model, optimizer)
    with pytest.warns(UserWarning, match="can change nothing"):
        optimizer.step()
    model[1].requires_grad_(True)
    with pytest.warns(UserWarning, match="lacks 2 that get gradients"):
        fit(model, optimizer)


def test_an_optimizer_of_other_or_unused_parameters():
    with pytest.raises(ArgumentError, match="none can"):
        fit(two_layers(), optim.SGD(two_layers().parameters()))
    model = two_layers()
    model.unused = nn.Parameter(nove.ones(1))
    with pytest.raises(ArgumentError, match="all of epoch 1"):
        fit(model, optim.SGD([model.unused]))
    turns = iter([0, 1, 0, 0])

    def sometimes(output, target):
        return output.sum() * (model.unused if next(turns) else 1)

    fit(model, optim.SGD([model.unused]), sometimes)
    assert model.unused.item() != 1


def test_a_schedule_waits_for_real_steps_and_skips_are_logged(tmp_path):
    model, scaler = two_layers(), nove.amp.GradScaler(init_scale=2.0**18)
    optimizer = optim.Adam(model.parameters())
    schedule = optim.lr_scheduler.LinearLR(optimizer)
    options = {"autocast": nove.float16, "scaler": scaler, "scheduler": schedule}
    fit(model, optimizer, epochs=2, folder=tmp_path, **options)
    skipped = sum(row.get("skipped", False) for row in read_log(tmp_path / "log.jsonl"))
    assert 0 < skipped < 8
    assert schedule.last_epoch == optimizer.state[model[0].bias]["step"].item() == 8 - skipped


def test_a_scaler_that_skips_every_step():
    def loss(output, target):
        return (output * 0).sqrt().mean()

    model = two_layers()
    optimizer = optim.SGD(model.parameters())
    with pytest.warns(UserWarning, match="skipped all 4 steps"):
        fit(model, optimizer, loss, scaler=nove.amp.GradScaler())
    with pytest.raises(NonFiniteError, match="skipped all 20 steps"):
        fit(model, optimizer, loss, 5, scaler=nove.amp.GradScaler())
    scaler = nove.amp.GradScaler()
    with pytest.raises(NonFiniteError, match="32 steps in a row"):
        for _ in range(32):
            scaler.scale(loss(model(BATCHES[0][0]), None)).backward()
            scaler.step(optimizer)
            scaler.update()


@pytest.mark.parametrize(
    ("idle", "expected"),
    [("0", [[0, 1], [0, 0], [0, 1], [1, 1]]), ("", [[1, 1], [1, 0], [1, 1], [1, 1]])],
)
def test_which_modules_train(idle, expected):
    class Modes(Callback):
        def on_epoch_start(self, trainer):
            if trainer.epoch == 2:
                model[1].eval()  # for this epoch
            seen.append([layer.training for layer in model])

        def on_epoch_end(self, trainer, row):
            if trainer.epoch == 1:
                model.eval()  # as to draw a sample
            if trainer.epoch == 3:
                model[0].train()

    model, seen = two_layers(), []
    dict(model.named_modules())[idle].eval()
    fit(model, optim.SGD(model.parameters()), epochs=4, callbacks=[Modes()])
    assert seen == expected


@pytest.mark.parametrize("place", ["sampler", "batch_sampler", "dataset", "loader"])
def test_set_epoch_is_called(place):
    class Told(IterableDataset):
        def __init__(self, items):
            self.items, self.epochs = items, []

        def set_epoch(self, epoch):
            self.epochs.append(epoch)

        def __iter__(self):
            return iter(self.items)

    told = Told({"sampler": [0, 1], "batch_sampler": [[0, 1]]}.get(place, BATCHES))
    if "sampler" in place:
        loader = DataLoader(BATCHES, **{place: told})
    else:
        loader = DataLoader(told) if place == "dataset" else told
    model = two_layers()
    Trainer(model, optim.SGD(model.parameters()), F.mse_loss, progress=False).fit(loader, epochs=3)
    assert told.epochs == [0, 1, 2]


def test_set_epoch_reaches_the_parts_of_a_dataset():
    class Told(list):
        def set_epoch(self, epoch):
            epochs.append(epoch)

    model, epochs = two_layers(), []
    loader = DataLoader(ConcatDataset([BATCHES, Subset(Told(BATCHES), [0])]))
    Trainer(model, optim.SGD(model.parameters()), F.mse_loss, progress=False).fit(loader, epochs=2)
    assert epochs == [0, 1]


class ByEpoch(IterableDataset):
    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        yield self.epoch


def test_set_epoch_reaches_persistent_workers():
    def step(model, batch):
        seen.append(batch.item())
        return model(nove.ones(3)).sum(), 1

    model, seen = two_layers(), []
    loader = DataLoader(ByEpoch(), num_workers=1, persistent_workers=True)
    Trainer(model, optim.SGD(model.parameters()), step=step, progress=False).fit(loader, epochs=2)
    assert seen == [0, 1]


def trainer_of(model, **options):
    return Trainer(model, optim.SGD(model.parameters(), 0.1), F.mse_loss, **options)


@pytest.mark.parametrize("limit", [{"epochs": 2}, {"steps": 6}], ids=str)
def test_a_fit_with_nothing_left_says_so(tmp_path, capsys, limit):
    def says_so(**limit):
        trainer_of(two_layers(), folder=tmp_path).fit(BATCHES, **limit)
        return "Nothing to train" in capsys.readouterr().err

    assert [says_so(**limit), says_so(**limit)] == [False, True]
    assert not says_so(epochs=0) and not says_so(steps=20)


def test_data_with_no_loader_gives_a_warning():
    trainer, (x, y) = trainer_of(two_layers(), progress=False), BATCHES[0]
    with pytest.warns(UserWarning, match="each of its rows") as caught:
        trainer.predict(x)
    assert caught[0].filename == __file__
    assert trainer.predict([x]).shape == trainer.predict(x.split(3)).shape == (4, 1)
    for call in trainer.fit, trainer.evaluate, functools.partial(trainer.fit, BATCHES, epochs=2):
        with pytest.warns(UserWarning, match="is a TensorDataset, so each of its samples"):
            call(TensorDataset(x, y))


def test_common_slips_are_refused_before_any_step():
    trainer = trainer_of(two_layers())
    with pytest.raises(DTypeError, match="write epochs=3"):
        trainer.fit(BATCHES, 3)
    assert trainer.step == 0
    with pytest.raises(DTypeError, match=r"MSELoss\(\)"):
        Trainer(trainer.model, trainer.optimizer, nn.MSELoss)


def test_another_model_in_a_used_folder_is_told_to_take_another(tmp_path):
    trainer_of(two_layers(), folder=tmp_path, progress=False).fit(BATCHES)
    with pytest.raises(MismatchError, match="give it another folder"):
        trainer_of(nn.Linear(3, 1), folder=tmp_path, progress=False).fit(BATCHES)
