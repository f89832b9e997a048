"""`nove.cuda.amp`, the older spelling of `nove.amp`, and autocast in a `Function` of one's own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import nove.cuda
from nove.autograd.autocast import autocast as _autocast
from nove.autograd.autocast import get_autocast_dtype, is_autocast_enabled
from nove.autograd.tensor import Tensor, map_tensors
from nove.backend import dtypes
from nove.optim import scaler


class autocast(_autocast):
    """`nove.autocast("cuda")`."""

    def __init__(
        self, enabled: bool = True, dtype: dtypes.dtype = dtypes.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled)


class GradScaler(scaler.GradScaler):
    """`nove.amp.GradScaler("cuda")`, which is switched off where there is no GPU."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        settings = init_scale, growth_factor, backoff_factor, growth_interval
        super().__init__("cuda", *settings, enabled and nove.cuda.is_available())


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str = "cuda",
    cast_inputs: dtypes.dtype | None = None,
) -> Any:
    """Decorates a Function's `forward`. Under autocast, `cast_inputs` takes autocast's place."""
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(x: Tensor) -> Tensor:
        fits = x.is_floating_point() and x.dtype is not dtypes.float64
        return x.to(cast_inputs) if fits and x.device.type == device_type else x

    @wraps(fwd)
    def forward(ctx: Any, *args: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        if enabled and cast_inputs is not None:
            args, enabled = map_tensors(cast, args), False
        ctx.autocast_setting = device_type, get_autocast_dtype(device_type), enabled
        with _autocast(*ctx.autocast_setting):
            return fwd(ctx, *args)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str = "cuda") -> Any:
    """Decorates a Function's `backward`, which then has the autocast of its `custom_fwd`."""
    if bwd is None:
        return custom_bwd

    @wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with _autocast(*ctx.autocast_setting):
            return bwd(ctx, *grads)

    return backward
