"""How an adapted model differs from its base model, beyond the low-rank matrices.

The first adapter leaves a record on each layer: its tensors' checksums, whether they are new or
tied, and later the values that a loaded adapter replaced. It is plain data, so it survives a copy.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from functools import singledispatch
from typing import Any, NamedTuple

from nove.autograd.modes import no_grad
from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, array_of
from nove.nn.module import Module
from nove.store import LoadReport
from nove.store.files.format import checksum
from nove.store.flags import frozen_names
from nove.store.load.match import tie_groups
from nove.store.patterns import join, matches
from nove.store.tree import mark_frozen, own_tensors, was_loaded

_RECORD = "_lora_baseline"


class PublishedNames(NamedTuple):
    """Regexes for the whole names of a model's head, and of weights that files hold transposed."""

    head: str = ""
    transposed: str = ""


@singledispatch
def published_names(model: Module) -> PublishedNames:
    """None, but for the models of `nove.models`, which registers theirs."""
    return PublishedNames()


class Origin(NamedTuple):
    """Where a model came from, and the class that transformers opens it with."""

    name: str | None = None
    revision: str | None = None
    architecture: str | None = None
    prefix: str = ""
    """What the model's names begin with, and those of that class do not."""


@singledispatch
def origin(model: Module) -> Origin:
    """Unknown, but for the models of `nove.models`."""
    return Origin()


def base_layers(model: Module) -> Iterator[tuple[str, Module]]:
    """The modules that are no part of an adapter, by path."""
    for path, layer in model.named_modules():
        if path.rpartition(".")[2] not in ("lora_A", "lora_B"):
            yield path, layer


def _published(model: Module) -> dict[str, Module]:
    """The parts of the model that `models.load` filled, by path."""
    return {
        path: part
        for path, part in model.named_modules()
        if isinstance(getattr(part, "report", None), LoadReport)
        and any(was_loaded(layer.store) for layer in part.modules())
    }


def mark_drawn(layer: Module) -> None:
    """Note that a load gave the layer random weights, so that an adapter trains and saves it."""
    vars(layer)["_drawn_at_random"] = True


def is_drawn(layer: Module) -> bool:
    """Whether `models.load` gave the layer random weights."""
    return vars(layer).get("_drawn_at_random", False)


def _new_layers(model: Module) -> dict[str, Module]:
    """The layers that `models.load` drew at random, or that were put in or around what it gave."""
    layers, pretrained = dict(base_layers(model)), bool(_published(model))
    owned = {path: own_tensors(layer.store).values() for path, layer in layers.items()}
    arrays = {path: {id(array_of(tensor)) for tensor in owned[path]} for path in layers}
    loaded = set().union(*(arrays[path] for path in layers if was_loaded(layers[path].store)))
    return {
        path: layer
        for path, layer in layers.items()
        if is_drawn(layer) or (pretrained and arrays[path] - loaded)
    }


def _new_heads(model: Module) -> list[Module]:
    """The new layers, but for those that stand in for a pretrained layer of the body."""
    published = _published(model)

    def in_body(path: str) -> bool:
        for root, part in published.items():
            if not root or matches(root, path):
                name = f"{path}.weight".removeprefix(f"{root}.")
                return not re.fullmatch(published_names(part).head, name)
        return False

    found = _new_layers(model).items()
    return [layer for path, layer in found if is_drawn(layer) or not in_body(path)]


def freeze(model: Module, adapted: Collection[Module]) -> None:
    """Freeze all but the new heads that get no adapter. Those stay as they are."""
    heads = [head for head in _new_heads(model) if head not in adapted]
    stores = [(head.store, head.store.frozen) for head in heads]
    rest = (layer for layer in model.modules() if layer not in heads)
    tied = {id(p) for layer in rest if was_loaded(layer.store) for p in layer.parameters(False)}
    params = [p for head in heads for p in head.parameters(recurse=False) if p.requires_grad]
    params = [p for p in params if id(p) not in tied]
    model.store.freeze()
    for store, frozen in stores:
        mark_frozen(store, frozen)
    for param in params:
        param.requires_grad_(True)


def _fingerprint(tensor: Tensor) -> tuple[str, str]:
    return str(tensor.dtype), checksum("", array_of(tensor))


