"""Everything that needs a GPU: timings beside PyTorch, then the stand-ins' checks and the suites.

It downloads nothing, prints each result as it comes, carries on after a failure, and ends with a
table. Its exit status is 1 if anything failed. See docs/cuda.md.
"""

import argparse
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks import gpu_jobs
from benchmarks.large_workloads import LARGE
from benchmarks.workloads import WORKLOADS

SUITES = (
    "cuda", "autograd", "nn", "optim", "store", "data", "train", "compiler", "models", "text",
    "ops", "func", "distributions",
)  # fmt: skip
GOALS = {
    **{(name, "eager"): 1.0 for name in LARGE},
    **{(name, "compiled"): 0.8 for name in LARGE},
    ("decode", "eager"): 0.5,
}
"""On an H100, the most that nove should take of PyTorch's time."""
TIMINGS = *LARGE, "decode", *WORKLOADS, "ops"
HEADER = "| | nove | PyTorch eager | Ratio | Goal |\n|---|---|---|---|---|"


class Failure(Exception):
    """A job raised, crashed or hung."""


def _serve(connection: Connection) -> None:
    while True:
        job, arguments = connection.recv()
        try:
            connection.send((True, job(*arguments)))
        except Exception as error:
            traceback.print_exc()
            connection.send((False, f"{type(error).__name__}: {error}".partition("\n")[0]))


