"""Windows and macOS, as far as Linux can imitate them."""

import errno
import fcntl
import os
import stat
import threading
from pathlib import Path

import pytest

import nove
from nove.store.files import system
from tests.store.models import bits, classifier
from tests.train.runs import steps_in

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's /proc")


def is_open(path):
    held = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    return any(Path(file).is_relative_to(path) for file in held)


@pytest.fixture
def windows(monkeypatch):
    """No open file is renamed, replaced or removed, and only one open for writing is synced."""
    real = {name: getattr(os, name) for name in ("replace", "fsync")}
    unlink = Path.unlink

    def unless(refused, call):
        if refused:
            raise PermissionError(errno.EACCES, "Access is denied")
        return call()

    def replace(*paths):
        unless(any(map(is_open, paths)), lambda: real["replace"](*paths))

    def fsync(descriptor):
        writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        unless(not writable, lambda: real["fsync"](descriptor))

    monkeypatch.setattr(system, "PLATFORM", "win32")
    monkeypatch.setattr(system, "_PAUSES", (0.01,))
    monkeypatch.setattr(system, "_libc", None)
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(Path, "unlink", lambda p, **o: unless(is_open(p), lambda: unlink(p, **o)))


@pytest.mark.parametrize("size", [None, 100])
def test_windows_saves_over_what_was_loaded(windows, tmp_path, size):
    saved, store = classifier(), classifier()
    store.load(classifier().save(tmp_path, size))
    store.load(saved.save(tmp_path, size))
    assert bits(store) == bits(saved) and len(os.listdir(tmp_path)) == (3 if size else 1)


def test_windows_waits_for_a_reader_and_then_says_why_it_cannot(windows, tmp_path, monkeypatch):
    old, new, store = classifier(), classifier(), classifier()
    sources = [nove.store.open_source(old.save(tmp_path))]
    with pytest.raises(PermissionError, match=r"Source.*model\.safetensors"):
        new.save(tmp_path)
    store.load(tmp_path)
    assert bits(store) == bits(old)
    monkeypatch.setattr(system, "_PAUSES", (0.05,) * 100)
    threading.Timer(0.03, sources.clear).start()
    store.load(new.save(tmp_path))
    assert bits(store) == bits(new)


def test_windows_prunes_later_what_a_reader_has_open(windows, tmp_path):
    with nove.Checkpointer(tmp_path, {"model": classifier()}, keep=1) as checkpoints:
        source = nove.store.open_source(checkpoints.save(1))
        checkpoints.save(2)
        assert steps_in(tmp_path) == [1, 2]
        del source
        checkpoints.save(2)
        assert checkpoints.restore() == 2
    assert steps_in(tmp_path) == [2]


@pytest.mark.parametrize("number", [None, errno.ENOTSUP, errno.EIO])
def test_macos_syncs_through_the_drives_cache(tmp_path, monkeypatch, number):
    full, plain, real = [], [], fcntl.fcntl

    def control(descriptor, command, *rest):
        if command != 51:
            return real(descriptor, command, *rest)
        if number:
            raise OSError(number, os.strerror(number))
        full.append(stat.S_ISDIR(os.fstat(descriptor).st_mode))

    monkeypatch.setattr(system, "PLATFORM", "darwin")
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", plain.append)
    if number == errno.EIO:
        with pytest.raises(OSError, match="Input/output"):
            classifier().save(tmp_path)
        assert os.listdir(tmp_path) == []
    else:
        classifier().save(tmp_path)
        assert (full, len(plain)) == (([], 2) if number else ([False, True], 0))
