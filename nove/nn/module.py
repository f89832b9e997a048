"""`Module`: a function with state, which it keeps in its `store`."""

from __future__ import annotations

import builtins
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Self

from nove.autograd.hooks import RemovableHandle
from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend import dtypes
from nove.backend.devices import DeviceLike
from nove.backend.lock import exclusive
from nove.backend.signals import uninterrupted
from nove.errors import ArgumentError, DTypeError
from nove.nn.forward_hooks import ForwardHook, ForwardHooks
from nove.nn.members import Members
from nove.nn.overrides import (
    custom_loaders,
    load_by_module,
    load_own_tensors,
    overrides,
    own_tensors,
    rollback,
)
from nove.ops.conversion import KEEP, Layout, parse_target
from nove.store.load.report import IncompatibleKeys
from nove.store.load.sources import Source
from nove.store.load.stages import Request, run, run_hooks
from nove.store.moves import Conversion, Move


class Module(Members):
    """The base of all layers and models. Subclasses define `forward`.

    Assigning a Parameter, a Buffer or a Module to an attribute registers it in `self.store`.
    """

    training = True
    _version = 1  # for `_load_from_state_dict`, as `local_metadata["version"]`
    _hooks_of_forward: ForwardHooks | None = None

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

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method.")

    forward: Callable[..., Any] = _missing_forward  # an attribute, so any signature may replace it

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._hooks_of_forward is None:
            return self.forward(*args, **kwargs)
        return self._hooks_of_forward.call(self, args, kwargs)

    def _hooks(self) -> ForwardHooks:
        return vars(self).setdefault("_hooks_of_forward", ForwardHooks())

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return self._hooks().before.add(ForwardHook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        return self._hooks().after.add(ForwardHook(hook, with_kwargs, always_call), prepend)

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
        for param in self.parameters():
            if set_to_none:
                param.grad = None
            elif param.grad is not None:
                param.grad.detach_().zero_()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The saved tensors by dotted name: the live memory, detached unless `keep_vars`.

        Each submodule's `state_dict` is called in turn, and may add entries to `destination`.
        """
        state = OrderedDict() if destination is None else destination
        if isinstance(state, OrderedDict) and overrides(self, "_load_from_state_dict"):
            vars(state).setdefault("_metadata", {})[prefix[:-1]] = {"version": self._version}
        for name, tensor in own_tensors(self, prefix).items():
            state[name] = tensor if keep_vars else tensor.detach()
        for name, child in self._modules.items():
            path = f"{prefix}{name}."
            result = child.state_dict(destination=state, prefix=path, keep_vars=keep_vars)
            if result is not state and (lost := [key for key in result or () if key not in state]):
                warnings.warn(
                    f"{type(child).__name__}.state_dict returned {lost[0]!r} without adding it to "
                    "`destination`, so the parent's state_dict lacks it, as in PyTorch.",
                    stacklevel=2,
                )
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
        load_own_tensors(self, state_dict, prefix, strict, keys)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the existing tensors: all of them or, on a `MismatchError`, none."""
        if not isinstance(state_dict, Mapping):
            raise DTypeError(
                f"load_state_dict takes a mapping, not {type(state_dict).__name__}. "
                "For a file, use store.load."
            )
        if assign:
            raise ArgumentError("assign=True is not supported; use to() for another dtype.")
        request = Request(self.store, Source("The state_dict", state_dict), strict=strict)
        if custom_loaders(self):
            with rollback(self):
                keys = load_by_module(self, state_dict, strict)
            run_hooks(request)
            return keys
        report = run(request)
        return IncompatibleKeys(report.missing, report.unexpected)

    def _convert(self, conversion: Conversion) -> Self:
        with exclusive():
            # A buffer may be the caller's own tensor, or another model's, so it is replaced.
            buffers = [
                (store, name, buffer)
                for _, store in self.store._walk(once=True)
                for name, buffer in store._buffers.items()
                if buffer is not None and not buffer.requires_grad
            ]
            stand_ins = {buffer: wrap(array_of(buffer)) for _, _, buffer in buffers}
            tensors = self.store._tensors(transient=True).values()
            move = Move()
            move.convert([stand_ins.get(tensor, tensor) for tensor in tensors], conversion)
            with uninterrupted():
                move.commit()
                for store, name, buffer in buffers:
                    if array_of(stand_ins[buffer]) is not array_of(buffer):
                        store.set_buffer(name, stand_ins[buffer], name not in store._transient)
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
        if kind is not None and not kind.is_floating_point:
            raise DTypeError(f"Module.to takes only floating-point dtypes, not {kind}.")

        def conversion(tensor: Tensor) -> Tensor:
            return tensor.to(
                device=where,
                dtype=kind if tensor.is_floating_point() else None,
                memory_format=memory_format if tensor.ndim in (4, 5) else KEEP,
            )

        return self._convert(conversion)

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

    def extra_repr(self) -> str:
        """The settings to show in `repr`. Layers override it."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {vars(self).get(name)!r}" for name in self.store.children]

    def __repr__(self) -> str:
        name, extra, children = type(self).__name__, self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{name}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{name}(\n  {body}\n)"
