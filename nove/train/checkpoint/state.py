"""What a Checkpointer's state may hold, and what of each value goes into its file."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.backend.trees import leaves
from nove.errors import ArgumentError, DTypeError
from nove.nn import Module
from nove.optim.optimizer import Optimizer, saves_itself, with_wrapped, wrapped_optimizers
from nove.store import ParamStore
from nove.store.files.nested import pack
from nove.store.files.store_file import contents_of
from nove.store.files.writer import Contents
from nove.store.flags import frozen_names, read_flags
from nove.train.checkpoint.base_weights import BaseWeights
from nove.train.checkpoint.extra_state import has_loader, own_entries, with_entries
from nove.train.checkpoint.optimizer_names import TensorNames, by_name


class CheckpointState:
    """The user's mapping, which is read anew for each save and restore, and what it has shown."""

    resumes = False
    """Whether a restore brings back the random streams even if some saved keys are left out."""
    base: BaseWeights | None = None
    """A Trainer's copies of what its checkpoints left out."""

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
        self._first_checksums: dict[str, dict[str, str]] = {}
        self.note_first_values()

    def note_first_values(self) -> None:
        """Take what each new store holds now for what a new process would hold."""
        for key, store in (self.stores() if self._trainable_only else {}).items():
            if key not in self._first_checksums:
                self._first_checksums[key] = contents_of(store, store.state_dict()).notes.omitted

    def kinds(self) -> dict[str, str]:
        """For each key, how its value is saved."""
        return {key: _kind(key, value) for key, value in self.values.items()}

    def recorded_kinds(self) -> dict[str, str]:
        """`kinds`, as a manifest has them: see `layout.BASE_KINDS`."""
        kinds = self.kinds()
        for key, value in self.values.items():
            if has_loader(value):
                kinds[key] = "module"
            elif isinstance(value, Optimizer) and _wraps(value):
                kinds[key] = "wrapper"
        return kinds

    def stores(self) -> dict[str, ParamStore]:
        """The stores, and those of the Modules."""
        keys = [key for key, kind in self.kinds().items() if kind == "store"]
        return {key: getattr(self.values[key], "store", self.values[key]) for key in keys}

    def _optimizers(self) -> dict[str, Optimizer]:
        return {key: self.values[key] for key, kind in self.kinds().items() if kind == "optimizer"}

    def gather(self, save: str) -> dict[str, Contents]:
        """Each key's file, marked with `save`. The arrays are live, so hold `exclusive()`."""
        stores = self.stores()
        names, files = TensorNames(stores), {}
        for key, kind in self.kinds().items():
            value = self.values[key]
            if kind == "store":
                extra = {"save": save, "flags": read_flags(stores[key])}
                files[key] = self._contents(key, stores[key], extra)
                if self.base is not None:
                    self.base.note(key, files[key].notes)
                entries = own_entries(key, value) if isinstance(value, Module) else {}
                if has_loader(value):
                    with _naming(key):
                        files[key] = with_entries(files[key], entries)
            elif kind == "optimizer":
                saved = by_name(key, value, names)
                _warn_of_loose_tensors(key, value, saved, names)
                files[key] = _packed(key, saved, save)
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
        optimizers = [each for own in self._optimizers().values() for each in with_wrapped(own)]
        states = [getattr(each, "state", {}) for each in optimizers]
        stepped = {id(param) for state in states for param in state if state[param]}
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
    if isinstance(value, Module) and not has_loader(value):
        own_entries(key, value)


def _wraps(optimizer: Optimizer) -> bool:
    return not saves_itself(optimizer) and bool(wrapped_optimizers(optimizer))


def _tensors_in(value: object) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def _warn_of_loose_tensors(
    key: str, optimizer: Optimizer, saved: object, names: TensorNames
) -> None:
    """Warn of an optimizer's tensors that `saved` lacks, such as Lookahead's slow weights."""
    if any(map(saves_itself, optimizers := with_wrapped(optimizer))):
        # Its own state_dict may copy or rename them, so they can only be counted.
        states = [getattr(each, "state", {}) for each in optimizers]
        if (lost := len(set(_tensors_in(states))) - len(_tensors_in(saved))) > 0:
            warnings.warn(
                f"state[{key!r}] has {lost} tensors of state that its state_dict() leaves out, so "
                "they are not saved. Optimizer.state_dict keeps those of wrapped optimizers too.",
                stacklevel=1,
            )
        return
    for each in optimizers:
        held = {id(leaf) for leaf in leaves([each.state, each.param_groups, each.defaults])}
        held.update(map(id, names.tensors.values()))
        for name, value in vars(each).items():
            if any(id(tensor) not in held for tensor in _tensors_in(value)):
                warnings.warn(
                    f"state[{key!r}] has tensors in {type(each).__name__}.{name}, which are not "
                    "saved. Keep them in self.state, or add them in state_dict().",
                    stacklevel=1,
                )


def _stands_for_its_owner(value: Mapping[Any, Any]) -> bool:
    if value.keys() == {"state", "param_groups"}:
        return True
    if isinstance(value, OrderedDict) and value:
        return all(isinstance(item, Tensor) for item in value.values())
    return any(isinstance(item, Parameter) for item in value.values())


@contextmanager
def _naming(key: str) -> Iterator[None]:
    """A block whose refusals say which value of the state they are about."""
    try:
        yield
    except DTypeError as error:
        raise DTypeError(f"In state[{key!r}], {error}") from None


def _packed(key: str, value: object, save: str) -> Contents:
    with _naming(key):
        arrays, notes = pack(value)
    return Contents(arrays, notes._replace(extra={"save": save}))
