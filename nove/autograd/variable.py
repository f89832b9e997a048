"""`Variable`, which older scripts wrap their tensors in."""

from __future__ import annotations

import warnings
from typing import Any

from nove.autograd.tensor import Tensor
from nove.errors import DTypeError


class _AnyTensor(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_AnyTensor):
    """Gives `data.detach().requires_grad_(requires_grad)`. Every tensor counts as an instance."""

    def __new__(
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Any:
        if data is not None and not isinstance(data, Tensor):
            raise DTypeError(f"Variable needs a Tensor, not {type(data).__name__}.")
        if volatile:
            warnings.warn("volatile has no effect; use `with no_grad():`.", stacklevel=2)
        return (Tensor() if data is None else data.detach()).requires_grad_(requires_grad)
