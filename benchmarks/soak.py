"""Kill training runs at random instants, and check that each ends as an undisturbed one does.

Usage: python benchmarks/soak.py [--kills 1000] [--seed 0] [--epochs 5] [--folder DIR]
       python benchmarks/soak.py --folder s3://bucket/soak --storage-options JSON

The runs take turns: a loop that saves in the foreground, one that saves in the background, and the
Trainer. A kill is a SIGKILL, a Ctrl-C, or a SIGTERM whose handler saves and exits. After each, the
process must end, and every checkpoint must verify. A kill is counted by the stage that it met,
which wrappers put around the stages record in shared memory. A tenth must land in each stage.
With a URL, the undisturbed runs are local ones, and an upload counts as a write.
"""

import argparse
import contextlib
import faulthandler
import hashlib
import io
import itertools
import json
import mmap
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nove
import nove.nn.functional as F
from nove import nn, optim
from nove.cli.main import main as command
from nove.data import DataLoader, Dataset
from nove.store.files import layout
from nove.store.files.storage import AnyPath, locate
from nove.train import Accuracy
from nove.train.checkpoint import writer
from nove.train.checkpoint.in_objects import InObjects
from nove.train.trainer import loop

STYLES = "foreground", "background", "trainer"
STAGES = "pruning", "commit", "write", "step"
"""A step can overlap a background save, and the kill then counts for the save."""
SIGNALS = signal.SIGKILL, signal.SIGINT, signal.SIGTERM
READY = len(STAGES)
"""The place of the byte that a process sets once it has its signal handlers."""
PATIENCE_SECONDS = 300
BATCHES, BATCH_SIZE = 8, 8
SETTINGS = argparse.Namespace()
"""The command line's, which the forked runs inherit."""


class Noisy(Dataset):
    """Small images, augmented from all three random streams."""

    def __len__(self) -> int:
        return BATCHES * BATCH_SIZE

    def __getitem__(self, index: int) -> tuple[nove.Tensor, int]:
        image = nove.arange(64.0).reshape(1, 8, 8).mul(index % 4 + 1).sin()
        noise = nove.randn(1, 8, 8) * np.random.uniform(0.1, 0.3)
        return (image + noise) * random.uniform(0.8, 1.2), index % 4


def build(seed: int) -> dict[str, Any]:
    """Everything that a run needs."""
    nove.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()),
        *(nn.Dropout(0.3), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 4)),
    )
    optimizer = optim.AdamW(model.parameters())
    steps = SETTINGS.epochs * BATCHES
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps + 1)
    loader = DataLoader(Noisy(), BATCH_SIZE, shuffle=True, num_workers=2)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}


def take_step(state: dict[str, Any], x: nove.Tensor, y: nove.Tensor) -> float:
    """One update, and its loss."""
    state["optimizer"].zero_grad()
    loss = F.cross_entropy(state["model"](x), y)
    loss.backward()
    state["optimizer"].step()
    state["scheduler"].step()
    return loss.item()


def train(folder: AnyPath, style: str, last_saves: list[Callable[[], object]]) -> None:
    """Go on with a run to its end, and leave a digest of all that it ended with.

    `last_saves` is kept filled with what a signal handler should call.
    """
    # A resumed process starts from other weights and streams, so only the restore can be right.
    state = build(seed=1 if layout.list_checkpoints(folder) else 0)
    model, optimizer, scheduler, loader = state.values()
    ending = hashlib.sha256()
    last_saves.append(lambda: model.store.save(folder))
    if style == "trainer":
        options = {"scheduler": scheduler, "metrics": [Accuracy()], "progress": False}
        trainer = nove.Trainer(
            model, optimizer, F.cross_entropy, folder=folder, save_every=1, keep=1, **options
        )
        ending.update(repr(trainer.fit(loader, epochs=SETTINGS.epochs)).encode())
        ending.update((folder / "log.jsonl").read_bytes())
    else:
        with nove.Checkpointer(folder, state, keep=1, best="loss") as checkpoints:
            step = checkpoints.restore()
            while step < SETTINGS.epochs * BATCHES:
                for x, y in loader:
                    step += 1
                    metrics = {"loss": take_step(state, x, y)}
                    save = partial(checkpoints.save, step, metrics, wait=style == "foreground")
                    last_saves.append(save)  # only between steps does a checkpoint resume exactly
                    save()
                    last_saves.pop()
    moments = [own[name] for _, own in sorted(optimizer.state_dict()["state"].items())
               for name in ("exp_avg", "exp_avg_sq")]  # fmt: skip
    for tensor in *model.state_dict().values(), *moments, nove.rand(4):
        ending.update(tensor.detach().numpy().tobytes())
    (folder / "ending").write_bytes(ending.digest())


