"""`DataParallel`, for scripts that wrap their model in it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from itertools import chain
from typing import Any

from nove import cuda
from nove.autograd.tensor import map_tensors
from nove.backend.devices import CPU, DeviceLike
from nove.nn.module import Module


class DataParallel(Module):
    """Holds `module`, whose saved names gain "module.", and runs it on the whole batch.

    It uses one device. As in PyTorch, a machine's only GPU, or the only one in `device_ids`, gets
    the module. For several GPUs, use `DistributedDataParallel`.
    """

    _names_children = False

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[int | DeviceLike] | None = None,
        output_device: int | DeviceLike = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        every = range(cuda.device_count())
        self.module, self.dim = module, dim
        self.device_ids = list(every if device_ids is None or not every else device_ids)
        self.output_device = output_device if every else None
        if len(self.device_ids) == 1:
            module.cuda(self.device_ids[0])
        elif self.device_ids:
            message = "DataParallel runs on the module's own device alone"
            warnings.warn(f"{message}; for several, use DistributedDataParallel.", stacklevel=2)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """The module's output, for inputs that are moved to its device."""
        tensors = chain(self.module.parameters(), self.module.buffers())
        if (where := next((tensor.device for tensor in tensors), CPU)) != CPU:
            inputs, kwargs = map_tensors(lambda x: x.to(where), (inputs, kwargs))
        output, to = self.module(*inputs, **kwargs), self.output_device
        if to is None:
            return output
        return map_tensors(lambda x: x.to(f"cuda:{to}" if isinstance(to, int) else to), output)
