"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from nove.autograd.tensor import Tensor

_DECREASE, _CURVATURE, _NARROWEST = 1e-4, 0.9, 1e-9


class Trial(NamedTuple):
    """The loss at a distance along the line, its gradient, and its derivative along the line."""

    step: Any  # a number or a 0-d tensor
    loss: float
    grad: Tensor
    slope: Tensor


def _cubic_minimum(a: Trial, b: Trial, least: Any, most: Any) -> Any:
    """Where the cubic through two trials has its minimum, within bounds; else their middle."""
    mean = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
    discriminant = mean**2 - a.slope * b.slope
    if discriminant >= 0:
        near, far = (a, b) if a.step <= b.step else (b, a)
        root = discriminant.sqrt()
        share = (far.slope + root - mean) / (far.slope - near.slope + 2 * root)
        step = far.step - (far.step - near.step) * share
        if not step.isnan():  # as it is on a straight line
            return min(max(step, least), most)
    return (least + most) / 2


def strong_wolfe(
    evaluate: Callable[[Any], Trial], start: Trial, step: Any, reach: Tensor, retries: int
) -> Trial:
    """A trial where the loss has fallen enough and flattened, or else the best that was found.

    It tries `step` and then at most `retries` others. `reach` is the direction's largest element.
    """

    def too_high(trial: Trial) -> bool:
        return not trial.loss <= start.loss + _DECREASE * trial.step * start.slope

    def flat(trial: Trial) -> bool:
        return bool(abs(trial.slope) <= -_CURVATURE * start.slope)

    # Go further until a minimum lies between two trials.
    before, trial, used = start, evaluate(step), 0
    while used < retries:
        if too_high(trial) or (used > 1 and trial.loss >= before.loss):
            break
        if flat(trial):
            return trial
        if trial.slope >= 0:
            break
        least = trial.step + 0.01 * (trial.step - before.step)
        step = _cubic_minimum(before, trial, least, trial.step * 10)
        before, trial, used = trial, evaluate(step), used + 1
    else:
        before = start

    # Narrow the interval, keeping the lower loss at `best`.
    best, other = (trial, before) if trial.loss < before.loss else (before, trial)
    stalled = False
    for _ in range(retries - used):
        least, most = sorted([best.step, other.step])
        if (most - least) * reach < _NARROWEST:
            break
        step, margin = _cubic_minimum(best, other, least, most), 0.1 * (most - least)
        if min(most - step, step - least) >= margin:
            stalled = False
        elif stalled or not least < step < most:
            step, stalled = most - margin if most - step < step - least else least + margin, False
        else:
            stalled = True  # one trial may be near an end, but not two in a row
        trial = evaluate(step)
        if too_high(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.step - best.step) >= 0 else other
    return best
