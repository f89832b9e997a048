"""One optimizer step from one or more batches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nove.autograd.modes import enable_grad, no_grad
from nove.distributed.ranks import NO_BATCH, Ranks
from nove.nn.utils import clip_grad_norm_
from nove.optim.optimizer import Optimizer, parameters_of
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
    samples, synced, scales = 0, False, scaler.is_enabled()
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
                ranks.backward(
                    scaler.scale(weighted) if scales else weighted, objective.model, synced
                )
    if not total:
        return None
    if not synced:
        ranks.sync(objective.model)
    if scales:
        scaler.unscale_(optimizer)
    had_gradient = _has_gradient(optimizer)
    if not had_gradient:
        refuse_futile_optimizer(components)
    if total != first:
        with no_grad():
            for param in dict.fromkeys(parameters_of(optimizer)):
                if param.grad is not None:
                    param.grad.mul_(first / total)
    if components.clip_norm is not None:
        clip_grad_norm_(list(dict.fromkeys(parameters_of(optimizer))), components.clip_norm)
    if scales:
        scaler.step(optimizer)
        skipped = overflowed(scaler)
        scaler.update()
    else:
        optimizer.step()
        skipped = False
    if components.average is not None and not skipped:
        components.average.update()
    return Update(samples, total * ranks.size, had_gradient, skipped)


def _has_gradient(optimizer: Optimizer) -> bool:
    for group in optimizer.param_groups:
        for param in group["params"]:
            if param.grad is not None:
                return True
    return False
