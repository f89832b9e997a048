"""`LRScheduler`: what every learning-rate schedule does, saving and restoring included."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nove.errors import ArgumentError, DTypeError, MismatchError
from nove.optim.optimizer import Optimizer
from nove.optim.plain import copied

_CURRENT = "_group_options"


class LRScheduler:
    """The base of all schedules. Call `step` after the optimizer's, each batch or each epoch.

    A subclass defines `get_lr`, from `last_epoch` and `base_lrs` or from the optimizer's current
    rates. To resume, load the states of the optimizer and the schedule, in either order.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise ArgumentError(
                    f"last_epoch={last_epoch} resumes a schedule, but a parameter group has no "
                    '"initial_lr". Load the optimizer\'s state first, or leave last_epoch out.'
                )
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._begin()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(f"A schedule needs an Optimizer, not {type(optimizer).__name__}.")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _begin(self) -> None:
        self._step_count = 0
        self.step()

    def _driven(self) -> tuple[str, ...]:
        """The options of a group that the schedule sets."""
        return ("lr",)

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        groups = self.optimizer.param_groups
        if len(rates) != len(groups):
            raise ArgumentError(
                f"{type(self).__name__} has rates for {len(rates)} parameter groups, but the "
                f"optimizer has {len(groups)}. After add_param_group, make a new schedule."
            )
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = float(rate)
        self._last_lr = self._rates()

    def _per_group(self, name: str, value: Any) -> list[Any]:
        """An argument that is given once, or once for each parameter group."""
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, (list, tuple)) else [value] * count
        if len(values) != count:
            raise ArgumentError(f"{name} has {len(values)} values for {count} parameter groups.")
        return values

    def get_lr(self) -> list[float]:
        """Compute each group's rate for `last_epoch`. To read the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def _get_closed_form_lr(self) -> list[float]:
        """The rates for `last_epoch`, whatever they were before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """The rate that the schedule last gave each group."""
        return list(self._last_lr)

    def step(self, epoch: int | None = None) -> None:
        """Move on by one step, or to step `epoch`."""
        self._step_count += 1
        if epoch is None:
            self.last_epoch += 1
            self._set_rates(self.get_lr())
        else:
            self.last_epoch = epoch
            self._set_rates(self._get_closed_form_lr())

    def state_dict(self) -> dict[str, Any]:
        """The schedule's attributes and the current rates, as plain values. No function is kept."""
        state = {key: _exported(value) for key, value in vars(self).items() if key != "optimizer"}
        groups = self.optimizer.param_groups
        state[_CURRENT] = [{key: copied(group[key]) for key in self._driven()} for group in groups]
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume, and give the optimizer the saved rates. If it does not fit, nothing changes."""
        commits: list[Callable[[], None]] = []
        self._stage(state_dict, commits)
        for commit in commits:
            commit()

    def _stage(self, saved: Mapping[str, Any], commits: list[Callable[[], None]]) -> None:
        own, groups = vars(self), self.optimizer.param_groups
        given = set(saved) if isinstance(saved, Mapping) else set()
        if missing := own.keys() - given - {"optimizer"}:
            raise self._misfit(f"it lacks {', '.join(sorted(missing))}")
        current = copied(saved.get(_CURRENT, [{}] * len(groups)))
        if len(current) != len(groups):
            raise self._misfit(f"it has {len(current)} groups, the optimizer {len(groups)}")
        staged = {
            key: self._staged(own.get(key), value, commits)
            for key, value in saved.items()
            if key not in (_CURRENT, "optimizer")
        }

        def commit() -> None:
            own.update(staged)
            for group, options in zip(groups, current, strict=True):
                group.update(options)

        commits.append(commit)

    def _staged(self, present: Any, saved: Any, commits: list[Callable[[], None]]) -> Any:
        """What an attribute becomes. Inner schedules and functions stay, and take their state."""
        if isinstance(present, LRScheduler):
            present._stage(saved, commits)
        elif callable(present):
            if saved:
                commits.append(lambda: vars(present).update(copied(saved)))
        elif isinstance(present, (list, tuple)) and any(map(is_code, present)):
            if len(saved) != len(present):
                raise self._misfit(
                    f"it has {len(saved)} schedules or functions, not {len(present)}"
                )
            return [self._staged(*pair, commits) for pair in zip(present, saved, strict=True)]
        else:
            return copied(saved)
        return present

    def _misfit(self, why: str) -> MismatchError:
        name = type(self).__name__
        return MismatchError(f"The state does not fit this {name}: {why}. Nothing was loaded.")


def is_code(value: object) -> bool:
    """Whether a schedule's attribute is a schedule or a function, which a load cannot replace."""
    return isinstance(value, LRScheduler) or callable(value)


def _exported(value: Any) -> Any:
    if isinstance(value, LRScheduler):
        return value.state_dict()
    if inspect.isroutine(value) or isinstance(value, type):
        return None
    if callable(value):
        attributes = getattr(value, "__dict__", {})
        return {key: copied(item) for key, item in attributes.items() if not is_code(item)}
    if isinstance(value, (list, tuple)) and any(map(is_code, value)):
        return [_exported(item) for item in value]
    return copied(value)