def watched_train(folder: AnyPath, style: str, inside: mmap.mmap) -> None:
    """`train`, with a byte of `inside` set during each stage. A damaged checkpoint is an error."""

    def marked(function: Callable[..., Any], place: int) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            inside[place] = 1
            result = function(*args)
            inside[place] = 0
            return result

        return call

    def save_and_exit(number: int, frame: object) -> None:
        for save in last_saves:
            save()
        raise SystemExit(128 + number)

    last_saves: list[Callable[[], object]] = []
    warnings.filterwarnings("error", "Passing over")
    faulthandler.register(signal.SIGUSR1, sys.__stderr__.fileno())
    for owner, name, stage in (
        (writer, "write", "write"),
        (InObjects, "collect", "write"),
        (writer, "commit", "commit"),
        (writer, "prune", "pruning"),
        (loop, "update", "step"),
        (sys.modules[__name__], "take_step", "step"),
    ):
        setattr(owner, name, marked(getattr(owner, name), STAGES.index(stage)))
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, save_and_exit)
        inside[READY] = 1
        train(folder, style, last_saves)
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None


def run_and_kill(
    folder: AnyPath, style: str, aim: str | None, number: signal.Signals, chance: random.Random
) -> str | None:
    """Where a kill landed, at or soon after `aim`; None if the run ended, as with no aim."""
    inside = mmap.mmap(-1, READY + 1)
    fork = multiprocessing.get_context("fork")
    process = fork.Process(target=watched_train, args=(folder, style, inside))
    process.start()

    def wait_for(place: int) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not inside[place] and process.is_alive() and time.monotonic() < deadline:
            time.sleep(0.0001)

    met = inside[:]
    if aim is not None:
        wait_for(READY)
        pace = 1 if isinstance(folder, Path) else 20  # a stage then takes several requests
        process.join(chance.uniform(0, 0.08 * pace))
        wait_for(STAGES.index(aim) if aim in STAGES else READY)
        time.sleep(chance.uniform(0, 0.001 if aim == "step" else 0.001 * pace))
        if process.is_alive() and process.pid is not None:
            met = inside[:]
            os.kill(process.pid, number)
    process.join(PATIENCE_SECONDS)
    if process.is_alive() and process.pid is not None:
        os.kill(process.pid, signal.SIGUSR1)  # which prints where each of its threads is
        process.join(1)
        process.kill()
        raise SystemExit(f"A {style} run hung after {number.name}.")
    if process.exitcode == 0:
        return None
    if process.exitcode != (-number if number == signal.SIGKILL else 128 + number):
        raise SystemExit(f"A {style} run had status {process.exitcode} after {number.name}.")
    verify(folder)
    met = inside[:] if number == signal.SIGKILL else met
    return next((stage for place, stage in enumerate(STAGES) if met[place]), "elsewhere")


def verify(folder: AnyPath) -> None:
    """Exit unless all that has been committed in a run's folder is whole."""
    if layout.list_checkpoints(folder) or (folder / "model.safetensors").exists():
        with contextlib.redirect_stdout(io.StringIO()) as report:
            status = command(["verify", str(folder), "--storage-options", SETTINGS.storage_options])
        if status:
            raise SystemExit(report.getvalue())


def soak(root: Path, place: AnyPath, kills: int, seed: int) -> bool:
    """Print the counts, and say whether every run ended right and every stage had its share."""
    nove.set_num_threads(1)
    for style in STYLES:
        train(root / style, style, [])
    chance, landed, runs, wrong = random.Random(seed), Counter[str](), 0, 0
    by_style, by_signal = Counter[str](), Counter[signal.Signals]()
    for style in itertools.cycle(STYLES):
        if landed.total() == kills:
            break
        runs += 1
        each = max(kills // (20 if isinstance(place, Path) else 6), 2)
        folder, quota = place / f"run-{runs}", min(kills, landed.total() + each)
        while True:
            aim = min(STAGES, key=landed.__getitem__) if chance.random() < 0.8 else "anywhere"
            number, spent = min(SIGNALS, key=by_signal.__getitem__), landed.total() >= quota
            stage = run_and_kill(folder, style, None if spent else aim, number, chance)
            if stage is None:
                break
            landed[stage] += 1
            by_style[style] += 1
            by_signal[number] += 1
        wrong += (folder / "ending").read_bytes() != (root / style / "ending").read_bytes()
    print(f"{kills} kills:", ", ".join(f"{landed[s]} {s}" for s in (*STAGES[::-1], "elsewhere")))
    print("By signal:", ", ".join(f"{by_signal[number]} {number.name}" for number in SIGNALS))
    print("By run:", ", ".join(f"{by_style[style]} {style}" for style in STYLES))
    print(f"{runs - wrong} of {runs} runs ended with the bits of an undisturbed one.")
    return not wrong and all(landed[stage] >= kills // 10 for stage in STAGES)


def main() -> int:
    """The status is 1 if a run ended with other bits, or a stage had too few kills."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="a URL, or on the disk to try; by default a temporary one")
    parser.add_argument("--storage-options", default="{}", metavar="JSON")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args(namespace=SETTINGS)
    is_url = "://" in (options.folder or "")
    with tempfile.TemporaryDirectory(dir=None if is_url else options.folder) as name:
        folder = f"{options.folder}/{Path(name).name}" if is_url else name
        place = locate(folder, json.loads(options.storage_options))
        return 0 if soak(Path(name), place, options.kills, options.seed) else 1


if __name__ == "__main__":
    sys.exit(main())
