import _thread
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from contextlib import suppress

import numpy as np
import pytest

import nove
from nove.data import DataLoader, TensorDataset, get_worker_info, pipe, worker_pool
from nove.errors import NoveError
from tests.data.samples import Calling, Counting, plain


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def test_batches_come_in_order_when_workers_finish_out_of_order():
    dataset = Calling(6, lambda index: time.sleep(0.05 * (index == 0)) or index)
    assert list(DataLoader(dataset, None, num_workers=3)) == list(range(6))


def test_workers_read_ahead_but_the_position_does_not():
    read = multiprocessing.Semaphore(0)
    dataset = Calling(20, lambda index: read.release() or np.zeros(1 << 18))
    loader = DataLoader(dataset, num_workers=2, prefetch_factor=3)
    batches = iter(loader)
    next(batches)
    assert all(read.acquire(timeout=20) for _ in range(7))
    assert not read.acquire(timeout=0.05)
    assert loader.state_dict()["batches"] == 1


def test_requests_and_replies_larger_than_a_pipe_do_not_deadlock():
    loader = DataLoader(TensorDataset(nove.arange(600_000)), 150_000, num_workers=1, timeout=30)
    assert nove.equal(nove.cat([batch for (batch,) in loader]), nove.arange(600_000))


def test_what_a_worker_knows_of_itself():
    def describe(index):
        info = get_worker_info()
        return info.id, info.num_workers, info.dataset.mark, nove.get_num_threads()

    def mark(number):
        get_worker_info().dataset.mark = 10 + number

    loader = DataLoader(Calling(2, describe), None, num_workers=2, worker_init_fn=mark)
    assert list(loader) == [[0, 2, 10, 1], [1, 2, 11, 1]]
    assert get_worker_info() is None


@pytest.mark.parametrize(("persistent", "processes"), [(False, 4), (True, 2)])
def test_persistent_workers_serve_every_epoch(persistent, processes):
    dataset = Calling(4, lambda index: os.getpid())
    loader = DataLoader(dataset, None, num_workers=2, persistent_workers=persistent)
    assert len({*loader, *loader}) == processes


def test_persistent_workers_outlive_the_thread_that_started_them_and_allow_two_iterations():
    loader = DataLoader(range(3), None, num_workers=1, persistent_workers=True)
    thread = threading.Thread(target=list, args=(loader,))
    thread.start()
    thread.join()
    assert list(zip(loader, loader, strict=True)) == [(0, 0), (1, 1), (2, 2)]


def test_an_iterable_datasets_uneven_shards_are_all_read():
    loader = DataLoader(Counting(11), 2, num_workers=3)
    assert sorted(index for indices, _ in loader for index in indices.tolist()) == list(range(11))


def test_spawned_workers_give_the_same_batches():
    def epoch(**options):
        nove.manual_seed(0)
        return plain(list(DataLoader(TensorDataset(nove.arange(6)), 2, True, **options)))

    assert epoch(num_workers=1, multiprocessing_context="spawn") == epoch()


class AwkwardError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [(KeyError("gone"), KeyError, "gone"), (AwkwardError(1, 2), NoveError, "AwkwardError: 1 and")],
)
def test_an_exception_reaches_the_loop_in_turn_with_its_traceback(error, kind, text):
    def faulty_lookup(index):
        if index == 3:
            raise error
        return index

    seen = []
    with pytest.raises(kind, match=text) as caught:
        seen.extend(DataLoader(Calling(9, faulty_lookup), None, num_workers=2))
    assert seen == [0, 1, 2]
    assert "worker 1, in batch 3" in caught.value.__notes__[0]
    assert "in faulty_lookup" in caught.value.__notes__[0]


def test_failures_in_starting_and_in_sending_reach_the_loop():
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(range(3), num_workers=1, worker_init_fn=lambda number: 1 / number))
    with pytest.raises(TypeError, match="lock"):
        list(DataLoader(Calling(1, lambda index: threading.Lock()), None, num_workers=1))


@pytest.mark.parametrize(
    ("end", "text"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"worker 1 .* killed by signal 9"),
        (lambda: os._exit(3), r"worker 1 .* exited with code 3"),
    ],
)
def test_a_dead_worker_raises(end, text):
    dataset = Calling(9, lambda index: end() if index == 3 else index)
    with pytest.raises(NoveError, match=text):
        list(DataLoader(dataset, num_workers=2, persistent_workers=True))


def test_a_stuck_worker_times_out():
    with pytest.raises(NoveError, match=r"timed out after 0\.1 seconds"):
        list(DataLoader(Calling(1, lambda index: time.sleep(600)), num_workers=1, timeout=0.1))


def test_a_worker_can_compute_after_the_parent_has():
    weight = nove.randn(200, 200, requires_grad=True)
    (weight @ weight).sum().backward()
    dataset = Calling(1, lambda index: (weight @ weight).detach())
    (product,) = DataLoader(dataset, None, num_workers=1, timeout=80)
    assert nove.allclose(product, weight @ weight, atol=1e-4)


