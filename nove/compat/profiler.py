"""`nove.profiler`: PyTorch's spelling of `nove.profile`."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, Self

from nove.autograd import debug


class ProfilerActivity(enum.Enum):
    """What to time. Each op is timed until its device has finished, whichever are given."""

    CPU = enum.auto()
    CUDA = enum.auto()
    XPU = enum.auto()


class profile(debug.profile):
    """Times the ops of a block: `print(prof.key_averages().table())`. It records nothing else."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        on_trace_ready: Callable[[profile], object] | None = None,
        **hints: Any,
    ) -> None:
        super().__init__()
        self._enabled, self._on_ready = enabled, on_trace_ready

    def __enter__(self) -> Self:
        return super().__enter__() if self._enabled else self

    def __exit__(self, *exception: object) -> None:
        if self._enabled:
            super().__exit__()
            if self._on_ready is not None:
                self._on_ready(self)

    start, stop = __enter__, __exit__

    def step(self) -> None:
        """Do nothing: all steps are timed together."""

    def key_averages(self, **hints: Any) -> Self:
        """The profile itself, which has a row for each op."""
        return self

    def table(self, sort_by: str | None = None, row_limit: int = 100, **hints: Any) -> str:
        """The `row_limit` slowest ops, or all for -1."""
        header, *rows, outside, total = str(self).split("\n")
        return "\n".join([header, *(rows if row_limit < 0 else rows[:row_limit]), outside, total])
