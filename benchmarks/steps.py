"""Step time and peak memory beside PyTorch. See docs/performance.md for the method."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.floor import count_operations, matrix_rate
from benchmarks.further_workloads import ALL, SETS
from benchmarks.report import Row, table
from benchmarks.runner import CONFIGURATIONS, Runner, Stepper

IN_JAX = "tiny", "policy", "physics"
_SETTLE_SECONDS = 0.25  # lets the other process's idle threads stop spinning


def _start(name: str, options: argparse.Namespace, nove: Any) -> dict[str, Runner]:
    """A process for each configuration, once all have given the same first losses."""
    with tempfile.TemporaryDirectory() as folder:
        nove.manual_seed(0)
        weights = str(Path(folder, "weights.safetensors"))
        nove.save(dict(ALL[name].build(nove).state_dict()), weights)
        keys = ["nove", "torch", *options.also]
        runners = {key: Runner(name, key, weights, options.threads) for key in keys}
        if options.baseline:
            arguments = name, "nove", weights, options.threads
            runners["baseline"] = Runner(*arguments, checkout=options.baseline)
        losses = {key: runner.first_losses() for key, runner in runners.items()}
    for key, found in losses.items():
        if np.allclose(found, losses["torch"], rtol=1e-2, atol=0):
            continue
        complaint = f"{name}: {key} gives losses {found}, PyTorch {losses['torch']}."
        if key != "torch-compile":  # whose differences from PyTorch eager are not nove's to mend
            for runner in runners.values():
                runner.finish()
            raise SystemExit(complaint)
        print(complaint, file=sys.stderr)
    return runners


def measure(name: str, options: argparse.Namespace, libraries: list[Any]) -> Row:
    """Time the configurations in turn, and between their rounds each library's matrix rate."""
    operations = count_operations(Stepper(ALL[name], "nove"))
    runners, counts = _start(name, options, libraries[0]), {}
    rates: list[float] = []
    for key, runner in runners.items():
        runner.seconds(3)  # with dropout back on, something may have to be traced and compiled
        counts[key] = int(options.seconds / runner.seconds(2)) + 1
    rounds: dict[str, list[float]] = {key: [] for key in runners}
    for _ in range(options.rounds):
        for key, runner in runners.items():
            time.sleep(_SETTLE_SECONDS)
            runner.seconds(counts[key] // 10 + 1)  # refills the caches
            rounds[key].append(runner.seconds(counts[key]))
        rates += map(matrix_rate, libraries)
    peaks = {key: runner.finish() for key, runner in runners.items()}
    return Row(rounds=rounds, peaks=peaks, operations=operations, rate=max(rates))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"workloads ({', '.join(ALL)}) or sets of them ({', '.join(SETS)})"
    parser.add_argument("names", nargs="*", default=["main", "further"], help=names)
    parser.add_argument("--also", nargs="+", default=[], choices=CONFIGURATIONS[2:])
    parser.add_argument("--baseline", type=Path, help="another checkout of nove, to time as well")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a round")
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument("--json", type=Path, help="a file for every round's time")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ALL and name not in SETS]:
        parser.error(f"{unknown[0]} is not among the {names}")
    if "jax" in options.also and not set(options.names) <= set(IN_JAX):
        parser.error(f"only {', '.join(IN_JAX)} are written for JAX")
    if options.baseline and not (options.baseline / "nove" / "__init__.py").is_file():
        parser.error(f"{options.baseline} is not a checkout of nove: it has no nove/__init__.py")
    return options


def main() -> None:
    """Print a Markdown table. The JSON file is brought up to date after each row."""
    options, rows = _options(), {}
    # Not at the top, which each runner's process imports before it chooses its library.
    import torch

    import nove

    libraries: list[Any] = [nove, torch]
    for lib in libraries if options.threads else ():
        lib.set_num_threads(options.threads)
    for name in (name for given in options.names for name in SETS.get(given, [given])):
        rows[name] = measure(name, options, libraries)
        times = rows[name]["rounds"].items()
        medians = [f"{key} {statistics.median(found) * 1e3:.4g} ms" for key, found in times]
        print(f"{name}: {', '.join(medians)}", file=sys.stderr)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    print(table(rows))


if __name__ == "__main__":
    main()
