"""Time saves and loads beside PyTorch and the safetensors library, and check nove's targets.

Usage: python benchmarks/files.py [speed] [background] [scaling] [remote] [memory]
       [--mebibytes 512] [--rounds 5]
"""

import argparse
import contextlib
import gc
import io
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy

import nove
from nove import nn
from nove.cli.main import main as command
from nove.cpu.jit.memory import release_memory

TENSORS = 64
LOADS = {
    "widen into float32": (1.15, {}),
    "widen, an existing model": (1.15, {}),
    "int8": (1.5, {"quant": "int8"}),
    "int8, bfloat16": (1.5, {"quant": "int8", "dtype": nove.bfloat16}),
    "nf4": (1.5, {"quant": "nf4"}),
    "nf4, bfloat16": (1.5, {"quant": "nf4", "dtype": nove.bfloat16}),
}
"""The target for each load's peak over the final weights, and the options of its pipeline."""


def seconds(action: Callable[[], object]) -> float:
    """How long one call takes."""
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def verdict(label: str, value: float, target: float, detail: str) -> bool:
    """Print one result, and say whether it meets its target."""
    met = value <= target
    print(f"{label:<38} {value:5.2f} (at most {target}: {'ok' if met else 'MISSED'})  {detail}")
    return met


def compare(
    label: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    target: float,
    rounds: int,
    settle: Callable[[], object] = tuple,
) -> bool:
    """The ratio of median times, over rounds that alternate the order. `settle` is untimed."""
    times: dict[object, list[float]] = {ours: [], theirs: []}
    for turn in range(rounds):
        for action in (ours, theirs) if turn % 2 else (theirs, ours):
            settle()
            times[action].append(seconds(action))
    mine, peer = (statistics.median(times[action]) for action in (ours, theirs))
    ratios = [a / b for a, b in zip(times[ours], times[theirs], strict=True)]
    detail = f"{mine * 1e3:.0f} / {peer * 1e3:.0f} ms; rounds {min(ratios):.2f}-{max(ratios):.2f}"
    return verdict(label, mine / peer, target, detail)


