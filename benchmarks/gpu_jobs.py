"""What `benchmarks.gpu` asks of its processes. Each imports its own library, "nove" or "torch"."""

import gc
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.large_workloads import LARGE, LLAMA, MINIATURES, TINY_LLAMA
from benchmarks.workloads import WORKLOADS, Workload

OPS = {
    "add": lambda lib, x: x + x,
    "relu": lambda lib, x: x.relu(),
    "sum": lambda lib, x: x.sum(),
    "matmul": lambda lib, x: x @ x,
    "softmax": lambda lib, x: x.softmax(-1),
    "layer_norm": lambda lib, x: lib.nn.functional.layer_norm(x, (32,)),
    "transpose": lambda lib, x: x.t(),
}


def describe(device: str) -> str:
    """The device's name. Raises if nove cannot use it."""
    nove = import_module("nove")
    return nove.cuda.get_device_name(0) if device == "cuda" else "CPU"


def peers(device: str) -> tuple[bool, str]:
    """Whether PyTorch can use the device, and what there is to compare with."""
    if not find_spec("torch"):
        return False, "PyTorch is not installed"
    torch = import_module("torch")
    if device == "cuda" and not torch.cuda.is_available():
        return False, f"PyTorch {torch.__version__} has no GPU"
    version = import_module("transformers").__version__ if find_spec("transformers") else None
    return True, f"PyTorch {torch.__version__}, transformers {version or 'is not installed'}"


def require_cudnn() -> None:
    """Raise if convolutions would be left to the portable kernel."""
    from nove.kernels.conv import conv
    from nove_cuda import doctor, samples

    doctor.stand_ins()  # registers them
    error = doctor.disagreement(conv, samples.samples()["conv"], np.dtype("float16"))
    if problem := doctor.cudnn_problem([doctor.Finding("conv", "float16", error)]):
        raise RuntimeError(problem)


def doctor() -> str:
    """The counts, if every stand-in agrees with its portable kernel."""
    findings = import_module("nove_cuda.doctor").check_stand_ins()
    wrong = [f"{each.kernel} in {each.dtype}: {each.problem}" for each in findings if each.problem]
    declined = sum(each.error is None and not each.problem for each in findings)
    counts = f"{len(findings) - len(wrong) - declined} agree, {declined} declined"
    if wrong:
        raise ArithmeticError("\n".join([f"{len(wrong)} are wrong, {counts}", *wrong]))
    return counts


def _library(name: str) -> Any:
    """The library at its best, with the memory of the last job freed."""
    lib = import_module(name)
    gc.collect()
    lib.cuda.empty_cache()
    lib.manual_seed(0)
    if name == "torch":
        lib.backends.cudnn.benchmark = True
        lib.backends.cudnn.allow_tf32 = False  # as in nove
    return lib


def make_step(lib: Any, workload: Workload, device: str, autocast: bool) -> Callable[[], Any]:
    """A function that takes a fused AdamW step, under bfloat16 autocast if `autocast`."""
    model = workload.build(lib).to(device)
    inputs, labels = (x.to(device) for x in workload.batches(lib, 1)[0])
    if inputs.ndim == 4:
        model = model.to(memory_format=lib.channels_last)
        inputs = inputs.contiguous(memory_format=lib.channels_last)
    optimizer = lib.optim.AdamW(model.parameters(), fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        with lib.autocast(device, lib.bfloat16, enabled=autocast):
            loss = lib.nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def step_time(library: str, device: str, name: str, tiny: bool, compiled: bool = False) -> float:
    """A step's milliseconds: the median of five rounds, each of which ends by reading its loss."""
    lib, workload = _library(library), (MINIATURES if tiny else LARGE | WORKLOADS)[name]
    step = make_step(lib, workload, device, autocast=name in LARGE)
    if compiled:
        step = lib.compile(step, fullgraph=True)  # or a step that ran eagerly would pass for one

    def seconds(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            loss = step()
        if not math.isfinite(loss.item()):
            raise ArithmeticError("the loss is not finite")
        return (time.perf_counter() - start) / count

    seconds(4)  # compiles, tunes and traces
    count = 1 if tiny else int(0.3 / seconds(2)) + 1
    return statistics.median(seconds(count) for _ in range(5)) * 1e3


def host_time(library: str, device: str, op: str) -> float:
    """The host's microseconds to start an op on a 32 x 32 tensor that tracks gradients."""
    lib, call, rounds = _library(library), OPS[op], []
    x = lib.ones(32, 32, device=device, requires_grad=True)
    for _ in range(5):
        call(lib, x).sum().item()
        start = time.perf_counter()
        for _ in range(100):
            call(lib, x)
        rounds.append((time.perf_counter() - start) / 100)
    return statistics.median(rounds) * 1e6


def pipeline(model: Any, tokens: int) -> Any:
    """A Pipeline with a made-up vocabulary, in RWKV's format, which needs no other package."""
    pieces = [bytes([i]) if i < 256 else b"%d " % i for i in range(tokens - 1)]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "vocabulary.txt")
        file.write_text("".join(f"{i} {x!r} {len(x)}\n" for i, x in enumerate(pieces, 1)))
        return import_module("nove.text").Pipeline(model.eval(), file)


def _our_generator(nove: Any, device: str, config: dict[str, Any]) -> Callable[..., int]:
    model = import_module("nove.models").build(config, device=device, dtype=nove.bfloat16)
    pipe = pipeline(model, config["vocab_size"])
    greedy = {"temperature": 0, "logit_bias": dict.fromkeys(range(3), -math.inf)}  # never ends
    return lambda prompt, count: len(pipe.generate(prompt, max_tokens=count, **greedy).tokens)


def _their_generator(torch: Any, device: str, config: dict[str, Any]) -> Callable[..., int]:
    transformers = import_module("transformers")
    with torch.device(device):
        model = transformers.LlamaForCausalLM(transformers.AutoConfig.for_model(**config))
    model.to(torch.bfloat16).eval()
    greedy = {"do_sample": False, "suppress_tokens": [0, 1, 2], "pad_token_id": 0}

    @torch.inference_mode()
    def generate(prompt: list[int], count: int) -> int:
        ids = torch.tensor([prompt], device=device)
        out = model.generate(ids, attention_mask=ids > 0, max_new_tokens=count, **greedy)
        return len(out[0].tolist()) - len(prompt)

    return generate


def token_time(library: str, device: str, tiny: bool) -> float | None:
    """A greedy token's milliseconds, after the first, from a Llama with random bfloat16 weights."""
    if library == "torch" and not find_spec("transformers"):
        return None
    config, length, new = (TINY_LLAMA, 8, 8) if tiny else (LLAMA, 600, 64)
    make = _their_generator if library == "torch" else _our_generator
    generate = make(_library(library), device, config)

    def seconds(count: int) -> float:
        start = time.perf_counter()
        if (made := generate([100] * length, count)) != count:
            raise RuntimeError(f"{made} tokens came instead of {count}")
        return time.perf_counter() - start

    seconds(new + 1)  # compiles
    return statistics.median(seconds(new + 1) - seconds(1) for _ in range(3)) / new * 1e3
