"""Where the time of a step goes, op by op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple, Self

from nove.autograd.observers import Call, Observer, R
from nove.backend.devices import synchronize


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
