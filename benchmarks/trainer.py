"""What a Trainer adds to the time of a hand-written loop.

    python -m benchmarks.trainer [--workload mlp] [--rounds 200] [--steps 100]

Each round times the same steps of one model by each loop, in a rotating order. The result is the
median of the rounds' ratios, with the middle half of them. A save's own time is left out, since the
hand-written loop makes none; the log and the progress bar are counted.
"""

import argparse
import contextlib
import io
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import nove
import nove.nn.functional as F
from benchmarks.workloads import WORKLOADS


class Stopwatch:
    """An endless loader that notes when each batch is asked for."""

    def __init__(self, batches: list[Any], clock: Callable[[], float]) -> None:
        self._batches, self._clock = itertools.cycle(batches), clock
        self.times: list[float] = []

    def __iter__(self) -> "Stopwatch":
        return self

    def __next__(self) -> Any:
        self.times.append(self._clock())
        return next(self._batches)


def loss(output: nove.Tensor, labels: nove.Tensor) -> nove.Tensor:
    """The workloads' cross-entropy."""
    return F.cross_entropy(output.flatten(0, -2), labels.flatten())


def by_hand(model: Any, optimizer: Any, loader: Stopwatch, steps: int) -> None:
    """The plain loop, which keeps a running loss and nothing else."""
    total = 0.0
    for inputs, labels in itertools.islice(loader, steps):
        optimizer.zero_grad()
        value = loss(model(inputs), labels)
        value.backward()
        optimizer.step()
        total += value.item()


def by_trainer(model: Any, optimizer: Any, loader: Stopwatch, steps: int, **options: Any) -> None:
    """The same steps by a Trainer, with its output hidden."""
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        nove.Trainer(model, optimizer, loss, **options).fit(loader, steps=steps)


def by_trainer_with_folder(model: Any, optimizer: Any, loader: Stopwatch, steps: int) -> None:
    """And with each step logged."""
    with tempfile.TemporaryDirectory() as folder:
        by_trainer(model, optimizer, loader, steps, folder=folder)


LOOPS: dict[str, Callable[..., None]] = {
    "by hand": by_hand,
    "Trainer": by_trainer,
    "Trainer with a folder": by_trainer_with_folder,
}


def main() -> None:
    """Print each loop's time for a step, and its ratio to the hand-written one's."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", choices=WORKLOADS, default="mlp")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; one thread")
    options = parser.parse_args()
    if options.cpu_time:
        nove.set_num_threads(1)
    clock = time.process_time if options.cpu_time else time.perf_counter
    workload, names = WORKLOADS[options.workload], list(LOOPS)
    model, batches = workload.build(nove), workload.batches(nove, 4)
    # At a rate of 0 the updates cost the same, and every round meets the same numbers.
    optimizer = nove.optim.AdamW(model.parameters(), lr=0)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for number in range(options.rounds + 1):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            LOOPS[name](model, optimizer, loader := Stopwatch(batches, clock), options.steps + 1)
            if number:  # the first round warms up
                seconds[name].append((loader.times[-1] - loader.times[0]) / options.steps)
    for name, own in seconds.items():
        ratios = [ours / plain for ours, plain in zip(own, seconds["by hand"], strict=True)]
        low, middle, high = statistics.quantiles(ratios, n=4)
        step = statistics.median(own) * 1000
        print(f"{name:22} {step:7.3f} ms a step   {middle:.3f} ({low:.3f}-{high:.3f})")


if __name__ == "__main__":
    main()