LOOP = """
import signal, sys, threading
import nove

def main():
    loader = nove.data.DataLoader(range(50), None, num_workers=2, persistent_workers=True)
    batches = iter(loader)
    total = next(batches) + next(batches)
    print("started", flush=True)
    sys.stdin.readline()
    print(total + sum(batches), flush=True)
    return loader

for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: print("signalled", flush=True))
if sys.argv[1] == "thread":
    threading.Thread(target=main).start()
else:
    kept_until_exit = main()
"""


@pytest.fixture
def start_loop():
    """Starts a loop in a process group of its own. Its output ends when its workers have too."""
    started = []

    def start(where):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-c", LOOP, where]
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes))
        assert started[0].stdout.readline() == "started\n"
        return started[0]

    yield start
    if started and not started[0].stdout.closed:
        with suppress(ProcessLookupError):
            os.killpg(started[0].pid, signal.SIGKILL)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_workers_ignore_a_signal_to_the_whole_group(start_loop, number):
    loop = start_loop("main")
    os.killpg(loop.pid, number)
    assert loop.communicate("\n", timeout=30) == ("signalled\n1225\n", "")
    assert loop.returncode == 0


@pytest.mark.parametrize("where", ["main", "thread"])
def test_workers_do_not_outlive_a_killed_parent(start_loop, where):
    loop = start_loop(where)
    loop.kill()
    assert loop.communicate(timeout=30) == ("", "")


def test_programs_that_a_dataset_starts_can_be_terminated():
    def statuses(index):
        with subprocess.Popen(["sleep", "30"]) as program:
            program.terminate()
        if (child := os.fork()) == 0:
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
        return program.returncode, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    options = {"num_workers": 1, "worker_init_fn": lambda _: warnings.simplefilter("ignore")}
    assert list(DataLoader(Calling(1, statuses), None, **options)) == [[-signal.SIGTERM] * 2]


@pytest.mark.parametrize(
    ("number", "timeout", "text"),
    [(signal.SIGSTOP, 0.3, "timed out"), (signal.SIGKILL, 0, "killed by signal 9")],
)
def test_a_worker_that_stops_in_the_middle_of_a_reply(number, timeout, text):
    def stop_in_mid_send(worker):
        def send(connection, message, stalled):
            if number == signal.SIGKILL and os.fork() == 0:  # a helper keeps the socket open
                with suppress(OSError):
                    while connection.recv(1024):
                        pass
                os._exit(0)
            connection.sendall(len(message).to_bytes(8) + message[:3])
            os.kill(os.getpid(), number)

        warnings.simplefilter("ignore")
        pipe.send = send

    with pytest.raises(NoveError, match=text):
        list(DataLoader(range(3), num_workers=1, timeout=timeout, worker_init_fn=stop_in_mid_send))


def test_a_worker_that_takes_no_more_requests_times_out():
    options = {"worker_init_fn": lambda _: os.kill(os.getpid(), signal.SIGSTOP), "timeout": 0.3}
    with pytest.raises(NoveError, match="timed out"):
        list(DataLoader(range(2_000_000), 200_000, num_workers=1, prefetch_factor=10, **options))


def read_an_epoch(persistent, at_line):
    """Calls `at_line` at each line that this process runs to start, feed and stop a worker."""
    files, reader = (worker_pool.__file__, multiprocessing.process.__file__), os.getpid()

    def trace(frame, event, argument):
        if os.getpid() != reader or frame.f_code.co_filename not in files:
            return None
        at_line((frame.f_code.co_filename, frame.f_lineno))
        return trace

    tracer = sys.gettrace()
    sys.settrace(trace)
    try:
        list(DataLoader(range(1), num_workers=1, persistent_workers=persistent))
    finally:
        sys.settrace(tracer)


def interrupt_an_epoch(persistent, line):
    def interrupt(reached):
        if reached == line:
            sys.settrace(None)
            _thread.interrupt_main()  # as when another thread takes the signal: no mask stops it

    sys.unraisablehook = lambda _: None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        read_an_epoch(persistent, interrupt)


@pytest.mark.slow
@pytest.mark.parametrize("persistent", [False, True], ids=["closed", "collected"])
def test_a_process_exits_after_ctrl_c_at_any_line(persistent):
    lines, fork = set(), multiprocessing.get_context("fork")
    read_an_epoch(persistent, lines.add)
    assert len(lines) > 100
    for line in sorted(lines):
        process = fork.Process(target=interrupt_an_epoch, args=(persistent, line))
        process.start()
        process.join(30)
        process.kill()
        process.join()
        assert process.exitcode == 0, line


def test_ctrl_c_as_a_worker_is_forked_is_not_lost():
    """Python ignores what is raised in a hook of `fork`, such as that of `logging`."""
    script = """if True:
        import _thread, os, nove
        os.register_at_fork(after_in_parent=lambda: _thread.interrupt_main())
        try:
            list(nove.data.DataLoader(range(3), num_workers=2))
        except KeyboardInterrupt:
            print("interrupted")
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("interrupted\n", "")
