import os
import shutil
import threading
import time
from pathlib import Path

import pytest

import nove
from nove import Checkpointer, nn
from nove.store.files.storage import locate
from nove.store.remote import lease
from nove.train import Callback
from tests.store.remote.watching import CHANGES, names_under, watch
from tests.train import runs
from tests.train.runs import bits

URL = "memory://run"


def steps():
    return runs.steps_in(locate(URL))


def files_of(step, *keys):
    names = ["manifest.json", *(f"{key}.safetensors" for key in keys)]
    return sorted(f"step-{step:08}/{name}" for name in names)


@pytest.mark.parametrize("step", [1, 2], ids=["same step", "next step"])
def test_a_kill_after_each_request(memory, monkeypatch, step):
    state, moments = {"a": {"x": 0}, "b": {"x": 0}, "dropped": {}}, []
    with Checkpointer(URL, state, keep=1) as checkpoints:
        checkpoints.save(1)
        state.update(a={"x": 1}, b={"x": 1})
        del state["dropped"]
        with monkeypatch.context() as patch:
            watch(patch, CHANGES, lambda n, p, call: (call(), moments.append(dict(memory.store))))
            checkpoints.save(step)
    seen = []
    for moment in moments:
        objects = {name: file for name, file in moment.items() if "writer.lock" not in name}
        monkeypatch.setattr(type(memory), "store", objects)
        del memory.pseudo_dirs[1:]
        shutil.rmtree("copy", ignore_errors=True)
        memory.get("run", "copy", recursive=True)
        for folder in "copy", URL:
            with Checkpointer(folder, state, keep=1) as checkpoints:
                seen.append((checkpoints.restore(), state["a"]["x"], state["b"]["x"]))
                checkpoints.save(3)
        assert names_under(memory, "run") == files_of(3, "a", "b")
    assert seen == sorted(seen) and set(seen) == {(1, 0, 0), (step, 1, 1)}


def test_pruning_keeps_the_last_the_best_and_foreign_files(memory):
    with Checkpointer(URL, {"a": {}}, keep=1, best="loss") as checkpoints:
        (checkpoints.save(1, {"loss": 5}) / "mine.safetensors").write_bytes(b"mine")
        for step, loss in (1, 4), (2, 1), (3, 2), (4, 3):
            checkpoints.save(step, {"loss": loss}, wait=False)
        assert checkpoints.restore("best") == 2
    foreign = ["step-00000001/.nove-pruned", "step-00000001/mine.safetensors"]
    assert steps() == [2, 4]
    assert names_under(memory, "run") == foreign + files_of(2, "a") + files_of(4, "a")


def test_a_lost_manifest_is_damage_and_no_fresh_start(memory):
    with Checkpointer(URL, {"a": {}}) as checkpoints:
        (checkpoints.save(1) / "manifest.json").unlink()
    with pytest.raises(nove.CorruptFileError, match=r"manifest\.json is missing"):
        checkpoints.restore()


def test_an_outage_is_no_fresh_start(memory, monkeypatch):
    watch(monkeypatch, ["ls"], lambda *_: 1 / 0)
    with pytest.raises(OSError, match="Failed 5 times"):
        Checkpointer(URL, {"a": {}}).restore()


def test_a_failed_upload_is_raised_by_the_next_call(memory, monkeypatch):
    with Checkpointer(URL, {"a": {}}, keep=1) as checkpoints:
        checkpoints.save(1)
        with monkeypatch.context() as patch:
            watch(patch, ["put_file"], lambda *_: 1 / 0)
            checkpoints.save(1, wait=False)
            with pytest.raises(OSError, match="step-00000001"):
                checkpoints.wait()
        assert checkpoints.restore() == 1
        checkpoints.save(2)
    assert steps() == [2]


def test_a_second_writer_on_this_machine_is_refused_until_the_first_is_gone(memory):
    first, second = (Checkpointer(URL, {"a": {}}) for _ in range(2))
    first.save(1)
    second.restore()
    with pytest.raises(nove.StoreError, match=f"Another Checkpointer.*process {os.getpid()}"):
        second.save(2)
    del first  # never closed
    with second:
        second.save(2)
    assert names_under(memory, "run") == files_of(1, "a") + files_of(2, "a")


