"""Schedules that follow a cosine, or rise and fall."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import cos, floor, pi
from typing import Any

from nove.backend.arguments import whole_number
from nove.errors import ArgumentError
from nove.optim.optimizer import Optimizer
from nove.optim.schedule import LRScheduler


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + cos(pi * done)) / 2


class CosineAnnealingLR(LRScheduler):
    """Takes the rate to `eta_min` in `T_max` steps along a cosine, which then rises again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        # From the current rate, so that what another schedule has done to it is kept.
        rates, step, low = self._rates(), self.last_epoch, self.eta_min
        if self._step_count == 1:
            return rates
        before, now = (_cosine(1, 0, each / self.T_max) for each in (step - 1, step))
        if (step - 1) % (2 * self.T_max) == self.T_max:  # at the bottom, no ratio leads up
            pairs = zip(rates, self.base_lrs, strict=False)
            return [rate + (base - low) * now for rate, base in pairs]
        return [low + (rate - low) * now / before for rate in rates]

    def _get_closed_form_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine to `eta_min` and starts again, in `T_0`, `T_0 * T_mult`, ... steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if not all(value >= 1 and value == int(value) for value in (T_0, T_mult)):
            raise ArgumentError(
                f"T_0 and T_mult must be positive integers, not {T_0} and {T_mult}."
            )
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Move on by one step, or to `epoch`, which may have a fraction."""
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        elif (epoch := epoch or 0) < 0:
            raise ArgumentError(f"epoch must be at least 0, not {epoch}.")
        else:
            self.last_epoch, self.T_cur, self.T_i = floor(epoch), epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())


class _WithMomentum(LRScheduler):
    """A schedule that may also set the momentum, or Adam's first beta."""

    def _cycle(self, cycle_momentum: bool) -> None:
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            if not {"momentum", "betas"} & self.optimizer.defaults.keys():
                raise ArgumentError("This optimizer has no momentum; pass cycle_momentum=False.")
            self.use_beta1 = "betas" in self.optimizer.defaults

    def _momenta(self) -> list[float]:
        """Each group's momentum at `last_epoch`."""
        raise NotImplementedError

    def _driven(self) -> tuple[str, ...]:
        if not self.cycle_momentum:
            return ("lr",)
        return "lr", "betas" if self.use_beta1 else "momentum"

    def _set_rates(self, rates: Sequence[float]) -> None:
        super()._set_rates(rates)
        if not self.cycle_momentum:
            return
        for group, momentum in zip(self.optimizer.param_groups, self._momenta(), strict=True):
            if self.use_beta1:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum


