"""Norm layers that can keep running statistics of each channel."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import DeviceLike
from nove.backend.dtypes import int64
from nove.backend.lock import updating
from nove.errors import ShapeError
from nove.nn import init
from nove.nn.module import Module
from nove.nn.modules.options import number, size, switch
from nove.nn.modules.weights import DTypeLike, blank, reset_affine
from nove.ops.batch_norm import Running, batch_normalization, instance_normalization
from nove.ops.creation import empty


class _ChannelNorm(Module):
    _ranks: ClassVar[tuple[int, ...]] = 2, 3, 4, 5
    weight: Parameter | None
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        affine, bias = switch("affine", affine), switch("bias", bias)
        track_running_stats = switch("track_running_stats", track_running_stats)
        if affine or track_running_stats:  # otherwise it is never used
            num_features = size("num_features", num_features)
        self.num_features, self.eps = num_features, number("eps", eps, 0)
        self.momentum = None if momentum is None else number("momentum", momentum, 0, 1)
        self.affine, self.track_running_stats = affine, track_running_stats
        shape = (num_features,)
        for name, wanted in ("weight", affine), ("bias", affine and bias):
            self.register_parameter(name, blank(shape, device, dtype) if wanted else None)
        buffers = {"running_mean": (shape, dtype), "running_var": (shape, dtype)}
        for name, (sizes, kind) in {**buffers, "num_batches_tracked": ((), int64)}.items():
            buffer = empty(sizes, device=device, dtype=kind) if track_running_stats else None
            self.register_buffer(name, buffer)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches that have been seen."""
        buffers = self.running_mean, self.running_var, self.num_batches_tracked
        with updating(buffer for buffer in buffers if buffer is not None):
            for buffer, value in zip(buffers, (0, 1, 0), strict=True):
                if buffer is not None:
                    init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        """Go back to the initial scale, shift and statistics."""
        self.reset_running_stats()
        reset_affine(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            raise ShapeError(
                f"{type(self).__name__} needs {' or '.join(map(str, self._ranks))} dimensions, "
                f"not shape {shape_of(input)}."
            )

    def _normalize(
        self, function: Callable[..., Tensor], x: Tensor, batches: Tensor | None
    ) -> Tensor:
        mean, var = self.running_mean, self.running_var
        if mean is None or var is None:
            return function(x, None, self.weight, self.bias, True, self.eps)
        training = self.training and not self.store.frozen
        ignored = training and not self.track_running_stats
        running = None if ignored else Running(mean, var, self.momentum, batches)
        return function(x, running, self.weight, self.bias, training, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_ChannelNorm):
    def forward(self, input: Tensor) -> Tensor:
        return normalized_by(batch_normalization, self, input)


BatchNormBase = _BatchNorm


def normalized_by(function: Callable[..., Tensor], layer: _BatchNorm, input: Tensor) -> Tensor:
    """A batch norm's output, with `function` in the place of `batch_normalization`."""
    layer._check_input_dim(input)
    return layer._normalize(function, input, layer.num_batches_tracked)


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        single = input.ndim == self._ranks[0]
        # PyTorch never counts an instance norm's batches.
        result = self._normalize(instance_normalization, input[None] if single else input, None)
        return result[0] if single else result


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for `(N, C)` or `(N, C, L)`."""

    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of `(N, C, H, W)`, and then scales and shifts it.

    In training it uses the batch's statistics and moves the running ones by `momentum`, or keeps
    their plain average if that is None. In eval mode, or if frozen, it uses the running ones and
    leaves them alone.
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for `(N, C, D, H, W)`."""

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """`InstanceNorm2d` for `(N, C, L)` or `(C, L)`."""

    _ranks = 2, 3


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each example in `(N, C, H, W)` or `(C, H, W)`."""

    _ranks = 3, 4


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm2d` for `(N, C, D, H, W)` or `(C, D, H, W)`."""

    _ranks = 4, 5
