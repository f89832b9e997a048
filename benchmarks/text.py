"""Generation on SmolLM2-135M against transformers: `python -m benchmarks.text [--quality TEXT]`.

Each configuration has a process of its own, and they take turns over several rounds.
"""

import argparse
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import nove
import nove.nn.functional as F
from benchmarks.runner import resident_bytes
from nove.autograd.tensor import array_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT, LONG = list(range(1000, 1016)), list(range(1000, 1512))
NEW, BATCH, END = 32, 8, 2
WINDOWS, WINDOW = 8, 512
OURS = "float32", "bfloat16", "int8", "nf4", "sf4"
UNSEARCHED = "nf4 absmax", "sf4 absmax"
"""These only have their quality measured."""
THEIRS = "transformers float32", "transformers bfloat16"
TIMINGS = [
    *(("decode", name) for name in (*OURS, *THEIRS)),
    *(("prompt", name) for name in ("bfloat16", *THEIRS)),
    *((task, "bfloat16") for task in ("serve_one", "serve_eight", "read_memory")),
]


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


class Ours:
    """nove with weights of one kind. A quantised model keeps its embedding in bfloat16."""

    def __init__(self, kind: str, scales: str | None = None) -> None:
        self.options = {"dtype": nove.float32 if kind == "float32" else nove.bfloat16}
        self.options |= {"quant": None if "float" in kind else kind, "device": "cpu"}
        self.options |= {"quant_scales": scales} if scales else {}
        self.greedy = {"temperature": 0, "logit_bias": {END: -math.inf}}
        self.pipe = nove.text.Pipeline(MODEL, **self.options, **self.greedy)
        self.runtime = nove.text.Runtime()

    def tokens(self) -> list[int]:
        """The greedy tokens that are timed."""
        return self.pipe.generate(SHORT, max_tokens=NEW + 1).tokens

    def load(self) -> float:
        """The seconds to make another pipeline, from cached files and kernels."""
        return _seconds(lambda: nove.text.Pipeline(MODEL, **self.options))

    def decode(self) -> float:
        """The seconds for each token after the first."""
        usage = self.pipe.generate(SHORT, max_tokens=NEW + 1).usage
        return (usage.seconds - usage.prompt_seconds) / NEW

    def prompt(self) -> float:
        """The seconds from a long prompt to its first token."""
        return _seconds(lambda: self.pipe.generate(LONG, max_tokens=1))

    def _serve(self, count: int) -> float:
        if self.runtime.info() is None:
            self.runtime.reload(MODEL, **self.options)
        prompts = [[token + 50 * n for token in SHORT] for n in range(count)]
        start = time.perf_counter()
        requests = [self.runtime.stream(p, max_tokens=2 * NEW, **self.greedy) for p in prompts]
        tokens = sum(len(request.result().tokens) for request in requests)
        return (time.perf_counter() - start) / tokens

    def serve_one(self) -> float:
        """The seconds for each token of a lone request, its prompt included."""
        return self._serve(1)

    def serve_eight(self) -> float:
        """The same for requests that run together."""
        return self._serve(BATCH)

    def read_memory(self) -> float:
        """The seconds for a byte in a product over 512 MiB, by NumPy's BLAS or nove, if faster."""
        matrix, vector = np.ones((1 << 15, 1 << 12), np.float32), np.ones(1 << 12, np.float32)
        x, weight = nove.from_numpy(vector), nove.from_numpy(matrix)
        ways = [lambda: F.linear(x, weight)] * 4 + [lambda: matrix @ vector] * 4
        best = min(map(_seconds, ways))
        time.sleep(0.3)  # BLAS's threads spin for a while
        return best / matrix.nbytes

    def memory(self) -> tuple[int, int]:
        """The bytes of the weights, and those of the whole process."""
        arrays = {id(array_of(t)): array_of(t) for t in self.pipe.model.store.state_dict().values()}
        return sum(array.nbytes for array in arrays.values()), resident_bytes("VmRSS")

    def perplexity(self, file: Path) -> float:
        """Over windows spread evenly through a text."""
        tokens, losses = self.pipe.encode(file.read_text("utf-8-sig")), []
        for start in np.linspace(0, len(tokens) - WINDOW - 1, WINDOWS, dtype=int):
            window = nove.tensor(tokens[start : start + WINDOW + 1])
            logits = self.pipe.session().feed(window[:-1], all_logits=True)
            losses.append(F.cross_entropy(logits, window[1:]).item())
        return math.exp(statistics.fmean(losses))


