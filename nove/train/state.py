"""What a Checkpointer's state may hold, and what of each value goes into its file."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, MutableMapping
from typing import Any

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError, DTypeError
from nove.nn import Module
from nove.optim.optimizer import Optimizer
from nove.store import ParamStore
from nove.store.freezing import frozen_names, read_flags
from nove.store.nested import pack
from nove.store.saving import contents_of
from nove.store.writer import Contents
from nove.train.naming import Names, by_name


class State:
    """The user's mapping, which is read anew for each save and restore, and what it has shown."""

    def __init__(self, values: Mapping[str, Any], trainable_only: bool) -> None:
        if not isinstance(values, Mapping) or not values:
            raise ArgumentError('state must be a dict of what to save, such as {"model": model}.')
        self.values, self._trainable_only = values, trainable_only
        for key, kind in self.kinds().items():
            _refuse_if_lossy(key, kind, values[key])
        self.first_groups = {key: len(own.param_groups) for key, own in self._optimizers().items()}
        """How many groups each optimizer began with. Later ones were added during the run."""
        self.trained: set[str] = set()
        """Names whose values a new process would not have, so are saved even once frozen."""
        self._first_checksums = {
            key: contents_of(store, store.state_dict()).notes.omitted
            for key, store in (self.stores() if trainable_only else {}).items()
        }

    def kinds(self) -> dict[str, str]:
        """For each key, how its value is saved."""
        return {key: _kind(key, value) for key, value in self.values.items()}

    def stores(self) -> dict[str, ParamStore]:
        """The stores, and those of the Modules."""
        keys = [key for key, kind in self.kinds().items() if kind == "store"]
        return {key: getattr(self.values[key], "store", self.values[key]) for key in keys}

    def _optimizers(self) -> dict[str, Optimizer]:
        return {key: self.values[key] for key, kind in self.kinds().items() if kind == "optimizer"}

    def gather(self, save: str) -> dict[str, Contents]:
        """Each key's file, marked with `save`. The arrays are live, so hold `exclusive()`."""
        stores = self.stores()
        names, files = Names(stores), {}
        for key, kind in self.kinds().items():
            value = self.values[key]
            if kind == "store":
                extra = {"save": save, "flags": read_flags(stores[key])}
                files[key] = self._contents(key, stores[key], extra)
            elif kind == "optimizer":
                files[key] = _packed(key, by_name(key, value, names), save)
            else:
                files[key] = _packed(
                    key, dict(value) if kind == "dict" else value.state_dict(), save
                )
        return files

    def _contents(self, key: str, store: ParamStore, extra: dict[str, Any]) -> Contents:
        """A frozen tensor that has changed all the same, as an average does, is not left out."""
        contents = contents_of(store, self._left_out(key, store), extra)
        first = self._first_checksums.setdefault(key, {})
        changed = [
            f"{key}.{name.removeprefix(store.name + '.')}"
            for name, checksum in contents.notes.omitted.items()
            if first.setdefault(name, checksum) != checksum
        ]
        self.trained.update(changed)
        return self._contents(key, store, extra) if changed else contents

    def _left_out(self, key: str, store: ParamStore) -> set[str]:
        if not self._trainable_only:
            return set()
        frozen = frozen_names(store)
        stepped = {id(p) for own in self._optimizers().values() for p in own.state if own.state[p]}
        for name, tensor in store.state_dict().items():
            if name not in frozen or id(tensor) in stepped:
                self.trained.add(f"{key}.{name}")
        return {name for name in frozen if f"{key}.{name}" not in self.trained}


def _kind(key: str, value: object) -> str:
    if not isinstance(key, str) or not key or set(key) & set("./\\\0"):
        raise ArgumentError(
            f"A key of the state names a file, so it is a string with no dot or slash, not {key!r}."
        )
    if isinstance(value, Module | ParamStore):
        return "store"
    if isinstance(value, Optimizer):
        return "optimizer"
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return "object"
    if isinstance(value, MutableMapping):
        return "dict"
    raise DTypeError(
        f"state[{key!r}] is a {type(value).__name__}, which cannot be restored in place. Give a "
        "Module, a store, a dict of plain values, or an object with state_dict and load_state_dict."
    )


def _refuse_if_lossy(key: str, kind: str, value: Any) -> None:
    """Raise for a value that would be saved and restored, and yet not come back as it was."""
    if kind == "dict" and _stands_for_its_owner(value):
        raise DTypeError(
            f"state[{key!r}] is a state_dict or holds parameters, and refilling it would leave "
            "their owner unchanged. Give the Module or the optimizer itself. To keep a copy of "
            'some weights, nest it: {"weights": copy}.'
        )
    if isinstance(value, Module) and len(value.state_dict()) > len(value.store.state_dict()):
        raise DTypeError(
            f"state[{key!r}] adds entries of its own in state_dict(), and only its store would be "
            "saved. Keep them in buffers."
        )


def _stands_for_its_owner(value: Mapping[Any, Any]) -> bool:
    if value.keys() == {"state", "param_groups"}:
        return True
    if isinstance(value, OrderedDict) and value:
        return all(isinstance(item, Tensor) for item in value.values())
    return any(isinstance(item, Parameter) for item in value.values())


def _packed(key: str, value: object, save: str) -> Contents:
    try:
        arrays, notes = pack(value)
    except DTypeError as error:
        raise DTypeError(f"In state[{key!r}], {error}") from None
    return Contents(arrays, notes._replace(extra={"save": save}))