class CyclicLR(_WithMomentum):
    """Goes from `base_lr` to `max_lr` and back along straight lines, again and again.

    `mode="triangular2"` halves the height each cycle, and "exp_range" scales it by `gamma**step`.
    Or `scale_fn` scales it, given the cycle's number from 1, or with `scale_mode="iterations"` the
    step's. `cycle_momentum` moves the momentum, or Adam's first beta, the opposite way.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ArgumentError(
                f'mode is "triangular", "triangular2" or "exp_range", not {mode!r}.'
            )
        down = step_size_up if step_size_down is None else step_size_down
        if not (step_size_up > 0 and down >= 0):
            raise ArgumentError(
                f"step_size_up must be positive and step_size_down at least 0, not {step_size_up} "
                f"and {down}."
            )
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fn_custom = scale_fn
        self._cycle(cycle_momentum)
        levels = {"lr": self._per_group("base_lr", base_lr)}
        self.max_lrs = self._per_group("max_lr", max_lr)
        if cycle_momentum:
            self.max_momentums = self._per_group("max_momentum", max_momentum)
            self.base_momentums = self._per_group("base_momentum", base_momentum)
            levels |= {"max_momentum": self.max_momentums, "base_momentum": self.base_momentums}
        if last_epoch == -1:
            for index, group in enumerate(optimizer.param_groups):
                group.update({name: values[index] for name, values in levels.items()})
        super().__init__(optimizer, last_epoch)
        self.base_lrs = levels["lr"]

    def _between(self, starts: Sequence[float], peaks: Sequence[float]) -> list[float]:
        step, rising = self.last_epoch, self.step_ratio
        cycles, done = divmod(step / self.total_size, 1)
        height = done / rising if done <= rising else (1 - done) / (1 - rising)
        if self._scale_fn_custom is not None:
            height *= self._scale_fn_custom(int(cycles) + 1 if self.scale_mode == "cycle" else step)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**step
        return [start + (peak - start) * height for start, peak in zip(starts, peaks, strict=True)]

    def get_lr(self) -> list[float]:
        return self._between(self.base_lrs, self.max_lrs)

    def _momenta(self) -> list[float]:
        return self._between(self.max_momentums, self.base_momentums)


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` in `anneal_epochs` steps, along a "cos" or a "linear" path."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if anneal_strategy not in ("cos", "linear"):
            raise ArgumentError(f'anneal_strategy is "cos" or "linear", not {anneal_strategy!r}.')
        self.anneal_epochs = whole_number("anneal_epochs", anneal_epochs, 0)
        self._anneal_strategy = anneal_strategy
        rates = self._per_group("swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """How much of the way to `swa_lr` remains at a step."""
        done = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return _cosine(1, 0, done) if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        before, now = self._left(self._step_count - 2), self._left(self._step_count - 1)
        kept, groups = now and now / before, self.optimizer.param_groups
        return [group["swa_lr"] + (float(group["lr"]) - group["swa_lr"]) * kept for group in groups]


class OneCycleLR(_WithMomentum):
    """Goes from `start = max_lr / div_factor` to `max_lr`, then to `start / final_div_factor`.

    Step it after each batch, `total_steps` or `epochs * steps_per_epoch` times; `pct_start` of them
    rise. `cycle_momentum` moves the momentum, or Adam's first beta, the opposite way. `three_phase`
    first falls to the starting rate as fast as it rose.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.total_steps = (
            (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        )
        if self.total_steps <= 0:
            raise ArgumentError("Give a positive total_steps, or epochs and steps_per_epoch.")
        if not 0 <= pct_start <= 1:
            raise ArgumentError(f"pct_start must be between 0 and 1, not {pct_start}.")
        if anneal_strategy not in ("cos", "linear"):
            raise ArgumentError(f'anneal_strategy is "cos" or "linear", not {anneal_strategy!r}.')
        self._anneal_func_type = anneal_strategy
        self._cycle(cycle_momentum)
        rising = pct_start * self.total_steps
        self._schedule_phases = _phases(rising, self.total_steps, three_phase)
        levels = {"max_lr": self._per_group("max_lr", max_lr)}
        levels["initial_lr"] = [peak / div_factor for peak in levels["max_lr"]]
        levels["min_lr"] = [start / final_div_factor for start in levels["initial_lr"]]
        if cycle_momentum:
            levels["max_momentum"] = self._per_group("max_momentum", max_momentum)
            levels["base_momentum"] = self._per_group("base_momentum", base_momentum)
        if last_epoch == -1:
            for index, group in enumerate(optimizer.param_groups):
                group.update({name: values[index] for name, values in levels.items()})
        super().__init__(optimizer, last_epoch)

    def _annealed(self, option: str) -> list[float]:
        """Each group's "lr" or "momentum" at `last_epoch`."""
        step, start = self.last_epoch, 0.0
        if step > self.total_steps:
            raise ArgumentError(f"OneCycleLR was made for {self.total_steps} steps, not {step}.")
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        length = phase["end_step"] - start
        done = (step - start) / length if length else 1.0
        names = phase[f"start_{option}"], phase[f"end_{option}"]
        ends = [(group[names[0]], group[names[1]]) for group in self.optimizer.param_groups]
        if self._anneal_func_type == "cos":
            return [_cosine(first, last, done) for first, last in ends]
        return [first + (last - first) * done for first, last in ends]

    def get_lr(self) -> list[float]:
        return self._annealed("lr")

    def _momenta(self) -> list[float]:
        return self._annealed("momentum")


def _phases(rising: float, total: int, three: bool) -> list[dict[str, Any]]:
    """Each phase's last step, and the options of a group that hold its first and last values."""
    start, top = ("initial_lr", "max_momentum"), ("max_lr", "base_momentum")
    levels = [start, top, *([start] if three else []), ("min_lr", "max_momentum")]
    ends = [rising - 1, *([2 * rising - 2] if three else []), total - 1]
    keys = "end_step", "start_lr", "start_momentum", "end_lr", "end_momentum"
    return [
        dict(zip(keys, (end, *first, *last), strict=True))
        for end, (first, last) in zip(ends, pairwise(levels), strict=True)
    ]
