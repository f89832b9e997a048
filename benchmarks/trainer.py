"""What a Trainer adds to the time of a hand-written loop.

    python -m benchmarks.trainer [--workload mlp] [--rounds 400] [--steps 32]

The two loops train one model in turns, which are short so that a busy host slows both alike. The
result is the median of the rounds' ratios, with the middle half of them. The log and the progress
bar are counted, and no checkpoint is saved meanwhile. The first row, of the hand-written loop
against itself, shows the noise.
"""

import argparse
import contextlib
import io
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import nove
import nove.nn.functional as F
from benchmarks.workloads import WORKLOADS


def loss(output: nove.Tensor, labels: nove.Tensor) -> nove.Tensor:
    """The workloads' cross-entropy."""
    return F.cross_entropy(output.flatten(0, -2), labels.flatten())


def by_hand(model: Any, optimizer: Any, loader: Iterator[Any], steps: int) -> None:
    """The plain loop, which keeps a running loss and nothing else."""
    total = 0.0
    for inputs, labels in itertools.islice(loader, steps):
        optimizer.zero_grad()
        value = loss(model(inputs), labels)
        value.backward()
        optimizer.step()
        total += value.item()


def by_trainer(
    model: Any, optimizer: Any, loader: Iterator[Any], steps: int, **options: Any
) -> None:
    """The same steps by a Trainer, with its output hidden."""
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        nove.Trainer(model, optimizer, loss, **options).fit(loader, steps=steps)


def by_trainer_with_folder(model: Any, optimizer: Any, loader: Iterator[Any], steps: int) -> None:
    """And with each step logged."""
    with tempfile.TemporaryDirectory() as folder:
        by_trainer(model, optimizer, loader, steps, folder=folder)


LOOPS: dict[str, Callable[..., None]] = {
    "by hand": by_hand,
    "Trainer": by_trainer,
    "Trainer with a folder": by_trainer_with_folder,
}


def race(workload: Any, loop: Callable[..., None], rounds: int, steps: int) -> list[list[float]]:
    """For each round, the seconds of `steps` steps by hand, and of as many by `loop`."""
    model, batches = workload.build(nove), itertools.cycle(workload.batches(nove, 4))
    # At a rate of 0 the updates cost the same, and every round meets the same numbers.
    optimizer = nove.optim.AdamW(model.parameters(), lr=0)
    seconds = []

    def turns() -> Iterator[Any]:
        """A loader, within which the hand-written loop takes its turns."""
        while True:
            start = time.perf_counter()
            by_hand(model, optimizer, batches, steps)
            middle = time.perf_counter()
            yield from itertools.islice(batches, steps)
            seconds.append([middle - start, time.perf_counter() - middle])

    loop(model, optimizer, turns(), (rounds + 1) * steps + 1)
    return seconds[1:]  # the first round warms up


def main() -> None:
    """Print each loop's time for a step, and its ratio to the hand-written one's."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", choices=WORKLOADS, default="mlp")
    parser.add_argument("--rounds", type=int, default=400)
    parser.add_argument("--steps", type=int, default=32, help="a Trainer logs 32 steps at a time")
    options = parser.parse_args()
    for name, loop in LOOPS.items():
        seconds = race(WORKLOADS[options.workload], loop, options.rounds, options.steps)
        low, middle, high = statistics.quantiles([own / plain for plain, own in seconds], n=4)
        step = statistics.median(own for _, own in seconds) / options.steps * 1000
        print(f"{name:22} {step:7.3f} ms a step   {middle:.3f} ({low:.3f}-{high:.3f})")


if __name__ == "__main__":
    main()
