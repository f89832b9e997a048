import errno
import itertools
import multiprocessing
import os
import random
import resource
import stat
import threading
import time
from pathlib import Path

import pytest
import safetensors

import nove
from nove.store import atomic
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