def _tied_names(model: Module) -> set[str]:
    groups = tie_groups(model.store.state_dict())
    return {name for group in groups if len(group) > 1 for name in group}


def record(model: Module) -> None:
    """Take the model as it is for the base, unless it has been taken so already."""
    if any(_RECORD in vars(layer) for layer in model.modules()):
        return
    new, tied = _new_layers(model), _tied_names(model)
    for path, layer in base_layers(model):
        tensors = own_tensors(layer.store)
        vars(layer)[_RECORD] = {
            "checksums": {name: _fingerprint(tensor) for name, tensor in tensors.items()},
            "new": path in new,
            "tied": [name for name in tensors if join(path, name) in tied],
            "replaced": {},
        }


def forget(model: Module) -> None:
    """Drop the records, once the adapters have become a part of the base."""
    for layer in model.modules():
        vars(layer).pop(_RECORD, None)


def _entries(model: Module) -> Iterator[tuple[str, Module, str, Tensor, dict[str, Any]]]:
    """Each base tensor's dotted name, layer, own name, value, and the layer's record if any."""
    for path, layer in base_layers(model):
        for name, tensor in own_tensors(layer.store).items():
            yield join(path, name), layer, name, tensor, vars(layer).get(_RECORD, {})


def _has_changed(name: str, tensor: Tensor, kept: Mapping[str, Any]) -> bool:
    """A tensor that was cast or quantised since cannot be compared, and counts as the base's."""
    before = kept.get("checksums", {}).get(name)
    return before is not None and before[0] == str(tensor.dtype) and before != _fingerprint(tensor)


def beyond_base(model: Module) -> dict[str, Tensor]:
    """The tensors that a fresh base model would not have: trainable, new, or changed since."""
    frozen = frozen_names(model.store)
    recorded = any(_RECORD in vars(layer) for layer in model.modules())
    return {
        dotted: tensor
        for dotted, layer, name, tensor, kept in _entries(model)
        if dotted not in frozen
        or kept.get("new", recorded and not was_loaded(layer.store))
        or _has_changed(name, tensor, kept)
    }


def untied(model: Module) -> list[str]:
    """The tensors that are tied in the base model, and here have other values of their own."""
    tied = _tied_names(model)
    return [
        dotted
        for dotted, _, name, tensor, kept in _entries(model)
        if name in kept.get("tied", ()) and dotted not in tied and _has_changed(name, tensor, kept)
    ]


def base_tensors(model: Module) -> dict[str, Tensor]:
    """The store's tensors, as they will be tied after `restore`."""
    tensors = model.store.state_dict()
    for dotted, _, name, _, kept in _entries(model):
        if isinstance(replaced := kept.get("replaced", {}).get(name), Parameter):
            tensors[dotted] = replaced
    return tensors


def unrecoverable(model: Module) -> list[str]:
    """The tensors that have changed, and whose base values `restore` does not have."""
    return [
        dotted
        for dotted, _, name, tensor, kept in _entries(model)
        if name not in kept.get("replaced", {}) and _has_changed(name, tensor, kept)
    ]


def set_aside(model: Module, overwritten: Collection[Tensor], untied: Collection[str]) -> None:
    """Keep what `restore` needs, before a load overwrites these tensors and unties those names.

    That is the shared Parameter itself for an untied name, and otherwise a copy of the values.
    """
    arrays = {id(array_of(tensor)) for tensor in overwritten}
    for dotted, _, name, tensor, kept in _entries(model):
        if kept and dotted in untied:
            kept["replaced"][name] = tensor
        elif kept and id(array_of(tensor)) in arrays and not _has_changed(name, tensor, kept):
            kept["replaced"][name] = tensor.detach().clone()


@no_grad
def restore(model: Module) -> None:
    """Give back the base values and the ties that a loaded adapter replaced."""
    for _, layer, name, tensor, kept in list(_entries(model)):
        replaced = kept.get("replaced", {}).pop(name, None)
        if isinstance(replaced, Parameter):
            if (replaced.dtype, replaced.device) != (tensor.dtype, tensor.device):
                replaced.data = replaced.detach().to(tensor)  # no layer held it during a move
            setattr(layer, name, replaced)
        elif replaced is not None:
            tensor.copy_(replaced)
