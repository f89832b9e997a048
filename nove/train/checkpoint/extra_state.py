"""What a Module's own `state_dict` holds beyond its store, kept in the store's checkpoint file."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from nove.autograd.tensor import Tensor, array_of
from nove.errors import DTypeError
from nove.nn import Module
from nove.nn.overrides import custom_loaders, has_custom_save, load_by_module, overrides
from nove.store.files import reader
from nove.store.files.nested import pack, unpack
from nove.store.files.writer import Contents
from nove.store.load.rename import below
from nove.store.patterns import matches

_ROOT = "/entries"  # no store's name has a slash, so a load of the store passes over these keys


def _loads_itself(model: Module) -> bool:
    return overrides(model, "state_dict") and overrides(model, "load_state_dict")


def changes_state_dict(model: Module) -> bool:
    """Whether any of its modules overrides or hooks `state_dict`."""
    return any(map(has_custom_save, model.modules()))


def has_loader(value: object) -> bool:
    """Whether `value` is a Module with code of its own that a restore must call."""
    if not isinstance(value, Module):
        return False
    return _loads_itself(next(value.modules())) or bool(custom_loaders(value))


def own_entries(key: str, model: Module) -> dict[str, Any]:
    """The entries of `state_dict` that are not the store's tensors, and that some module loads."""
    model = next(model.modules())  # what a wrapper such as DistributedDataParallel wraps
    if not (changes_state_dict(model) or has_loader(model)):
        return {}
    state, tensors = model.state_dict(), model.store.state_dict()
    loaders = [""] if _loads_itself(model) else custom_loaders(model)
    entries = OrderedDict()
    for name, value in state.items():
        if (
            name in tensors
            and isinstance(value, Tensor)
            and array_of(value) is array_of(tensors[name])
        ):
            continue
        if any(not path or matches(path, name) for path in loaders):
            entries[name] = value
        elif name not in tensors and len(state) > len(tensors):  # else it only renames or casts
            raise DTypeError(
                f"state[{key!r}] adds {name!r} in a state_dict(), and no _load_from_state_dict "
                "would take it back. Define one, or keep such values in buffers."
            )
    vars(entries)["_metadata"] = getattr(state, "_metadata", {})
    return entries


def with_entries(contents: Contents, entries: dict[str, Any]) -> Contents:
    """A store's file, with `entries` beside its tensors."""
    arrays, notes = pack({_ROOT: entries})
    extra = {**contents.notes.extra, "entries": notes.structure}
    return Contents({**contents.arrays, **arrays}, contents.notes._replace(extra=extra))


def read_state(saved: reader.Saved, model: Module) -> dict[str, Any]:
    """The whole state_dict in a file from `with_entries`."""
    root, live = saved.notes.root or "", model.store.state_dict()
    flat, nested = (
        unpack(saved._replace(notes=saved.notes._replace(structure=structure)))
        for structure in (None, saved.notes.extra["entries"])
    )
    state = OrderedDict((name, flat[key]) for name, key in below(root, flat).items())
    omitted = below(root, saved.notes.omitted).keys() & live.keys()
    state.update({name: live[name].detach() for name in omitted})
    state.update(nested[_ROOT])
    vars(state).update(vars(nested[_ROOT]))
    return state


def load_state(model: Module, state: dict[str, Any]) -> None:
    """Give the model's own code what `read_state` gave."""
    model = next(model.modules())
    if _loads_itself(model):
        model.load_state_dict(state)
    else:
        load_by_module(model, state, strict=True)
