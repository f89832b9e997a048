import errno
import itertools
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import safetensors

import nove
from nove import Checkpointer, nn
from nove.errors import ArgumentError, DTypeError
from nove.store.files import layout
from nove.train.checkpoint import writer
from tests.train.runs import bits, flip, steps_in

ROOT = Path(__file__).parents[3]


def python(*arguments):
    options = {"env": {**os.environ, "PYTHONPATH": str(ROOT)}, "text": True, "timeout": 300}
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, **options)


def test_a_checkpoint_has_a_file_for_each_key_and_an_ordinary_store_file(tmp_path, device):
    model, other = nn.Linear(2, 2).to(device), nn.Linear(2, 2)
    with Checkpointer(tmp_path, {"model": model, "notes": {"a": 1}}) as checkpoints:
        folder = checkpoints.save(120, {"loss": model.bias.sum()})
    assert folder == tmp_path / "step-00000120"
    assert sorted(os.listdir(folder)) == ["manifest.json", "model.safetensors", "notes.safetensors"]
    other.store.load(folder)
    assert bits(other) == bits(model)


@pytest.mark.parametrize(("mode", "best"), [("min", 2), ("max", 3)])
def test_the_last_and_the_best_stay(tmp_path, mode, best):
    state = {"notes": {}}
    with Checkpointer(tmp_path, state, keep=2, best="loss", mode=mode) as checkpoints:
        for step, loss in enumerate([float("nan"), 3, 1, 9, 1, 4]):
            checkpoints.save(step, {"loss": loss})
        checkpoints.save(6)
        assert Checkpointer(tmp_path, state).restore("best") == best  # while the run is live
    assert steps_in(tmp_path) == [best, 5, 6]


def test_a_misspelt_best_is_reported(tmp_path):
    with Checkpointer(tmp_path, {"notes": {}}, keep=1, best="los") as checkpoints:
        checkpoints.save(1, {"loss": 1})
        with pytest.warns(UserWarning, match="'los'"):
            checkpoints.save(2, {"loss": 2})
        with pytest.raises(nove.StoreError, match="'los'"):
            checkpoints.restore("best")


def test_last_means_last_saved(tmp_path):
    notes = {}
    with Checkpointer(tmp_path, {"notes": notes}, keep=3) as checkpoints:
        for step in 10, 20, 30:
            checkpoints.save(step)
    with Checkpointer(tmp_path, {"notes": notes}, keep=3) as checkpoints:
        assert checkpoints.restore(10) == 10
        notes["again"] = True
        checkpoints.save(10)
        checkpoints.save(11)
        notes.clear()
        assert checkpoints.restore() == 11 and notes == {"again": True}
        with pytest.raises(nove.StoreError, match="no checkpoint of step 20"):
            checkpoints.restore(20)
    assert steps_in(tmp_path) == [30, 10, 11]


def test_a_damaged_checkpoint_takes_no_good_ones_place(tmp_path):
    with Checkpointer(tmp_path, {"model": nn.Linear(2, 2)}, keep=2) as checkpoints:
        checkpoints.save(1)
        flip(checkpoints.save(5) / "model.safetensors")
        with pytest.warns(UserWarning, match="damaged"):
            checkpoints.restore()
        checkpoints.save(2)
        assert steps_in(tmp_path) == [1, 5, 2]
        checkpoints.save(3)
        assert steps_in(tmp_path) == [2, 3]


def test_one_writer_at_a_time_and_only_after_a_restore(tmp_path):
    first, second = (Checkpointer(tmp_path, {"notes": {}}) for _ in range(2))
    with first, second:
        first.save(1)
        second.restore()
        with pytest.raises(nove.StoreError, match="Another Checkpointer"):
            second.save(2)
        first.save(2)
        first.close()
        for unaware in second, Checkpointer(tmp_path, {"notes": {}}):
            with pytest.raises(nove.StoreError, match="has not restored"):
                unaware.save(3)
        second.save(second.restore() + 1)
    assert steps_in(tmp_path) == [1, 2, 3]