@pytest.mark.parametrize("alive", [True, False])
def test_a_writer_on_another_machine_is_judged_by_its_heartbeat(memory, monkeypatch, alive):
    with Checkpointer(URL, {"a": {}}) as first, Checkpointer(URL, {"a": {}}) as second:
        monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2 if alive else 1000)
        monkeypatch.setattr(lease, "_BEATS_IN_A_LEASE", 10)
        first.save(1)
        monkeypatch.setattr("tempfile.tempdir", os.getcwd())
        monkeypatch.setattr(lease, "LEASE_SECONDS", 3 if alive else 0.05)
        second.restore()
        with pytest.warns(UserWarning, match="Waiting up to"):
            if alive:
                with pytest.raises(nove.StoreError, match="Another Checkpointer"):
                    second.save(2)
            else:
                second.save(2)
        if alive:
            first.save(2)
        else:
            with pytest.raises(nove.StoreError, match="no longer holds"):
                first.save(3)
    assert steps() == [1, 2]


def test_of_writers_that_start_together_at_most_one_holds_the_lease(memory, monkeypatch):
    watch(monkeypatch, ["pipe_file"], lambda n, p, call: (time.sleep(0.02), call()))
    leases, won = [lease.Lease(locate(URL) / "lock") for _ in range(4)], []
    threads = [threading.Thread(target=lambda e=each: won.append(e.acquire())) for each in leases]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert len(won) == 4 and sum(won) <= 1
    for each in leases:
        each.release()
    assert memory.find("run") == []


def test_a_killed_writers_lease_that_arrives_late_is_removed(memory, monkeypatch):
    def arrive(name, path, call):
        patch.undo()
        memory.pipe_file(f"run/lock.{token}", b"killed")
        call()

    token = "0" * 32
    Path(f"temporary/.nove-lease-{token}.lock").touch()
    with monkeypatch.context() as patch:
        watch(patch, ["pipe_file"], arrive)
        own = lease.Lease(locate(URL) / "lock")
        assert own.acquire()
    own.release()
    assert memory.find("run") == []


def script(folder, *callbacks):
    state = runs.build()
    trainer = nove.Trainer(
        state["model"], state["optimizer"], nn.CrossEntropyLoss(), callbacks=callbacks,
        folder=folder, save_every=2, keep=2, tensorboard=True, progress=False,
    )  # fmt: skip
    trainer.fit(state["loader"], epochs=1)
    trainer.restore("best")
    return trainer.fit(state["loader"], epochs=3), bits(trainer.model)


def test_a_trainer_resumes_to_the_bits_and_the_log_of_a_local_one(memory):
    class Crash(Callback):
        def __init__(self, step=None):
            self._step = step

        def on_step_end(self, trainer, row):
            assert row["step"] != self._step

    for step in 4, 8, 11:
        with pytest.raises(AssertionError):
            script(URL, Crash(step))
    assert script(URL, Crash()) == script("local", Crash())
    assert memory.cat_file("run/log.jsonl") == Path("local/log.jsonl").read_bytes()
    names = [name for name in names_under(memory, "run") if "tfevents" not in name]
    local = [str(p.relative_to("local")) for p in Path("local").rglob("*") if p.is_file()]
    assert names == sorted(name for name in local if "tfevents" not in name)
    assert memory.du("run") > sum(memory.size(f"run/{name}") for name in names) + 500


def test_a_trainer_goes_on_during_an_upload(memory, monkeypatch):
    went_on, waits = threading.Event(), []

    class Note(Callback):
        def on_step_end(self, trainer, row):
            if row["step"] == 3:
                went_on.set()

    watch(monkeypatch, ["put_file"], lambda n, p, call: (waits.append(went_on.wait(5)), call()))
    script(URL, Note())
    assert waits and all(waits)
