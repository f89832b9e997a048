"""The settings that a script gives a Trainer, and how an edit to them survives a restore.

A restore brings back an optimizer's options, a schedule's arguments and the frozen flags along with
the rest. Comparing the script with the restored values cannot tell an edit from what the run did
itself, so a checkpoint records the script's settings, and a resume compares those.
"""

from __future__ import annotations

import functools
import inspect
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from nove.backend.arguments import is_real
from nove.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau
from nove.optim.optimizer import parameters_of
from nove.optim.plain import copied
from nove.optim.schedule import is_code
from nove.store.flags import read_flags, write_flags
from nove.train.checkpoint.optimizer_names import TensorNames
from nove.train.trainer.components import Components
from nove.train.trainer.progress import Progress

Settings: TypeAlias = dict[str, Any]
"""Plain values under names such as "optimizer.0.lr", "scheduler.T_max" or "frozen.model.stem"."""

_RUNS_OWN = "set by the run"
_COUNTERS = frozenset(
    ["optimizer", "last_epoch", "base_lrs", "_step_count", "_last_lr", "T_cur", "T_i", "best",
     "num_bad_epochs", "cooldown_counter"]
)  # fmt: skip
"""The attributes of schedules that are not arguments."""
_SCALER_OPTIONS = ("growth_factor", "backoff_factor", "growth_interval")
_MOST_ITEMS = 64
_MOST_LINES = 20


class Edit(NamedTuple):
    """A setting's two values."""

    old: Any
    new: Any


def read_settings(components: Components, progress: Progress) -> Settings:
    """The settings as they are at this moment."""
    settings: Settings = {}
    modules = components.modules()
    names = _names(components).by_id
    for number, group in enumerate(components.optimizer.param_groups):
        options = {k: v for k, v in group.items() if k not in ("params", "param_names")}
        settings |= {f"optimizer.{number}.{k}": _plain(v) for k, v in options.items()}
        settings[f"parameters.{number}"] = [names.get(id(param)) for param in group["params"]]
    settings |= _arguments("scheduler", components.scheduler)
    scaler = components.scaler.state_dict()
    settings |= {f"scaler.{name}": _plain(scaler.get(name)) for name in _SCALER_OPTIONS}
    for key, module in modules.items():
        flags = read_flags(module.store)
        settings |= {f"requires_grad.{key}.{k}": v for k, v in flags["requires_grad"].items()}
        settings[f"frozen.{key}"] = flags["frozen"]
    settings["eval"] = list(progress.kept_evaluating)
    settings["metrics"] = [metric.name for metric in components.objective.metrics]
    settings["accumulate"] = components.accumulate
    settings["clip_norm"] = _plain(components.clip_norm)
    settings["ema"] = components.average and components.average.decay
    return settings


def _names(components: Components) -> TensorNames:
    return TensorNames({key: module.store for key, module in components.modules().items()})


def _plain(value: Any) -> Any:
    """A number or a string as it is, and all else as a text that is the same in each launch."""
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else value
        text = f"({', '.join(str(_plain(item)) for item in items)})"
        long = len(value) > _MOST_ITEMS
        return f"{len(value)} values, checksum {zlib.crc32(text.encode()):x}" if long else text
    if value is None or type(value) in (bool, int, float, str):
        return value if value == value else "nan"
    return type(value).__name__


def _arguments(name: str, value: Any, within: tuple[int, ...] = ()) -> Settings:
    """A schedule's arguments, with those of the schedules and the functions in it."""
    if id(value) in within:
        return {}
    if isinstance(value, list | tuple) and any(map(is_code, value)):
        parts: Mapping[Any, Any] = dict(enumerate(value))
    elif isinstance(value, functools.partial):
        parts = {"function": value.func, "args": value.args, **value.keywords}
    elif inspect.isfunction(value):
        parts = _numbers_read_by(value)
    elif is_code(value) and hasattr(value, "__dict__") and not isinstance(value, type):
        parts = {key: item for key, item in vars(value).items() if key not in _COUNTERS}
    else:
        return {name: _plain(value)}
    found = {name: type(value).__name__}
    for key, item in parts.items():
        found |= _arguments(f"{name}.{key}", item, (*within, id(value)))
    return found


