"""`Module`: a function with state, which it keeps in its `store`."""

from __future__ import annotations

import builtins
import copy
import warnings
from collections import OrderedDict
from collections.abc import (
    Callable,
    ItemsView,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from functools import cached_property, partial
from importlib import import_module
from types import MappingProxyType, MethodType
from typing import Any, Self, TypeVar

from nove.autograd.hooks import RemovableHandle
from nove.autograd.parameter import Buffer, Parameter, is_lazy
from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend import dtypes
from nove.backend.devices import DeviceLike
from nove.backend.lock import exclusive, updating
from nove.backend.signals import uninterrupted
from nove.errors import ArgumentError, DTypeError
from nove.nn.forward_hooks import (
    OF_ALL_MODULES,
    ForwardHook,
    ForwardHooks,
    hook_dict,
    with_global_hooks,
)
from nove.nn.overrides import (
    ASSIGN,
    StateHooks,
    custom_loaders,
    has_custom_load,
    load_by_module,
    load_own_tensors,
    rollback,
    saved_tensors,
    without_module,
)
from nove.ops.conversion import KEEP, Layout, parse_target
from nove.ops.creation import zeros_like
from nove.ops.optim import zero_gradients
from nove.store.load.report import IncompatibleKeys
from nove.store.load.source import MappingSource
from nove.store.load.stages import LoadRequest, run, run_hooks
from nove.store.load.unfilled import mark_unset
from nove.store.moves import Conversion, Move
from nove.store.paramstore import ParamStore, bind_attributes, register_child, replace_param
from nove.store.patterns import check_name, join
from nove.store.tree import is_named, kind_of, own_tensors, transient_names, walk

T = TypeVar("T", bound=Tensor)


class Module:
    """The base of all layers and models. Subclasses define `forward`.

    Assigning a Parameter, a Buffer or a Module to an attribute registers it in `self.store`.

    >>> class Scaled(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.linear = nn.Linear(3, 2)
    ...         self.scale = nn.Parameter(nove.ones(2))
    ...
    ...     def forward(self, x):
    ...         return self.linear(x) * self.scale
    >>> list(Scaled().state_dict())
    ['scale', 'linear.weight', 'linear.bias']
    """

    # The store refers to `__dict__`. In a slot it makes no cycle, so a model is freed at once.
    __slots__ = ("__dict__", "__weakref__", "store")
    store: ParamStore

    _names_children = True
    """False in containers and wrappers, whose keys would make poor names for a child's file."""
    _takes_global_hooks = True
    """False in wrappers, or those hooks would see one output twice."""
    training = True
    _version = 1  # for `_load_from_state_dict`, as `local_metadata["version"]`
    _hooks_of_forward: ForwardHooks | None = None
    _hooks_of_state = StateHooks()  # always empty: a module gets its own with its first hook
    _computed_by: Mapping[str, Any] = MappingProxyType({})
    """The parametrizations that compute an attribute, by its name. See `nn/parametrize.py`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for method in "get_extra_state", "_save_to_state_dict":
            if hasattr(cls, method):
                raise ArgumentError(
                    f"{cls.__name__} defines {method}, which nove never calls, so that state "
                    "would not be saved. Keep it in a buffer."
                )

    def __init__(self) -> None:
        self.training = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        module._own(ParamStore())
        return module

    # `inspect` would show the parameters of `__new__` for a class that has no others.
    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]

    def _own(self, store: ParamStore) -> None:
        object.__setattr__(self, "store", store)
        bind_attributes(store, vars(self))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    # The store travels beside the state, so that a subclass's `__getstate__` cannot lose it.
    def __reduce__(self) -> tuple[Any, ...]:
        return Module.__new__, (type(self),), _parts(self), None, None, restore

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = Module.__new__(type(self))
        restore(clone, copy.deepcopy(_parts(self), memo))
        return clone

    def __copy__(self) -> Self:
        clone = Module.__new__(type(self))
        restore(clone, (copy.copy(self.store), _parts(self)[1]))
        return clone

    def __setattr__(self, name: str, value: Any) -> None:
        store, kind = self.store, kind_of(self.store, name)
        if name == "store":
            raise AttributeError("A Module's `store` is its ParamStore; choose another name.")
        if name in self._computed_by:
            self._computed_by[name].write(self, value)
        elif isinstance(value, Parameter):
            self._check_free(name, vars(self))
            store.set_param(name, value)
        elif kind == "parameter":
            store.set_param(name, value)
        elif isinstance(value, Module):
            self._check_free(name, vars(self))
            self._adopt(name, value)
        elif kind == "child":
            self._adopt(name, value)
        elif isinstance(value, Buffer):
            self._check_free(name, vars(self))
            store.set_buffer(name, value, value.persistent)
        elif kind == "buffer":
            store.set_buffer(name, value, name not in transient_names(store))
        else:
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        # Members are in `__dict__`. Looking again serves a subclass that calls this for one, and
        # raises a property's own error.
        if name in self._computed_by:
            return self._computed_by[name].read(self)
        return object.__getattribute__(self, name)

    def __delattr__(self, name: str) -> None:
        if kind_of(self.store, name):
            self.store.remove(name)
        else:
            object.__delattr__(self, name)

    def _check_free(self, name: str, replaceable: Mapping[str, object]) -> None:
        """Refuse a name that a method, a property or another kind of attribute has."""
        if check_name(name) in replaceable:
            return
        inherited = getattr(type(self), name, None)
        is_taken = hasattr(inherited, "__get__") and not isinstance(inherited, cached_property)
        if name in vars(self) or name in self._computed_by or is_taken:
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}.")

    def _adopt(self, name: str, module: object) -> None:
        if module is None:
            register_child(self.store, name, None, None)
        elif isinstance(module, Module):
            register_child(self.store, name, module.store, module)
            if self._names_children and not is_named(module.store):
                module.store.name = name
        elif type(module).__module__ == "einops.layers.torch":
            self._adopt(name, import_module("einops.layers.nove").like(module))
        else:
            raise DTypeError(
                f"Submodule {name!r} must be an nn.Module or None, not {type(module).__name__}."
            )

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. `None` reserves the name, and is not saved."""
        self._check_free(name, self.store.params)
        self.store.set_param(name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained; saved if `persistent`."""
        self._check_free(name, self.store.buffers)
        self.store.set_buffer(name, tensor, persistent)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule."""
        self._check_free(name, self.store.children)
        self._adopt(name, module)

    register_module = add_module

    @property
    def _modules(self) -> MutableMapping[str, Module]:
        """The direct submodules, with any repeats."""
        return _Submodules(self)

    @property
    def _parameters(self) -> MutableMapping[str, Any]:
        """The direct parameters, with those that are None."""
        return _Tensors(self, buffers=False)

    @property
    def _buffers(self) -> MutableMapping[str, Any]:
        """The direct buffers, with those that are None."""
        return _Tensors(self, buffers=True)

    @property
    def _non_persistent_buffers_set(self) -> set[str]:
        return transient_names(self.store)

    def _get_name(self) -> str:
        return type(self).__name__

    def get_submodule(self, target: str) -> Module:
        """The submodule with this dotted name; this module for an empty one."""
        module: Module = self
        for name in target.split(".") if target else ():
            child = getattr(module, name, None)
            if not isinstance(child, Module):
                raise AttributeError(f"{type(module).__name__} has no submodule {name!r}.")
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` under this dotted name. With `strict`, it must replace one."""
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        parent.add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name."""
        path, _, name = target.rpartition(".")
        param = self.get_submodule(path).store.params.get(name)
        if param is None:
            raise AttributeError(f"{type(self).__name__} has no parameter {target!r}.")
        return param

    def get_buffer(self, target: str) -> Tensor | None:
        """The buffer with this dotted name."""
        path, _, name = target.rpartition(".")
        buffers = self.get_submodule(path).store.buffers
        if name not in buffers:
            raise AttributeError(f"{type(self).__name__} has no buffer {target!r}.")
        return buffers[name]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules with their names, each once."""
        seen = set()
        for name, module in self._modules.items():
            if id(module) not in seen:
                seen.add(id(module))
                yield name, module

    def children(self) -> Iterator[Module]:
        """The direct submodules, each once."""
        return (module for _, module in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it with their dotted names, but for those in `memo`."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            yield from child.named_modules(memo, join(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_tensors(
        self,
        kind: Callable[[ParamStore], Mapping[str, T | None]],
        prefix: str,
        recurse: bool,
        remove_duplicate: bool,
    ) -> Iterator[tuple[str, T]]:
        seen = set()
        for path, store in walk(self.store) if recurse else [("", self.store)]:
            for name, tensor in kind(store).items():
                if tensor is not None and not (remove_duplicate and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield join(join(prefix, path), name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes once, under its first."""
        return self._named_tensors(lambda store: store.params, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (param for _, param in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names, persistent or not."""
        return self._named_tensors(lambda store: store.buffers, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method.")

    forward: Callable[..., Any] = _missing_forward  # an attribute, so any signature may replace it

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if OF_ALL_MODULES.entries and self._takes_global_hooks:
            return with_global_hooks(self._hooks_of_forward).call(self, args, kwargs)
        if self._hooks_of_forward is None:
            return self.forward(*args, **kwargs)
        return self._hooks_of_forward.call(self, args, kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Replace `forward` by what `nove.compile` makes of it with these options."""
        forward = MethodType(type(self).forward, self)
        vars(self)["forward"] = import_module("nove.compiler").compile(forward, *args, **kwargs)

    _forward_pre_hooks, _forward_hooks = hook_dict("before"), hook_dict("after")
    _backward_pre_hooks, _backward_hooks = hook_dict("before_backward"), hook_dict("after_backward")

    def _own_hooks(self) -> ForwardHooks:
        return vars(self).setdefault("_hooks_of_forward", ForwardHooks())

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return self._own_hooks().before.add(ForwardHook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        return self._own_hooks().after.add(ForwardHook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)` on the outputs' gradients. It may return others."""
        return self._own_hooks().before_backward.add(hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when the inputs' gradients are known.

        Both are tuples, with an item for each positional argument or output. It may return another
        `grad_input`.
        """
        return self._own_hooks().after_backward.add(hook, prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """The older name of `register_full_backward_hook`."""
        return self.register_full_backward_hook(hook)

    def _state_hooks(self) -> StateHooks:
        module = next(self.modules())  # what a wrapper such as DistributedDataParallel wraps
        return vars(module).setdefault("_hooks_of_state", StateHooks())

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` reads this module."""
        return self._state_hooks().before_save.add(hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may change the entries."""
        return self._state_hooks().after_save.add(hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, ...)` with the arguments of `_load_from_state_dict`, ahead of it."""
        return self._state_hooks().before_load.add(hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        function = hook if with_module else partial(without_module, hook)
        return self.register_load_state_dict_pre_hook(function)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once it is loaded. It may change the two lists."""
        return self._state_hooks().after_load.add(hook)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, or with False in evaluation mode."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"train takes True or False, not {mode!r}.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Put this module and all below it in evaluation mode."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every submodule, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter. `store.freeze` also stops norm statistics."""
        for param in self.parameters():
            param.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        if set_to_none:
            for param in self.parameters():
                param.grad = None
        else:
            zero_gradients(self.parameters())

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The saved tensors by dotted name: the live memory, detached unless `keep_vars`.

        Each submodule's `state_dict` is called in turn, and may add entries to `destination`.
        """
        state = OrderedDict() if destination is None else destination
        metadata = {"version": self._version}
        if isinstance(state, OrderedDict) and has_custom_load(self):
            vars(state).setdefault("_metadata", {})[prefix[:-1]] = metadata
        for hook in self._hooks_of_state.before_save:
            hook(self, prefix, keep_vars)
        in_use = {**self._parameters, **self._buffers} if keep_vars else {}  # `functional_call`'s
        for name, tensor in saved_tensors(self, prefix).items():
            state[name] = (
                in_use.get(name.removeprefix(prefix), tensor) if keep_vars else tensor.detach()
            )
        for name, child in self._modules.items():
            path = f"{prefix}{name}."
            result = child.state_dict(destination=state, prefix=path, keep_vars=keep_vars)
            if result is not state and (lost := [key for key in result or () if key not in state]):
                warnings.warn(
                    f"{type(child).__name__}.state_dict returned {lost[0]!r} without adding it to "
                    "`destination`, so the parent's state_dict lacks it, as in PyTorch.",
                    stacklevel=2,
                )
        for hook in self._hooks_of_state.after_save:
            result = hook(self, state, prefix, metadata)
            state = state if result is None else result
        return state

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors. An override may take or change entries under `prefix`."""
        keys = IncompatibleKeys(missing_keys, unexpected_keys)
        for hook in self._hooks_of_state.before_load:
            hook(self, state_dict, prefix, local_metadata, strict, *keys, error_msgs)
        load_own_tensors(self, state_dict, prefix, strict, keys, local_metadata.get(ASSIGN, False))

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the existing tensors: all of them or, on a `MismatchError`, none.

        With `assign` nothing is copied: the tensors take the values' memory, dtype and device.
        They stay the same objects, so ties and optimizers hold.
        """
        if not isinstance(state_dict, Mapping):
            raise DTypeError(
                f"load_state_dict takes a mapping, not {type(state_dict).__name__}. "
                "For a file, use store.load."
            )
        source = MappingSource("The state_dict", state_dict)
        request = LoadRequest(self.store, source, strict=strict, assign=assign)
        if custom_loaders(self):
            with rollback(self):
                keys = load_by_module(self, state_dict, strict, assign)
            run_hooks(request)
            return keys
        report = run(request)
        return IncompatibleKeys(report.missing, report.unexpected)

    def _stores(self, recurse: bool) -> list[ParamStore]:
        return [store for _, store in walk(self.store, once=True)] if recurse else [self.store]

    def _convert(self, conversion: Conversion, recurse: bool = True) -> Self:
        with exclusive():
            stores = self._stores(recurse)
            # A buffer may be the caller's own tensor, or another model's, so it is replaced.
            buffers = [
                (store, name, buffer)
                for store in stores
                for name, buffer in store.buffers.items()
                if buffer is not None and not (buffer.requires_grad or is_lazy(buffer))
            ]
            stand_ins = {buffer: wrap(array_of(buffer)) for _, _, buffer in buffers}
            tensors = [x for store in stores for x in own_tensors(store, transient=True).values()]
            move = Move()
            move.convert([stand_ins.get(tensor, tensor) for tensor in tensors], conversion)
            with uninterrupted():
                move.commit()
                for store, name, buffer in buffers:
                    if array_of(stand_ins[buffer]) is not array_of(buffer):
                        store.set_buffer(
                            name, stand_ins[buffer], name not in transient_names(store)
                        )
        return self

    def to(
        self,
        *args: Any,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        non_blocking: bool = False,
        memory_format: Layout = KEEP,
    ) -> Self:
        """Move all tensors to a device, or cast the floats, in place. A failure changes none."""
        where, kind = parse_target(args, device, dtype)
        if kind is not None and not (kind.is_floating_point or kind.is_complex):
            raise DTypeError(f"Module.to takes only floating-point and complex dtypes, not {kind}.")

        def conversion(tensor: Tensor) -> Tensor:
            casts = tensor.is_floating_point() or (tensor.is_complex() and kind and kind.is_complex)
            return tensor.to(
                device=where,
                dtype=kind if casts else None,
                memory_format=memory_format if tensor.ndim in (4, 5) else KEEP,
            )

        return self._convert(conversion)

    def to_empty(self, *, device: DeviceLike, recurse: bool = True) -> Self:
        """Give all tensors new memory on `device`, for a load or an initialiser to fill."""
        self._convert(lambda tensor: zeros_like(tensor, device=device), recurse)
        for store in self._stores(recurse):
            unsaved = (store.buffers[name] for name in transient_names(store))
            mark_unset(buffer for buffer in unsaved if buffer is not None)
        return self

    def cpu(self) -> Self:
        """Move all tensors to main memory."""
        return self.to("cpu")

    def cuda(self, device: DeviceLike | int = None) -> Self:
        """Move all tensors to an NVIDIA GPU."""
        return self.to(f"cuda:{device}" if isinstance(device, int) else device or "cuda")

    def half(self) -> Self:
        """Cast the floats to float16."""
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        """Cast the floats to bfloat16."""
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        """Cast the floats to float32."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """Cast the floats to float64."""
        return self.to(dtypes.float64)

    def type(self, dst_type: dtypes.dtype | builtins.type | str) -> Self:
        """Cast all tensors, integers included."""
        return self._convert(lambda tensor: tensor.type(dst_type))

    def share_memory(self) -> Self:
        """Move all tensors to memory that processes share. Those on a GPU are refused."""
        return self._convert(lambda tensor: tensor.share_memory_())

    def extra_repr(self) -> str:
        """The settings to show in `repr`. Layers override it."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {vars(self).get(name)!r}" for name in self.store.children]

    def __repr__(self) -> str:
        name, extra, children = self._get_name(), self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{name}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{name}(\n  {body}\n)"


class _Submodules(MutableMapping[str, Module]):
    """A module's children by name. Scripts replace layers by writing to it."""

    def __init__(self, owner: Module) -> None:
        self._owner = owner
        found = {name: vars(owner).get(name) for name in owner.store.children}
        self._found = {key: m for key, m in found.items() if isinstance(m, Module)}

    def __getitem__(self, name: str) -> Module:
        return self._found[name]

    def __setitem__(self, name: str, module: Module) -> None:
        self._owner.add_module(name, module)
        self._found[name] = module

    def __delitem__(self, name: str) -> None:
        del self._found[name]
        self._owner.store.remove(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def keys(self) -> KeysView[str]:
        return self._found.keys()  # a dict's views can be reversed

    def values(self) -> ValuesView[Module]:
        return self._found.values()

    def items(self) -> ItemsView[str, Module]:
        return self._found.items()


class _Tensors(MutableMapping[str, Any]):
    """A module's parameters or its buffers by name, which scripts also write to."""

    def __init__(self, owner: Module, buffers: bool) -> None:
        self._owner, self._holds_buffers = owner, buffers

    @property
    def _entries(self) -> Mapping[str, Any]:
        return self._owner.store.buffers if self._holds_buffers else self._owner.store.params

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __setitem__(self, name: str, tensor: Any) -> None:
        store = self._owner.store
        if self._holds_buffers:
            store.set_buffer(name, tensor, name not in transient_names(store))
        elif name in self._entries and isinstance(tensor, Tensor):
            replace_param(store, name, tensor)
        else:
            store.set_param(name, tensor)

    def __delitem__(self, name: str) -> None:
        if name not in self._entries:
            raise KeyError(name)
        self._owner.store.remove(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self._entries)

    def copy(self) -> dict[str, Any]:
        return dict(self._entries)

    def __repr__(self) -> str:
        return repr(self.copy())


def _parts(module: Module) -> tuple[ParamStore, Any]:
    with updating((module.store,)):  # another thread's `functional_call` sets its attributes
        return module.store, module.__getstate__()


def restore(module: Module, parts: tuple[ParamStore, Any]) -> None:
    """Fill in a copied or unpickled module."""
    store, state = parts
    module._own(store)
    module.__setstate__(state)
    module._own(store)  # a subclass may have replaced `__dict__`


def forward_hooks_of(module: Module) -> ForwardHooks | None:
    """The hooks that a call of the module runs, if it has ever had any or there are global ones."""
    own = module._hooks_of_forward
    return with_global_hooks(own) if OF_ALL_MODULES.entries else own
