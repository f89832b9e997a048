"""Models in which a module overrides or hooks `state_dict` or `_load_from_state_dict`.

An override may read its weights as soon as `super()._load_from_state_dict` returns, so such a load
cannot be staged whole. It goes module by module, as in PyTorch, and is rolled back if it fails.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from nove.autograd.hooks import Hooks
from nove.autograd.parameter import backup_lazy, is_lazy
from nove.autograd.tensor import Tensor, array_of, array_to_write, wrap
from nove.backend.lock import exclusive
from nove.backend.meta import is_meta
from nove.backend.signals import uninterrupted
from nove.errors import MismatchError
from nove.store.load.advice import mismatch_error
from nove.store.load.match import Match, Misfit, same_values, tie_groups
from nove.store.load.mirror import mirror
from nove.store.load.report import IncompatibleKeys
from nove.store.load.source import MappingSource, Source, read_array
from nove.store.load.stages import LoadRequest, commit, mark_loaded, prepare
from nove.store.paramstore import ParamStore
from nove.store.tree import all_tensors, own_tensors, registries, transient_names, walk

ASSIGN = "assign_to_params_buffers"
"""The key of `local_metadata` under which an override is told of `assign`."""


class StateHooks:
    """The hooks on one Module's `state_dict` and `load_state_dict`."""

    def __init__(self) -> None:
        self.before_save: Hooks[Callable[..., Any]] = Hooks()
        self.after_save: Hooks[Callable[..., Any]] = Hooks()
        self.before_load: Hooks[Callable[..., Any]] = Hooks()
        self.after_load: Hooks[Callable[..., Any]] = Hooks()


def without_module(hook: Callable[..., Any], module: object, *args: Any) -> Any:
    """Call a hook that does not take its module."""
    return hook(*args)


class Module(Protocol):
    """What this file needs of `nn.Module`, which imports it."""

    store: ParamStore
    _hooks_of_state: StateHooks

    @property
    def _modules(self) -> Mapping[str, Module]: ...
    @property
    def _load_from_state_dict(self) -> Callable[..., None]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def modules(self) -> Iterator[Module]: ...
    def named_modules(self, *, remove_duplicate: bool) -> Iterator[tuple[str, Module]]: ...


def overrides(module: Module, method: str) -> bool:
    """Whether the module's class, or the module itself, replaces one of `Module`'s methods."""
    defining = [kind for kind in type(module).__mro__ if method in vars(kind)]
    return len(defining) > 1 or method in vars(module)


def has_custom_save(module: Module) -> bool:
    """Whether this module overrides or hooks `state_dict`."""
    hooks = module._hooks_of_state
    return bool(hooks.before_save or hooks.after_save) or overrides(module, "state_dict")


def has_custom_load(module: Module) -> bool:
    """Whether this module overrides `_load_from_state_dict`, or hooks `load_state_dict`."""
    hooks = module._hooks_of_state
    return bool(hooks.before_load or hooks.after_load) or overrides(module, "_load_from_state_dict")


def custom_loaders(model: Module) -> list[str]:
    """The paths of the modules that have a custom load."""
    modules = model.named_modules(remove_duplicate=False)
    return [path for path, module in modules if has_custom_load(module)]


def saved_tensors(module: Module, prefix: str) -> dict[str, Tensor]:
    """The saved tensors that belong to no submodule: the direct ones, and those of bare stores."""
    own = own_tensors(module.store)
    for name, child in module.store.children.items():
        if child is not None and vars(module).get(name, child) is child:
            own |= {f"{name}.{key}": tensor for key, tensor in child.state_dict().items()}
    return {prefix + name: tensor for name, tensor in own.items()}


def load_own_tensors(
    module: Module,
    state: Mapping[str, Any],
    prefix: str,
    strict: bool,
    keys: IncompatibleKeys,
    assign: bool,
) -> None:
    """What `Module._load_from_state_dict` does."""
    own = saved_tensors(module, prefix)
    if found := {key: tensor for key, tensor in own.items() if key in state}:
        source = MappingSource("The state_dict", {key: state[key] for key in found})
        commit([prepare(LoadRequest(mirror(found), source, assign=assign))])
    if strict:
        children = tuple(f"{prefix}{name}." for name in module._modules)
        others = (key for key in state if key.startswith(prefix) and key not in own)
        keys.missing_keys.extend(key for key in own if key not in state)
        keys.unexpected_keys.extend(key for key in others if not key.startswith(children))


