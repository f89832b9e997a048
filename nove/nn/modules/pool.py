"""Pooling layers. A stride defaults to the size of the window."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from nove.autograd.tensor import Tensor
from nove.nn import functional as F
from nove.nn.module import Module
from nove.nn.modules.options import switch
from nove.ops.resize import OutputSize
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
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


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
