"""Weight normalisation: a weight as a length times a direction."""

from __future__ import annotations

from typing import Any, TypeVar

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.backend.lock import exclusive
from nove.errors import ArgumentError
from nove.nn import parametrize
from nove.nn.module import Module
from nove.ops.arguments import axis_of
from nove.ops.conversion import upcast

M = TypeVar("M", bound=Module)


def lengths(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`, or of the whole for None and, as in PyTorch, for -1."""
    if dim is None or dim == -1:
        return weight.norm()
    others = [axis for axis in range(weight.ndim) if axis != axis_of(dim, weight.ndim)]
    return weight.norm(2, others, True) if others else weight.abs()


def with_lengths(length: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    """`direction`, scaled so that its `lengths` are `length`."""
    wide = upcast(direction)
    return (wide * (length / lengths(wide, dim))).to(direction.dtype)


class WeightNorm(parametrize.TensorParametrization):
    """The older spelling, whose members are `<name>_g` and `<name>_v`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim, self.names = name, dim, (f"{name}_g", f"{name}_v")

    def read(self, layer: Any) -> Tensor:
        length, direction = (getattr(layer, name) for name in self.names)
        return with_lengths(length, direction, self.dim)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """`parametrizations.weight_norm`, with the older saved names `weight_g` and `weight_v`."""
    form = WeightNorm(name, dim)
    with exclusive():
        weight = parametrize.replaceable(module, name, form.names)
        parts = lengths(weight.detach(), dim), weight
        parametrize.register(module, form, *(Parameter(x, weight.requires_grad) for x in parts))
    return module


def take_off(module: M, kind: type[parametrize.TensorParametrization], name: str) -> M:
    """Remove the parametrization of this class from this tensor."""
    found = [each for each in parametrize.parametrizations(module, kind) if each.name == name]
    if not found:
        raise ArgumentError(
            f"{type(module).__name__}.{name} has no {kind.__name__}. For one from "
            "nn.utils.parametrizations, use parametrize.remove_parametrizations."
        )
    with exclusive():
        parametrize.take_off(module, found[0])
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`. The weight becomes a new Parameter with its present value."""
    return take_off(module, WeightNorm, name)
