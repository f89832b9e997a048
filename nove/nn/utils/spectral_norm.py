"""Spectral normalisation: a weight over its largest singular value, found by power iteration."""

from __future__ import annotations

from typing import Any, TypeVar

from nove.autograd.autocast import casting
from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor
from nove.backend.arguments import whole_number
from nove.backend.lock import exclusive, updating
from nove.nn import parametrize
from nove.nn.module import Module
from nove.nn.modules.conv import _ConvTranspose
from nove.nn.utils.weight_norm import take_off
from nove.ops.conversion import upcast
from nove.ops.distance import normalize
from nove.ops.random import randn

M = TypeVar("M", bound=Module)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    """A row for each slice along `dim`, in float32 or wider."""
    return upcast(weight).movedim(dim, 0).reshape(weight.size(dim), -1)


def output_dim(module: Module, dim: int | None) -> int:
    """`dim`, or by default the dimension of the module's weight that its outputs run along."""
    return int(isinstance(module, _ConvTranspose)) if dim is None else dim


def random_directions(weight: Tensor, dim: int, eps: float) -> list[Tensor]:
    """First guesses at the left and the right singular vector."""
    sizes = as_matrix(weight.detach(), dim).shape
    return [normalize(randn(n, dtype=weight.dtype, device=weight.device), 2, 0, eps) for n in sizes]


@no_grad
def iterate(matrix: Tensor, left: Tensor, right: Tensor, steps: int, eps: float) -> None:
    """Bring two vectors nearer to the matrix's first singular vectors, in place, `left` first."""
    u, v = upcast(left), upcast(right)
    with casting({}):
        for _ in range(steps):
            u = normalize(matrix @ v, 2, 0, eps)
            v = normalize(u @ matrix, 2, 0, eps)
    with updating([left, right]):
        left.copy_(u)
        right.copy_(v)


def divided(weight: Tensor, left: Tensor, right: Tensor, dim: int) -> Tensor:
    """The weight over the singular value that these vectors estimate."""
    # Copies, since another call may move the vectors before this one's backward pass.
    u, v = (upcast(vector).clone() for vector in (left, right))
    with casting({}):
        return (weight / (u @ (as_matrix(weight, dim) @ v))).to(weight.dtype)


class SpectralNorm(parametrize.TensorParametrization):
    """The older spelling, whose members are `<name>_orig`, `<name>_u` and `<name>_v`."""

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        self.name, self.names = name, (f"{name}_orig", f"{name}_u", f"{name}_v")
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        self.is_active = False
        """Until the first call `weight` is the original, for initialisers, as in PyTorch."""

    def read(self, layer: Any) -> Tensor:
        weight, u, v = (getattr(layer, name) for name in self.names)
        return divided(weight, u, v, self.dim) if self.is_active else weight.detach()

    def __call__(self, layer: Any, args: object) -> None:
        self.is_active = True
        if layer.training and not layer.store.frozen:
            weight, u, v = (getattr(layer, name) for name in self.names)
            iterate(as_matrix(weight.detach(), self.dim).T, v, u, self.n_power_iterations, self.eps)


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """`parametrizations.spectral_norm`, with the older names `weight_orig`, `_u` and `_v`.

    It iterates once for each call of the module, and not for each read of the weight.
    """
    steps, dim = whole_number("n_power_iterations", n_power_iterations, 1), output_dim(module, dim)
    form = SpectralNorm(name, steps, dim, eps)
    with exclusive():
        weight = parametrize.replaceable(module, name, form.names)
        parametrize.register(module, form, weight, *random_directions(weight, dim, eps))
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undo `spectral_norm`. The weight becomes a new Parameter with its normalised value."""
    for form in parametrize.parametrizations(module, SpectralNorm):
        form.is_active |= form.name == name
    return take_off(module, SpectralNorm, name)
