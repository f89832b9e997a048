"""Calling a module with other tensors in the place of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import ExitStack
from typing import Any

from nove.autograd.tensor import Tensor
from nove.backend.lock import updating
from nove.errors import ArgumentError, DTypeError, MismatchError
from nove.nn.module import Module
from nove.ops.join import stack
from nove.store.paramstore import substituting
from nove.store.tree import all_tensors


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with the tensors of a dict, or of several, for those names.

    The module's store is not changed, so no save holds them. With `tie_weights`, a tensor for one
    name of a tied weight stands for all its names. `strict` requires exactly the module's names.
    """
    given: Any = parameter_and_buffer_dicts
    dicts = [given] if isinstance(given, Mapping) else given
    if not isinstance(dicts, list | tuple) or not all(isinstance(x, Mapping) for x in dicts):
        raise DTypeError("functional_call needs a dict, such as dict(module.named_parameters()).")
    if twice := [name for name, n in Counter(k for each in dicts for k in each).items() if n > 1]:
        raise ArgumentError(f"functional_call: {twice[0]!r} is in more than one dict.")
    tensors = {name: x for each in dicts for name, x in each.items()}
    own = all_tensors(module.store, transient=True)
    if tie_weights:
        tensors |= _tied(own, tensors)
    if strict and own.keys() != tensors.keys():
        missing, unexpected = sorted(own.keys() - tensors), sorted(tensors.keys() - own)
        message = f"functional_call: missing {missing}, unexpected {unexpected}."
        raise MismatchError(message, missing, unexpected)
    layers: dict[int, tuple[Module, dict[str, Tensor]]] = {}
    places = {}
    for name, tensor in tensors.items():
        layer, last = _place(module, name, tensor)
        substitutes = layers.setdefault(id(layer), (layer, {}))[1]
        substitutes[last], places[name] = tensor, (substitutes, last)
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    with ExitStack() as held:
        # Another thread's functional_call would set the same attributes.
        held.enter_context(updating(layer.store for layer, _ in layers.values()))
        for layer, substitutes in layers.values():
            held.enter_context(substituting(layer.store, substitutes))
        result = module(*args, **(kwargs or {}))
    for each in dicts:  # `forward` may have assigned to a buffer
        for name in each if isinstance(each, MutableMapping) else ():
            substitutes, last = places[name]
            if substitutes[last] is not each[name]:
                each[name] = substitutes[last]
    return result


def _tied(own: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A tensor for every name of those of `own` that `tensors` has a name of."""
    chosen: dict[Tensor, str] = {}
    for name in own.keys() & tensors.keys():
        if tensors[other := chosen.setdefault(own[name], name)] is not tensors[name]:
            raise ArgumentError(
                f"functional_call has two tensors for {other!r} and {name!r}, which are tied. Give "
                "one, or pass tie_weights=False."
            )
    return {name: tensors[chosen[x]] for name, x in own.items() if x in chosen}


def _place(module: Module, name: str, tensor: object) -> tuple[Module, str]:
    """The layer that has the attribute, and its name there."""
    if tensor is not None and not isinstance(tensor, Tensor):
        raise DTypeError(f"functional_call: {name!r} is a {type(tensor).__name__}, not a tensor.")
    path, _, last = name.rpartition(".")
    layer = module.get_submodule(path)
    if hasattr(type(layer), last) or not isinstance(vars(layer).get(last), Tensor | None):
        raise ArgumentError(f"functional_call: {name!r} is not a tensor that the module holds.")
    return layer, last


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Like models' parameters and buffers by name, stacked into new leaves for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise ArgumentError("stack_module_state needs models of one class, all in one mode.")

    def stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        forms = [{k: (x.shape, x.requires_grad) for k, x in state.items()} for state in states]
        for form in forms:
            if differing := sorted({name for name, _ in form.items() ^ forms[0].items()}):
                message = f"The models differ in having, shaping or training {differing[0]!r}."
                raise MismatchError(message, mismatched=differing)
        return {
            name: stack([state[name].detach() for state in states]).requires_grad_(trained)
            for name, (_, trained) in forms[0].items()
        }

    params = stacked([dict(model.named_parameters()) for model in models])
    return params, stacked([dict(model.named_buffers()) for model in models])
