"""`ParamStore`: a model's named state, and all that can be done with it."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self, TypeAlias, TypeVar

from nove.autograd.hooks import Hooks, RemovableHandle
from nove.autograd.modes import mode
from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend.devices import DeviceLike
from nove.backend.lock import exclusive, updating
from nove.errors import ArgumentError, DTypeError, StoreError
from nove.store.files.storage import AnyPath, StorageOptions, locate
from nove.store.files.store_file import contents_of, note_file, warn_if_renamed
from nove.store.files.writer import write_live
from nove.store.flags import set_frozen
from nove.store.load.match import tie_groups
from nove.store.load.rename import Renaming, prefix_for_load, prefix_for_transfer
from nove.store.load.report import LoadReport
from nove.store.load.source import FileSource
from nove.store.load.sources import (
    PathLike,
    SourceLike,
    open_saved,
    open_source,
    store_file,
)
from nove.store.load.stages import LoadRequest, run
from nove.store.outline import render_store
from nove.store.patterns import Patterns, as_list, check_name, hint, select
from nove.store.tree import all_tensors, kind_of, registries, walk

V = TypeVar("V")
LoadHook: TypeAlias = "Callable[[str, ParamStore], object]"

_ANCESTRY = object()  # claimed by each new child, so that two threads cannot close a cycle


class _View(Mapping[str, V]):
    """A read-only view of a dict, safe to iterate over while another thread registers."""

    def __init__(self, entries: dict[str, V]) -> None:
        self._entries = entries

    def __getitem__(self, name: str) -> V:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries.copy())

    def __len__(self) -> int:
        return len(self._entries)

    def items(self) -> ItemsView[str, V]:
        return self._entries.copy().items()

    def values(self) -> ValuesView[V]:
        return self._entries.copy().values()

    def __repr__(self) -> str:
        return repr(self._entries.copy())


class ParamStore:
    """A named tree of parameters and buffers. Every Module has one, `module.store`.

    A pattern is a dotted name, which selects that entry or that whole subtree; `*` matches any
    run of characters. Wherever one is taken so is a list, and one that matches nothing raises.
    Any thread may call any method at any time.

    >>> old, new = (nn.Sequential(nn.Linear(4, 8), nn.Linear(8, size)) for size in (10, 3))
    >>> path = old.store.save("out")
    >>> new.store.transfer(path, skip="1").loaded
    ['0.weight', '0.bias']
    >>> new.store.freeze("0")
    """

    _attributes: dict[str, Any] | None = None
    """The `__dict__` of the owner, if any, kept up to date so that reading it costs nothing."""
    _loaded = False
    """Whether a load has filled any of the direct tensors."""

    def __init__(self, name: str | None = None) -> None:
        self._name = None if name is None else check_name(name)
        self._params: dict[str, Parameter | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._children: dict[str, Self | None] = {}
        self._transient: set[str] = set()
        self._frozen = False
        self._load_hooks: Hooks[LoadHook] = Hooks()

    @property
    def name(self) -> str:
        """What this store's file and that file's root are called: "model" until it is named."""
        return self._name or "model"

    @name.setter
    def name(self, name: str) -> None:
        self._name = check_name(name)

    @property
    def params(self) -> Mapping[str, Parameter | None]:
        """The direct parameters, in order of registration."""
        return _View(self._substituted(self._params))

    @property
    def buffers(self) -> Mapping[str, Tensor | None]:
        """The direct buffers, in order of registration."""
        return _View(self._substituted(self._buffers))

    def _substituted(self, entries: dict[str, V]) -> dict[str, V]:
        if not (substitutes := mode.substitutes.get(id(self))):
            return entries
        return {name: substitutes.get(name, entry) for name, entry in entries.items()}

    @property
    def children(self) -> Mapping[str, Self | None]:
        """The direct children, in order of registration."""
        return _View(self._children)

    def set_param(self, name: str, param: Parameter | None) -> None:
        """Register a parameter, in the place of whatever has that name."""
        if param is not None and not isinstance(param, Parameter):
            raise DTypeError(
                f"Parameter {name!r} must be an nn.Parameter or None, not {type(param).__name__}."
            )
        with updating((self,)):
            self._put(self._params, name, param, param)

    def set_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Register a tensor that is not trained. It is saved only if `persistent`."""
        if tensor is not None and not isinstance(tensor, Tensor):
            raise DTypeError(
                f"Buffer {name!r} must be a Tensor or None, not {type(tensor).__name__}."
            )
        if mode.undo is not None and name in self._buffers:
            old = self._buffers[name]
            mode.undo.callback(self.set_buffer, name, old, name not in self._transient)
        with updating((self,)):
            self._put(self._buffers, name, tensor, tensor)
            if not persistent:
                self._transient.add(name)

    def set_child(self, child: Self, name: str | None = None) -> None:
        """Hold another store under `name`, by default its own."""
        if not isinstance(child, ParamStore):
            raise DTypeError(f"A child must be a ParamStore, not {type(child).__name__}.")
        register_child(self, child.name if name is None else name, child, child)

    def _put(self, kind: dict[str, V], name: str, value: V, attribute: object) -> None:
        if name in (substitutes := mode.substitutes.get(id(self), {})):
            substitutes[name] = value
        else:
            kind[check_name(name)] = value
            self._transient.discard(name)
            for other in registries(self):
                if other is not kind:
                    other.pop(name, None)
        if self._attributes is not None:
            self._attributes[name] = attribute

    def remove(self, name: str) -> None:
        """Take away the direct entry or child called `name`."""
        with updating((self,)):
            if kind_of(self, name) is None:
                raise KeyError(f"Store {self.name!r} has no direct entry {name!r}.")
            for kind in registries(self):
                kind.pop(name, None)
            self._transient.discard(name)
            if self._attributes is not None:
                self._attributes.pop(name, None)

    def _find(self, name: str) -> Any:
        found: Any = self
        for segment in name.split("."):
            kinds = registries(found) if isinstance(found, ParamStore) else ()
            found = next((kind for kind in kinds if segment in kind), {})[segment]
        return found

    def __getitem__(self, name: str) -> Any:
        """The parameter, buffer or child with this dotted name."""
        if not isinstance(name, str):
            raise DTypeError(f"A store is indexed by dotted name, not by {type(name).__name__}.")
        try:
            return self._find(name)
        except KeyError:
            near = hint(name, all_tensors(self))
            raise KeyError(f"Store {self.name!r} has nothing called {name!r}.{near}") from None

    def __contains__(self, name: object) -> bool:
        try:
            self._find(str(name))
        except KeyError:
            return False
        return True

    def state_dict(self) -> dict[str, Tensor]:
        """The saved tensors themselves, by dotted name below the root."""
        return all_tensors(self)

    def snapshot(self) -> dict[str, Tensor]:
        """`state_dict`, copied at one moment. Tied names share their copy."""
        with exclusive():
            tensors, copies = all_tensors(self), {}
            for group in tie_groups(tensors):
                copies.update(
                    dict.fromkeys(group, wrap(array_of(tensors[group[0]]).copy(order="K")))
                )
        return {name: copies[name] for name in tensors}

    def select(self, patterns: Patterns) -> dict[str, Tensor]:
        """The part of `state_dict` that `patterns` select."""
        tensors = all_tensors(self)
        chosen = select(patterns, tensors)
        return {name: tensor for name, tensor in tensors.items() if name in chosen}

    def lock(self) -> AbstractContextManager[None]:
        """A `with` block that keeps out other threads' steps, loads, moves and snapshots.

        It is re-entrant, and may be nested with any other store's in any order.
        """
        return exclusive()

    @property
    def frozen(self) -> bool:
        """Whether `freeze` covered this whole store, called on it or on an ancestor."""
        return self._frozen

    def freeze(self, patterns: Patterns | None = None) -> None:
        """Stop gradients, and norm layers' statistics, in what `patterns` select or in all."""
        set_frozen(self, patterns, True)

    def unfreeze(self, patterns: Patterns | None = None) -> None:
        """Undo `freeze` for what `patterns` select, or for all."""
        set_frozen(self, patterns, False)

    def save(
        self,
        path: PathLike,
        max_shard_size: int | str | None = None,
        *,
        storage_options: StorageOptions = None,
    ) -> AnyPath:
        """Write one moment to `<name>.safetensors` in a folder, or to a .safetensors path.

        The save is atomic and durable. With `max_shard_size`, such as "2GB", it writes shards and
        an index. Returns the file or the index. For a URL, `storage_options` go to fsspec.
        """
        path = locate(path, storage_options)
        file = write_live(store_file(path, self.name), lambda: contents_of(self), max_shard_size)
        note_file(self, path)
        warn_if_renamed(self, path)
        return file

    def load(
        self,
        path: PathLike,
        device: DeviceLike = None,
        hook: LoadHook | None = None,
        *,
        storage_options: StorageOptions = None,
    ) -> LoadReport:
        """Fill the existing tensors from a folder or a file that has exactly their names.

        Floats are cast to the store's dtypes, and `device` moves the tensors. Those on the meta
        device get memory. A `MismatchError` or a `CorruptFileError` leaves the store as it was.
        Afterwards `hook(path, store)` runs for every store in the tree, parents first.
        """
        path = locate(path, storage_options)
        source = FileSource(open_saved(path, self.name))
        note_file(self, path)
        prefix = prefix_for_load(source, self.name, all_tensors(self))
        return run(LoadRequest(self, source, prefix, device=device, hook=hook))

    def transfer(
        self,
        source: SourceLike,
        prefix: str | None = None,
        rename: Renaming | None = None,
        convert: Mapping[Any, Callable[..., Any]] | None = None,
        skip: Patterns = (),
        strict: bool = True,
        hook: LoadHook | None = None,
        *,
        storage_options: StorageOptions = None,
    ) -> LoadReport:
        """Load from a file of any format, a folder, a run, a store, a mapping or any `Source`.

        Like `load` it is all-or-nothing, and it reads only the tensors it needs.

        prefix: read only the keys under it, and drop it; by default a store file's root.
        rename: {regex: replacement} for `re.sub`, in order, or a function from name to name.
        convert: {pattern: function from tensor to tensor}, on the new names. A key such as
            "*.qkv -> *.q, *.k, *.v" splits tensors, and "*.q, *.k, *.v -> *.qkv" joins them.
        skip: patterns on the new names, left out on both sides.
        strict: if False, missing and unexpected names are reported and not raised. A wrong
            shape, two keys renamed to one, and loading nothing always raise.
        storage_options: for fsspec, if the source is a URL.
        """
        opened = open_source(source, self.name, storage_options=storage_options)
        prefix = prefix_for_transfer(opened, prefix)
        request = LoadRequest(
            self, opened, prefix, rename, convert, as_list(skip), strict, hook=hook
        )
        return run(request._replace(may_be_empty=False))

    def register_load_hook(self, hook: LoadHook) -> RemovableHandle:
        """Call `hook(path, store)` after any load, transfer or restore that covers this store."""
        if not callable(hook):
            raise ArgumentError(f"A load hook is a function of (path, store), not {hook!r}.")
        return self._load_hooks.add(hook)

    def __reduce__(self) -> tuple[Any, ...]:
        # Empty but usable from the start: a hook may lead back to an owner that is built first.
        return blank, (type(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        # Copies of the containers, so that a shallow copy registers on its own.
        with updating((self,)):
            return {
                key: value.copy() if isinstance(value, (dict, set)) else value
                for key, value in vars(self).items()
                if key != "_attributes"
            }

    def __str__(self) -> str:
        return render_store(self)

    def __repr__(self) -> str:
        return f"<ParamStore {self.name!r} of {len(all_tensors(self))} tensors>"


def register_child(
    store: ParamStore, name: str, child: ParamStore | None, attribute: object
) -> None:
    """`set_child`, with what the owner's attribute of that name is to be."""
    with updating((store, _ANCESTRY)):
        if child is not None and any(below is store for _, below in walk(child, once=True)):
            raise StoreError(f"Child {name!r} would make a cycle: it holds this store.")
        store._put(store._children, name, child, attribute)


def bind_attributes(store: ParamStore, attributes: dict[str, Any]) -> None:
    """Have the store keep its owner's `__dict__` up to date."""
    store._attributes = attributes


def replace_param(store: ParamStore, name: str, tensor: Any) -> None:
    """Put any tensor in a parameter's place, as meta-learning does with one that has a history."""
    with updating((store,)):
        store._put(store._params, name, tensor, tensor)


@contextmanager
def substituting(store: ParamStore, tensors: dict[str, Tensor]) -> Iterator[None]:
    """A block in which the store's owner computes with `tensors`, and assigns to that dict.

    They are the owner's attributes and, in this thread, the store's `params` and `buffers`. What
    the store saves stays as it is.
    """
    attributes, outer = store._attributes or {}, mode.substitutes
    tensors.update(outer.get(id(store), {}) | tensors)
    before = {name: attributes[name] for name in tensors if name in attributes}
    try:
        mode.substitutes = {**outer, id(store): tensors}
        attributes.update(tensors)
        yield
    finally:
        mode.substitutes = outer
        attributes.update(before)
        for name in tensors.keys() - before.keys():
            attributes.pop(name, None)


def blank(kind: type[ParamStore]) -> ParamStore:
    """An empty store for a copy to fill."""
    store = object.__new__(kind)
    ParamStore.__init__(store)
    return store