class Worker:
    """A process for one library's jobs. It is replaced after a fault, which can spoil CUDA."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def call(self, seconds: float, job: Callable[..., Any], *arguments: Any) -> Any:
        """`job(*arguments)` in that process. Raises `Failure`."""
        if seconds <= 0:
            raise Failure("no time was left; raise --seconds")
        succeeded, result = False, f"not finished in {seconds:.0f} s"
        try:
            self._connection.send((job, arguments))
            if self._connection.poll(seconds):
                succeeded, result = self._connection.recv()
        except (EOFError, OSError):
            self._process.join(5)
            result = f"its process died with status {self._process.exitcode}"
        if not succeeded:
            self.stop()
            self._start()
            raise Failure(result)
        return result

    def stop(self) -> None:
        """End the process, whatever it is doing."""
        self._process.kill()
        self._process.join(5)
        self._connection.close()


def run_suites(paths: list[str], seconds: float) -> str:
    """pytest's last line, or a `Failure`. Tests of the CPU alone are left out."""
    if seconds <= 0:
        raise Failure("no time was left; raise --seconds")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--skip-missing-packages"]
    if find_spec("xdist"):
        command += ["-p", "xdist.plugin", "-n", "auto", "--maxprocesses", "12"]
    with subprocess.Popen(
        [*command, "-k", "cuda or devices", *paths],
        cwd=Path(__file__).parents[1],
        # The machine's own plugins may warn, which these tests take as an error.
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # so that pytest tells what has failed so far
            with suppress(subprocess.TimeoutExpired):
                print(process.communicate(timeout=15)[0], flush=True)
            raise Failure(f"not finished in {seconds:.0f} s; the kernels are now cached") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    print(output, flush=True)
    summary = output.strip().rpartition("\n")[2]
    if process.returncode:
        raise Failure(summary)
    return summary


def row(label: str, ours: float | None, theirs: float | None, goal: float | None = None) -> str:
    """A line of the table. A time is None if it could not be taken."""
    cells = ["-" if value is None else f"{value:.3g}" for value in (ours, theirs)]
    ratio = ours / theirs if ours and theirs else None
    verdict = "not compared" if ratio is None else "met" if goal and ratio <= goal else "MISSED"
    cells += ["-" if ratio is None else f"{ratio:.2f}", f"{goal}: {verdict}" if goal else ""]
    return f"| {label} | {' | '.join(cells)} |"


class Run:
    """The results so far, and the two libraries' processes."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.start = options, time.monotonic()
        self.workers = {"nove": Worker(), "torch": Worker()}
        self.rows: list[str] = []
        self.notes: list[str] = []
        self.failed = False

    def seconds_left(self) -> float:
        """Of the whole command's."""
        return self.options.seconds - (time.monotonic() - self.start)

    def note(self, what: str, text: str) -> None:
        """Print a finding now, and keep it for the end."""
        self.notes.append(f"{what}: {text}")
        print(self.notes[-1], flush=True)

    def fail(self, what: str, reason: object) -> None:
        """Note a failure."""
        self.failed = True
        self.note(what, f"FAILED ({reason})")

    def ask(self, library: str, what: str, job: Callable[..., Any], *arguments: Any) -> Any:
        """A job's result, or None if it failed or the library is not there."""
        if library not in self.workers:
            return None
        seconds = min(self.options.job_seconds, self.seconds_left())
        try:
            return self.workers[library].call(seconds, job, *arguments)
        except Failure as failure:
            self.fail(what, failure)
            return None

    def measure(self, library: str, label: str, job: Callable[..., Any], *arguments: Any) -> Any:
        """`ask` for a timing, which is printed at once."""
        what = f"{label}, {library}"
        result = self.ask(library, what, job, library, self.options.device, *arguments)
        if result is not None:
            print(f"{what}: {result:.3g}", flush=True)
        return result

    def compare(
        self, name: str, unit: str, modes: list[str], job: Callable[..., Any], *arguments: Any
    ) -> None:
        """Time nove in each mode and PyTorch eagerly, and add the rows."""
        labels = {mode: f"{name}, {mode}, {unit}" for mode in modes}
        ours = {"eager": self.measure("nove", labels["eager"], job, *arguments)}
        theirs = self.measure("torch", labels["eager"], job, *arguments)
        if "compiled" in modes:
            ours["compiled"] = self.measure("nove", labels["compiled"], job, *arguments, True)
        full_size = self.options.device == "cuda" and not self.options.tiny
        for mode in modes:
            goal = GOALS.get((name, mode)) if full_size else None
            self.rows.append(row(labels[mode], ours[mode], theirs, goal))

    def time(self, name: str) -> None:
        """Take one of `TIMINGS`."""
        tiny = self.options.tiny
        if name == "ops":
            for op in gpu_jobs.OPS:
                self.compare(op, "us on the host", ["eager"], gpu_jobs.host_time, op)
        elif name == "decode":
            self.compare(name, "ms a token", ["eager"], gpu_jobs.token_time, tiny)
        else:
            self.compare(name, "ms", ["eager", "compiled"], gpu_jobs.step_time, name, tiny)

    def everything(self) -> None:
        """The timings come first, because a short loan of a GPU may end at any moment."""
        options = self.options
        if not (machine := self.ask("nove", "Device", gpu_jobs.describe, options.device)):
            return
        self.note("Device", machine + ", tiny sizes" * options.tiny)
        if options.device == "cuda":
            self.ask("nove", "cuDNN", gpu_jobs.require_cudnn)
        usable, peers = self.ask("torch", "PyTorch", gpu_jobs.peers, options.device) or (False, "")
        self.note("Peers", peers or "none")
        if not usable:
            self.workers.pop("torch").stop()
        for name in options.timings:
            self.time(name)
        if options.device == "cuda" and (agree := self.ask("nove", "Stand-ins", gpu_jobs.doctor)):
            self.note("Stand-ins", agree)
        self.stop()
        if options.tests:
            print("", HEADER, *self.rows, sep="\n", flush=True)
            try:
                self.note("Suites", run_suites(options.tests, self.seconds_left()))
            except Failure as failure:
                self.fail("Suites", failure)

    def stop(self) -> None:
        """End the libraries' processes, which frees the GPU's memory."""
        while self.workers:
            self.workers.popitem()[1].stop()


def main(arguments: list[str] | None = None) -> int:
    """Run it all, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="small models, to try this command")
    parser.add_argument("--timings", nargs="*", choices=TIMINGS, default=TIMINGS)
    parser.add_argument("--tests", nargs="*", default=[f"tests/{name}" for name in SUITES])
    parser.add_argument("--seconds", type=float, default=540, help="the limit for the whole run")
    parser.add_argument("--job-seconds", type=float, default=120, help="the limit for one timing")
    run = Run(parser.parse_args(arguments))
    try:
        run.everything()
    finally:
        run.stop()
    print("", HEADER, *run.rows, "", *run.notes, sep="\n")
    print(f"{'FAILED' if run.failed else 'Passed'} in {time.monotonic() - run.start:.0f} s")
    return int(run.failed)


if __name__ == "__main__":
    sys.exit(main())
