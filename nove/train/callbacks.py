"""Code that a Trainer calls as it goes."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

from nove.backend.arguments import real_number, whole_number
from nove.errors import ArgumentError
from nove.train.metrics import checked_mode

_FOREIGN_HOOK = re.compile(
    r"on_((train|validation|test|predict)(_epoch|_batch)?_(start|begin|end)|(epoch|step)_begin"
    r"|batch_(begin|end)|fit_end|evaluate|log|save|(save|load)_checkpoint"
    r"|(before|after)_(backward|optimizer_step))"
)
"""The names of hooks in Lightning, transformers and Keras."""


class Callback:
    """The base of callbacks. One with `state_dict` and `load_state_dict` is saved with the run.

    A hook may replace the Trainer's `model`, `optimizer` or `scheduler`. A resume then makes that
    call again, to rebuild the object whose state it restores.
    """

    def on_fit_start(self, trainer: Any) -> None:
        """Called in each `fit`, after any restore."""

    def on_epoch_start(self, trainer: Any) -> None:
        """Called once for each epoch, and not again when a run resumes within it."""

    def on_step_end(self, trainer: Any, row: dict[str, Any]) -> None:
        """Called after each optimizer step with its row, before that is logged."""

    def on_epoch_end(self, trainer: Any, row: dict[str, Any]) -> None:
        """Called with each row of the history, to which it may add numbers.

        That is after each epoch's validation, or with `validate_every` after each of those.
        """

    def on_checkpoint(self, trainer: Any, path: Any, step: int) -> None:
        """Called on the first rank once the checkpoint of `step` is durable, in the folder `path`.

        In object storage, training has gone on meanwhile. It must not change what is saved.
        """


def warn_of_foreign_hooks(callback: Callback) -> None:
    """Warn of the methods that a callback has kept from another library, which nothing calls."""
    if foreign := list(filter(_FOREIGN_HOOK.fullmatch, dir(callback))):
        hooks = ", ".join(name for name in vars(Callback) if name.startswith("on_"))
        warnings.warn(
            f"A Trainer never calls {type(callback).__name__}'s {', '.join(foreign)}. Its hooks "
            f"are {hooks}.",
            stacklevel=4,
        )


class EarlyStopping(Callback):
    """Stops once `patience` validations in a row have not bettered `metric` by over `min_delta`.

    `mode` is "min" or "max". By default it is the way in which the metric improves.
    """

    def __init__(
        self,
        metric: str = "val_loss",
        *,
        patience: int = 3,
        mode: str | None = None,
        min_delta: float = 0,
    ) -> None:
        self._metric, self._min_delta = metric, real_number("min_delta", min_delta, least=0)
        self._patience = whole_number("patience", patience, least=1)
        self._mode = None if mode is None else checked_mode(mode)
        self._best, self._waited = math.inf, 0  # an infinity of either sign stands for no best yet

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_sign" in state:  # a pickle of version 1
            self._mode = "min" if vars(self).pop("_sign") > 0 else "max"

    def on_fit_start(self, trainer: Any) -> None:
        """A run that has stopped early stays stopped, unless it is given more patience."""
        if self._waited >= self._patience:
            trainer.stop()

    def on_epoch_end(self, trainer: Any, row: dict[str, Any]) -> None:
        """Count the validations since the last improvement."""
        value = watched_value(row, self._metric)
        sign = 1 if (self._mode or trainer._mode_of(self._metric)) == "min" else -1
        best = sign * math.inf if math.isinf(self._best) else self._best
        if sign * (best - value) > self._min_delta:
            self._best, self._waited = value, 0
        else:
            self._waited += 1
        if self._waited >= self._patience:
            trainer.stop()

    def state_dict(self) -> dict[str, Any]:
        """The metric, its best value, and the validations since."""
        return {"metric": self._metric, "best": self._best, "waited": self._waited}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned. The state of another metric starts it afresh."""
        is_own = state_dict.get("metric", self._metric) == self._metric
        saved = state_dict["best"], state_dict["waited"]
        self._best, self._waited = saved if is_own else (math.inf, 0)


def watched_value(row: Mapping[str, Any], metric: str) -> float:
    """A metric that something watches, from an epoch's row."""
    if not isinstance(row.get(metric), int | float):
        raise ArgumentError(f"An epoch gives no number called {metric!r}, only {', '.join(row)}.")
    return row[metric]
