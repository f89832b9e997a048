"""Parametrizations: the one way to alter a layer's weight, or its product with the weight.

A layer stays the same object, so its parents, hooks and optimizer still hold it. The tensors and
submodules that a parametrization needs become ordinary members of the layer, so they are saved,
moved and traced like any others. The parametrization itself holds only settings, and is copied and
pickled with its layer. There are three kinds:

- A `TensorParametrization` computes one of the layer's tensors each time it is read, as weight
  normalisation does. It fits a layer of any class. `nn.utils.parametrize` is built on it.
- A `WeightParametrization` stores the weight in another form, as quantisation does. As in PyTorch,
  the layer takes on a class that reads that form, so the call costs nothing more.
- An `OutputParametrization` adjusts what `forward` returns, as LoRA does. It fits a layer of any
  class, and runs as a forward hook, ahead of those that the layer already has.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar, cast

from nove.autograd.modes import no_grad
from nove.autograd.parameter import Parameter, is_lazy
from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.nn.module import Module, forward_hooks_of
from nove.store.tree import kind_of


class Parametrization(ABC):
    """A way to alter a layer. Subclass one of the three kinds."""

    names: tuple[str, ...]
    """The names of the members that it adds to the layer."""
    persistent: ClassVar[bool] = True
    """Whether its buffers are saved."""


class TensorParametrization(Parametrization):
    """The layer's attribute `name` is computed, and is no longer a member.

    One that is callable also runs before each `forward`, as a hook.
    """

    name: str

    @abstractmethod
    def read(self, layer: Any) -> Tensor:
        """The tensor."""

    def write(self, layer: Any, value: Tensor) -> None:
        """Take an assignment to the attribute."""
        sources = " and ".join(self.names)
        raise ArgumentError(f"{self.name} is computed from {sources}, so assign to those.")


class WeightParametrization(Parametrization):
    """Its members stand in for `weight`, and a `plain_class` layer becomes a `layer_class` one."""

    plain_class: ClassVar[type[Module]]
    layer_class: ClassVar[type[Module]]

    @abstractmethod
    def weight(self, layer: Any) -> Tensor:
        """The weight that the members stand for."""


class OutputParametrization(Parametrization):
    """The layer keeps its class and its weight, and its output is adjusted."""

    @abstractmethod
    def __call__(
        self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor
    ) -> Tensor:
        """The layer's output, given the arguments and the result of its `forward`."""


P = TypeVar("P", bound=Parametrization)


def register(layer: Module, parametrization: Parametrization, *members: Tensor | Module) -> None:
    """Alter `layer`, and give it a member for each of the parametrization's `names`."""
    if isinstance(parametrization, WeightParametrization):
        if not isinstance(layer, parametrization.layer_class):  # else it is being constructed
            layer.__class__ = parametrization.layer_class
            layer.store.remove("weight")
        vars(layer)["_parametrization"] = parametrization
    elif isinstance(parametrization, TensorParametrization):
        layer.store.remove(parametrization.name)
        vars(layer)["_computed_by"] = {**layer._computed_by, parametrization.name: parametrization}
        if callable(parametrization):
            layer.register_forward_pre_hook(parametrization)
    for name, member in zip(parametrization.names, members, strict=True):
        if isinstance(member, Module | Parameter):
            setattr(layer, name, member)
        else:
            layer.store.set_buffer(name, member, parametrization.persistent)
    if isinstance(parametrization, OutputParametrization):
        layer.register_forward_hook(parametrization, prepend=True, with_kwargs=True)


def replaceable(layer: Module, name: str, members: Iterable[str]) -> Tensor:
    """The tensor that a `TensorParametrization` is to replace by members with these names."""
    where, tensor = f"{type(layer).__name__}.{name}", vars(layer).get(name)
    if name in layer._computed_by:
        raise ArgumentError(f"{where} has a parametrization of another kind; remove that first.")
    if not (isinstance(tensor, Tensor) and kind_of(layer.store, name)) or hasattr(
        type(layer), name
    ):
        raise ArgumentError(f"Cannot parametrize {where}: it is not a parameter or a buffer.")
    if is_lazy(tensor):
        raise ArgumentError(f"{where} has no shape yet. Call the model once, or load its weights.")
    if taken := [member for member in members if hasattr(layer, member)]:
        raise ArgumentError(f"Cannot parametrize {where}: the layer already has {taken[0]!r}.")
    return tensor


def parametrizations(layer: Module, kind: type[P]) -> list[P]:
    """The layer's parametrizations of this class, in the order in which they apply."""
    hooks = forward_hooks_of(layer)
    functions = [hook.function for hook in hooks.after] if hooks else []
    found = *layer._computed_by.values(), vars(layer).get("_parametrization"), *functions
    return [each for each in found if isinstance(each, kind)]


def remove(layer: Module, kind: type[Parametrization]) -> None:
    """Take off those of this class, with their members. A weight comes back as it was computed."""
    for parametrization in parametrizations(layer, kind):
        take_off(layer, parametrization)


@no_grad
def take_off(layer: Module, parametrization: Parametrization, tensor: Tensor | None = None) -> None:
    """Remove one. `tensor` takes a computed one's place: by default its value, as a Parameter."""
    if isinstance(parametrization, WeightParametrization):
        layer.store.set_param("weight", Parameter(parametrization.weight(layer).detach()))
        layer.__class__ = parametrization.plain_class
        del vars(layer)["_parametrization"]
    elif isinstance(parametrization, TensorParametrization):
        if tensor is None:
            trained = any(layer.store[name].requires_grad for name in parametrization.names)
            tensor = Parameter(parametrization.read(layer), trained)
        others = {key: p for key, p in layer._computed_by.items() if p is not parametrization}
        vars(layer)["_computed_by"] = others
        hold(layer, parametrization.name, tensor)
    if hooks := forward_hooks_of(layer):
        for handle, hook in [*hooks.before.entries, *hooks.after.entries]:
            if hook.function is cast("object", parametrization):
                handle.remove()
    for name in parametrization.names:
        layer.store.remove(name)


def hold(layer: Module, name: str, tensor: Tensor) -> None:
    """Register a Parameter as a parameter, and any other tensor as a buffer."""
    if isinstance(tensor, Parameter):
        layer.store.set_param(name, tensor)
    else:
        layer.store.set_buffer(name, tensor)


def is_plain(layer: Module) -> bool:
    """Whether calling it runs only its class's `forward`, and nove's own hooks.

    Those consist of ops and keep no state, so they work on a copy of the layer.
    """
    if "forward" in vars(layer) or layer._computed_by:
        return False
    if (hooks := forward_hooks_of(layer)) is None:
        return True
    return not (hooks.before_backward or hooks.after_backward) and all(
        (getattr(hook.function, "__module__", None) or "").startswith("nove.")
        for hook in (*hooks.before, *hooks.after)
    )
