"""Schedules that multiply the rate by a factor, and those that run others.

A step scales the optimizer's current rate, so two schedules of one optimizer multiply.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from nove.errors import ArgumentError
from nove.optim.optimizer import Optimizer
from nove.optim.plateau import ReduceLROnPlateau
from nove.optim.schedule import LRScheduler


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`. A list gives each group its own function."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(step)` at every step."""

    def get_lr(self) -> list[float]:
        if self._step_count == 1:
            return self._rates()
        pairs = zip(self._rates(), self.lr_lambdas, strict=True)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]


class _Scaling(LRScheduler):
    def _change(self) -> float:
        """This step's rate over the last one's."""
        raise NotImplementedError

    def _factor(self) -> float:
        """This step's rate over the initial one."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        change = self._change()
        return [rate * change for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor() for base in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        if step_size <= 0:
            raise ArgumentError(f"step_size must be positive, not {step_size}.")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _change(self) -> float:
        return self.gamma if self.last_epoch and not self.last_epoch % self.step_size else 1

    def _factor(self) -> float:
        return self.gamma ** (self.last_epoch // self.step_size)


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        # A milestone between two steps, such as 0.75 * 10, is never reached, as in PyTorch.
        self.milestones = dict(Counter(int(step) for step in milestones if step == int(step)))
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _change(self) -> float:
        return self.gamma ** self.milestones.get(self.last_epoch, 0)

    def _factor(self) -> float:
        passed = (count for step, count in self.milestones.items() if step <= self.last_epoch)
        return self.gamma ** sum(passed)


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _change(self) -> float:
        return 1 if self._step_count == 1 else self.gamma

    def _factor(self) -> float:
        return self.gamma**self.last_epoch


class LinearLR(_Scaling):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` in equal steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ArgumentError(
                "start_factor must be in (0, 1] and end_factor in [0, 1], "
                f"not {start_factor} and {end_factor}."
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _change(self) -> float:
        if self.last_epoch == 0:
            return self.start_factor
        if self._step_count == 1 or self.last_epoch > self.total_iters:
            return 1
        rise = self.end_factor - self.start_factor
        return 1 + rise / (self.total_iters * self.start_factor + (self.last_epoch - 1) * rise)

    def _factor(self) -> float:
        done = min(self.last_epoch, self.total_iters) / (self.total_iters or 1)
        return self.start_factor + (self.end_factor - self.start_factor) * done


class ConstantLR(_Scaling):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not 0 <= factor <= 1:
            raise ArgumentError(f"factor must be in [0, 1], not {factor}.")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        ends_at_zero = self.last_epoch == self.total_iters and not self.factor
        return self._get_closed_form_lr() if ends_at_zero else super().get_lr()

    def _change(self) -> float:
        if self.last_epoch == 0:
            return self.factor
        return 1 / self.factor if self.last_epoch == self.total_iters else 1

    def _factor(self) -> float:
        return self.factor if self.last_epoch < self.total_iters else 1


class PolynomialLR(_Scaling):
    """Scales the rate by `(1 - step / total_iters) ** power`, until it is 0."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _change(self) -> float:
        left = self.total_iters - self.last_epoch
        return 1 if self._step_count == 1 or left < 0 else (left / (left + 1)) ** self.power

    def _factor(self) -> float:
        return (1 - min(self.last_epoch, self.total_iters) / (self.total_iters or 1)) ** self.power


def _check_members(owner: str, schedulers: Sequence[LRScheduler], optimizer: Optimizer) -> None:
    for schedule in schedulers:
        if isinstance(schedule, ReduceLROnPlateau):
            raise ArgumentError(f"{owner} has no metric to give to ReduceLROnPlateau.")
        if getattr(schedule, "optimizer", None) is not optimizer:
            raise ArgumentError(f"{owner} needs schedules of its own optimizer.")


def _begin_again(schedule: LRScheduler) -> None:
    """Take a schedule's first step once more, from the optimizer's current rates."""
    if not isinstance(schedule, SequentialLR | ChainedScheduler):
        schedule.last_epoch -= 1
    schedule._begin()


class ChainedScheduler(LRScheduler):
    """Steps all of `schedulers` at each step, in order, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        if not schedulers:
            raise ArgumentError("ChainedScheduler needs at least one schedule.")
        self._attach(optimizer or schedulers[0].optimizer)
        _check_members("ChainedScheduler", schedulers, self.optimizer)
        self._schedulers = list(schedulers)

    def _begin(self) -> None:
        for schedule in self._schedulers:
            _begin_again(schedule)
        self._last_lr = self._rates()

    def step(self, epoch: int | None = None) -> None:
        if epoch:
            raise ArgumentError("ChainedScheduler cannot jump to a step; call step() each time.")
        for number, schedule in enumerate(self._schedulers):
            if epoch is None:
                schedule.step()
            elif number == 0:  # its turn has come in a SequentialLR
                schedule.step(0)
            else:
                _begin_again(schedule)
        self._last_lr = self._rates()


class SequentialLR(LRScheduler):
    """Runs `schedulers` in turn. At each of `milestones` the next begins, from its own step 0."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ArgumentError(
                f"{len(schedulers)} schedules need one milestone fewer, in rising order, "
                f"not {list(milestones)}."
            )
        _check_members("SequentialLR", schedulers, optimizer)
        if last_epoch != -1:
            raise ArgumentError("SequentialLR resumes by load_state_dict, not by last_epoch.")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        self._begin()

    def _begin(self) -> None:
        # Each schedule took its first step when it was made. Only the first one's may stand.
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
        self.last_epoch = 0
        first = self._schedulers[bisect_right(self._milestones, 0)]
        _begin_again(first)
        self._last_lr = first.get_last_lr()

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        turn = bisect_right(self._milestones, self.last_epoch)
        schedule, elapsed = self._schedulers[turn], self.last_epoch - [0, *self._milestones][turn]
        if elapsed and epoch is None:
            schedule.step()
        else:
            schedule.step(elapsed)
        self._last_lr = schedule.get_last_lr()
