"""Computing a layer's tensor from others, with a Module of your own.

register_parametrization(layer, "weight", Symmetric())
layer.weight  # Symmetric()(layer.parametrizations.weight.original)
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from nove.autograd.modes import no_grad
from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.lock import exclusive
from nove.errors import ArgumentError
from nove.nn import parametrize
from nove.nn.module import Module
from nove.nn.modules.containers import ModuleDict, ModuleList

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization",
    "remove_parametrizations", "type_before_parametrizations",
]  # fmt: skip

M = TypeVar("M", bound=Module)


class _Cache(threading.local):
    values: dict[Module, Tensor] | None = None


_cache = _Cache()


def _form(value: object) -> str:
    if not isinstance(value, Tensor):
        return f"a {type(value).__name__}"
    return f"a {value.dtype} tensor of shape {shape_of(value)}"


def _check_unchanged(before: Tensor, after: object) -> None:
    if _form(before) != _form(after):
        raise ArgumentError(
            f"This parametrization turns {_form(before)} into {_form(after)}. "
            "If that is meant, pass unsafe=True."
        )


def _tensors(result: Any, like: Sequence[Tensor]) -> list[Tensor]:
    """The checked result of a `right_inverse`. If there is one tensor, it keeps its dtype."""
    found = list(result) if isinstance(result, Sequence) else [result]
    if not found or not all(isinstance(each, Tensor) for each in found):
        raise ArgumentError(f"right_inverse must give one or more tensors, not {_form(result)}.")
    if like and [each.dtype for each in found] != [each.dtype for each in like]:
        wanted, given = (", ".join(map(_form, each)) for each in (like, found))
        raise ArgumentError(f"right_inverse must give the number and dtypes of {wanted}: {given}.")
    return found


@no_grad
def _overwrite(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """The tensors stay the same objects, so that optimizers and ties hold."""
    copies = [value.to(x.device, copy=True) for x, value in zip(tensors, values, strict=True)]
    with exclusive():
        for tensor, value in zip(tensors, copies, strict=True):
            if (value.shape, value.dtype) == (tensor.shape, tensor.dtype):
                tensor.copy_(value)
            else:
                tensor.data, tensor.grad = value, None


class ParametrizationList(ModuleList):
    """One tensor's parametrizations, and what they start from: `original`, or `original0`, ..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        start: Any = original
        for module in reversed(self):
            with no_grad(), suppress(NotImplementedError):
                start = module.right_inverse(start) if hasattr(module, "right_inverse") else start
        self.unsafe, self.is_tensor = unsafe, isinstance(start, Tensor)
        values = _tensors(start, [original] if self.is_tensor else [])
        self.ntensors = len(values)
        if not unsafe:
            _check_unchanged(original, self._applied(values))
        if self.is_tensor:
            if start is not original:
                _overwrite([original], values)
            parametrize.hold(self, "original", original)
            return
        for number, value in enumerate(values):
            trained = isinstance(original, Parameter)
            value = Parameter(value, original.requires_grad) if trained else value.detach()
            parametrize.hold(self, f"original{number}", value)

    def _originals(self) -> list[Tensor]:
        endings = [""] if self.is_tensor else range(self.ntensors)
        return [getattr(self, f"original{ending}") for ending in endings]

    def _applied(self, values: Sequence[Tensor]) -> Tensor:
        for module in self:
            values = [module(*values)]
        return values[0]

    def forward(self) -> Tensor:
        """The tensor."""
        return self._applied(self._originals())

    @no_grad
    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that they give `value`."""
        for module in reversed(self):
            if not hasattr(module, "right_inverse"):
                kind = type(module).__name__
                raise ArgumentError(f"Cannot assign through {kind}, which has no right_inverse.")
            value = module.right_inverse(value)
        _overwrite(originals := self._originals(), _tensors(value, originals))


class Chained(parametrize.TensorParametrization):
    """The tensor is what the `ParametrizationList` of its name in `parametrizations` gives."""

    names = ()

    def __init__(self, name: str) -> None:
        self.name = name

    def read(self, layer: Any) -> Tensor:
        chain, known = layer.parametrizations[self.name], _cache.values
        if known is None:
            return chain()
        return known[chain] if chain in known else known.setdefault(chain, chain())

    def write(self, layer: Any, value: Tensor) -> None:
        layer.parametrizations[self.name].right_inverse(value)


def _chained(module: Module) -> dict[str, Chained]:
    return {each.name: each for each in parametrize.parametrizations(module, Chained)}


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether `register_parametrization` has altered this tensor of the module, or any."""
    return bool(_chained(module)) if tensor_name is None else tensor_name in _chained(module)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Make a parameter or a buffer `parametrization(original)`, computed each time it is read.

    A second one applies after the first. One with a `right_inverse(value)` method starts from that
    of the tensor's value, which may be several tensors, and takes assignments. Unless `unsafe`, the
    result must have the tensor's shape and dtype.
    """
    if not isinstance(parametrization, Module):
        raise ArgumentError(f"A parametrization is an nn.Module, not {_form(parametrization)}.")
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _check_unchanged(value := getattr(module, tensor_name), parametrization(value))
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    is_first = not is_parametrized(module)
    original = parametrize.replaceable(module, tensor_name, ["parametrizations"] * is_first)
    with exclusive():
        chain = ParametrizationList([parametrization], original, unsafe)
        chains = ModuleDict() if is_first else module.parametrizations
        chains[tensor_name] = chain
        chain.training = chains.training = module.training
        module.parametrizations = chains
        parametrize.register(module, Chained(tensor_name))
    return module


@no_grad
def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make it a plain tensor again: with its present value, or else with the original's.

    A single original stays the same object, so an optimizer goes on training it.
    """
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"{type(module).__name__}.{tensor_name} has no parametrization.")
    chain = module.parametrizations[tensor_name]
    tensor, *_ = originals = chain._originals()
    if not (chain.is_tensor or leave_parametrized):
        raise ArgumentError(f"{tensor_name} has no single original, so must stay parametrized.")
    with exclusive():
        if not chain.is_tensor:
            trained = any(each.requires_grad for each in originals)
            tensor = Parameter(chain(), trained) if isinstance(tensor, Parameter) else chain()
        elif leave_parametrized:
            _overwrite([tensor], [chain()])
        parametrize.take_off(module, _chained(module)[tensor_name], tensor)
        del module.parametrizations[tensor_name]
        if not module.parametrizations:
            del module.parametrizations
    return module


@contextmanager
def cached() -> Iterator[None]:
    """A block in which this thread computes each parametrized tensor only once."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def type_before_parametrizations(module: Module) -> type[Module]:
    """The module's class, which a parametrization does not change."""
    return type(module)