def _numbers_read_by(function: Any) -> dict[str, Any]:
    """The numbers in a function's text and its variables, such as `total` or `args.epochs`."""
    code = function.__code__
    variables = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    for owner, value in list(variables.items()):
        attributes = {} if inspect.ismodule(value) else getattr(value, "__dict__", {})
        variables |= {f"{owner}.{n}": attributes[n] for n in code.co_names if n in attributes}
    constants = [
        each for each in (*code.co_consts, *(function.__defaults__ or ())) if is_real(each)
    ]
    return {"constants": constants, **{k: v for k, v in variables.items() if is_real(v)}}


def _owner(name: str) -> str:
    """The object that a setting belongs to, as `Structure` calls it."""
    kind = name.partition(".")[0]
    models = dict.fromkeys(["requires_grad", "frozen", "eval"], "model")
    return {"parameters": "optimizer", **models}.get(kind, kind)


def disown(settings: Settings, replaced: Collection[str]) -> None:
    """Mark the settings of objects that the run has replaced with its own."""
    settings.update({name: _RUNS_OWN for name in settings if _owner(name) in replaced})


def changes(before: Settings, after: Settings, replaced: Collection[str] = ()) -> Settings:
    """What is new in `after`: other values, and all those of the `replaced` objects."""
    return {
        name: value
        for name, value in after.items()
        if name not in before or before[name] != value or _owner(name) in replaced
    }


def edits_between(old: Settings, new: Settings) -> dict[str, Edit]:
    """The settings that both have, with different values."""
    differing = [name for name in new if name in old and old[name] != new[name]]
    return {name: Edit(old[name], new[name]) for name in differing if new[name] != _RUNS_OWN}


def undoing_repeats(before: Settings, after: Settings, first: Settings) -> dict[str, Edit]:
    """The edits that take back each change to a `first` value. A list goes name by name."""
    undo = {}
    for name, (now, earlier) in edits_between(after, before).items():
        if all(isinstance(each, list) for each in (now, earlier, first.get(name))):
            repeated = (set(now) ^ set(earlier)) - (set(now) ^ set(first[name]))
            undo[name] = Edit(now, list(set(now) ^ repeated))
        elif first.get(name) == now:
            undo[name] = Edit(now, earlier)
    return undo


def overview(components: Components, settings: Settings) -> Settings:
    """Those of the settings by which a reader would tell runs apart."""
    kinds = ("optimizer", "scheduler", "accumulate", "clip_norm", "ema")
    precision = components.objective.precision
    return {
        "model": type(components.model).__name__,
        "optimizer": type(components.optimizer).__name__,
        **{name: value for name, value in settings.items() if name.partition(".")[0] in kinds},
        "autocast": precision and str(precision),
    }


def describe(edits: Mapping[str, Edit]) -> list[str]:
    """A line for each edit, up to a screenful."""
    lines = []
    for name, (old, new) in edits.items():
        if isinstance(old, list) and isinstance(new, list):
            lines += [f"{name}: {each or 'all'} added" for each in new if each not in old]
            lines += [f"{name}: {each or 'all'} removed" for each in old if each not in new]
        else:
            lines.append(f"{name}: {old} -> {new}")
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + ([f"and {more} more"] if more > 0 else [])


@contextmanager
def saved_parameters(components: Components, edits: Mapping[str, Edit]) -> Iterator[None]:
    """A block in which the optimizer has the parameters that it had before an edit to freezing.

    A script often gives its optimizer just the trainable ones. Those that stay keep their state.
    """
    optimizer, tensors = components.optimizer, _names(components).tensors
    given: dict[int, dict[str, Any]] = {}
    if any(name.startswith("requires_grad.") for name in edits):
        for number, group in enumerate(optimizer.param_groups):
            old = edits.get(f"parameters.{number}", Edit(None, None)).old
            if isinstance(old, list) and tensors.keys() >= set(old):
                given[number] = {k: group.pop(k) for k in ("params", "param_names") if k in group}
                group["params"] = [tensors[name] for name in old]
    try:
        yield
    finally:
        for number, entries in given.items():
            optimizer.param_groups[number].update(entries)
        if given:
            for param in set(tensors.values()) - set(parameters_of(optimizer)):
                optimizer.state.pop(param, None)