def test_a_forked_child_neither_drops_the_lock_nor_keeps_it(tmp_path):
    script = """
import os, sys, nove
def writer():
    checkpoints = nove.Checkpointer(sys.argv[1], {"notes": {}})
    checkpoints.restore()
    try:
        checkpoints.claim()
    except nove.StoreError:
        return None
    return checkpoints
held = writer()
(tried, tell), (gone, alive) = os.pipe(), os.pipe()
if os.fork():
    os.read(tried, 1)
    os._exit(0)
os.close(alive)
print(writer() is None)
os.write(tell, b".")
os.read(gone, 1)
import time
print(any(writer() or time.sleep(0.05) for _ in range(100)))
"""
    assert python("-c", script, tmp_path).stdout.split() == ["True", "True"]


def test_leftovers_go_and_foreign_files_stay(tmp_path):
    foreign = ["notes.txt", "step-1/a", "step-00000009.bak/a", ".nove-tmp-mine/a"]
    foreign += ["step-00000001/notes.txt", "step-00000002/notes.txt"]
    with Checkpointer(tmp_path, {"notes": {}}, keep=2) as checkpoints:
        checkpoints.save(1)
        checkpoints.save(2)
        for name in [*foreign, ".nove-tmp-0123456789abcdef/model.safetensors"]:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text("mine")
        for step in 2, 3, 4:
            checkpoints.save(step)
    assert steps_in(tmp_path) == [3, 4]
    assert [(tmp_path / name).read_text() for name in foreign] == ["mine"] * len(foreign)
    assert not (tmp_path / ".nove-tmp-0123456789abcdef").exists()


def intercept(patch, before):
    """Call `before(name, arguments)` ahead of each write, sync and rename."""
    calls = (os, "fsync"), (os, "replace"), (safetensors, "serialize_file"), (Path, "write_bytes")
    for owner, name in calls:
        real = getattr(owner, name)

        def call(*args, _name=name, _real=real, **kwargs):
            before(_name, args)
            return _real(*args, **kwargs)

        patch.setattr(owner, name, call)


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("step", [1, 2], ids=["same step", "next step"])
def test_a_failure_or_a_kill_at_each_write_sync_and_rename(tmp_path, step, wait):
    def make(value):
        return {"a": {"value": nove.full((2,), value)}, "b": {"value": value}}

    for turn in itertools.count():
        run, killed, state, calls = tmp_path / f"{turn}", tmp_path / f"{turn}k", make(0), []

        def fail(name, arguments, run=run, killed=killed, calls=calls, turn=turn):
            calls.append(name)
            if len(calls) == turn + 1:
                shutil.copytree(run, killed)  # as a kill would leave it, with no cleaning up
                raise OSError(errno.ENOSPC, "No space left on device")

        with Checkpointer(run, state, keep=1) as checkpoints:
            checkpoints.save(1)
            state.update(make(1))
            with pytest.MonkeyPatch.context() as patch:
                intercept(patch, fail)
                try:
                    checkpoints.save(step, wait=wait)
                    checkpoints.wait()
                except OSError as error:
                    assert error.errno == errno.ENOSPC
                else:
                    break
        for folder in run, killed:
            state = make(9)
            with Checkpointer(folder, state, keep=1) as checkpoints:
                restored = checkpoints.restore(), bits(state)
                assert restored in [(1, bits(make(0))), (step, bits(make(1)))]
                checkpoints.save(3)
            assert set(os.listdir(folder)) - {".nove-writer.lock"} == {"step-00000003"}
    assert len(calls) == turn and len(set(calls)) == 4


def test_pruning_waits_until_the_new_checkpoint_is_durable(tmp_path, monkeypatch):
    events = []

    def note(name, arguments):
        if name == "fsync":
            events.append(os.fstat(arguments[0]).st_ino)
        elif name == "replace":
            events.append(Path(arguments[0]).name == "step-00000001")

    with Checkpointer(tmp_path, {"notes": {}}, keep=1) as checkpoints:
        checkpoints.save(1)
        intercept(monkeypatch, note)
        new = checkpoints.save(2)
    committed, pruned = events.index(False), events.index(True)
    assert {path.stat().st_ino for path in (new, *new.iterdir())} <= set(events[:committed])
    assert tmp_path.stat().st_ino in events[committed:pruned]


def test_a_background_save_is_one_moment_in_reused_buffers(tmp_path, monkeypatch, device):
    go, buffers, write = threading.Event(), [], writer.write

    def late(stage, files):
        go.wait(60)
        buffers.append(files["model"].arrays["model.weight"])
        write(stage, files)

    monkeypatch.setattr(writer, "write", late)
    state = {"model": nn.Linear(2, 2).to(device), "notes": {"seen": [1]}}
    before = bits(state)
    with Checkpointer(tmp_path, state) as checkpoints:
        checkpoints.save(1, wait=False)
        state["model"].weight.data.zero_()
        state["notes"]["seen"].append(2)
        assert steps_in(tmp_path) == []
        go.set()
        checkpoints.save(2, wait=False)
        checkpoints.restore(1)
    assert bits(state) == before and buffers[0] is buffers[1]


