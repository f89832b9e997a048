"""Hooks around a Module's `forward`, and around its part of the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from nove.autograd.hooks import Hooks, RemovableHandle, global_hooks
from nove.autograd.modes import mode
from nove.errors import ArgumentError
from nove.nn.backward_hooks import BackwardCall


class ForwardHook(NamedTuple):
    """A hook, and how it asked to be called."""

    function: Callable[..., Any]
    with_kwargs: bool
    always_call: bool = False


class ForwardHooks:
    """The hooks of one Module, which has none of these until it registers one."""

    def __init__(self) -> None:
        self.before: Hooks[ForwardHook] = Hooks()
        self.after: Hooks[ForwardHook] = Hooks()
        self.before_backward: Hooks[Callable[..., Any]] = Hooks()
        self.after_backward: Hooks[Callable[..., Any]] = Hooks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(ForwardHooks()), **state)  # older pickles lack the backward hooks

    def __len__(self) -> int:
        return sum(map(len, vars(self).values()))

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`module.forward`, between the hooks."""
        pending, output, backward = iter(self.after), None, None
        try:
            for hook in self.before:
                args, kwargs = _run_before(hook, module, args, kwargs)
            if mode.grad and (self.before_backward.entries or self.after_backward.entries):
                backward = BackwardCall(module, self.before_backward, self.after_backward)
                args = backward.watch_inputs(args)
            output = module.forward(*args, **kwargs)
            for hook in pending:
                output = _run_after(hook, module, args, kwargs, output)
        except Exception:
            for hook in pending:
                if hook.always_call:
                    with suppress(Exception):  # the first error is the one to report
                        _run_after(hook, module, args, kwargs, output)
            raise
        return output if backward is None else backward.watch_output(output)


OF_ALL_MODULES: Hooks[tuple[str, Any]] = global_hooks()
"""Each hook comes with the name of its list in `ForwardHooks`."""


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`Module.register_forward_pre_hook` for all modules, ahead of their own hooks."""
    return OF_ALL_MODULES.add(("before", ForwardHook(hook, False)))


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook` for all modules, ahead of their own hooks."""
    return OF_ALL_MODULES.add(("after", ForwardHook(hook, with_kwargs, always_call)))


def register_module_full_backward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook` for all modules, ahead of their own hooks."""
    return OF_ALL_MODULES.add(("before_backward", hook))


def register_module_full_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`Module.register_full_backward_hook` for all modules, ahead of their own hooks."""
    return OF_ALL_MODULES.add(("after_backward", hook))


def _function(hook: Any) -> Callable[..., Any]:
    return hook.function if isinstance(hook, ForwardHook) else hook


def _is_builtin(entry: tuple[RemovableHandle, Any]) -> bool:
    """Whether the hook is a part of its layer, such as an adapter."""
    return (getattr(_function(entry[1]), "__module__", None) or "").startswith("nove.")


def with_global_hooks(own: ForwardHooks | None) -> ForwardHooks:
    """All that one call runs. An adapter stays first, so that hooks see the adapted output."""
    own, joined = own or ForwardHooks(), ForwardHooks()
    for stage, hooks in vars(own).items():
        first = [*takewhile(_is_builtin, hooks.entries)] if stage == "after" else []
        shared = [(handle, hook) for handle, (at, hook) in OF_ALL_MODULES.entries if at == stage]
        getattr(joined, stage).entries += [*first, *shared, *hooks.entries[len(first) :]]
    return joined


class HookDict(MutableMapping[int, Callable[..., Any]]):
    """One list of a module's hooks by their handles' `id`, through which scripts remove them."""

    def __init__(self, hooks: Hooks[Any]) -> None:
        self._hooks = hooks

    def _entries(self) -> dict[int, tuple[RemovableHandle, Any]]:
        return {entry[0].id: entry for entry in self._hooks.entries if not _is_builtin(entry)}

    def __getitem__(self, key: int) -> Callable[..., Any]:
        return _function(self._entries()[key][1])

    def __setitem__(self, key: int, hook: Callable[..., Any]) -> None:
        raise ArgumentError("Add a hook with one of the module's `register_*_hook` methods.")

    def __delitem__(self, key: int) -> None:
        self._entries()[key][0].remove()

    def __iter__(self) -> Iterator[int]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __repr__(self) -> str:
        return repr(dict(self))


def hook_dict(stage: str) -> property:
    """A Module's attribute for a `HookDict`. Assigning a dict removes the hooks that it lacks."""

    def read(module: Any) -> HookDict:
        return HookDict(getattr(module._hooks_of_forward or ForwardHooks(), stage))

    def write(module: Any, kept: Mapping[int, Callable[..., Any]]) -> None:
        hooks = read(module)
        hooks.update({key: hook for key, hook in kept.items() if hooks.get(key) is not hook})
        for key in hooks.keys() - kept.keys():
            del hooks[key]

    return property(read, write)


def _run_before(
    hook: ForwardHook, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    result = hook.function(module, args, *([kwargs] if hook.with_kwargs else []))
    if result is None:
        return args, kwargs
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not (isinstance(result, tuple) and len(result) == 2):
        raise ArgumentError("A forward pre-hook with_kwargs must return None or (args, kwargs).")
    return result


def _run_after(
    hook: ForwardHook, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any
) -> Any:
    result = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
    return output if result is None else result
