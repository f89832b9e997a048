"""One optimizer step from one or more batches."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from nove.autograd.modes import enable_grad, no_grad
from nove.distributed.ranks import NO_BATCH, Ranks
from nove.errors import NonFiniteError
from nove.nn.utils import clip_grad_norm_
from nove.optim.optimizer import parameters_of
from nove.optim.scaler import overflowed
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
    ranks, synced = Ranks(), False
    for number, batch in enumerate(batches, 1):
        with enable_grad():
            own: Sums = {}
            loss, count = (None, 0.0) if batch is NO_BATCH else objective.measure(batch, own)
            parts = ranks.gather("a batch's loss", own)
            add_sums(sums, parts)
            losses = [part["loss"].tolist() for part in parts if part and part["loss"][1]]
            if not losses:
                continue
            weighted += finite(sum(value for value, _ in losses), "The loss")
            # The ranks' gradients are averaged, so the batch counts for their mean count.
            mean_count = sum(each for _, each in losses) / ranks.size
            # The total is not known yet. Weights near 1 keep float16 gradients in range.
            first, total = first or mean_count, total + mean_count
            synced = number == accumulate and len(losses) == ranks.size
            if loss is not None and count:
                with ranks.syncing(objective.model, synced):
                    scaler.scale(loss if count == first else loss * (count / first)).backward()
    if not total:
        return None
    if not synced:
        ranks.sync(objective.model)
    scaler.unscale_(optimizer)
    params = list(dict.fromkeys(parameters_of(optimizer)))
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
    skipped = overflowed(scaler)
    scaler.update()
    return Update(weighted / (total * ranks.size), had_gradient, skipped)


def finite(value: float, what: str) -> float:
    """`value`, unless it shows that training has diverged."""
    if not math.isfinite(value):
        raise NonFiniteError(f"{what} is {value}.")
    return value
