import copy
import functools
import os
import signal
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import Trainer, nn, optim
from nove.data import DataLoader
from nove.errors import ArgumentError, DTypeError, NonFiniteError
from nove.train import Accuracy, Callback, ConfusionMatrix, EarlyStopping
from nove.train.trainer.log import read_log
from tests.train.runs import Noisy, bits, build, steps_in


class Crash(Exception):
    pass


class At(Callback):
    def __init__(self, step, action):
        self.at, self.action = step, action

    def on_step_end(self, trainer, row):
        if row["step"] == self.at:
            self.action(trainer)


def crash(trainer):
    raise Crash


def sender(number):
    return lambda *_: os.kill(os.getpid(), number)


def prepared(folder, seed=0, device="cpu", **options):
    """A Trainer, and its two loaders."""
    model, optimizer, scheduler, loader = build(seed, device).values()
    usual = {"scheduler": scheduler, "metrics": [Accuracy(), ConfusionMatrix()], "progress": False}
    trainer = Trainer(model, optimizer, F.cross_entropy, folder=folder, **usual | options)
    return trainer, loader, DataLoader(Noisy(), 6, shuffle=True)


def fitted(folder, *args, **options):
    trainer, train, val = prepared(folder, *args, **options)
    history = trainer.fit(train, val, epochs=3)
    return history, bits([trainer.model, trainer.optimizer]), (folder / "log.jsonl").read_text()


@functools.cache
def undisturbed(device):
    with tempfile.TemporaryDirectory() as folder:
        return fitted(Path(folder), 0, device)


