"""Everything that needs a GPU: the stand-ins' checks, the suites and timings beside PyTorch.

It downloads nothing, and ends with a table. See docs/cuda.md.
"""

import argparse
import importlib
import importlib.util
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import nove
from benchmarks.large_workloads import LARGE, MINIATURES
from benchmarks.workloads import WORKLOADS, Workload
from nove.errors import DeviceError
from nove_cuda.doctor import check_stand_ins

SUITES = "autograd", "nn", "optim", "store", "data", "train", "models", "text", "cuda"
SUITE_SECONDS = 300  # of the eight minutes that the whole command has
OPS = {
    "add": lambda lib, x: x + x,
    "relu": lambda lib, x: x.relu(),
    "sum": lambda lib, x: x.sum(),
    "matmul": lambda lib, x: x @ x,
    "softmax": lambda lib, x: x.softmax(-1),
    "layer_norm": lambda lib, x: lib.nn.functional.layer_norm(x, (32,)),
    "transpose": lambda lib, x: x.t(),
}


def run_suites(paths: list[str]) -> tuple[bool, str]:
    """Whether the tests passed, and pytest's last line. Those of the CPU alone are left out."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-n", "auto"]
    command += ["--maxprocesses", "12", "-k", "cuda or devices", *paths]
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            output = process.communicate(timeout=SUITE_SECONDS)[0]
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # so that pytest tells what has failed so far
            with suppress(subprocess.TimeoutExpired):
                print(process.communicate(timeout=15)[0], flush=True)
            process.kill()
            return False, f"not finished in {SUITE_SECONDS} s; a second run finds kernels cached"
    print(output, flush=True)
    return process.returncode == 0, output.strip().rpartition("\n")[2]


def run_doctor() -> tuple[bool, str]:
    """Whether every stand-in agrees with its portable kernel, and the counts."""
    findings = check_stand_ins()
    wrong = [finding for finding in findings if finding.problem]
    for finding in wrong:
        print(f"{finding.kernel} in {finding.dtype}: {finding.problem}", flush=True)
    declined = sum(finding.error is None and not finding.problem for finding in findings)
    right = len(findings) - len(wrong) - declined
    return not wrong, f"{right} agree, {len(wrong)} do not, {declined} declined"


def libraries(device: str) -> list[Any]:
    """nove, and PyTorch if it is installed and has the device."""
    if not importlib.util.find_spec("torch"):
        return [nove]
    torch = importlib.import_module("torch")
    if device == "cuda" and not torch.cuda.is_available():
        return [nove]
    torch.backends.cudnn.allow_tf32 = False  # as in nove
    return [nove, torch]


def make_step(lib: Any, workload: Workload, device: str, autocast: bool) -> Callable[[], Any]:
    """A function that takes an AdamW step, under bfloat16 autocast if `autocast`."""
    model = workload.build(lib).to(device)
    inputs, labels = (x.to(device) for x in workload.batches(lib, 1)[0])
    if inputs.ndim == 4:
        model = model.to(memory_format=lib.channels_last)
        inputs = inputs.contiguous(memory_format=lib.channels_last)
    optimizer = lib.optim.AdamW(model.parameters())

    def step() -> Any:
        optimizer.zero_grad()
        with lib.autocast(device, lib.bfloat16, enabled=autocast):
            loss = lib.nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def step_seconds(step: Callable[[], Any], seconds: float) -> float:
    """The median of five rounds, each of which ends by reading its last loss."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        losses = [step() for _ in range(count)]
        if not losses[-1].isfinite().item():
            raise ArithmeticError("the loss is not finite")
        return (time.perf_counter() - start) / count

    timed(2)  # compiles
    count = int(seconds / timed(1)) + 1
    return statistics.median(timed(count) for _ in range(5))


def host_seconds(lib: Any, op: Callable[[Any, Any], Any], device: str) -> float:
    """How long the host takes to start an op on a 32 x 32 tensor that tracks gradients."""
    x, rounds = lib.ones(32, 32, device=device, requires_grad=True), []
    for _ in range(5):
        op(lib, x).sum().item()
        start = time.perf_counter()
        for _ in range(100):
            op(lib, x)
        rounds.append((time.perf_counter() - start) / 100)
    return statistics.median(rounds)


def _row(name: str, seconds: list[float], unit: float) -> str:
    peer = f"{seconds[1] * unit:.3g} | {seconds[0] / seconds[1]:.2f}" if seconds[1:] else "- | -"
    return f"| {name} | {seconds[0] * unit:.3g} | {peer} |"


def timings(device: str, tiny: bool) -> list[str]:
    """The table's rows. Each is printed as it is measured, in case a later one fails."""
    libs, rows = libraries(device), []
    for name, workload in (MINIATURES if tiny else {**LARGE, **WORKLOADS}).items():
        seconds = []
        for lib in libs:
            step = make_step(lib, workload, device, autocast=name in LARGE)
            seconds.append(step_seconds(step, 0 if tiny else 0.3))
            del step
            lib.cuda.empty_cache()
        rows.append(_row(f"{name}, {'bfloat16' if name in LARGE else 'float32'}, ms", seconds, 1e3))
        print(rows[-1], flush=True)
    for name, op in OPS.items():
        seconds = [host_seconds(lib, op, device) for lib in libs]
        rows.append(_row(f"host time of {name}, us", seconds, 1e6))
    return rows


def main(arguments: list[str] | None = None) -> int:
    """Run it all, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="small models, to try this command")
    parser.add_argument("--tests", nargs="*", default=[f"tests/{name}" for name in SUITES])
    options, start = parser.parse_args(arguments), time.perf_counter()
    checks, title = {}, "CPU"
    if options.device == "cuda":
        try:
            title = nove.cuda.get_device_name(0)
        except DeviceError as error:
            raise SystemExit(str(error)) from None
        checks["Stand-ins"] = run_doctor()
    if options.tests:
        checks["Suites"] = run_suites(options.tests)
    for name, (_, summary) in checks.items():
        print(f"{name}: {summary}", flush=True)
    rows = timings(options.device, options.tiny)
    print(f"\n{title}{', tiny sizes' * options.tiny}, {time.perf_counter() - start:.0f} s in all")
    for name, (passed, summary) in checks.items():
        print(f"{name}: {'passed' if passed else 'FAILED'} ({summary})")
    print("\n| | nove | PyTorch eager | Ratio |\n|---|---|---|---|", *rows, sep="\n")
    return 0 if all(passed for passed, _ in checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
