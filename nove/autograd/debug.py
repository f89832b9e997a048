"""Debugging: the forward line behind a NaN in backward, and where the time of a step goes."""

from __future__ import annotations

import os
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple, Self

from nove.autograd.modes import mode
from nove.autograd.observers import Call, Observer, R
from nove.autograd.tensor import Tensor, tensors_in
from nove.backend.devices import synchronize
from nove.errors import AutogradError

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _with_nan(values: Sequence[Any]) -> list[Tensor]:
    return [tensor for tensor in tensors_in(values) if tensor.isnan().any()]


def _caller() -> str:
    """The innermost frames of the stack that are not nove's own."""
    frames = [
        frame for frame in traceback.extract_stack() if not frame.filename.startswith(_PACKAGE)
    ]
    return "".join(traceback.format_list(frames[-3:]))


class detect_anomaly(Observer):
    """In a `with` block around forward and backward, raise at the first gradient with a NaN.

    The error shows the forward line of that op or, if the NaN began in the forward pass, the line
    where it began. It slows every op, so use it only to debug.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan

    def _forward(self, call: Call, arguments: Sequence[Any], run: Callable[[], R]) -> R:
        call.where = _caller()
        tainted = [getattr(x._history(), "call", None) for x in _with_nan(arguments)]
        result = run()
        if _with_nan([result]):
            earlier = [maker.nan_source for maker in tainted if maker and maker.nan_source]
            how = "received" if tainted else "made"
            own = f"In the forward pass, {call.name} first {how} a NaN, at:\n{call.where}"
            call.nan_source = earlier[0] if earlier else own
        return result

    def _backward(self, call: Call, run: Callable[[], R]) -> R:
        trace = call.nan_source or (call.where and f"Its forward call was at:\n{call.where}")
        try:
            grads = run()
        except Exception as error:
            error.add_note(f"This was in the gradient of {call.name}. {trace}".rstrip())
            raise
        if self._check_nan and _with_nan([grads]):
            raise AutogradError(f"The gradient of {call.name} has a NaN. {trace}".rstrip())
        return grads


class set_detect_anomaly:
    """Switch `detect_anomaly` on or off for this thread now; in a `with` block, only there."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = _replace([detect_anomaly(check_nan)] if mode else [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _replace(self._before)


def _replace(detectors: list[detect_anomaly]) -> list[detect_anomaly]:
    before = [observer for observer in mode.observers if isinstance(observer, detect_anomaly)]
    mode.observers = (*(each for each in mode.observers if each not in before), *detectors)
    return before


class OpTime(NamedTuple):
    """An op's calls, and the seconds in them and in their gradients."""

    calls: int = 0
    forward: float = 0.0
    backward: float = 0.0


class profile(Observer):
    """Times this thread's ops and optimizer updates in a `with` block; `print` it afterwards.

    `ops` maps each op's name to its `calls`, and its `forward` and `backward` seconds. `seconds`
    is the time of the whole block.
    """

    def __init__(self) -> None:
        self.ops: dict[str, OpTime] = defaultdict(OpTime)
        self.seconds = 0.0

    def __enter__(self) -> Self:
        self._start = _now()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self.seconds += _now() - self._start
        super().__exit__()

    def _forward(self, call: Call, arguments: Sequence[Any], run: Callable[[], R]) -> R:
        start, result = _now(), run()
        calls, forward, backward = self.ops[call.name]
        self.ops[call.name] = OpTime(calls + 1, forward + _now() - start, backward)
        return result

    def _backward(self, call: Call, run: Callable[[], R]) -> R:
        start, result = _now(), run()
        calls, forward, backward = self.ops[call.name]
        self.ops[call.name] = OpTime(calls, forward, backward + _now() - start)
        return result

    def __str__(self) -> str:
        rows = sorted(self.ops.items(), key=lambda row: -row[1].forward - row[1].backward)
        rest = self.seconds - sum(time.forward + time.backward for _, time in rows)
        rows.append(("(outside ops)", OpTime(forward=rest)))
        width = max(len(name) for name, _ in rows)
        lines = [f"{'op':{width}}  calls  forward ms  backward ms  share"]
        for name, (calls, forward, backward) in rows:
            times = f"{forward * 1e3:10.2f}  {backward * 1e3:11.2f}"
            share = (forward + backward) / (self.seconds or 1)
            lines.append(f"{name:{width}}  {calls or '':5}  {times}  {share:5.0%}")
        return "\n".join([*lines, f"{self.seconds * 1e3:.2f} ms in all"])


def _now() -> float:
    synchronize()
    return perf_counter()
