"""Start-up times, each in a new process: the import, and the time until a first step is done."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time

import nove
from benchmarks.further_workloads import SETS

_IMPORT = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
_FIRST_STEP = "from benchmarks.runner import ALL, Stepper; Stepper(ALL[{!r}], {!r})()"
_FOUR_STEPS = """
import time
from benchmarks.runner import ALL, Stepper
step, start = Stepper(ALL[{!r}], {!r}), time.perf_counter()
for _ in range(4):
    step()
print(time.perf_counter() - start)
"""


def import_seconds(module: str) -> float:
    """How long the import statement takes."""
    return float(subprocess.check_output([sys.executable, "-c", _IMPORT.format(module)]))


def first_step_seconds(name: str, library: str) -> float:
    """How long a script takes that builds a workload and takes one step."""
    start = time.perf_counter()
    subprocess.check_call([sys.executable, "-c", _FIRST_STEP.format(name, library)])
    return time.perf_counter() - start


def compiling_seconds(script: str) -> float:
    """How much longer a script takes with an empty kernel cache than with a full one."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "NUMBA_CACHE_DIR": folder}
        command = [sys.executable, os.path.abspath(script)]
        for _ in range(2):
            start = time.perf_counter()
            with tempfile.TemporaryDirectory() as empty:
                subprocess.run(command, env=environment, cwd=empty, capture_output=True, check=True)
            times.append(time.perf_counter() - start)
    return times[0] - times[1]


def compile_seconds(name: str) -> tuple[float, float]:
    """What `nove.compile` adds to four warm eager steps: with an empty cache, and a full one."""

    def four_steps(configuration: str, **settings: str) -> float:
        command = [sys.executable, "-c", _FOUR_STEPS.format(name, configuration)]
        found = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
        return float(found.stdout)

    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (four_steps("nove-compile", NUMBA_CACHE_DIR=folder) for _ in range(2))
        eager = min(four_steps("nove", NUMBA_CACHE_DIR=folder) for _ in range(2))
    return cold - eager, warm - eager


def _report(label: str, pairs: list[tuple[float, float]], peer: str) -> None:
    ours, theirs = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
    print(f"{label}: nove {ours:.3f} s, {peer} {theirs:.3f} s, ratio {ours / theirs:.2f}")


def main() -> None:
    """Print medians of alternating runs. The first pair only warms the caches.

    Arguments are workloads, whose first step is timed, or scripts, whose compilation is. For the
    workloads in a set, it times `nove.compile`.
    """
    # As pip does when it installs; a checkout has no bytecode under PYTHONDONTWRITEBYTECODE.
    compileall.compile_dir(os.path.dirname(nove.__file__), quiet=1)
    _report(
        "import", [(import_seconds("nove"), import_seconds("numpy")) for _ in range(22)], "numpy"
    )
    for name in sys.argv[1:]:
        if name.endswith(".py"):
            print(f"compiling for {name}: {compiling_seconds(name):.1f} s")
            continue
        if name in SETS:
            for each in SETS[name]:
                cold, warm = compile_seconds(each)
                print(f"nove.compile of {each}: {cold:.1f} s cold, {warm:.2f} s warm", flush=True)
            continue
        pairs = [
            (first_step_seconds(name, "nove"), first_step_seconds(name, "torch")) for _ in range(4)
        ]
        _report(f"first step of {name}", pairs, "torch")


if __name__ == "__main__":
    main()
