"""Parametrizations: the one way to alter a layer's weight, or its product with the weight.

A layer stays the same object, so its parents, hooks and optimizer still hold it. The tensors and
submodules that a parametrization needs become ordinary members of the layer, so they are saved,
moved and traced like any others. The parametrization itself holds only settings, and is copied and
pickled with its layer. There are two kinds:

- A `WeightParametrization` stores the weight in another form, as quantisation does. As in PyTorch,
  the layer takes on a class that reads that form, so the call costs nothing more.
- An `OutputParametrization` adjusts what `forward` returns, as LoRA does. It fits a layer of any
  class, and runs as a forward hook, ahead of those that the layer already has.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.nn.module import Module, forward_hooks_of


class Parametrization(ABC):
    """A way to alter a layer. Subclass one of the two kinds."""

    names: tuple[str, ...]
    """The names of the members that it adds to the layer."""
    persistent: ClassVar[bool] = True
    """Whether its buffers are saved."""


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
    for name, member in zip(parametrization.names, members, strict=True):
        if isinstance(member, Module | Parameter):
            setattr(layer, name, member)
        else:
            layer.store.set_buffer(name, member, parametrization.persistent)
    if isinstance(parametrization, OutputParametrization):
        layer.register_forward_hook(parametrization, prepend=True, with_kwargs=True)


def parametrizations(layer: Module, kind: type[P]) -> list[P]:
    """The layer's parametrizations of this class, in the order in which they apply."""
    hooks = forward_hooks_of(layer)
    functions = [hook.function for hook in hooks.after] if hooks else []
    found = vars(layer).get("_parametrization"), *functions
    return [each for each in found if isinstance(each, kind)]


def remove(layer: Module, kind: type[Parametrization]) -> None:
    """Take off those of this class, with their members. A weight comes back as it was computed."""
    for parametrization in parametrizations(layer, kind):
        if isinstance(parametrization, WeightParametrization):
            layer.store.set_param("weight", Parameter(parametrization.weight(layer).detach()))
            layer.__class__ = parametrization.plain_class
            del vars(layer)["_parametrization"]
        elif hooks := forward_hooks_of(layer):
            handles = {id(hook.function): handle for handle, hook in hooks.after.entries}
            handles[id(parametrization)].remove()
        for name in parametrization.names:
            layer.store.remove(name)


def is_plain(layer: Module, *, allow_builtin: bool = False) -> bool:
    """Whether calling it runs its class's `forward` and nothing else.

    With `allow_builtin`, nove's own parametrizations and hooks may run too. They consist of ops,
    and keep no state, so they work on a copy of the layer and can be traced.
    """
    if "forward" in vars(layer):
        return False
    hooks = forward_hooks_of(layer)
    return hooks is None or all(
        allow_builtin and (getattr(hook.function, "__module__", None) or "").startswith("nove.")
        for hook in (*hooks.before, *hooks.after)
    )
