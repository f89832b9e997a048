"""Layers that take a size from their first input, or from the weights that are loaded into them."""

from __future__ import annotations

from typing import Any, ClassVar

from nove.autograd.modes import no_grad
from nove.autograd.parameter import is_lazy as is_lazy
from nove.autograd.parameter import open_sizes, uninitialized_like
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import DeviceLike
from nove.backend.lock import exclusive
from nove.backend.random import Stream, using_stream
from nove.errors import ArgumentError, ShapeError
from nove.nn.module import Module
from nove.nn.modules.batch_norm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    _InstanceNorm,
)
from nove.nn.modules.conv import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from nove.nn.modules.linear import Linear
from nove.nn.modules.weights import DTypeLike
from nove.ops.windows import Sizes, batched
from nove.store.tree import all_tensors, own_tensors


class LazyModuleMixin(Module):
    """The base of a layer that holds an `UninitializedParameter` or `UninitializedBuffer`.

    Its first call runs `initialize_parameters` with the same arguments, and then turns the layer
    into a `cls_to_become`, if it has one. A load may have given the tensors their values by then.
    """

    cls_to_become: ClassVar[type[Module] | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pending = [self.register_forward_pre_hook(_at_first_call, with_kwargs=True)]

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """`materialize` and fill the tensors that need it, given the arguments of `forward`."""
        raise NotImplementedError(f"{type(self).__name__} has no initialize_parameters method.")

    def has_uninitialized_params(self) -> bool:
        """Whether any of its own parameters or buffers has no shape yet."""
        return any(map(is_lazy, own_tensors(self.store, transient=True).values()))

    def _finish(self) -> None:
        for handle in vars(self).pop("_pending"):
            handle.remove()
        if not self._hooks_of_forward:  # an empty table would slow every later call
            vars(self).pop("_hooks_of_forward", None)
        self.__class__ = self.cls_to_become or type(self)  # type: ignore[assignment]


def _at_first_call(module: LazyModuleMixin, args: Any, kwargs: Any) -> None:
    with exclusive():
        if "_pending" in vars(module):  # else another thread came first
            module.initialize_parameters(*args, **kwargs)
            check_initialized(module, f"{type(module).__name__}.forward", own=True)
            module._finish()


def check_initialized(model: Module, user: str, own: bool = False) -> None:
    """Refuse a model with a tensor that has no shape yet, or with `own` a direct one."""
    for name, tensor in (own_tensors if own else all_tensors)(model.store, True).items():
        if is_lazy(tensor):
            raise ArgumentError(
                f"{user} needs {name!r}, which has no shape yet. Call the model once, or load its "
                "weights."
            )


class _Lazy(LazyModuleMixin):
    """A layer that is built with 0 for the attribute `_open`, which leaves that size open."""

    _open: ClassVar[str]
    _groups = 1
    """How many times the open size of the tensors goes into that of the input."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with using_stream(Stream(0)):  # these values are dropped, so the script's stream stays
            super().__init__(0, *args, **kwargs)
        for name, tensor in own_tensors(self.store).items():
            if tensor.ndim:
                setattr(self, name, uninitialized_like(tensor))
        if self.has_uninitialized_params():
            self._pending.append(self.store.register_load_hook(self._after_load))

    def _size_of(self, input: Tensor) -> int:
        """What the attribute must be for this input."""
        raise NotImplementedError

    def _loaded_size(self) -> int:
        """What the attribute must be for the tensors that have been loaded."""
        raise NotImplementedError

    def _after_load(self, path: str, store: object) -> None:
        with exclusive():
            if "_pending" in vars(self) and not self.has_uninitialized_params():
                setattr(self, self._open, self._loaded_size())
                self._finish()

    def reset_parameters(self) -> None:
        """Go back to initial values, once the tensors have shapes."""
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    @no_grad
    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        """Size the layer for this input. What a load has filled keeps its values."""
        size, tensors = self._size_of(input), own_tensors(self.store).values()
        if lazy := [x for x in tensors if is_lazy(x)]:
            loaded = {x: x.clone() for x in tensors if not is_lazy(x)}
            for x in lazy:
                x.materialize([n or size // self._groups for n in open_sizes(x) or ()])
            self.reset_parameters()
            for tensor, values in loaded.items():
                tensor.copy_(values)
        setattr(self, self._open, size)


class LazyLinear(_Lazy, Linear):
    """A `Linear` that takes `in_features` from its first input, or from a load.

    head = nn.LazyLinear(10)
    head(nove.ones(2, 5))  # now it is a Linear(5, 10), with the same Parameter objects
    """

    cls_to_become, _open = Linear, "in_features"

    def __init__(
        self,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(out_features, bias, device, dtype)

    def _size_of(self, input: Tensor) -> int:
        return input.size(-1)

    def _loaded_size(self) -> int:
        return self.weight.shape[1]


class _LazyConvBase(_Lazy):
    _open = "in_channels"

    @property
    def _groups(self) -> int:  # type: ignore[override]
        return 1 if self.transposed else self.groups

    def _size_of(self, input: Tensor) -> int:
        name = type(self).__name__
        if (channels := batched(name, input, self._dims).shape[1]) % self.groups:
            raise ShapeError(
                f"{name} cannot split shape {shape_of(input)} in {self.groups} groups."
            )
        return channels

    def _loaded_size(self) -> int:
        return self.weight.shape[0 if self.transposed else 1] * self._groups


class _LazyConv(_LazyConvBase):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        sizes = out_channels, kernel_size, stride, padding, dilation
        super().__init__(*sizes, groups, bias, padding_mode, device, dtype)


class _LazyConvTranspose(_LazyConvBase):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        sizes = out_channels, kernel_size, stride, padding, output_padding
        super().__init__(*sizes, groups, bias, dilation, padding_mode, device, dtype)


class _LazyNorm(_Lazy):
    _open = "num_features"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _size_of(self, input: Tensor) -> int:
        self._check_input_dim(input)
        return input.shape[1 - (isinstance(self, _InstanceNorm) and input.ndim == self._ranks[0])]

    def _loaded_size(self) -> int:
        return len(self.running_mean if self.weight is None else self.weight)


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input, or from a load."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input, or from a load."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input, or from a load."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input, or from a load."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input, or from a load."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input, or from a load."""

    cls_to_become = ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input, or from a load."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input, or from a load."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input, or from a load."""

    cls_to_become = BatchNorm3d


class LazyInstanceNorm1d(_LazyNorm, InstanceNorm1d):
    """An `InstanceNorm1d` that takes `num_features` from its first input, or from a load."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyNorm, InstanceNorm2d):
    """An `InstanceNorm2d` that takes `num_features` from its first input, or from a load."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyNorm, InstanceNorm3d):
    """An `InstanceNorm3d` that takes `num_features` from its first input, or from a load."""

    cls_to_become = InstanceNorm3d
