"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import DeviceLike
from nove.errors import ArgumentError, ShapeError
from nove.nn import functional as F
from nove.nn.module import Module
from nove.nn.modules.options import non_default, single, size, switch
from nove.nn.modules.weights import DTypeLike, blank, reset_projection
from nove.ops.conv import padding_sides, transposed_size
from nove.ops.windows import Ints, Sizes, batched, per_dimension


class _ConvBase(Module):
    """PyTorch's `_ConvNd`. A subclass without `_dims` gives `kernel_size` as a tuple."""

    _dims: int
    _function: ClassVar[Callable[..., Tensor]]
    transposed: bool
    bias: Parameter | None
    padding: Ints | str
    output_padding: Ints

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        name, self.transposed = type(self).__name__, transposed
        if not hasattr(self, "_dims"):
            self._dims = len(single(kernel_size))
        in_channels = size("in_channels", in_channels)
        out_channels = size("out_channels", out_channels)
        groups, bias = size("groups", groups), switch("bias", bias)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{name}: groups={groups} must be positive and divide both in_channels="
                f"{in_channels} and out_channels={out_channels}."
            )
        modes = ["zeros"] + ([] if self.transposed else ["reflect", "replicate", "circular"])
        if padding_mode not in modes:
            raise ArgumentError(f"{name}: padding_mode must be in {modes}, not {padding_mode!r}.")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.groups, self.padding_mode = groups, padding_mode
        self.kernel_size = self._sizes("kernel_size", kernel_size)
        self.stride = self._sizes("stride", stride)
        self.dilation = self._sizes("dilation", dilation)
        named = isinstance(padding, str) and not transposed
        self.padding = str(padding) if named else self._sizes("padding", padding, 0)
        self.output_padding = self._sizes("output_padding", output_padding, 0)
        self._reversed_padding_repeated_twice = self._margins()  # which refuses bad padding now
        rows, columns = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        self.weight = blank((rows, columns // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", blank((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def _sizes(self, what: str, value: Any, least: int = 1) -> Ints:
        return per_dimension(type(self).__name__, what, value, self._dims, least)

    def _margins(self) -> list[int]:
        """The padding as `F.pad` takes it."""
        name = type(self).__name__
        sides = padding_sides(name, self.padding, self.kernel_size, self.stride, self.dilation)
        return [side[axis] for axis in reversed(range(self._dims)) for side in sides]

    def reset_parameters(self) -> None:
        """Draw the weight and the bias anew."""
        reset_projection(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._dims, (1,) * self._dims
        parts = [f"{self.in_channels}, {self.out_channels}"]
        parts += [f"kernel_size={self.kernel_size}", f"stride={self.stride}"]
        parts += non_default(self, padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        parts += ["bias=False"] if self.bias is None else []
        parts += non_default(self, padding_mode="zeros")
        return ", ".join(parts)


class _Conv(_ConvBase):
    transposed = False

    def __init__(
        self,
        in_channels: int,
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
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(*sizes, False, 0, groups, bias, padding_mode, device, dtype)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), 0
        convolve = type(self)._function
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTranspose(_ConvBase):
    transposed = True
    padding: Ints

    def __init__(
        self,
        in_channels: int,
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
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(*sizes, True, output_padding, groups, bias, padding_mode, device, dtype)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> Ints:
        """The output padding that gives `output_size`, which may be a whole shape."""
        name, dims = type(self).__name__, self._dims
        source = batched(name, input, dims).shape[2:]
        least = transposed_size(source, self.kernel_size, self.stride, self.padding, self.dilation)
        most = tuple(n + s - 1 for n, s in zip(least, self.stride, strict=True))
        wanted = output_size[-dims:]
        if len(output_size) not in (dims, input.ndim) or not all(
            low <= n <= high for low, n, high in zip(least, wanted, most, strict=True)
        ):
            raise ShapeError(
                f"{name}: an input of shape {shape_of(input)} gives sizes from {least} "
                f"to {most}, not {tuple(output_size)}."
            )
        return tuple(n - low for n, low in zip(wanted, least, strict=True))

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        geometry = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *geometry)


class Conv1d(_Conv):
    """Convolves `(N, in_channels, L)`, where N may be left out."""

    _dims, _function = 1, F.conv1d


class Conv2d(_Conv):
    """Convolves `(N, in_channels, H, W)`, where N may be left out."""

    _dims, _function = 2, F.conv2d


class Conv3d(_Conv):
    """Convolves `(N, in_channels, D, H, W)`, where N may be left out."""

    _dims, _function = 3, F.conv3d


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`, in which a stride enlarges the input."""

    _dims, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, in which a stride enlarges the input."""

    _dims, _function = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`, in which a stride enlarges the input."""

    _dims, _function = 3, F.conv_transpose3d