class Theirs:
    """transformers' `generate`, with its cache and its default attention."""

    def __init__(self, dtype: str) -> None:
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        self.torch = torch
        self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)

    def _generate(self, prompt: list[int], count: int) -> list[int]:
        ids = self.torch.tensor([prompt])
        options = {"max_new_tokens": count, "suppress_tokens": [END], "do_sample": False}
        with self.torch.inference_mode():
            out = self.model.generate(ids, attention_mask=ids > 0, **options)
        return out[0, len(prompt) :].tolist()

    def tokens(self) -> list[int]:
        """The greedy tokens that are timed."""
        return self._generate(SHORT, NEW + 1)

    def decode(self) -> float:
        """The seconds for each token after the first."""
        return (_seconds(self.tokens) - _seconds(lambda: self._generate(SHORT, 1))) / NEW

    def prompt(self) -> float:
        """The seconds from a long prompt to its first token."""
        return _seconds(lambda: self._generate(LONG, 1))


_subject: dict[str, Ours | Theirs] = {}


def _call(name: str, method: str, *arguments: object) -> Any:
    if name not in _subject:
        _subject[name] = Theirs(name.split()[1]) if name in THEIRS else Ours(*name.split())
    return getattr(_subject[name], method)(*arguments)


def _report(times: dict[tuple[str, str], list[float]], weight_bytes: int) -> None:
    median = {key: statistics.median(values) for key, values in times.items()}
    for (task, name), value in median.items():
        if task != "read_memory":
            speed = f"{value * 1000:6.0f} ms" if task == "prompt" else f"{1 / value:6.1f} tokens/s"
            print(f"{task:12} {name:22} {speed}")
    best = min((("decode", name) for name in THEIRS), key=median.__getitem__)
    ours = "decode", "bfloat16"
    for label, slow, fast in [
        ("Decoding over transformers at its best", best, ours),
        ("The prompt over transformers' float32", ("prompt", THEIRS[0]), ("prompt", "bfloat16")),
        ("Eight requests over one", ("serve_one", "bfloat16"), ("serve_eight", "bfloat16")),
        ("int8 over bfloat16", ours, ("decode", "int8")),
        ("NF4 over int8", ("decode", "int8"), ("decode", "nf4")),
    ]:
        ratios = [a / b for a, b in zip(times[slow], times[fast], strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{label}: {median[slow] / median[fast]:.2f} times the speed ({spread})")
    reached, most = weight_bytes / median[ours], 1 / median["read_memory", "bfloat16"]
    print(f"Decoding reads {reached / 1e9:.1f} of {most / 1e9:.1f} GB/s: {reached / most:.0%}")


def main() -> None:
    """Check that both libraries give the same tokens, and then time them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves the timings out")
    parser.add_argument(
        "--quality", type=Path, metavar="TEXT", help="report perplexity on it, and load times"
    )
    options = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    ours = OURS + UNSEARCHED if options.quality else OURS
    names = ours + THEIRS if options.rounds else ours
    pools = {name: ProcessPoolExecutor(1, spawn) for name in names}

    def ask(name: str, method: str, *arguments: object) -> Any:
        return pools[name].submit(_call, name, method, *arguments).result()

    warming = {name: pool.submit(_call, name, "tokens") for name, pool in pools.items()}
    tokens = {name: future.result() for name, future in warming.items()}
    memory = {name: ask(name, "memory") for name in ours}
    if options.rounds:
        if not tokens["float32"] == tokens["bfloat16"] == tokens[THEIRS[0]]:
            raise SystemExit(f"The greedy tokens differ: {tokens}")
        for task, name in TIMINGS:
            if task != "decode":
                ask(name, task)
        rounds = [[ask(name, task) for task, name in TIMINGS] for _ in range(options.rounds)]
        times = {key: [each[n] for each in rounds] for n, key in enumerate(TIMINGS)}
        _report(times, memory["bfloat16"][0])
    for name, (weights, process) in memory.items():
        line = f"{name:10} weights {weights / 1e6:4.0f} MB, process {process / 1e6:4.0f} MB"
        if options.quality:
            line += f", loads in {ask(name, 'load'):.1f} s"
            line += f", perplexity {ask(name, 'perplexity', options.quality):.3f}"
        print(line, flush=True)
    for pool in pools.values():
        pool.shutdown()


if __name__ == "__main__":
    main()
