"""Functions of random variables, with their inverses and Jacobians."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Self

from nove.autograd.tensor import Size, Tensor
from nove.backend.arguments import whole_number
from nove.backend.dtypes import finfo
from nove.distributions import constraints
from nove.distributions.constraints import Constraint
from nove.distributions.parameters import Param, broadcast_all, sum_rightmost
from nove.errors import ShapeError
from nove.ops.activation import logsigmoid, softplus
from nove.ops.creation import arange, zeros_like
from nove.ops.join import cat
from nove.ops.linear_systems import cholesky
from nove.ops.views import broadcast_shapes

__all__ = [
    "AbsTransform", "AffineTransform", "ComposeTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "StickBreakingTransform",
    "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip


class Transform:
    """A function from `domain` to `codomain`, and as `inv` its inverse.

    A subclass sets those two constraints, and defines `_call`, `_inverse` and
    `log_abs_det_jacobian`. With `cache_size=1` it remembers its last argument and result, so the
    inverse of a draw is exact even where the function saturates.
    """

    bijective = False
    domain: Constraint
    codomain: Constraint
    _settings: tuple[str, ...] | None = None
    """The attributes that two of a class must share to be equal. With None, no two are."""

    def __init__(self, cache_size: int = 0) -> None:
        self._cache_size = whole_number("cache_size", cache_size, 0, 1)
        self._cached_x_y: tuple[Any, Any] = None, None
        super().__init__()

    @property
    def inv(self) -> Transform:
        """The inverse function, which shares this one's cache."""
        return _Inverse(self)

    @property
    def sign(self) -> Any:
        """1 if the function rises, and -1 if it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no sign.")

    @property
    def event_dim(self) -> int:
        """How many of the last dimensions it acts on together."""
        return self.domain.event_dim

    def with_cache(self, cache_size: int = 1) -> Self:
        """This function, with another `cache_size`."""
        if cache_size == self._cache_size:
            return self
        other = copy.copy(self)
        other._cache_size = whole_number("cache_size", cache_size, 0, 1)
        return other

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not (pair := self._cached_x_y)[0]:
            pair = self._cached_x_y = x, self._call(x)
        return pair[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not (pair := self._cached_x_y)[1]:
            pair = self._cached_x_y = self._inverse(y), y
        return pair[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _call().")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse.")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the factor by which it stretches volumes at `x`, whose image is `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian.")

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the result, for an argument of this shape."""
        settings = (getattr(self, name) for name in self._settings or ())
        shapes = [x.shape for x in settings if isinstance(x, Tensor)]
        return broadcast_shapes(shape, *shapes) if shapes else shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the argument, for a result of this shape."""
        return Transform.forward_shape(self, shape)

    def __eq__(self, other: object) -> bool:
        if self is other or self._settings is None or type(other) is not type(self):
            return self is other
        tests = (getattr(self, name) == getattr(other, name) for name in self._settings)
        return all(same.all() if isinstance(same, Tensor) else same for same in tests)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    _settings = ("inv",)

    def __init__(self, forward: Transform) -> None:
        super().__init__()
        self._forward, self.bijective = forward, forward.bijective
        self.domain, self.codomain = forward.codomain, forward.domain

    @property
    def inv(self) -> Transform:
        return self._forward

    @property
    def sign(self) -> Any:
        return self._forward.sign

    def with_cache(self, cache_size: int = 1) -> Self:
        return type(self)(self._forward.with_cache(cache_size))

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._forward.forward_shape(shape)


def with_event_dim(constraint: Constraint, event_dim: int) -> Constraint:
    """The same set, for events of at least `event_dim` dimensions."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


