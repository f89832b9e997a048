"""One optimizer step from one or more batches."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from nove.autograd.modes import enable_grad, no_grad
from nove.distributed.team import NO_BATCH, Team
from nove.errors import NonFiniteError
from nove.nn.utils import clip_grad_norm_
from nove.train.trainer.checks import refuse_futile_optimizer
from nove.train.trainer.components import Components
from nove.train.trainer.objective import Sums, add_sums


class Update(NamedTuple):
    """What came of a step's batches."""

    loss: float
    had_gradient: bool
    skipped: bool
    """Whether the scaler found a gradient that is not finite, and so left the weights alone."""


def update(
    components: Components,
    batches: Iterable[Any],
    sums: Sums,
    clip_norm: float | None,
    accumulate: int,
) -> Update | None:
    """Step with the gradient that all ranks' batches give as one.

    Gives None, with no step, if nothing in them counts.
    """
    objective, optimizer, scaler = components.objective, components.optimizer, components.scaler
    optimizer.zero_grad()
    first = total = weighted = 0.0
    team, synced = Team(), False
    for number, batch in enumerate(batches, 1):
        with enable_grad():
            own: Sums = {}
            loss, count = (None, 0.0) if batch is NO_BATCH else objective.measure(batch, own)
            parts = team.gather("a batch's loss", own)
            add_sums(sums, parts)
            losses = [part["loss"].tolist() for part in parts if part and part["loss"][1]]
            if not losses:
                continue
            weighted += finite(sum(value for value, _ in losses), "The loss")
            # The ranks' gradients are averaged, so the batch counts for their mean count.
            mean_count = sum(each for _, each in losses) / team.size
            # The total is not known yet. Weights near 1 keep float16 gradients in range.
            first, total = first or mean_count, total + mean_count
            synced = number == accumulate and len(losses) == team.size
            if loss is not None and count:
                with team.syncing(objective.model, synced):
                    scaler.scale(loss if count == first else loss * (count / first)).backward()
    if not total:
        return None
    if not synced:
        team.sync(objective.model)
    scaler.unscale_(optimizer)
    params = list(dict.fromkeys(p for group in optimizer.param_groups for p in group["params"]))
    had_gradient = any(param.grad is not None for param in params)
    if not had_gradient:
        refuse_futile_optimizer(components)
    if total != first:
        with no_grad():
            for param in params:
                if param.grad is not None:
                    param.grad.mul_(first / total)
    if clip_norm is not None:
        clip_grad_norm_(params, clip_norm)
    scaler.step(optimizer)
    skipped = scaler._overflowed()
    scaler.update()
    return Update(weighted / (total * team.size), had_gradient, skipped)


def finite(value: float, what: str) -> float:
    """`value`, unless it shows that training has diverged."""
    if not math.isfinite(value):
        raise NonFiniteError(f"{what} is {value}.")
    return value
