import errno
import fcntl
import itertools
import multiprocessing
import os
import random
import resource
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import safetensors

import nove
from nove.store.files import atomic, lockfile, reader
from tests.store.models import bits, classifier, store_of


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600), (0o002, 0o664)])
def test_the_mode_follows_the_umask(tmp_path, umask, mode):
    previous = os.umask(umask)
    try:
        classifier().save(tmp_path)
        classifier(name="sharded").save(tmp_path, 40)
        atomic.write_bytes(tmp_path / "notes", b"text")
    finally:
        os.umask(previous)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {mode}


STEPS = [
    (safetensors, "serialize_file"),
    (Path, "write_text"),
    (os, "mkdir"),
    (os, "fsync"),
    (os, "replace"),
    (Path, "unlink"),
]


def watch_steps(patch, before_each):
    def watched(name, function):
        def call(*args, **kwargs):
            if name != "mkdir" or not os.path.isdir(args[0]):  # filelock makes sure of its folder
                before_each(name)
            return function(*args, **kwargs)

        return call

    for owner, name in STEPS:
        patch.setattr(owner, name, watched(name, getattr(owner, name)))


def test_bytes_are_synced_before_names_and_names_before_old_shards_go(tmp_path, monkeypatch):
    store, steps = classifier(), []
    store.save(tmp_path, 100)
    watch_steps(monkeypatch, steps.append)
    store.save(tmp_path, 100)
    assert steps[steps.index("write_text") + 1 :][:9] == [
        *["fsync"] * 3, *["replace"] * 2, "fsync", "replace", "fsync", "unlink",
    ]  # fmt: skip


@pytest.mark.parametrize("old_size", [None, 100])
@pytest.mark.parametrize("new_size", [None, 100])
def test_a_failure_at_any_step_leaves_one_whole_save(tmp_path, monkeypatch, old_size, new_size):
    old, new, store = classifier(), classifier(), classifier()
    for failing in itertools.count():
        old.save(tmp_path, old_size)
        steps = []

        def fail(name, steps=steps, failing=failing):
            steps.append(name)
            if len(steps) == failing + 1:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            watch_steps(patch, fail)
            try:
                new.save(tmp_path, new_size)
            except OSError as error:
                assert (error.errno, Path(error.filename).parent) == (errno.ENOSPC, tmp_path)
            else:
                assert len(steps) <= failing, "a failure was swallowed"
                break
        store.load(tmp_path)
        assert bits(store) in ([bits(old), bits(new)] if "replace" in steps else [bits(old)])
        assert not list(tmp_path.glob(".*"))
    assert failing >= 5