def test_it_takes_the_steps_of_a_plain_loop(device):
    model, optimizer, scheduler, loader = build(0, device).values()
    losses = []
    for x, y in [*loader, *loader]:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x.to(device)), y.to(device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    trainer, train, _ = prepared(None, 0, device, clip_norm=0.5)
    history = trainer.fit(train, epochs=2)
    assert bits(trainer.model) == bits(model)
    assert history[1]["loss"] == pytest.approx(sum(losses[4:]) / 4)


@pytest.mark.parametrize("step", [3, 4, 5, 8, 11])
@pytest.mark.parametrize(
    ("action", "raised"),
    [(crash, Crash), (sender(signal.SIGTERM), SystemExit), (sender(2), KeyboardInterrupt)],
)
def test_run_again_it_ends_the_same(tmp_path, device, step, action, raised):
    with pytest.raises(raised):
        fitted(tmp_path / "a", 0, device, save_every=2, callbacks=[At(step, action)])
    assert steps_in(tmp_path / "a")[-1] == ((step - 1) // 2 * 2 if raised is Crash else step)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert fitted(tmp_path / "a", 1, device) == undisturbed(device)


@pytest.mark.parametrize("batch", [1, 3, 4])
def test_a_signal_during_validation(tmp_path, batch):
    trainer, train, val = prepared(tmp_path / "a")
    seen = []

    def count(module, args):
        if not module.training:
            seen.append(module)
            if len(seen) == batch:
                os.kill(os.getpid(), signal.SIGTERM)

    trainer.model.register_forward_pre_hook(count)
    with pytest.raises(SystemExit, match="143"):
        trainer.fit(train, val, epochs=3)
    assert len(seen) == batch
    assert fitted(tmp_path / "a", 1) == undisturbed("cpu")


@pytest.mark.parametrize("folder", [None, "a"])
@pytest.mark.parametrize("as_list", [False, True])
def test_stop_and_fit_again_in_one_process(tmp_path, folder, as_list):
    def run(folder, *callbacks):
        trainer, train, val = prepared(folder, accumulate=3, callbacks=callbacks)
        train = list(train) if as_list else train
        return [trainer.fit(train, val, epochs=epochs) for epochs in (2, 2, 3)]

    stopped = run(folder and tmp_path / folder, At(3, Trainer.stop))
    assert [len(history) for history in stopped] == [1, 2, 3]
    assert stopped[-1] == run(None)[-1]


@pytest.mark.parametrize("way", ["step", "padded", "weighted"])
def test_batches_of_10_and_100_tokens_give_the_full_gradient(device, way):
    whole = nn.Linear(4, 3).double().to(device)
    model, x, y = copy.deepcopy(whole), nove.randn(200, 4).double(), nove.randint(3, (200,))
    y[10:100] = -1
    weight = nove.tensor([1.0, 2, 7]).double().to(device) if way == "weighted" else None
    loss = functools.partial(F.cross_entropy, weight=weight, ignore_index=-1)
    full = loss(whole(x.to(device)), y.to(device))
    full.backward()

    def step(model, batch):
        return loss(model(batch[0]), batch[1]), (batch[1] >= 0).sum()

    given = {"step": step} if way == "step" else {"loss": loss}
    trainer = Trainer(model, optim.SGD(model.parameters()), accumulate=4, progress=False, **given)
    (row,) = trainer.fit([(x[20:30], y[20:30]), (x[:100], y[:100]), (x[100:], y[100:])])
    assert (model.weight.grad - whole.weight.grad).abs().max().item() < 1e-14
    assert row["step"] == 1 and row["loss"] == pytest.approx(full.item(), abs=1e-14)


class Scripted(Callback):
    def on_epoch_end(self, trainer, row):
        row["score"] = [5, 3, 4, 4, 4, 1][trainer.epoch - 1]


def test_early_stopping_and_a_plateau_resume(tmp_path):
    def run(epochs, patience=3):
        model, optimizer, _, loader = build().values()
        plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1, factor=0.5)
        callbacks = [Scripted(), EarlyStopping("score", patience=patience)]
        options = {"folder": tmp_path, "best": "score", "keep": 1, "progress": False}
        trainer = Trainer(
            model, optimizer, F.cross_entropy, scheduler=plateau, callbacks=callbacks, **options
        )
        return trainer.fit(loader, epochs=epochs)

    run(3)
    history = run(6)
    assert [row["lr"] / history[0]["lr"] for row in history] == [1, 1, 1, 1, 0.5]
    assert steps_in(tmp_path) == [8, 20]
    assert run(6) == history
    assert len(run(6, patience=4)) == 6


def test_a_schedule_by_epoch():
    trainer, train, _ = prepared(None, scheduler_interval="epoch")
    trainer.fit(train, epochs=2)
    assert trainer.scheduler.last_epoch == 2


@pytest.mark.parametrize(("step", "message"), [(5, "loss is nan"), (6, r"3\.bias is no longer")])
def test_divergence_replaces_no_checkpoint(tmp_path, step, message):
    poison = At(step, lambda trainer: trainer.model[3].bias.data.fill_(nove.nan))
    with pytest.raises(NonFiniteError, match=message):
        fitted(tmp_path / "a", keep=1, save_every=2, callbacks=[poison])
    assert steps_in(tmp_path / "a") == [4]
    assert fitted(tmp_path / "a", 1) == undisturbed("cpu")


def test_autocast_and_a_scaler_resume(tmp_path, device):
    def run(folder, seed, *callbacks):
        scaler = nove.amp.GradScaler(init_scale=2.0**20, growth_interval=3)
        options = {"autocast": nove.float16, "scaler": scaler, "clip_norm": 1.0}
        return fitted(folder, seed, device, callbacks=callbacks, **options), scaler.state_dict()

    run(tmp_path / "a", 0, At(6, Trainer.stop))
    resumed = run(tmp_path / "a", 1)
    assert resumed == run(tmp_path / "b", 0) and resumed[1]["scale"] < 2.0**20
    trainer, _, val = prepared(None, 0, device, autocast=nove.float16)
    assert trainer.predict(val).dtype is nove.float16


def test_the_log_and_the_events_repeat_nothing(tmp_path):
    protos = pytest.importorskip("tensorboardX.proto.event_pb2")
    with pytest.raises(Crash):
        fitted(tmp_path, tensorboard=True, callbacks=[At(7, crash)])
    with open(tmp_path / "log.jsonl", "a") as log:
        log.write('{"kind": "st')
    (before,) = [file.read_bytes() for file in tmp_path.glob("events.*")]
    history, _, _ = fitted(tmp_path, tensorboard=True)
    rows = list(read_log(tmp_path / "log.jsonl"))
    assert [row["step"] for row in rows if row["kind"] == "step"] == list(range(1, 13))
    assert [row for row in rows if row.pop("kind") == "epoch"] == history
    first, second = sorted(tmp_path.glob("events.*"))
    assert first.read_bytes() == before  # an open TensorBoard has read this, with its times
    data, tags = before + second.read_bytes(), []
    while data:
        (size,) = struct.unpack("Q", data[:8])
        event, data = protos.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        if event.session_log.status == protos.SessionLog.START:
            tags = [(tag, step) for tag, step in tags if step < event.step]
        tags += [(value.tag, event.step) for value in event.summary.value]
    assert [step for tag, step in tags if tag == "step/loss"] == list(range(1, 13))
    assert [step for tag, step in tags if tag == "epoch/val_accuracy"] == [4, 8, 12]


def test_a_second_trainer_and_a_foreign_log_are_refused(tmp_path):
    def intrude(trainer):
        with pytest.raises(nove.StoreError, match="Another"):
            fitted(tmp_path / "a")

    assert fitted(tmp_path / "a", callbacks=[At(6, intrude)])[2].count("\n") == 15
    (tmp_path / "log.jsonl").write_text('{"mine": 1}\n')
    with pytest.raises(nove.StoreError, match="not a row"):
        fitted(tmp_path)
    assert (tmp_path / "log.jsonl").read_text() == '{"mine": 1}\n'


def test_evaluate_and_predict_change_nothing(device):
    trainer, _, val = prepared(None, 0, device)
    batches, before = list(val), bits(trainer.model)
    trainer.model[1].eval()
    values, outputs = trainer.evaluate(batches), trainer.predict(batches)
    labels = nove.cat([y for _, y in batches])
    assert values["loss"] == pytest.approx(F.cross_entropy(outputs, labels).item())
    assert values["accuracy"] == (outputs.argmax(1) == labels).sum().item() / 16
    assert outputs.equal(trainer.predict([x for x, _ in batches])) and not outputs.requires_grad
    assert [layer.training for layer in trainer.model] == [True, False, True, True]
    assert bits(trainer.model) == before


def test_progress_shows_the_loss_and_the_rate(capsys):
    trainer, train, val = prepared(None, progress=True)
    trainer.fit(train, val)
    shown = capsys.readouterr()
    assert "step/s" in shown.err and "val_accuracy" in shown.out


def test_bad_input_is_refused():
    for options in (
        {"accumulate": 0},
        {"clip_norm": 0},
        {"save_every": 5},
        {"scheduler_interval": "batch"},
        {"step": print},
        {"autocast": True},
        {"metrics": [Accuracy(), Accuracy()]},
    ):
        with pytest.raises(ArgumentError):
            prepared(None, **options)
    trainer, train, _ = prepared(None)
    with pytest.raises(ArgumentError, match="generator"):
        trainer.fit(iter(train), epochs=2)
    with pytest.raises(DTypeError, match="step="):
        trainer.evaluate([{"x": nove.zeros(2, 4)}])
    with pytest.raises(ArgumentError, match="'val_los'"):
        prepared(None, best="val_los")[0].fit(train)


@pytest.mark.parametrize("when", ["in a step", "between fits", "on resuming", "as validation"])
def test_another_pass_over_the_training_loader_skips_no_batch(tmp_path, when):
    class Look(Callback):
        def on_fit_start(self, trainer):
            if when == "on resuming" and trainer.step:
                trainer.evaluate(train)

        def on_step_end(self, trainer, row):
            if row["step"] == 2:
                trainer.stop()
                if when == "in a step":
                    trainer.evaluate(train)

    trainer, train, _ = prepared(tmp_path, callbacks=[Look()])
    trainer.fit(train, train if when == "as validation" else None)
    if when == "between fits":
        trainer.evaluate(train)
    else:
        trainer, train, _ = prepared(tmp_path, 1, callbacks=[Look()])
    trainer.fit(train, train if when == "as validation" else None)
    whole, train, _ = prepared(None)
    whole.fit(train)
    assert trainer.step == 4 and bits(trainer.model) == bits(whole.model)


def test_a_callback_may_add_tensors_and_numpy_numbers(tmp_path):
    class Scores(Callback):
        def on_epoch_end(self, trainer, row):
            row.update(a=nove.tensor(0.5), b=np.float32(2))

    trainer, train, _ = prepared(tmp_path, callbacks=[Scores(), EarlyStopping("a")], best="b")
    trainer.fit(train)
    *_, row = read_log(tmp_path / "log.jsonl")
    assert (row["a"], row["b"]) == (0.5, 2)


def test_the_buffers_of_a_loss_are_restored(tmp_path):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = nn.Buffer(nove.tensor(0))

        def forward(self, output, target):
            self.calls += 1
            return F.cross_entropy(output, target)

    for epochs in 1, 2:
        (model, optimizer, _, loader), loss = build().values(), Counting()
        Trainer(model, optimizer, loss, folder=tmp_path, progress=False).fit(loader, epochs=epochs)
    assert loss.calls.item() == 8


@pytest.mark.parametrize("persistent", [False, True])
def test_everything_at_once_resumes_with_workers(tmp_path, persistent):
    def run(folder, seed, *callbacks):
        workers = {"num_workers": 2, "persistent_workers": persistent}
        scaler = nove.amp.GradScaler(growth_interval=2)
        callbacks = [Scripted(), EarlyStopping("score", patience=1), *callbacks]
        options = {"accumulate": 3, "scaler": scaler, "save_every": 1, "callbacks": callbacks}
        trainer, *_ = prepared(folder, seed, **options)
        loaders = [DataLoader(Noisy(), size, shuffle=True, **workers) for size in (4, 6)]
        history = trainer.fit(*loaders, epochs=6)
        return history, bits([trainer.model, trainer.optimizer, scaler])

    with pytest.raises(Crash):
        run(tmp_path, 0, At(3, crash))
    run(tmp_path, 1, At(5, Trainer.stop))
    resumed = run(tmp_path, 2)
    assert resumed == run(tmp_path / "whole", 0) and len(resumed[0]) == 3
