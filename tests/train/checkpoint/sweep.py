"""Interrupt saves and restores at each Python line in turn. test_interruptions.py runs this.

Usage: python -m tests.train.checkpoint.sweep FOLDER [LINES [CASE...]]

LINES is how many lines of each case to try, drawn with a seed, or "all": every line that runs.
One of nove's is tried at each of its first five runs, and one of another library at its first. A
hang ends the process, and prints each thread's stack.
"""

import faulthandler
import linecache
import random
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from pathlib import Path

import nove
from nove.cli.verify import _check_checkpoint
from nove.store.files.layout import list_checkpoints


class Tracer:
    """Counts lines, and sends the main thread a signal as line `at` is about to run."""

    def __init__(self, at, number):
        self.at, self.number, self.lines, self.where = at, number, 0, None
        self.noticed, self.runs = threading.Event(), Counter()

    def __call__(self, frame, event, argument):
        if self.where is not None:
            return None
        if event == "line" and self.counts(frame):
            self.lines += 1
            if self.lines == self.at:
                self.where = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                if threading.get_ident() == threading.main_thread().ident:
                    signal.raise_signal(self.number)
                else:
                    signal.pthread_kill(threading.main_thread().ident, self.number)
                    self.noticed.wait()
        return self

    def counts(self, frame):
        file, line = place = frame.f_code.co_filename, frame.f_lineno
        self.runs[place] += 1
        if file == __file__ or self.runs[place] > (5 if file.startswith(nove.__path__[0]) else 1):
            return False
        # A `with` line is traced again just before `__exit__`, where Python never runs a handler.
        return not linecache.getline(file, line).lstrip().startswith("with ")


class Case:
    """A state in which every value is the same number, so that a mixture shows."""

    in_background = False

    def __init__(self, folder):
        self.folder, self.notes, self.store = folder, {}, nove.ParamStore("model")
        for name in "ab":
            self.store.set_buffer(name, nove.zeros(2))
        self.fill(0)

    def fill(self, value):
        for tensor in self.store.state_dict().values():
            tensor.fill_(value)
        self.notes["value"] = value

    def held(self):
        return {value for tensor in self.store.state_dict().values() for value in tensor.tolist()}

    def prepare(self, turn):
        self.fill(turn)

    def close(self):
        pass


class Save(Case):
    """Shards and a single file replace each other."""

    def prepare(self, turn):
        self.fill(turn - 1)
        self.store.save(self.folder)
        self.fill(turn)

    def act(self, turn):
        self.store.save(self.folder, max_shard_size=8)

    def on_signal(self, turn):
        self.fill(turn + 0.5)
        self.store.save(self.folder)

    def check(self, turn, handled):
        self.store.load(self.folder)
        assert self.held() in ([{turn + 0.5}] if handled else [{turn - 1}, {turn}])
        assert not list(self.folder.glob(".*"))


class Load(Case):
    def prepare(self, turn):
        self.fill(turn)
        self.store.save(self.folder)
        self.fill(-1)

    def act(self, turn):
        self.store.load(self.folder)

    def on_signal(self, turn):
        self.store.save(self.folder)

    def check(self, turn, handled):
        assert self.held() in [{-1}, {turn}]
        self.store.load(self.folder)
        assert self.held() in [{-1}, {turn}]


class Checkpoint(Case):
    """Claims the run, saves, prunes and closes."""

    wait = True

    def __init__(self, folder):
        super().__init__(folder)
        state = {"model": self.store, "notes": self.notes}
        self.checkpoints = nove.Checkpointer(folder, state, keep=2)
        for step in 0, 1:
            self.checkpoints.save(step)

    def prepare(self, turn):
        self.checkpoints.close()
        self.fill(turn)

    def act(self, turn):
        self.checkpoints.save(turn, wait=self.wait)
        self.checkpoints.close()

    def on_signal(self, turn):
        self.fill(turn + 0.5)
        self.checkpoints.save(turn + 1, wait=self.wait)

    def check(self, turn, handled):
        self.checkpoints.close()
        found = list_checkpoints(self.folder)
        assert [_check_checkpoint(each).status for each in found] == ["ok", "ok"]
        assert turn + 1 in [each.step for each in found] or not handled
        for each in found:
            assert self.checkpoints.restore(each.step) == each.step
            assert self.held() == {self.notes["value"]}
        assert not list(self.folder.glob(".*"))

    def close(self):
        self.checkpoints.close()


class BackgroundSave(Checkpoint):
    wait = False


class BackgroundThread(BackgroundSave):
    """The lines are those of the thread that writes, while the main thread is idle."""

    in_background = True

    def act(self, turn):
        self.checkpoints.save(turn, wait=False)
        while threading.active_count() > 1:
            time.sleep(0.001)


class Restore(Checkpoint):
    def prepare(self, turn):
        self.fill(turn)
        self.checkpoints.save(turn)
        self.fill(-1)

    def act(self, turn):
        self.checkpoints.restore()

    def on_signal(self, turn):
        self.checkpoints.save(turn + 1)

    def check(self, turn, handled):
        assert self.held() == {self.notes["value"]}
        super().check(turn, handled)


CASES = Save, Load, Checkpoint, BackgroundSave, BackgroundThread, Restore


def attempt(case, turn, at, number):
    """Run the case once with a signal at line `at`, and check what it left."""
    tracer, handled, interrupted = Tracer(at, number), [], False

    def handler(number, frame):
        tracer.noticed.set()
        case.on_signal(turn)
        handled.append(number)

    faulthandler.dump_traceback_later(120, exit=True)
    case.prepare(turn)
    signal.signal(signal.SIGTERM, handler)
    trace = threading.settrace if case.in_background else sys.settrace
    try:
        trace(tracer)
        case.act(turn)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        trace(None)
        tracer.noticed.set()
    try:
        assert interrupted + len(handled) == (tracer.where is not None), "a signal was lost"
        case.check(turn, bool(handled))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.getsignal(signal.SIGTERM) is handler
        other = threading.Thread(target=case.store.snapshot)  # hangs if the lock is still held
        other.start()
        other.join()
    except BaseException as error:
        error.add_note(f"After {number.name} in {type(case).__name__}, at {tracer.where}.")
        raise
    return tracer


def sweep(root, lines="all", *names):
    warnings.simplefilter("error")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for kind in [kind for kind in CASES if kind.__name__ in names or not names]:
        case, turns = kind(Path(root, kind.__name__)), iter(range(2, sys.maxsize, 2))
        count = [attempt(case, next(turns), 0, signal.SIGINT).lines for _ in range(2)][-1]
        places, sent = range(1, count + 1), 0
        for number in signal.SIGINT, signal.SIGTERM:
            chance = random.Random(number)
            for at in places if lines == "all" else chance.sample(places, int(lines)):
                sent += attempt(case, next(turns), at, number).where is not None
        case.close()
        print(f"{kind.__name__}: {sent} signals over {count} lines", flush=True)


if __name__ == "__main__":
    sweep(*sys.argv[1:])
