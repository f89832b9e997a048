"""Counts what one full-size step asks of the GPU, with the kernels skipped and cuDNN hollow.

launches  kernels, GEMMs, cuDNN graphs, copies and memsets
elements  threads of CuPy's generic kernels: one for each element, though fewer in a reduction
waits     times that the host waits for the GPU
host      the least CPU time of a step, without the real driver's and libraries' own
adds      the median step's CPU time in bare CuPy adds timed in turn with it, so that load cancels

    python -m tests.cuda.mock --cudnn hollow -m tests.cuda.counts [WORKLOAD ...]

It exits with 1 if a count is over its limit.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from math import inf

import cupy

import nove
from benchmarks.gpu_jobs import pipeline
from benchmarks.large_workloads import LLAMA
from benchmarks.workloads import lstm as lstm_model
from nove import models, nn
from tests.cuda.mock import card

WARM_UP = 3
GENERIC = "cupy_", "cub_", "thrust_"


def ids(limit, *shape):
    """Random integers on the GPU."""
    return nove.randint(0, limit, shape).cuda()


def train(meter, model, inputs, labels, narrow=True):
    """AdamW steps on the cross-entropy, under bfloat16 autocast if `narrow`."""
    optimizer = nove.optim.AdamW(model.train().parameters())
    for _ in range(meter.marks):
        meter.mark()
        optimizer.zero_grad()
        with nove.autocast("cuda", nove.bfloat16, enabled=narrow):
            loss = nn.functional.cross_entropy(model(*inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()


def gpt2(meter):
    """GPT-2 small with its dropout, 8 x 1024, bfloat16 autocast."""
    model = models.build({"model_type": "gpt2"}, device="cuda")
    train(meter, model, [ids(50257, 8, 1024)], ids(50257, 8, 1024))


def resnet50(meter):
    """ResNet-50, 128 x 3 x 224 x 224, channels last, bfloat16 autocast."""
    model = models.build({"architecture": "resnet50"}, num_classes=1000, device="cuda")
    images = nove.zeros(128, 3, 224, 224, device="cuda")
    images = images.contiguous(memory_format=nove.channels_last)
    train(meter, model.to(memory_format=nove.channels_last), [images], ids(1000, 128))


def bert(meter):
    """A BERT-base classifier with its dropout, 32 x 128 with padding, bfloat16 autocast."""
    model = models.build({"model_type": "bert"}, num_classes=2, device="cuda")
    mask = (nove.arange(128) < nove.arange(35, 129, 3)[:, None]).long().cuda()
    train(meter, model, [ids(30522, 32, 128) * mask, mask], ids(2, 32))


def lstm(meter):
    """A language model of one 256-unit LSTM, 32 x 64, float32."""
    train(meter, lstm_model(nove).cuda(), [ids(128, 32, 64)], ids(128, 32, 64), narrow=False)


def decode(meter, dtype=nove.bfloat16):
    """One token from a Pipeline of a 30-layer Llama in bfloat16, after a prompt of 600."""

    def sampler(scores, generator):
        meter.mark()
        return 100

    pipe = pipeline(models.build(LLAMA, device="cuda", dtype=dtype), 257)
    pipe.generate([100] * 600, max_tokens=meter.marks, sampler=sampler)


def decode32(meter):
    """The same in float32."""
    decode(meter, nove.float32)


WORKLOADS = {each.__name__: each for each in (gpt2, resnet50, bert, lstm, decode, decode32)}
LIMITS = {
    "gpt2": {"launches": 700, "elements": 200_000_000, "waits": 0, "new cuDNN plans": 0},
    "resnet50": {"launches": 700, "elements": 200_000_000, "waits": 0, "new cuDNN plans": 0},
    "bert": {"launches": 800, "elements": 200_000_000, "waits": 0, "new cuDNN plans": 0},
    "lstm": {"launches": 400, "waits": 0},
    "decode": {"launches": 500, "new cuDNN plans": 0},
    "decode32": {"new cuDNN plans": 0},
}


class Meter:
    """A workload calls `mark` between steps, `marks` times. One step is traced, the rest timed."""

    def __init__(self, rounds):
        self.marks, self.made = WARM_UP + rounds + 2, 0
        self.seconds, self.in_adds = [], []
        self.array, self.start = cupy.empty(1024, "float32"), 0
        if rounds:
            self.add_seconds(1)  # compiles

    def totals(self):
        """The waits and the cuDNN plans so far."""
        return card.counter("syncs"), card.cudnn_plans()

    def add_seconds(self, count=3000):
        """The CPU time of a bare CuPy add just now."""
        start = time.process_time()
        for _ in range(count):
            self.array + self.array
        return (time.process_time() - start) / count

    def mark(self):
        """End a step and begin the next."""
        seconds = time.process_time() - self.start
        if self.made == WARM_UP:
            self.before = self.totals()
            card.start_trace()
        elif self.made == WARM_UP + 1:
            self.launches = card.stop_trace()
            self.waits, self.plans = (
                b - a for a, b in zip(self.before, self.totals(), strict=True)
            )
        elif self.made > WARM_UP:
            self.seconds.append(seconds)
            self.in_adds.append(seconds / self.add_seconds())
        self.made += 1
        self.start = time.process_time()


def report(name, rounds, top):
    """Print a workload's commonest launches and its figures, and say if it is within its limits."""
    nove.manual_seed(0)
    WORKLOADS[name](meter := Meter(rounds))
    counts, elements = Counter(kernel for kernel, _ in meter.launches), Counter()
    for kernel, size in meter.launches:
        elements[kernel] += size * kernel.startswith(GENERIC)
    print("launches  M elements  name")
    for kernel, count in counts.most_common(top):
        print(f"{count:8}  {elements[kernel] / 1e6:10.1f}  {kernel}")
    figures = {"launches": counts.total(), "elements": elements.total()}
    figures |= {"waits": meter.waits, "new cuDNN plans": meter.plans}
    parts = [f"{value:,} {what}" for what, value in figures.items()]
    if rounds:
        adds = statistics.median(meter.in_adds)
        parts.append(f"host {min(meter.seconds) * 1e3:.0f} ms ({adds:.0f} adds)")
    print(f"{name}: {', '.join(parts)}")
    over = [what for what, value in figures.items() if value > LIMITS[name].get(what, inf)]
    for what in over:
        print(f"FAILED: {name} may have {LIMITS[name][what]:,} {what}")
    return not over


def main():
    listing = "\n".join(f"{name:9} {each.__doc__}" for name, each in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=9, help="steps to time; 0 only counts")
    parser.add_argument("--top", type=int, default=15, help="kernels to list")
    options = parser.parse_args()
    if not set(options.workloads) <= WORKLOADS.keys() or options.rounds < 0:
        parser.error(f"choose among {', '.join(WORKLOADS)}, and 0 or more rounds")
    if card.CUDNN != "hollow":
        parser.error("run it on the mock with --cudnn hollow")
    with card.skipping_kernels():
        within = [report(name, options.rounds, options.top) for name in options.workloads]
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
