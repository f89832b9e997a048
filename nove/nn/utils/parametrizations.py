"""Ready-made parametrizations, with PyTorch's saved names. `parametrize` removes them."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from nove.autograd.autocast import casting
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.arguments import whole_number
from nove.errors import ArgumentError, ShapeError
from nove.nn.module import Module
from nove.nn.utils.parametrize import is_parametrized, register_parametrization
from nove.nn.utils.spectral_norm import as_matrix, divided, iterate, output_dim, random_directions
from nove.nn.utils.weight_norm import lengths, with_lengths
from nove.ops.arguments import axis_of, check_floating
from nove.ops.conversion import upcast
from nove.ops.creation import eye
from nove.ops.distance import normalize
from nove.ops.join import cat
from nove.ops.padding import pad
from nove.ops.protocols import host_values
from nove.ops.random import randn

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

M = TypeVar("M", bound=Module)


def _tensor(module: Module, name: str) -> Tensor:
    if not isinstance(tensor := getattr(module, name, None), Tensor):
        raise ArgumentError(f"{type(module).__name__} has no parameter or buffer {name!r}.")
    return tensor


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_lengths(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


def _take_older_names(
    name: str, module: Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    older = [f"{prefix}{name}_g", f"{prefix}{name}_v"]
    if is_parametrized(module, name) and all(key in state for key in older):
        for number, key in enumerate(older):
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a length for each slice along `dim`, or one for None, and a direction.

    They are `original0` and `original1`. `load_state_dict` takes `weight_g` and `weight_v` too.
    """
    register_parametrization(
        module, name, _WeightNorm(dim), unsafe=not is_parametrized(module, name)
    )
    module.register_load_state_dict_pre_hook(partial(_take_older_names, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations = whole_number("n_power_iterations", n_power_iterations, 1)
        self.dim, self.eps = axis_of(dim, weight.ndim), eps
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), random_directions(weight, dim, eps), strict=True):
                self.register_buffer(name, vector)
            self._iterate(weight, 15)

    def _iterate(self, weight: Tensor, steps: int) -> None:
        iterate(as_matrix(weight.detach(), self.dim), self._u, self._v, steps, self.eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim < 2:
            return normalize(weight, 2, 0, self.eps)
        if self.training and not self.store.frozen:
            self._iterate(weight, self.n_power_iterations)
        return divided(weight, self._u, self._v, self.dim)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide the weight, as a matrix with a row for each output, by its largest singular value.

    In training mode, each read of the weight improves the estimate by `n_power_iterations`.
    """
    form = _SpectralNorm(_tensor(module, name), n_power_iterations, output_dim(module, dim), eps)
    return register_parametrization(module, name, form)


def _linalg() -> Any:
    return import_module("nove.linalg")  # not with `nn`, since it is slow to import


def _reflected(x: Tensor) -> Tensor:
    """The product of the reflections whose vectors lie below the diagonal of a tall `x`."""
    rows, columns = x.shape[-2:]
    corner = eye(rows, columns, dtype=x.dtype, device=x.device)
    vectors = x.tril(-1) + corner
    gram = vectors.mT @ vectors  # the product is I - V T V', where T's inverse is this triangle
    triangle = gram.triu(1) + gram * corner[:columns] / 2
    signs = x.detach().diagonal(0, -2, -1).trunc()[..., None, :]
    return (corner - vectors @ _linalg().solve(triangle, vectors[..., :columns, :].mT)) * signs


def _rotated(x: Tensor, orthogonal_map: str) -> Tensor:
    """The rotation that the skew-symmetric matrix with `x`'s lower triangle generates."""
    rows, columns = x.shape[-2:]
    lower = pad(x.tril(), (0, rows - columns))
    skew, identity = lower - lower.mT, eye(rows, dtype=x.dtype, device=x.device)
    if orthogonal_map == "matrix_exp":
        return _linalg().matrix_exp(skew)[..., :columns]
    return _linalg().solve(identity - skew / 2, identity + skew / 2)[..., :columns]


class _Orthogonal(Module):
    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = shape_of(weight), orthogonal_map
        self.is_wide = weight.shape[-2] < weight.shape[-1]
        if use_trivialization:
            self.register_buffer("base", None)

    def _tall(self, x: Tensor) -> Tensor:
        """Transposes a wide weight, and back."""
        return x.mT if self.is_wide else x

    def forward(self, x: Tensor) -> Tensor:
        tall, kind = self._tall(upcast(x)), self.orthogonal_map
        with casting({}):
            q = _reflected(tall) if kind == "householder" else _rotated(tall, kind)
            return self._tall(upcast(self.base) @ q if hasattr(self, "base") else q).to(x.dtype)

    def right_inverse(self, weight: Tensor) -> Tensor:
        if weight.shape != self.shape:
            raise ShapeError(f"This weight has shape {self.shape}, not {shape_of(weight)}.")
        tall = self._tall(upcast(weight))
        rows, columns = tall.shape[-2:]
        if hasattr(self, "base"):
            rest = randn(*tall.shape[:-1], rows - columns, dtype=tall.dtype, device=tall.device)
            q, r = np.linalg.qr(host_values(cat([tall, rest], -1)))
            self.base = weight.new_tensor(q * np.copysign(1, r.diagonal(0, -2, -1))[..., None, :])
            start = weight.new_zeros(self.shape)
            start.diagonal(0, -2, -1).fill_(-1)
            return start
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"{self.orthogonal_map} needs use_trivialization to invert.")
        packed, scales = np.linalg.qr(host_values(tall), "raw")
        signs = np.sign(packed.diagonal(0, -2, -1)) * np.where(scales == 0, -1, 1)
        start = weight.new_tensor(packed).mT
        start.diagonal(0, -2, -1).copy_(weight.new_tensor(signs))
        return self._tall(start)


def orthogonal(
    module: M,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> M:
    """Keep the columns of a real matrix, or of each in a batch, orthonormal; its rows, if fewer.

    `orthogonal_map` is "matrix_exp", the default for a square matrix, "householder" or "cayley".
    With `use_trivialization` the map starts from a saved orthogonal matrix, `base`.
    """
    check_floating("orthogonal", weight := _tensor(module, name))
    if weight.ndim < 2:
        raise ShapeError(f"orthogonal needs a matrix, not shape {shape_of(weight)}.")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.shape[-1] == weight.shape[-2] else "householder"
    if orthogonal_map not in (maps := ["matrix_exp", "householder", "cayley"]):
        raise ArgumentError(f"orthogonal_map must be in {maps}, not {orthogonal_map!r}.")
    form = _Orthogonal(weight, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, form, unsafe=True)