def load_by_module(
    model: Module, state: Mapping[str, Any], strict: bool, assign: bool = False
) -> IncompatibleKeys:
    """Call each module's `_load_from_state_dict`, parents first. It undoes nothing."""
    source, metadata = MappingSource("The state_dict", state), getattr(state, "_metadata", {})
    missing: list[str] = []
    unexpected: list[str] = []
    errors: list[str] = []

    def visit(module: Module, part: dict[str, Any], prefix: str) -> None:
        local = dict(metadata.get(prefix[:-1], {})) | ({ASSIGN: True} if assign else {})
        module = next(module.modules())  # what a wrapper such as DistributedDataParallel wraps
        module._load_from_state_dict(part, prefix, local, True, missing, unexpected, errors)
        for name, child in module._modules.items():
            below = f"{prefix}{name}."
            visit(child, {key: item for key, item in part.items() if key.startswith(below)}, below)
        for hook in module._hooks_of_state.after_load:
            hook(module, IncompatibleKeys(missing, unexpected))

    visit(model, OrderedDict(state), "")
    if errors:
        raise MismatchError(
            "\n  ".join(["The state_dict was refused. Nothing was loaded.", *errors])
        )
    tensors, absent = model.store.state_dict(), set(missing)
    filled = [group for group in tie_groups(tensors) if not absent.issuperset(group)]
    loaded = {name for group in filled for name in group}
    missing = [name for name in missing if name not in loaded]
    misfits = [misfit for group in filled for misfit in _split_ties(group, source)]
    loads_nothing = tensors and not filled and len(unexpected) >= len(state)
    if misfits or loads_nothing or (strict and (missing or unexpected)):
        match = Match(filled, [], missing, unexpected)
        raise mismatch_error(source, "", (len(state), len(tensors)), match, misfits)
    mark_loaded(model.store, loaded)
    return IncompatibleKeys(missing, unexpected)


def _split_ties(group: list[str], source: Source) -> Iterator[Misfit]:
    names = [name for name in group if name in source] if len(group) > 1 else []
    for name in names[1:]:
        first, other = read_array(source, names[0]), read_array(source, name)
        if first.dtype == other.dtype and not same_values(first, other):
            yield Misfit(name, "tied", f"to {names[0]} in the store, but has other values")


@contextmanager
def rollback(model: Module) -> Iterator[None]:
    """A block that leaves the model as it was if it raises. It holds a copy of every tensor."""
    with exclusive():
        undo = backup(model)
        try:
            yield
        except BaseException:
            with uninterrupted():
                undo()
            raise


def backup(model: Module) -> Callable[[], None]:
    """A function that puts back the model's present tensors, members and attributes."""
    containers: list[Any] = [vars(module) for module in model.modules()]
    for _, store in walk(model.store, once=True):
        containers += [*registries(store), transient_names(store)]
    contents = [container.copy() for container in containers]
    tensors = all_tensors(model.store, transient=True)
    arrays = {tensor: (array_of(tensor), array_of(tensor).copy()) for tensor in tensors.values()}
    lazy = [backup_lazy(tensor) for tensor in arrays if is_lazy(tensor)]
    copies = {id(array): wrap(values) for array, values in arrays.values()}
    state: dict[str, Any] = {}
    with suppress(Exception):  # a module may have nothing to save until its first load
        state = model.state_dict()
        state.update({key: _copy(value, copies) for key, value in state.items()})

    def undo() -> None:
        for uninitialise in lazy:
            uninitialise()
        # Only the overrides know what they changed inside their attributes. They may refuse again.
        with suppress(Exception):
            load_by_module(model, state, strict=False)
        for container, content in zip(containers, contents, strict=True):
            container.clear()
            container.update(content)
        for tensor, (array, values) in arrays.items():
            if not (is_meta(array) or same_values(array, values)):
                array_to_write(tensor)
                array[...] = values
            if array_of(tensor) is not array:
                tensor.data = wrap(array)

    return undo


def _copy(value: Any, copies: Mapping[int, Tensor]) -> Any:
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    return copies[id(array_of(value))] if id(array_of(value)) in copies else value.detach().clone()
