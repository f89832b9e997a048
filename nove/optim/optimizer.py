"""`Optimizer`: parameter groups, their state, and saving and restoring both."""

from __future__ import annotations

import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack
from functools import wraps
from typing import Any, TypeAlias

from nove.autograd.hooks import RemovableHandle
from nove.autograd.tensor import Tensor, array_to_write, stamp_of
from nove.backend.lock import updating
from nove.backend.signals import uninterrupted
from nove.errors import ArgumentError, DTypeError, MismatchError
from nove.ops.optim import zero_gradients
from nove.optim.hooks import NO_HOOKS, Hook, OptimizerHooks, edited, hooked_step
from nove.optim.hooks import register_optimizer_step_post_hook as register_optimizer_step_post_hook
from nove.optim.hooks import register_optimizer_step_pre_hook as register_optimizer_step_pre_hook
from nove.optim.order import WRAPPED, is_optimizer_state, match_names, reordered
from nove.optim.plain import copied, plain
from nove.store.patterns import join

Group: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
ParamsT: TypeAlias = Params  # PyTorch's name

required: Any = object()
"""The default of an option that each group must be given."""

_LATER_OPTIONS = frozenset(
    ["capturable", "decoupled_weight_decay", "differentiable", "foreach", "fused", "maximize"]
)
"""Options that the states of older versions of PyTorch lack."""


