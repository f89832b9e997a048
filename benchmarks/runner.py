"""One workload under one configuration, in a process of its own, stepping when it is told to."""

import importlib
import itertools
import multiprocessing
import os
import resource
import sys
import time
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from safetensors import safe_open

from benchmarks.further_workloads import ALL
from benchmarks.workloads import Workload, train_step

CONFIGURATIONS = (
    "nove", "torch", "nove-compile", "nove-portable", "torch-fused", "torch-compile", "jax",
)  # fmt: skip
"""`torch-fused` has fused AdamW and channels-last images. `torch-compile` has fused AdamW and a
compiled model, which chooses its own layouts. `nove-compile` and `jax` compile the whole step."""


def _load(lib: Any, model: Any, weights: str) -> None:
    """Copy in nove's weights. PEFT's names have two segments more."""
    with safe_open(weights, "numpy") as file:
        for name, tensor in model.state_dict().items():
            key = name.replace(".base_layer", "").replace(".default", "")
            tensor.copy_(lib.from_numpy(file.get_tensor(key)))


def _evaluate(lib: Any, model: Any, inputs: Any, labels: Any) -> Any:
    with lib.inference_mode():
        return lib.nn.functional.cross_entropy(model(inputs), labels)


def _own_loss_step(model: Any, optimizer: Any, *batch: Any) -> Any:
    optimizer.zero_grad()
    loss = model(*batch)
    loss.backward()
    optimizer.step()
    return loss.detach()


class Stepper:
    """A model with its batches. Calling it takes the next step and returns the loss."""

    def __init__(
        self,
        workload: Workload,
        configuration: str,
        weights: str | None = None,
        threads: int | None = None,
    ) -> None:
        library, _, variant = configuration.partition("-")
        if variant == "portable":
            os.environ["NOVE_KERNELS"] = "portable"
        lib = importlib.import_module(library)
        if threads:
            lib.set_num_threads(threads)
        model, batches = workload.build(lib), workload.batches(lib, 4)
        if weights:
            _load(lib, model, weights)
        at_best = configuration in ("torch-fused", "torch-compile")
        if configuration == "torch-fused" and len(workload.shape) == 4:
            model = model.to(memory_format=lib.channels_last)
            batches = [(x.contiguous(memory_format=lib.channels_last), *y) for x, *y in batches]
        self._feed, self._model = itertools.cycle(batches), model.train(not workload.inference)
        self._has_dropout = workload.dropout
        if configuration == "torch-compile" and not workload.second_order:  # which it refuses
            model = lib.compile(model)
        if workload.inference:
            self.step = partial(_evaluate, lib, model)
        else:
            trained = [param for param in model.parameters() if param.requires_grad]
            optimizer = lib.optim.AdamW(trained, fused=at_best or None)
            step = _own_loss_step if workload.draw else partial(train_step, lib)
            self.step = partial(step, model, optimizer)
        if configuration == "nove-compile":
            self.step = lib.compile(self.step)

    def __call__(self) -> Any:
        return self.step(*next(self._feed))

    def first_losses(self) -> list[float]:
        """The losses of three steps. Dropout is off for them, since each library draws its own."""
        training = self._model.training
        self._model.train(training and not self._has_dropout)
        losses = [float(self()) for _ in range(3)]
        self._model.train(training)
        return losses


def _import_nove_from(checkout: Path) -> None:
    """Make that checkout's nove this process's. The benchmarks stay those of this checkout."""
    sys.path.insert(0, str(checkout))
    found = Path(importlib.import_module("nove").__path__[0])
    if not found.samefile(checkout / "nove"):
        raise ImportError(f"nove was imported from {found}, not from {checkout}.")


def _serve(connection: Connection, checkout: Path | None, name: str, *arguments: Any) -> None:
    if checkout:
        _import_nove_from(checkout)
    if arguments[0] == "jax":
        step = importlib.import_module("benchmarks.jax_steps").JaxStepper(name, arguments[1])
    else:
        step = Stepper(ALL[name], *arguments)
    if sys.platform == "linux":  # the mapped file of weights is no part of a step
        Path("/proc/self/clear_refs").write_text("5")
    connection.send(step.first_losses())
    while count := connection.recv():
        start = time.perf_counter()
        for _ in range(count):
            loss = step()
        float(loss)  # JAX may not have finished
        connection.send((time.perf_counter() - start) / count)
    connection.send(resident_bytes("VmHWM"))


def resident_bytes(field: str) -> int:
    """This process's "VmRSS", or its peak "VmHWM". Outside Linux, always the peak."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's size, so read this program's own mark.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


class Runner:
    """The parent's handle on such a process. It takes `Stepper`'s arguments, with a name first.

    With a `checkout`, the process runs the nove in that folder.
    """

    def __init__(self, *arguments: Any, checkout: Path | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, checkout, *arguments))
        self._process.start()
        theirs.close()

    def first_losses(self) -> list[float]:
        """Wait for the losses of the first steps. This comes before anything else."""
        return self._connection.recv()

    def seconds(self, count: int) -> float:
        """Take `count` steps, and give their mean time."""
        self._connection.send(count)
        return self._connection.recv()

    def finish(self) -> int:
        """End the process; give its peak resident memory in bytes."""
        self._connection.send(0)
        peak = self._connection.recv()
        self._process.join()
        return peak