class ComposeTransform(Transform):
    """Applies each of `parts` in turn."""

    _settings = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        self.domain = self.codomain = constraints.real
        if parts:  # the fewest dimensions that leave each part as many as it needs
            gains = [0, *accumulate(p.codomain.event_dim - p.domain.event_dim for p in parts)]
            needed = max(p.domain.event_dim - gain for p, gain in zip(parts, gains, strict=False))
            self.domain = with_event_dim(parts[0].domain, needed)
            self.codomain = with_event_dim(parts[-1].codomain, needed + gains[-1])

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def with_cache(self, cache_size: int = 1) -> Self:
        other = copy.copy(self)
        other.parts = [part.with_cache(cache_size) for part in self.parts]
        return other

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, event_dim = [], self.domain.event_dim
        for number, part in enumerate(self.parts, 1):
            image = y if number == len(self.parts) else part(x)
            spare = event_dim - part.domain.event_dim
            terms.append(sum_rightmost(part.log_abs_det_jacobian(x, image), spare))
            x, event_dim = image, spare + part.codomain.event_dim
        return sum(terms[1:], terms[0]) if terms else zeros_like(x)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def __repr__(self) -> str:
        return f"ComposeTransform({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """A transform whose Jacobian spans `reinterpreted_batch_ndims` more of the last dimensions."""

    _settings = "parts", "reinterpreted_batch_ndims"  # type: ignore[assignment]

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform = base_transform
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain = constraints.independent(self.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(self.codomain, reinterpreted_batch_ndims)

    @property
    def inv(self) -> Transform:
        return IndependentTransform(self.parts[0].inv, self.reinterpreted_batch_ndims)


class AffineTransform(Transform):
    """`loc + scale * x`. Its Jacobian spans the last `event_dim` dimensions."""

    bijective = True
    _settings = "loc", "scale", "event_dim"

    def __init__(self, loc: Param, scale: Param, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else math.copysign(1, self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_rightmost(broadcast_all(self.scale, x)[0].abs().log(), self.event_dim)


class PowerTransform(Transform):
    """`x ** exponent`, for a positive `x`."""

    domain = codomain = constraints.positive
    bijective = True
    _settings = ("exponent",)

    def __init__(self, exponent: Param, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AbsTransform(Transform):
    """`abs(x)`, whose inverse is taken to be positive."""

    domain, codomain = constraints.real, constraints.positive
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Rising(Transform):
    domain = constraints.real
    bijective = True
    sign = 1
    _settings = ()


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside(p: Tensor) -> Tensor:
    limits = finfo(p.dtype)
    return p.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_Rising):
    """`sigmoid(x)`, kept from reaching 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Rising):
    """`tanh(x)`. Give it `cache_size=1`, since a large `x` gives 1, whose inverse is infinite."""

    codomain = constraints.interval(-1, 1)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (logsigmoid(2 * x) - x + math.log(2))


class SoftmaxTransform(Transform):
    """The softmax over the last dimension. It is not bijective; its inverse is the logarithm."""

    domain, codomain = constraints.real_vector, constraints.simplex
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _log_later_pieces(x: Tensor) -> Tensor:
    return arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


def _lengthened(shape: tuple[int, ...], more: int) -> Size:
    if not shape:
        raise ShapeError("StickBreakingTransform acts on vectors, not on single numbers.")
    return Size((*shape[:-1], shape[-1] + more))


class StickBreakingTransform(Transform):
    """From `K - 1` numbers to `K` that sum to 1. Each is the logit of a share of what remains.

    The logits are shifted so that zeros give equal pieces.
    """

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        logits, zero = x - _log_later_pieces(x), zeros_like(x[..., :1])
        remaining = cat([zero, logsigmoid(-logits).cumsum(-1)], -1)
        return (remaining + cat([logsigmoid(logits), zero], -1)).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        pieces = y[..., :-1]
        remaining = (1 - pieces.cumsum(-1)).clamp(min=finfo(y.dtype).tiny)
        return pieces.log() - remaining.log() + _log_later_pieces(pieces)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() + logsigmoid(_log_later_pieces(x) - x)).sum(-1)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return _lengthened(shape, 1)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return _lengthened(shape, -1)


class LowerCholeskyTransform(Transform):
    """A matrix's lower triangle, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """The matrix whose Cholesky factor is what `LowerCholeskyTransform` gives."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        lower = super()._call(x)
        return lower @ lower.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(cholesky(y))


def _resized(
    transform: Transform, shape: tuple[int, ...], old: tuple[int, ...], new: tuple[int, ...]
) -> Size:
    cut = len(shape) - len(old)
    if cut < 0 or shape[cut:] != old:
        raise ShapeError(f"{transform} needs a shape that ends in {(*old,)}, not {(*shape,)}.")
    return Size((*shape[:cut], *new))


class ReshapeTransform(Transform):
    """Reshapes the last dimensions from `in_shape` to `out_shape`."""

    bijective = True
    _settings = "in_shape", "out_shape"

    def __init__(
        self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0
    ) -> None:
        if math.prod(in_shape) != math.prod(out_shape):
            raise ShapeError(f"The shapes {(*in_shape,)} and {(*out_shape,)} differ in size.")
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return _resized(self, shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return _resized(self, shape, self.out_shape, self.in_shape)