class ScriptValues:
    """The values behind the settings, taken just before a restore overwrites them."""

    def __init__(self, components: Components) -> None:
        self._components = components
        self._groups = [dict(group) for group in components.optimizer.param_groups]
        self._scaler = components.scaler.state_dict()
        schedule = components.scheduler
        self._schedule = None if schedule is None else copied(schedule.state_dict())

    def put_back(self, edits: Mapping[str, Edit], progress: Progress, by_hand: bool) -> None:
        """Make `edits` take effect on the restored objects.

        `by_hand` edits were made to a running Trainer, so a rate is the rate from here on. In a
        script it is the rate that a schedule starts from.
        """
        components = self._components
        rates = [group.get("lr") for group in components.optimizer.param_groups]
        scaler = components.scaler.state_dict()
        for name in edits:
            kind, _, rest = name.partition(".")
            if kind == "optimizer":
                number, _, option = rest.partition(".")
                group = components.optimizer.param_groups[int(number)]
                group[option] = self._groups[int(number)][option]
            elif kind == "scaler":
                scaler[rest] = self._scaler.get(rest)
        components.scaler.load_state_dict(scaler)
        self._put_back_flags(edits)
        if "eval" in edits:
            progress.kept_evaluating = _edited(progress.kept_evaluating, edits["eval"])
            progress.evaluating = _edited(progress.evaluating, edits["eval"])
        schedule = components.scheduler
        if schedule is None and "scheduler" in edits:  # the script has dropped it
            for group, given in zip(components.optimizer.param_groups, self._groups, strict=False):
                group["lr"] = given["lr"]
        if schedule is None or not any(_moves_schedule(name, schedule) for name in edits):
            return
        scripts = progress.settings.get("scheduler") != _RUNS_OWN
        by_steps = isinstance(schedule, LRScheduler) and not isinstance(schedule, ReduceLROnPlateau)
        if scripts and not by_hand and by_steps:
            self._rerun_schedule(schedule, schedule.last_epoch)
            return
        arguments = {name.split(".")[1] for name in edits if name.startswith("scheduler.")}
        arguments |= {"best"} if "mode" in arguments else set()
        given = {key: value for key, value in (self._schedule or {}).items() if key in arguments}
        schedule.load_state_dict(schedule.state_dict() | given)
        if not by_hand:
            self._scale_rates(schedule, edits, rates)

    def start_schedule(self, position: int) -> None:
        """Take a schedule that the checkpoint lacks to `position`, from the script's rates."""
        schedule = self._components.scheduler
        assert schedule is not None and self._schedule is not None
        for group, given in zip(
            self._components.optimizer.param_groups, self._groups, strict=False
        ):
            group.update({key: given[key] for key in given.keys() - group.keys()}, lr=given["lr"])
        by_steps = isinstance(schedule, LRScheduler) and not isinstance(schedule, ReduceLROnPlateau)
        if by_steps:
            self._rerun_schedule(schedule, position)

    def _put_back_flags(self, edits: Mapping[str, Edit]) -> None:
        for key, module in self._components.modules().items():
            flags, prefix = read_flags(module.store), f"requires_grad.{key}."
            own = {k.removeprefix(prefix): v.new for k, v in edits.items() if k.startswith(prefix)}
            flags["requires_grad"].update(own)
            if f"frozen.{key}" in edits:
                flags["frozen"] = _edited(flags["frozen"], edits[f"frozen.{key}"])
            write_flags(module.store, flags)

    def _rerun_schedule(self, schedule: LRScheduler, position: int) -> None:
        """Take the script's schedule through `position` steps."""
        assert self._schedule is not None
        groups = schedule.optimizer.param_groups
        added = groups[len(self._groups) :]  # by the run, at rates of its own
        del groups[len(self._groups) :]
        try:
            schedule.load_state_dict(self._schedule)
            for _ in range(position - schedule.last_epoch):
                schedule.step()
        finally:
            groups += added

    def _scale_rates(self, schedule: Any, edits: Mapping[str, Edit], rates: list[Any]) -> None:
        """Keep the cuts of a schedule that cannot be rerun, as a share of the edited rate."""
        for number, group in enumerate(self._components.optimizer.param_groups):
            old, new = edits.get(f"optimizer.{number}.lr", (None, None))
            if is_real(old) and is_real(new) and old:
                group["lr"] = new * (rates[number] / old)
                if number < len(getattr(schedule, "base_lrs", ())):
                    schedule.base_lrs[number] *= new / old


def _edited(names: list[str], edit: Edit) -> list[str]:
    """`names`, with those added and removed that the script added and removed."""
    old = edit.old if isinstance(edit.old, list) else names
    removed, added = set(old) - set(edit.new), set(edit.new) - set(old)
    return sorted((set(names) - removed) | added)


def _moves_schedule(name: str, schedule: object) -> bool:
    kind, option = _owner(name), name.rpartition(".")[2]
    driven = option.endswith("lr") or isinstance(schedule, OneCycleLR)
    return kind == "scheduler" or (kind == "optimizer" and driven)
