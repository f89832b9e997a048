import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

import nove
from nove import nn
from nove.backend import lock
from nove.backend.lock import exclusive, updating

PATIENCE = 20


def run_together(*jobs):
    errors = []

    def guarded(job):
        try:
            job()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=guarded, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
        assert not thread.is_alive(), "deadlock"
    if errors:
        raise errors[0]


def enter(claim):
    with claim:
        pass


def test_unrelated_updates_overlap():
    inside = threading.Barrier(2, timeout=PATIENCE)

    def step():
        with updating([threading.current_thread()]):
            inside.wait()

    run_together(step, step)
    assert not inside.broken


def test_updates_of_the_same_tensors_are_not_lost():
    shared = [0]

    def step():
        for _ in range(200):
            with updating([shared, threading.current_thread()]):
                seen = shared[0]
                time.sleep(0)
                shared[0] = seen + 1

    run_together(step, step, step)
    assert shared == [600]


def test_two_steps_may_both_take_the_lock_and_a_saver_sees_neither_half_done():
    inside, halves, holders, seen = threading.Barrier(3, timeout=PATIENCE), [], [], []

    def step():
        with updating([threading.current_thread()]):
            halves.append(1)
            inside.wait()
            with exclusive():
                holders.append(1)
                time.sleep(0.01)
                seen.append(len(holders))
                holders.pop()
            halves.pop()

    def save():
        inside.wait()
        with exclusive():
            assert not halves

    run_together(step, step, save)
    assert seen == [1, 1]


def test_any_nesting_ends_and_outermost_exclusive_blocks_are_alone():
    targets, active = [object() for _ in range(3)], set()

    def nest(rng, depth):
        alone = rng.random() < 0.3
        with exclusive() if alone else updating(rng.sample(targets, rng.randint(1, 2))):
            if depth == 0:
                assert not (alone and active)
                active.add(rng)
            time.sleep(0)
            if depth < 3 and rng.random() < 0.6:
                nest(rng, depth + 1)
            if depth == 0:
                active.remove(rng)

    def job(seed):
        rng = random.Random(seed)
        return lambda: [nest(rng, 0) for _ in range(200)]

    run_together(*map(job, range(6)))


def test_a_waiting_saver_goes_before_later_steps_and_they_before_later_savers():
    order, threads = [], []

    def take(label, claim):
        with claim:
            order.append(label)

    with updating([order]):
        for label, claim in enumerate([exclusive(), updating([threads]), exclusive()]):
            threads.append(threading.Thread(target=take, args=(label, claim)))
            threads[-1].start()
            while claim.awaited is None and threads[-1].is_alive():
                time.sleep(0.001)
    run_together(*(thread.join for thread in threads))
    assert order == [0, 1, 2]


def test_the_lock_works_in_an_exit_stack_and_refuses_reuse():
    claim = nove.ParamStore().lock()
    with contextlib.ExitStack() as stack:
        stack.enter_context(claim)
    run_together(lambda: enter(exclusive()))
    with pytest.raises(nove.StoreError, match="again"):
        enter(claim)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_not_held_up_by_its_parents_threads():
    held, done = threading.Event(), threading.Event()

    def hold():
        with exclusive():
            held.set()
            done.wait(PATIENCE)

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait(PATIENCE)
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(5)
        enter(exclusive())
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    done.set()
    thread.join()
    assert status == 0


STORM = """
import signal, threading
from nove.backend.lock import exclusive, updating

def take():
    with exclusive():
        pass

signal.signal(signal.SIGALRM, signal.default_int_handler)
for turn in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-5 + turn * 3e-7)
        while True:
            with updating([take]), exclusive():
                pass
    except KeyboardInterrupt:
        other = threading.Thread(target=take, daemon=True)
        other.start()
        other.join(10)
        assert not other.is_alive()
"""


def test_ctrl_c_at_any_instant_leaves_the_lock_free():
    assert subprocess.run([sys.executable, "-c", STORM], timeout=60).returncode == 0


class AddOne(nove.optim.Optimizer):
    """A user's optimizer that gives other threads every chance to see half a step."""

    def __init__(self, params):
        super().__init__(params, {})

    def step(self):
        for param in self.param_groups[0]["params"]:
            param.data += 1
            time.sleep(0)


def mixed_files(folder, rounds):
    """Step, save, load and register in eight threads; count the files that mix two moments."""
    model = nn.ParameterList(nove.zeros(2000) for _ in range(12))
    for param in model:
        param.grad = -nove.ones(2000)
    model.store.save(folder / "start")
    mixed, savers_left = [], [1, 1, 1]

    def until_saved(action):
        def job():
            while savers_left:
                action()
                time.sleep(0)

        return job

    def save():
        try:
            for _ in range(rounds):
                file = model.store.save(folder / "shared", random.choice([None, 30_000]))
                saved = nove.load(folder / "shared" / "model.safetensors")
                for tensors in saved, model.store.snapshot():
                    if len(nove.cat(list(tensors.values())).unique()) > 1:
                        mixed.append(file)
        finally:
            savers_left.pop()

    def register():
        model.store.set_child(nove.ParamStore("extra"))
        model.store.set_buffer("scratch", nove.ones(1), persistent=False)
        assert "extra" in str(model.store)
        model.store.remove("extra")
        model.store.remove("scratch")

    steps = [AddOne(model).step, AddOne(model).step, nove.optim.SGD(model, lr=1).step]
    others = [lambda: model.store.load(folder / "start"), register]
    run_together(save, save, save, *map(until_saved, steps + others))
    return len(mixed)


def test_eight_threads_never_mix_two_moments(tmp_path):
    assert mixed_files(tmp_path, 5) == 0


def test_they_do_with_the_lock_taken_out(tmp_path, monkeypatch):
    monkeypatch.setattr(lock._Claim, "_conflicts", lambda self, other: False)
    # A file whose bytes changed after their checksum was taken has mixed two moments too.
    with pytest.raises((AssertionError, nove.CorruptFileError), match=r"mixed|checksum"):
        assert mixed_files(tmp_path, 5) == 0, "mixed"