def resident_bytes(kind: str = "RssAnon") -> int:
    """This process's resident memory, by default that which no file backs. Linux only."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[kind].split()[0]) * 1024


def anonymous_growth(action: Callable[[], object]) -> int:
    """The most anonymous memory that `action` adds, sampled every millisecond."""
    before = peak = resident_bytes()
    worker = threading.Thread(target=action)
    worker.start()
    while worker.is_alive():
        peak = max(peak, resident_bytes())
        time.sleep(0.001)
    return peak - before


def speed(folder: Path, mebibytes: int, rounds: int) -> bool:
    """Checked loads of nove's file and PyTorch's, their memory, and a durable save."""
    import torch

    size = mebibytes * 2**20
    model = nn.ParameterList(nove.rand(size // TENSORS // 4) for _ in range(TENSORS))
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    peer = torch.nn.ParameterList(torch.tensor(array) for array in arrays.values())

    def plain_save() -> None:
        safetensors.numpy.save_file(arrays, folder / "plain.safetensors")
        with open(folder / "plain.safetensors", "rb") as file:
            os.fsync(file.fileno())

    def peer_load() -> None:
        peer.load_state_dict(torch.load(folder / "peer.pt"))

    def save() -> None:
        model.store.save(folder)

    def load() -> None:
        model.store.load(folder)

    def on_file(read: Callable[[Path], object], name: str) -> Callable[[], object]:
        read(folder / name)
        return lambda: read(folder / name)

    torch.save(peer.state_dict(), folder / "peer.pt")
    torch.save({f"layers.{n}.weight": torch.rand(16) for n in range(5000)}, folder / "small.pt")
    readers = nove.load, torch.load
    whole, small = ([on_file(read, name) for read in readers] for name in ("peer.pt", "small.pt"))
    for warm_up in save, plain_save, os.sync, load, peer_load:
        warm_up()
    growth = anonymous_growth(load)
    results = [
        compare("load / torch.load + load_state_dict", load, peer_load, 0.7, rounds),
        verdict("anonymous memory of a load / model", growth / size, 0.05, f"{growth >> 10} KiB"),
        compare("PyTorch file: nove.load / torch.load", whole[0], whole[1], 1, rounds),
        compare("  of 5,000 small tensors", small[0], small[1], 1, rounds),
        compare("  into a model", on_file(model.store.load, "peer.pt"), peer_load, 1, rounds),
        compare("save / save_file + fsync", save, plain_save, 1.2, rounds),
    ]
    return all(results)


def background(folder: Path, mebibytes: int, rounds: int) -> bool:
    """How long a background save holds up training, from the second on, beside one memory copy."""
    model = nn.ParameterList(nove.rand(mebibytes * 2**18 // TENSORS) for _ in range(TENSORS))
    source = np.ones(mebibytes * 2**20, np.uint8)
    target = source.copy()  # so that the copies below meet no fresh pages
    steps = itertools.count()
    with nove.Checkpointer(folder / "run", {"model": model}, keep=1) as checkpoints:

        def save() -> None:
            checkpoints.save(next(steps), wait=False)

        save()
        label = "background save's stall / memory copy"
        return compare(
            label, save, lambda: np.copyto(target, source), 1.5, rounds, checkpoints.wait
        )


def times_per_tensor(folder: Path, count: int) -> dict[str, float]:
    """The best of three saves and loads of a store of small tensors, in microseconds a tensor."""
    layers = (nn.ParameterList(nove.zeros(4) for _ in range(10)) for _ in range(count // 10))
    store = nn.ModuleList(layers).store
    actions = {"save": lambda: store.save(folder), "load": lambda: store.load(folder)}
    return {
        name: min(seconds(action) for _ in range(3)) / count * 1e6
        for name, action in actions.items()
    }


def scaling(folder: Path) -> bool:
    """Whether a tensor costs about the same among 100,000 as among 1,000."""
    times = [times_per_tensor(folder, count) for count in (1_000, 10_000, 100_000)]
    results = []
    for name in "save", "load":
        detail = ", ".join(f"{row[name]:.1f}" for row in times) + " us a tensor"
        # Quadratic growth would give 100. Processor caches and the garbage collector give some.
        ratio = times[-1][name] / times[0][name]
        results.append(verdict(f"{name} a tensor, 100,000 / 1,000", ratio, 3, detail))
    return all(results)


def remote(mebibytes: int) -> bool:
    """The bytes that `nove inspect` and a load ask of a remote file, beside its header and size."""
    import fsspec
    from fsspec.implementations.memory import MemoryFileSystem

    class Counting(MemoryFileSystem):
        def cat_file(self, *args: object, **kwargs: object) -> bytes:
            sizes.append(len(data := super().cat_file(*args, **kwargs)))
            return data

    fsspec.register_implementation("memory", Counting, clobber=True)
    model = nn.ParameterList(nove.rand(mebibytes * 2**18 // TENSORS) for _ in range(TENSORS))
    sizes: list[int] = []
    file = model.store.save("memory://bucket")
    size, header = file.stat().st_size, 8 + int.from_bytes(file.read_range(0, 8), "little")
    sizes.clear()
    with contextlib.redirect_stdout(io.StringIO()):
        status = command(["inspect", str(file)])
    inspected = sum(sizes)
    sizes.clear()
    model.store.load(file)
    file.unlink()
    detail = f"{inspected:,} bytes, for a header of {header:,} in {size:,}"
    results = [
        verdict("remote inspect's bytes / header", inspected / header, 1.1, detail),
        verdict("remote load's bytes / file", sum(sizes) / size, 1.01, f"{len(sizes)} requests"),
    ]
    return status == 0 and all(results)


def loaded(case: str, location: str | Path) -> nn.Module:
    """The model, loaded in one of the ways in `LOADS`."""
    if options := LOADS[case][1]:
        return nove.text.Pipeline(location, device="cpu", **options).model
    if "existing" not in case:
        return nove.models.load(location)
    blank = nove.models.load(location, device="meta")
    for param in blank.to_empty(device="cpu").parameters():
        nn.init.ones_(param)
    blank.store.transfer(blank.folder)
    return blank


def peak_of_load(case: str, location: str, small: Path) -> tuple[int, int, int]:
    """In a fresh process: the baseline, the peak above it, and the bytes of the final weights."""
    loaded(case, small)  # for the imports and the compiled kernels
    gc.collect()
    release_memory()
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    baseline = resident_bytes("VmRSS")
    tensors = loaded(case, location).store.state_dict().values()
    return baseline, resident_bytes("VmHWM") - baseline, sum(x.nbytes for x in set(tensors))


def memory(folder: Path, location: str) -> bool:
    """The peak resident memory of loads that widen or quantise, the file's own pages included."""
    import tokenizers

    config = nove.models.load(location, device="meta").config
    small = config | {"num_hidden_layers": 1, "vocab_size": 512}
    nove.models.save(nove.models.build(small, dtype=nove.bfloat16), folder / "small")
    tokenizers.ByteLevelBPETokenizer().save(str(folder / "small" / "tokenizer.json"))
    results = []
    for case, (target, _) in LOADS.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures = process.submit(peak_of_load, case, location, folder / "small").result()
        baseline, peak, weights = (count / 1e6 for count in figures)
        detail = f"{peak:.0f} / {weights:.0f} MB, over {baseline:.0f} MB"
        results.append(verdict(f"peak / weights: {case}", peak / weights, target, detail))
    return all(results)


def main() -> int:
    """Run the parts that the command line asks for. The status is 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="the parts to run; by default all")
    parser.add_argument("--mebibytes", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama")
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        parts = {
            "speed": lambda: speed(Path(name), options.mebibytes, options.rounds),
            "background": lambda: background(Path(name), options.mebibytes, options.rounds),
            "remote": lambda: remote(options.mebibytes),
            "scaling": lambda: scaling(Path(name)),
            "memory": lambda: memory(Path(name), options.model),
        }
        if unknown := set(options.parts) - set(parts):
            parser.error(f"unknown part {unknown.pop()!r}")
        results = [parts[part]() for part in options.parts or parts]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
