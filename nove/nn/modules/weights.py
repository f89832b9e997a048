"""Making and initialising the parameters that several families of layers have."""

from __future__ import annotations

import math
from typing import TypeAlias

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.backend.devices import DeviceLike
from nove.nn import init
from nove.ops.creation import empty

DTypeLike: TypeAlias = dtypes.dtype | None


def blank(shape: tuple[int, ...], device: DeviceLike, dtype: DTypeLike) -> Parameter:
    """A parameter for an initialiser to fill."""
    return Parameter(empty(shape, device=device, dtype=dtype))


def reset_projection(weight: Tensor, bias: Tensor | None, fan_in: int = 0) -> None:
    """Draw a linear map's weight and bias uniformly, within `1 / sqrt(fan_in)` of 0."""
    fan_in = fan_in or math.prod(weight.shape[1:])
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


def reset_affine(weight: Tensor | None, bias: Tensor | None) -> None:
    """Make a norm's scale and shift do nothing."""
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)
