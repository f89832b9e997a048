"""Normal distributions over vectors whose elements are correlated."""

from __future__ import annotations

import math

from nove.autograd.tensor import Tensor
from nove.distributions import constraints
from nove.distributions.distribution import Constraints, Distribution, Shape
from nove.distributions.location_scale import LOG_ROOT_2PI
from nove.distributions.parameters import lazy_property, standard_normal
from nove.errors import ArgumentError, ShapeError
from nove.ops.linear_systems import cholesky, identity_like, solve_triangular
from nove.ops.views import broadcast_shapes


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ matrix.mT if matrix.ndim == 2 else (matrix @ vectors[..., None])[..., 0]


def _inverse(lower: Tensor) -> Tensor:
    return solve_triangular(lower, identity_like(lower), upper=False)


def _squared_norm(lower: Tensor, vectors: Tensor) -> Tensor:
    """Of each solution of `lower @ x = vector`. Vectors that share a matrix are solved together."""
    cut = max(vectors.ndim - lower.ndim + 1, 0)
    shared, own = vectors.shape[:cut], vectors.shape[cut:]
    columns = vectors.reshape(math.prod(shared), *own).movedim(0, -1)
    norms = solve_triangular(lower, columns.to(lower.dtype), upper=False).square().sum(-2)
    return norms.movedim(-1, 0).reshape(shared + norms.shape[:-1])


def _log_det(lower: Tensor) -> Tensor:
    return lower.diagonal(0, -2, -1).log().sum(-1)


def _batch_shape(loc: Tensor, name: str, matrix: Tensor, square: bool = True) -> tuple[int, ...]:
    sizes = matrix.shape[-2:] if square else matrix.shape[-2:-1]
    if loc.ndim < 1 or matrix.ndim < 2 or len(set(sizes)) > 1 or loc.shape[-1] not in (1, sizes[0]):
        raise ShapeError(
            f"loc of shape {tuple(loc.shape)} and {name} of shape {tuple(matrix.shape)} are not "
            "vectors and matrices of one size."
        )
    return broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])


class Correlated(Distribution):
    """A normal distribution over vectors. Its factors are kept without the batch's broadcasting."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor

    def _factor(self) -> Tensor:
        """The covariance's Cholesky factor."""
        raise NotImplementedError

    def _half_log_det(self) -> Tensor:
        return _log_det(self._factor())

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        """The squared distance from `loc`, in standard deviations."""
        return _squared_norm(self._factor(), offset)

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._factor())

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        lower = self._factor()
        return self._for_batch(lower @ lower.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = _inverse(self._factor())
        return self._for_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._mahalanobis(self._checked(value) - self.loc)
        return -distance / 2 - self._half_log_det() - self._event_shape[0] * LOG_ROOT_2PI

    def entropy(self) -> Tensor:
        entropy = self._half_log_det() + self._event_shape[0] * (0.5 + LOG_ROOT_2PI)
        return entropy.expand(self._batch_shape)


class MultivariateNormal(Correlated):
    """Vectors with mean `loc`, and a covariance, its inverse, or its Cholesky factor."""

    arg_constraints: Constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        if len(given := [(name, x) for name, x in forms.items() if x is not None]) != 1:
            raise ArgumentError(f"Give exactly one of {', '.join(forms)}.")
        ((name, matrix),) = given
        batch = _batch_shape(loc, name, matrix)
        self.loc = loc.expand(*batch, matrix.shape[-1])
        setattr(self, name, matrix)  # so that a shared matrix is checked once
        super().__init__(batch, matrix.shape[-1:], validate_args)
        setattr(self, name, self._for_batch(matrix))
        if name == "precision_matrix":  # an upper factor's inverse is the transpose of the lower
            matrix = _inverse(cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        self._unbroadcasted_scale_tril = cholesky(matrix) if name == "covariance_matrix" else matrix

    def _factor(self) -> Tensor:
        return self._unbroadcasted_scale_tril

    @property
    def variance(self) -> Tensor:
        return self._factor().square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        z = standard_normal(self._extended_shape(sample_shape), self.loc.dtype, self.loc.device)
        return self.loc + _times(self._factor(), z)


class LowRankMultivariateNormal(Correlated):
    """Vectors with mean `loc` and covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Draws and densities never form that matrix, so the vectors may be long.
    """

    arg_constraints: Constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
        **dict.fromkeys(
            ["covariance_matrix", "precision_matrix", "scale_tril"], constraints.dependent
        ),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        batch = _batch_shape(loc, "cov_factor", cov_factor, square=False)
        shape = broadcast_shapes((*batch, cov_factor.shape[-2]), cov_diag.shape)
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand(*shape, -1)
        super().__init__(shape[:-1], shape[-1:], validate_args)
        # With V = cov_factor / stddev, Woodbury's identity needs only the factor of I + V.mT @ V.
        self._stddev = cov_diag.sqrt().expand(*cov_diag.shape[:-1], shape[-1])
        self._scaled = cov_factor / self._stddev[..., None]
        self._inner = cholesky(self._scaled.mT @ self._scaled + identity_like(cov_factor))

    def _factor(self) -> Tensor:
        outer = self._scaled @ self._scaled.mT
        return self._stddev[..., None] * cholesky(outer + identity_like(outer))

    def _half_log_det(self) -> Tensor:
        return _log_det(self._inner) + self._stddev.log().sum(-1)

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        z = offset / self._stddev
        return z.square().sum(-1) - _squared_norm(self._inner, _times(self._scaled.mT, z))

    @property
    def variance(self) -> Tensor:
        return self.cov_factor.square().sum(-1) + self.cov_diag

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape, kind = self._extended_shape(sample_shape), (self.loc.dtype, self.loc.device)
        shared = standard_normal((*shape[:-1], self.cov_factor.shape[-1]), *kind)
        noise = _times(self._scaled, shared) + standard_normal(shape, *kind)
        return self.loc + self._stddev * noise