class Optimizer:
    """The base of all optimizers. A subclass passes its options as `defaults` and defines `step`.

    `params` holds tensors, `(name, tensor)` pairs, or dicts with "params" and any options that
    differ for that group. A snapshot or a save in another thread never sees half of a `step`.

    >>> weight = nn.Parameter(nove.tensor(3.0))
    >>> optimizer = optim.SGD([weight], lr=0.25)
    >>> optimizer.zero_grad()
    >>> weight.square().backward()
    >>> optimizer.step()
    >>> weight.item()
    1.5
    """

    _optimizer_hooks = NO_HOOKS

    def __init_subclass__(cls, guard: bool = True, **options: Any) -> None:
        super().__init_subclass__(**options)
        owner = next(base for base in cls.__mro__ if "step" in vars(base))
        if owner is cls or not issubclass(owner, Optimizer):
            step = inspect.getattr_static(cls, "step")
            cls.step = hooked_step(_guarded(step) if guard else step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise DTypeError("An optimizer takes an iterable of tensors; put this one in a list.")
        self.defaults = dict(defaults)
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        items: list[Any] = _in_order(params)
        if not items:
            raise ArgumentError("The optimizer got an empty parameter list.")
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters: a dict with "params" and any options of their own."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise ArgumentError('A parameter group must be a dict with the key "params".')
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else _in_order(given)
        group = {**param_group, "params": params}
        if params and all(isinstance(item, tuple) for item in params):
            group["param_names"], group["params"] = map(list, zip(*params, strict=True))
        for key, value in self.defaults.items():
            if group.setdefault(key, value) is required:
                raise ArgumentError(f"{type(self).__name__} needs {key}, for all or in each group.")
        self._check_group(group)
        param_group.update(group)
        self.param_groups.append(param_group)

    def _check_group(self, group: Group) -> None:
        for param in group["params"]:
            if not isinstance(param, Tensor):
                raise DTypeError(f"An optimizer can only take tensors, not {type(param).__name__}.")
            if not param.is_leaf:
                raise ArgumentError("An optimizer can only take leaf tensors; detach() this one.")
        distinct = set(group["params"])
        if not distinct.isdisjoint(parameters_of(self)):
            raise ArgumentError("Some parameters appear in more than one parameter group.")
        if len(distinct) < len(group["params"]):
            warnings.warn("A parameter group holds a parameter twice.", stacklevel=2)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the gradients and returns the loss."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or fill them with zeros."""
        if set_to_none:
            for param in parameters_of(self):
                param.grad = None
        else:
            zero_gradients(parameters_of(self))

    def state_dict(self) -> dict[str, Any]:
        """`{"state": {number: {...}}, "param_groups": [...]}`, with parameters numbered in order.

        The tensors are the optimizer's own, so later steps change them. Optimizers that this one
        keeps in its attributes, as SAM and Lookahead do, are under "wrapped_optimizers".
        """
        for hook in self._optimizer_hooks.before_save:
            hook(self)
        numbers: dict[Tensor, int] = {}
        for number, param in enumerate(parameters_of(self)):
            numbers.setdefault(param, number)
        with updating(numbers):
            state = {numbers[param]: self.state[param] for param in numbers if param in self.state}
            groups = [
                {**group, "params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ]
            others = {
                key: value for key, value in self.state.items() if not isinstance(key, Tensor)
            }
            saved = plain({"state": {**state, **others}, "param_groups": groups})
            for name, inner in wrapped_optimizers(self).items():
                params = [[numbers.get(p) for p in group["params"]] for group in inner.param_groups]
                entry = {"params": params, "state_dict": inner.state_dict()}
                saved.setdefault(WRAPPED, {})[name] = entry
        return edited(self._optimizer_hooks.after_save, self, saved)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in the result of `state_dict`. If it does not fit, raise and change nothing.

        State is matched by name if both optimizers were given names, and otherwise by position.
        """
        if hooks := self._optimizer_hooks.before_load:
            state_dict = edited(hooks, self, dict(state_dict))
        check_fit(self, state_dict)
        state_dict = match_names(state_dict, self.param_groups)
        groups, owners = [], {}
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            kept = {key: group[key] for key in (*_LATER_OPTIONS, "param_names") if key in group}
            absent = {key: value for key, value in kept.items() if key not in saved}
            groups.append({**copied(dict(saved)), **absent, "params": group["params"]})
            for number, param in zip(saved["params"], group["params"], strict=True):
                owners[number] = param, groups[-1]
        state: defaultdict[Any, State] = defaultdict(dict)
        for key, saved in state_dict["state"].items():
            if key in owners:
                param, group = owners[key]
                state[param] = self._restored(saved, param, group, f"parameter {key}")
            elif isinstance(key, str) and not key.isdigit():
                state[key] = copied(saved)
            else:
                raise misfit(self, f"it has state for parameter {key!r}, which is in no group")
        inner_states = self._inner_states(state_dict, {n: id(p) for n, (p, _) in owners.items()})
        with updating(parameters_of(self)), uninterrupted():
            undo = backup(self)
            try:
                # In place, since wrappers and schedules may hold the same dicts.
                refill(self.state, state)
                for group, loaded in zip(self.param_groups, groups, strict=True):
                    refill(group, loaded)
                self.__setstate__({"state": self.state, "param_groups": self.param_groups})
                for inner, saved in inner_states:
                    inner.load_state_dict(saved)
            except BaseException:
                undo()
                raise
        for hook in self._optimizer_hooks.after_load:
            hook(self)

    def _own_hooks(self) -> OptimizerHooks:
        return vars(self).setdefault("_optimizer_hooks", OptimizerHooks())

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before `step`. It may return `(args, kwargs)`."""
        return self._own_hooks().before_step.add(hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after `step`."""
        return self._own_hooks().after_step.add(hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return self._own_hooks().before_save.add(hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on the result, which it may change or replace."""
        return self._own_hooks().after_save.add(hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before a load. It may change or replace the state."""
        return self._own_hooks().before_load.add(hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` after a load."""
        return self._own_hooks().after_load.add(hook, prepend)

    def _inner_states(
        self, state_dict: Mapping[str, Any], ids: Mapping[Any, int]
    ) -> list[tuple[Optimizer, Any]]:
        """Each wrapped optimizer, with its saved state in the order of its own parameters."""
        inners, saved = wrapped_optimizers(self), state_dict.get(WRAPPED, {})
        if unknown := saved.keys() - inners.keys():
            raise misfit(self, f"it has state for a wrapped optimizer {min(unknown)!r}")
        if (absent := inners.keys() - saved.keys()) and not saves_itself(self):
            message = f"The state has nothing for the wrapped optimizer {min(absent)!r}"
            warnings.warn(f"{message}, which stays as it is.", stacklevel=3)
        states = []
        for name, entry in saved.items():
            inner, state = inners[name], entry["state_dict"]
            theirs = [[ids.get(number) for number in group] for group in entry["params"]]
            ours = [list(map(id, group["params"])) for group in inner.param_groups]
            if not any(None in group for group in theirs):  # else it steps tensors of its own
                if list(map(set, theirs)) != list(map(set, ours)):
                    raise misfit(self, f"the wrapped optimizer {name!r} had other parameters")
                state = reordered(state, theirs, ours)
            states.append((inner, state))
        return states

    def _restored(self, saved: State, param: Tensor, group: Group, label: str) -> State:
        """A copy of one parameter's saved state, on its device. Dtypes stay as they were saved."""

        def beside_param(tensor: Tensor) -> Tensor:
            return tensor.detach().to(param.device, copy=True)

        if not isinstance(saved, Mapping):
            raise misfit(self, f"the state of {label} is not a dict")
        return {
            key: copied(value) if key == "step" else plain(value, beside_param)
            for key, value in saved.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_optimizer_hooks"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    """The parameters of all its groups, in order."""
    return [param for group in optimizer.param_groups for param in group["params"]]


def misfit(optimizer: Optimizer, why: str) -> MismatchError:
    """The error for a saved state that does not fit."""
    name = type(optimizer).__name__
    return MismatchError(f"The state does not fit this {name}: {why}. Nothing was loaded.")


def check_fit(optimizer: Optimizer, state_dict: Mapping[str, Any]) -> None:
    """Raise unless `state_dict` has the optimizer's groups, with their sizes and options."""
    if not is_optimizer_state(state_dict):
        raise misfit(optimizer, 'it must be a dict with the keys "state" and "param_groups"')
    saved_groups = state_dict["param_groups"]
    theirs = [len(group.get("params", ())) for group in saved_groups]
    ours = [len(group["params"]) for group in optimizer.param_groups]
    if theirs != ours:
        raise misfit(optimizer, f"its groups have {theirs} parameters, the optimizer's {ours}")
    for group, saved in zip(optimizer.param_groups, saved_groups, strict=True):
        if missing := (optimizer.defaults.keys() & group.keys()) - saved.keys() - _LATER_OPTIONS:
            lacks = ", ".join(sorted(missing))
            raise misfit(optimizer, f"it lacks {lacks}, so another kind of optimizer made it")


def saves_itself(optimizer: Optimizer) -> bool:
    """Whether its class has a `state_dict` of its own."""
    return type(optimizer).state_dict is not Optimizer.state_dict


def _held_optimizers(optimizer: Optimizer) -> Iterator[tuple[str, Optimizer]]:
    """The others in its attributes, or in a list or dict there, by dotted name."""
    for name, value in vars(optimizer).items():
        items: Iterable[tuple[Any, object]] = [("", value)]
        if name != "state" and isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            if isinstance(item, Optimizer) and item is not optimizer:
                yield join(name, str(key)), item


def wrapped_optimizers(optimizer: Optimizer) -> dict[str, Optimizer]:
    """The optimizers that it holds, but for one whose state and groups are its own."""
    return {
        name: inner
        for name, inner in _held_optimizers(optimizer)
        if inner.state is not optimizer.state
        or inner.param_groups is not optimizer.param_groups
        or wrapped_optimizers(inner)
    }


def with_wrapped(optimizer: Optimizer) -> list[Optimizer]:
    """The optimizer, and all that it wraps at any depth."""
    held = (inner for _, inner in _held_optimizers(optimizer))
    return [optimizer, *(each for inner in held for each in with_wrapped(inner))]


def backup(optimizer: Optimizer) -> Callable[[], None]:
    """A function that undoes a load into the optimizer and those it wraps, and any new groups."""
    optimizers = with_wrapped(optimizer)
    dicts = [d for o in optimizers for d in (vars(o), getattr(o, "state", {}), *o.param_groups)]
    contents = [(each, dict(each)) for each in dicts]
    groups = [(each.param_groups, list(each.param_groups)) for each in optimizers]

    def undo() -> None:
        for target, content in contents:
            refill(target, content)
        for held, before in groups:
            held[:] = before

    return undo


def refill(target: MutableMapping[Any, Any], content: Mapping[Any, Any]) -> None:
    """Replace the items of `target`, in place."""
    target.clear()
    target.update(content)


def _in_order(params: Iterable[Any]) -> list[Any]:
    if isinstance(params, (set, frozenset)):
        raise DTypeError("Parameters must be in a list: a set's order changes from run to run.")
    return list(params)


def _guarded(step: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass's `step`, run inside `updating`, so that no snapshot or save sees half of it."""

    @wraps(step)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        params = parameters_of(self)
        with ExitStack() as held:
            held.enter_context(updating(params))
            if args and callable(args[0]):
                args = (_unlocked(args[0], held, params), *args[1:])
            elif callable(kwargs.get("closure")):
                kwargs["closure"] = _unlocked(kwargs["closure"], held, params)
            result = step(self, *args, **kwargs)
            # Writes through `.data` leave no trace. They cannot be counted beforehand, because a
            # second-order method differentiates through the parameters within its step.
            for param in params:
                if param.grad is not None:
                    array_to_write(param)
            return result

    return call


def _unlocked(
    closure: Callable[..., Any], held: ExitStack, params: list[Tensor]
) -> Callable[..., Any]:
    """The closure, run with the lock released unless the step may already have begun to write."""
    untouched = list(map(stamp_of, params))

    def call(*args: Any, **kwargs: Any) -> Any:
        if list(map(stamp_of, params)) != untouched:
            return closure(*args, **kwargs)
        held.close()
        try:
            return closure(*args, **kwargs)
        finally:
            held.enter_context(updating(params))

    return call