def test_a_write_that_the_system_cuts_short_raises_with_the_path(tmp_path):
    old, store = classifier(), classifier()
    path, big = old.save(tmp_path), store_of({"w": nove.ones(2**21)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OSError, match=f"too large.*{path}"):
            big.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    store.load(tmp_path)
    assert (bits(store), list(tmp_path.iterdir())) == (bits(old), [path])


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any folder")
def test_a_read_only_folder(tmp_path):
    old, store = classifier(), classifier()
    path = old.save(tmp_path)
    tmp_path.chmod(0o555)
    with pytest.raises(PermissionError, match=str(path)):
        store.save(tmp_path)
    store.load(tmp_path)
    assert bits(store) == bits(old)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe"):
        nove.save({}, tmp_path / "pipe")


def test_training_goes_on_during_the_sync(tmp_path, monkeypatch):
    store, blocked = classifier(), []

    def sync(descriptor):
        other = threading.Thread(target=store.snapshot, daemon=True)
        other.start()
        other.join(5)
        blocked.append(other.is_alive())

    monkeypatch.setattr(os, "fsync", sync)
    store.save(tmp_path)
    assert blocked == [False, False]


def save_for_ever(model, folder, begun):
    for turn in itertools.count():
        for param in model:
            param.detach().numpy()[:] = turn
        model.store.save(folder, [None, 200_000, 400_000][turn % 3])
        if turn == 0:
            begun.send(True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_during_a_save_leaves_a_whole_one_and_the_next_clears_up(tmp_path):
    rng, model = random.Random(0), nove.nn.ParameterList(nove.zeros(50_000) for _ in range(4))
    context, caught_in_a_save = multiprocessing.get_context("fork"), 0
    for _ in range(20):
        news, begun = context.Pipe(duplex=False)
        saver = context.Process(target=save_for_ever, args=(model, tmp_path, begun), daemon=True)
        with news, begun:
            saver.start()
            assert news.poll(30)
            time.sleep(rng.uniform(0, 0.05))
            saver.kill()
            saver.join()
        caught_in_a_save += any(tmp_path.glob(".nove-tmp-*"))
        model.store.load(tmp_path)
        assert len(nove.cat(list(model)).detach().unique()) == 1
    path = model.store.save(tmp_path)
    assert caught_in_a_save and list(tmp_path.iterdir()) == [path]


def test_a_lock_on_the_folder_is_not_noves_concern(tmp_path):
    descriptor, store = os.open(tmp_path, os.O_RDONLY), classifier()
    fcntl.flock(descriptor, fcntl.LOCK_EX)  # as `flock FOLDER python train.py` does
    store.load(store.save(tmp_path, 100))
    with nove.Checkpointer(tmp_path, {"model": store}, keep=1) as checkpoints:
        checkpoints.save(1)
        checkpoints.save(2)
        assert checkpoints.restore() == 2
    os.close(descriptor)


def fail_with(number):
    def fail(*arguments, **keywords):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_with_no_locks_modes_or_folder_syncs(tmp_path, monkeypatch, number):
    def sync_only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            fail_with(errno.EINVAL)()

    monkeypatch.setattr(fcntl, "flock", fail_with(number))
    monkeypatch.setattr(os, "chmod", fail_with(errno.EOPNOTSUPP))
    monkeypatch.setattr(os, "fsync", sync_only_files)
    saved, store = classifier(), classifier()
    store.load(saved.save(tmp_path))
    assert bits(store) == bits(saved)
    with nove.Checkpointer(tmp_path, {"model": store}, keep=1) as checkpoints:
        checkpoints.save(1)
        checkpoints.save(2, wait=False)
        with pytest.raises(nove.StoreError, match="Another Checkpointer"):
            nove.Checkpointer(tmp_path, {"model": store}).claim()
    assert sorted(os.listdir(tmp_path)) == ["model.safetensors", "step-00000002"]


def test_a_file_that_cannot_be_synced_is_not_committed(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", fail_with(errno.EINVAL))
    with pytest.raises(OSError, match="Invalid"):
        classifier().save(tmp_path)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("second_has_locks", [True, False])
@pytest.mark.parametrize("first_has_locks", [True, False])
def test_a_live_save_is_not_a_leftover(tmp_path, monkeypatch, first_has_locks, second_has_locks):
    flock, no_flock = fcntl.flock, fail_with(errno.ENOLCK)
    monkeypatch.setattr(fcntl, "flock", flock if first_has_locks else no_flock)
    with atomic.staging(tmp_path / "first") as stage:
        stage.add("first", lambda path: path.write_text("whole"))
        with monkeypatch.context() as patch:
            patch.setattr(fcntl, "flock", flock if second_has_locks else no_flock)
            for _ in range(2):
                nove.save(2, tmp_path / "second")
        stage.commit()
    assert (tmp_path / "first").read_text() == "whole"
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]


DIES_WITHOUT_LOCKS = """
import errno, fcntl, os, pathlib, socket, sys
from nove.store.files import atomic, lockfile

def flock(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")

fcntl.flock, folder = flock, pathlib.Path(sys.argv[1])
with lockfile.LockFile(folder / ".nove-writer.lock"), atomic.staging(folder / "a"):
    os._exit(0)
"""


def test_without_locks_a_dead_writer_is_replaced_here_and_named_elsewhere(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-c", DIES_WITHOUT_LOCKS, tmp_path], check=True, timeout=300)
    monkeypatch.setattr(fcntl, "flock", fail_with(errno.ENOLCK))
    marker = tmp_path / ".nove-writer.lock.owner"
    process, host, *rest = marker.read_text().split("\n")
    with nove.Checkpointer(tmp_path, {"notes": {}}) as checkpoints:
        marker.write_text("\n".join([process, "another-host", *rest]))
        with pytest.raises(nove.StoreError, match=f"{marker}.*delete it"):
            checkpoints.save(1)
        marker.write_text("\n".join([process, host, *rest]))
        checkpoints.save(1)
    assert os.listdir(tmp_path) == ["step-00000001"]


def test_a_commit_does_not_wait_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(lockfile, "_PATIENCE_SECONDS", 0)

    def intrude():
        with pytest.raises(nove.StoreError, match=r"Nothing was saved.*\.lock"):
            nove.save(2, tmp_path / "a")
        return []

    with atomic.staging(tmp_path / "a") as stage:
        stage.add("a", lambda path: path.write_text("first"))
        stage.commit(intrude)
    assert (tmp_path / "a").read_text() == "first"


def test_a_save_keeps_a_link_and_replaces_its_target(tmp_path):
    link, target = tmp_path / "model.safetensors", tmp_path / "elsewhere/weights"
    link.symlink_to("elsewhere/weights")
    for saved in classifier(), classifier():  # at first the link points to nothing
        assert saved.save(tmp_path) == link
        (store := classifier()).load(target)
        assert link.is_symlink() and bits(store) == bits(saved)
    atomic.write_bytes(link, b"text")
    assert link.is_symlink() and target.read_bytes() == b"text"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_save_keeps_the_mode(tmp_path, mode):
    classifier().save(tmp_path).chmod(mode)
    for size in None, 100, 40, None:
        classifier().save(tmp_path, size)
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {mode}


def test_a_load_does_not_wait_for_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe"):
        nove.load(tmp_path / "pipe")


def test_a_file_that_goes_while_it_is_looked_at_is_no_pipe(tmp_path, monkeypatch):
    (file := tmp_path / "shard").touch()
    look = Path.stat

    def look_and_remove(path, **options):
        found = look(path, **options)
        file.unlink(missing_ok=True)
        return found

    monkeypatch.setattr(Path, "stat", look_and_remove)
    atomic.refuse_special(file)
    assert not file.exists()


@pytest.mark.parametrize("size", [None, 40])
def test_a_load_begins_again_if_a_save_removes_its_shards(tmp_path, monkeypatch, size):
    new, store, open_file = classifier(), classifier(), reader.open_file
    classifier().save(tmp_path, 40)

    def save_first(*arguments):
        monkeypatch.undo()
        new.save(tmp_path, size)
        return open_file(*arguments)

    monkeypatch.setattr(reader, "open_file", save_first)
    store.load(tmp_path)
    assert bits(store) == bits(new)
