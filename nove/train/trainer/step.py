"""One optimizer step from one or more batches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nove.autograd.modes import enable_grad, no_grad
from nove.distributed.ranks import NO_BATCH, Ranks
from nove.nn.utils import clip_grad_norm_
from nove.optim.optimizer import parameters_of
from nove.optim.scaler import overflowed
from nove.train.trainer.batches import samples_in
from nove.train.trainer.checks import refuse_futile_optimizer
from nove.train.trainer.components import Components
from nove.train.trainer.tally import Tally

_WITH_GRAD = enable_grad()


@dataclass(slots=True)
class Update:
    """What came of a step's batches, on all ranks."""

    samples: int
    counted: float
    had_gradient: bool
    skipped: bool
    """Whether the scaler found a gradient that is not finite, and so left the weights alone."""


def update(
    components: Components, batches: Iterable[Any], tally: Tally, ranks: Ranks
) -> Update | None:
    """Step with the gradient that all ranks' batches give as one.

    Gives None, with no step, if nothing in them counts.
    """
    objective, optimizer, scaler = components.objective, components.optimizer, components.scaler
    optimizer.zero_grad()
    first = total = 0.0
    samples, synced = 0, False
    for number, batch in enumerate(batches, 1):
        with _WITH_GRAD:
            loss, measured = (None, None) if batch is NO_BATCH else objective.measure(batch)
            tally.add(measured)
            count = 0.0 if measured is None else measured.counted
            diverged = measured is not None and measured.has_diverged()
            counted, all_count = 0.0, True
            for own, size, bad in ranks.gather("a batch", [count, samples_in(batch), diverged]):
                counted, samples, all_count = counted + own, samples + size, all_count and own > 0
                if bad:
                    tally.settle()  # which logs the earlier steps, and raises
            if not counted:
                continue
            # The ranks' gradients are averaged, so the batch counts for their mean count.
            mean_count = counted / ranks.size
            # The total is not known yet. Weights near 1 keep float16 gradients in range.
            first, total = first or mean_count, total + mean_count
            synced = number == components.accumulate and all_count
            if loss is not None and count:
                weighted = loss if count == first else loss * (count / first)
                ranks.backward(scaler.scale(weighted), objective.model, synced)
    if not total:
        return None
    if not synced:
        ranks.sync(objective.model)
    if scales := scaler.is_enabled():
        scaler.unscale_(optimizer)
    params = parameters_of(optimizer)
    had_gradient = any(param.grad is not None for param in params)
    if not had_gradient:
        refuse_futile_optimizer(components)
    if total != first:
        with no_grad():
            for param in dict.fromkeys(params):
                if param.grad is not None:
                    param.grad.mul_(first / total)
    if components.clip_norm is not None:
        clip_grad_norm_(list(dict.fromkeys(params)), components.clip_norm)
    scaler.step(optimizer)
    skipped = scales and overflowed(scaler)
    scaler.update()
    if components.average is not None and not skipped:
        components.average.update()
    return Update(samples, total * ranks.size, had_gradient, skipped)
