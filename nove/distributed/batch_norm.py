"""Batch normalisation by the statistics of all the ranks' batches together."""

from __future__ import annotations

from typing import Any, TypeVar

from nove.autograd.function import Function
from nove.autograd.tensor import Tensor
from nove.backend.devices import DeviceLike
from nove.backend.dtypes import dtype
from nove.distributed.collectives import all_reduce
from nove.distributed.world import current, joined
from nove.errors import ArgumentError, ShapeError
from nove.nn.module import Module
from nove.nn.modules.batch_norm import BatchNormBase, normalized_by
from nove.nn.modules.lazy import check_initialized
from nove.ops.batch_norm import Running, batch_normalization, by_channel, check_channels
from nove.ops.conversion import upcast
from nove.ops.padding import pad

M = TypeVar("M", bound=Module)


class SumOverRanks(Function):
    """Every rank's loss depends on the sum, so its gradient is a sum over the ranks too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        all_reduce(total := x.clone())
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return SumOverRanks.apply(grad)


def _synchronized(
    input: Tensor,
    running: Running | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    eps: float,
) -> Tensor:
    if not training:
        return batch_normalization(input, running, weight, bias, training, eps)
    check_channels("SyncBatchNorm", input, running, weight, bias)
    x, axes = upcast(input), (0, *range(2, input.ndim))
    own = pad(x.sum(axes).double(), (0, 1), value=x.numel() // x.shape[1])
    totals = SumOverRanks.apply(own)
    if (count := int(totals[-1])) < 2:
        raise ShapeError(f"SyncBatchNorm needs several values for each channel, not {count}.")
    mean = (totals[:-1] / count).to(x.dtype)
    centred = by_channel(x, None, -mean)
    variance = SumOverRanks.apply(centred.square().sum(axes)) / count
    if running is not None:
        running.update(mean.detach(), variance.detach(), count)
    scale = (variance + eps).rsqrt()
    return by_channel(centred, scale if weight is None else scale * weight, bias).to(input.dtype)


class SyncBatchNorm(BatchNormBase):
    """A batch norm of `(N, C, ...)` that in training takes its statistics over all the ranks.

    Their batches may differ in size, but all must call it. It is also `nn.SyncBatchNorm`.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: None = None,
        device: DeviceLike = None,
        dtype: dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)
        self.process_group = process_group

    def forward(self, input: Tensor) -> Tensor:
        shared = self.training and joined() is not None and current(self.process_group)
        return normalized_by(_synchronized if shared else batch_normalization, self, input)

    @classmethod
    def convert_sync_batchnorm(cls, module: M, process_group: None = None) -> M:
        """Turn each batch norm into this class, in place. It keeps its tensors and its hooks."""
        check_initialized(module, "convert_sync_batchnorm")
        norms = {path: m for path, m in module.named_modules() if isinstance(m, BatchNormBase)}
        for path, norm in norms.items():
            if type(norm).forward not in (BatchNormBase.forward, cls.forward):
                raise ArgumentError(
                    f"Cannot convert {path!r}: a {type(norm).__name__} has a forward of its own. "
                    "Derive it from SyncBatchNorm. Nothing was changed."
                )
        for norm in norms.values():
            norm.__class__, norm.process_group = cls, process_group
        return module