@pytest.mark.parametrize("call", ["restore", "close", "save"])
def test_a_background_failure_is_raised_once_by_the_next_call(tmp_path, call):
    (tmp_path / "step-00000001").write_text("in the way")
    with Checkpointer(tmp_path, {"notes": {}}) as checkpoints:
        checkpoints.save(1, wait=False)
        with pytest.raises(OSError, match="step-00000001"):
            getattr(checkpoints, call)(*[2] * (call == "save"))
        checkpoints.save(2)


def test_the_interpreter_waits_for_a_save_and_fails_with_it(tmp_path):
    script = "import sys, nove; nove.Checkpointer(sys.argv[1], {'a': {}}).save(1, wait=False)"
    assert python("-c", script, tmp_path / "good").returncode == 0
    assert steps_in(tmp_path / "good") == [1]
    (tmp_path / "step-00000001").write_text("in the way")
    result = python("-c", script, tmp_path)
    assert result.returncode == 1 and "failed in the background" in result.stderr


def test_a_restore_with_other_threads_warns(tmp_path, monkeypatch):
    state = {"model": nn.Linear(2, 2), "notes": {}}
    monkeypatch.setattr("nove.backend.threads._requested", None)
    nove.set_num_threads(1)
    with Checkpointer(tmp_path, state) as checkpoints:
        checkpoints.save(1)
    nove.set_num_threads(2)
    with pytest.warns(UserWarning, match=r"has 2.*set_num_threads\(1\)"):
        assert checkpoints.restore() == 1
    assert Checkpointer(tmp_path, {"model": state["model"]}).restore() == 1  # no run goes on


@pytest.mark.parametrize("step", [1, 3])
def test_a_flipped_version_digit_is_damage(tmp_path, step):
    with Checkpointer(tmp_path, {"notes": {}}, keep=3) as checkpoints:
        manifest = [checkpoints.save(n) for n in (1, 2, 3)][step - 1] / "manifest.json"
        data = manifest.read_bytes()
        flipped = data.replace(b'"version": %d' % layout.VERSION, b'"version": 9')
        manifest.write_bytes(flipped)
        with pytest.warns(UserWarning, match="damaged"):
            assert checkpoints.restore() == (2 if step == 3 else 3)
        checkpoints.save(4)
    assert 4 in steps_in(tmp_path)


def test_a_save_reads_only_the_manifests_that_have_changed(tmp_path, monkeypatch):
    read, real = [], layout.read_manifest
    monkeypatch.setattr(layout, "read_manifest", lambda folder: read.append(folder) or real(folder))
    with Checkpointer(tmp_path, {"notes": {}}, keep=10) as checkpoints:
        folders = [checkpoints.save(step) for step in range(12)]
        assert read == folders
        shutil.rmtree(folders[5])
        checkpoints.save(12)
    assert steps_in(tmp_path) == [2, 3, 4, *range(6, 13)]


def test_bad_input_is_refused(tmp_path):
    for state in {}, {"../a": {}}, {1: {}}:
        with pytest.raises(ArgumentError):
            Checkpointer(tmp_path, state)
    for options in {"keep": 0}, {"mode": "least"}, {"best": True}:
        with pytest.raises(ArgumentError):
            Checkpointer(tmp_path, {"a": {}}, **options)
    with pytest.raises(DTypeError, match="in place"):
        Checkpointer(tmp_path, {"step": 3})
    with Checkpointer(tmp_path, {"a": {"f": print}}) as checkpoints:
        for step in -1, 1.5, True:
            with pytest.raises(ArgumentError):
                checkpoints.save(step)
        with pytest.raises(DTypeError, match="metric"):
            checkpoints.save(1, {"loss": "low"})
        with pytest.raises(DTypeError, match=r"state\['a'\]"):
            checkpoints.save(1)
    assert steps_in(tmp_path) == []


def test_killed_runs_end_with_the_same_bits():
    result = python(ROOT / "benchmarks/soak.py", "--kills", "6")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.startswith("6 kills")
