"""Pooling layers. A stride defaults to the size of the window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.nn import functional as F
from nove.nn.module import Module
from nove.nn.modules.options import number, repeated, shown, switch
from nove.ops.resize import OutputSize, Scales
from nove.ops.windows import Sizes


class _Pool(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, switch("ceil_mode", ceil_mode)

    def _pool(self, input: Tensor, *options: object) -> Any:
        return type(self)._function(input, self.kernel_size, self.stride, self.padding, *options)

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding")


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation, self.return_indices = dilation, switch("return_indices", return_indices)

    def forward(self, input: Tensor) -> Any:
        return self._pool(input, self.dilation, self.ceil_mode, self.return_indices)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dilation={self.dilation}, ceil_mode={self.ceil_mode}"


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = switch("count_include_pad", count_include_pad)
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(input, self.ceil_mode, self.count_include_pad, self.divisor_override)


class _AdaptiveAvgPool(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class AvgPool1d(_Pool):
    """Each window's mean in `(N, C, L)`."""

    _function = F.avg_pool1d

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.kernel_size, self.stride, self.padding = (
            (size,) if isinstance(size, int) else size
            for size in (kernel_size, self.stride, padding)
        )
        self.count_include_pad = switch("count_include_pad", count_include_pad)

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(input, self.ceil_mode, self.count_include_pad)


class AvgPool2d(_AvgPool):
    """Each window's mean in `(N, C, H, W)`."""

    _function = F.avg_pool2d


class AvgPool3d(_AvgPool):
    """Each window's mean in `(N, C, D, H, W)`."""

    _function = F.avg_pool3d


class MaxPool1d(_MaxPool):
    """Each window's maximum in `(N, C, L)`."""

    _function = F.max_pool1d


class MaxPool2d(_MaxPool):
    """Each window's maximum in `(N, C, H, W)`."""

    _function = F.max_pool2d


class MaxPool3d(_MaxPool):
    """Each window's maximum in `(N, C, D, H, W)`."""

    _function = F.max_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Averages `(N, C, L)` over windows that are chosen to give `output_size`."""

    _function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Averages `(N, C, H, W)` over windows that are chosen to give `output_size`."""

    _function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Averages `(N, C, D, H, W)` over windows that are chosen to give `output_size`."""

    _function = F.adaptive_avg_pool3d


class _AdaptiveMaxPool(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = switch("return_indices", return_indices)

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size, self.return_indices)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima of `(N, C, L)` over windows that are chosen to give `output_size`."""

    _function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of `(N, C, H, W)` over windows that are chosen to give `output_size`."""

    _function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maxima of `(N, C, D, H, W)` over windows that are chosen to give `output_size`."""

    _function = F.adaptive_max_pool3d


class _FractionalMaxPool(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: Scales | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ArgumentError(f"{type(self).__name__} needs either output_size or output_ratio.")
        self.kernel_size = kernel_size
        self.output_size, self.output_ratio = output_size, output_ratio
        self.return_indices = switch("return_indices", return_indices)
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return type(self)._function(input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool):
    """The maxima of `(N, C, H, W)` over windows at random steps."""

    _function = F.fractional_max_pool2d


class FractionalMaxPool3d(_FractionalMaxPool):
    """The maxima of `(N, C, D, H, W)` over windows at random steps."""

    _function = F.fractional_max_pool3d


class _LPPool(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.ceil_mode = (
            number("norm_type", norm_type),
            switch("ceil_mode", ceil_mode),
        )
        self.kernel_size, self.stride = kernel_size, stride

    def forward(self, input: Tensor) -> Tensor:
        options = self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        return type(self)._function(input, *options)

    def extra_repr(self) -> str:
        return shown(self, "norm_type", "kernel_size", "stride", "ceil_mode")


class LPPool1d(_LPPool):
    """Each window's `sum(x ** p) ** (1 / p)` in `(N, C, L)`."""

    _function = F.lp_pool1d


class LPPool2d(_LPPool):
    """Each window's `sum(x ** p) ** (1 / p)` in `(N, C, H, W)`."""

    _function = F.lp_pool2d


class LPPool3d(_LPPool):
    """Each window's `sum(x ** p) ** (1 / p)` in `(N, C, D, H, W)`."""

    _function = F.lp_pool3d


class _MaxUnpool(Module):
    _function: ClassVar[Callable[..., Tensor]]
    _dims: ClassVar[int]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        given = kernel_size, kernel_size if stride is None else stride, padding
        self.kernel_size, self.stride, self.padding = (repeated(self._dims, x) for x in given)

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        options = self.kernel_size, self.stride, self.padding, output_size
        return type(self)._function(input, indices, *options)

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding")


class MaxUnpool1d(_MaxUnpool):
    """Zeros, with the maxima `(N, C, L)` at the `indices` that a maximum pool returned."""

    _function, _dims = F.max_unpool1d, 1


class MaxUnpool2d(_MaxUnpool):
    """Zeros, with the maxima `(N, C, H, W)` at the `indices` that a maximum pool returned."""

    _function, _dims = F.max_unpool2d, 2


class MaxUnpool3d(_MaxUnpool):
    """Zeros, with the maxima `(N, C, D, H, W)` at the `indices` that a maximum pool returned."""

    _function, _dims = F.max_unpool3d, 3
