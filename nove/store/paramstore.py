"""`ParamStore`: a model's named state, and all that can be done with it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from nove.autograd.hooks import Hooks, RemovableHandle
from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend.devices import DeviceLike
from nove.backend.lock import exclusive
from nove.errors import ArgumentError
from nove.store.files.store_file import contents_of, note_file, warn_if_renamed
from nove.store.files.writer import write_live
from nove.store.flags import set_frozen
from nove.store.load.match import tie_groups
from nove.store.load.rename import Renaming, prefix_for_load, prefix_for_transfer
from nove.store.load.report import LoadReport
from nove.store.load.sources import (
    FileSource,
    PathLike,
    SourceLike,
    open_saved,
    open_source,
    store_file,
)
from nove.store.load.stages import LoadHook, Request, run
from nove.store.moves import Conversion
from nove.store.outline import render_store
from nove.store.patterns import Patterns, as_list, select
from nove.store.tree import Tree


class ParamStore(Tree):
    """A named tree of parameters and buffers. Every Module has one, `module.store`.

    A pattern is a dotted name, which selects that entry or that whole subtree; `*` matches any
    run of characters. Wherever one is taken so is a list, and one that matches nothing raises.
    Any thread may call any method at any time.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._frozen = False
        self._load_hooks: Hooks[LoadHook] = Hooks()

    def state_dict(self) -> dict[str, Tensor]:
        """The saved tensors themselves, by dotted name below the root."""
        return self._tensors()

    def snapshot(self) -> dict[str, Tensor]:
        """`state_dict`, copied at one moment. Tied names share their copy."""
        with exclusive():
            tensors, copies = self._tensors(), {}
            for group in tie_groups(tensors):
                copies.update(
                    dict.fromkeys(group, wrap(array_of(tensors[group[0]]).copy(order="K")))
                )
        return {name: copies[name] for name in tensors}

    def select(self, patterns: Patterns) -> dict[str, Tensor]:
        """The part of `state_dict` that `patterns` select."""
        tensors = self._tensors()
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

    def save(self, path: PathLike, max_shard_size: int | str | None = None) -> Path:
        """Write one moment to `<name>.safetensors` in a folder, or to a .safetensors path.

        The save is atomic and durable. With `max_shard_size`, such as "2GB", it writes shards and
        an index. Returns the file or the index.
        """
        file = write_live(store_file(path, self.name), lambda: contents_of(self), max_shard_size)
        note_file(self, path)
        warn_if_renamed(self, path)
        return file

    def load(
        self, path: PathLike, device: DeviceLike = None, hook: LoadHook | None = None
    ) -> LoadReport:
        """Fill the existing tensors from a folder or a file that has exactly their names.

        Floats are cast to the store's dtypes, and `device` moves the tensors. A `MismatchError`
        or a `CorruptFileError` leaves the store as it was. Afterwards `hook(path, store)` runs
        for every store in the tree, parents first.
        """
        source = FileSource(open_saved(path, self.name))
        note_file(self, path)
        prefix = prefix_for_load(source, self.name, self._tensors())
        return run(Request(self, source, prefix, device=device, hook=hook))

    def transfer(
        self,
        source: SourceLike,
        prefix: str | None = None,
        rename: Renaming | None = None,
        convert: Mapping[Any, Conversion] | None = None,
        skip: Patterns = (),
        strict: bool = True,
        hook: LoadHook | None = None,
    ) -> LoadReport:
        """Load from a file, a shard index, a folder, a list of files, a store or a mapping.

        Like `load` it is all-or-nothing, and it reads only the tensors it needs.

        prefix: read only the keys under it, and drop it; by default a store file's root.
        rename: {regex: replacement} for `re.sub`, in order, or a function from name to name.
        convert: {pattern: function from tensor to tensor}, on the new names.
        skip: patterns on the new names, left out on both sides.
        strict: if False, missing and unexpected names are reported and not raised. A wrong
            shape, two keys renamed to one, and loading nothing always raise.
        """
        opened = open_source(source, self.name)
        prefix = prefix_for_transfer(opened, prefix)
        request = Request(self, opened, prefix, rename, convert, as_list(skip), strict, hook=hook)
        return run(request._replace(may_be_empty=False))

    def register_load_hook(self, hook: LoadHook) -> RemovableHandle:
        """Call `hook(path, store)` after any load, transfer or restore that covers this store."""
        if not callable(hook):
            raise ArgumentError(f"A load hook is a function of (path, store), not {hook!r}.")
        return self._load_hooks.add(hook)

    def __str__(self) -> str:
        return render_store(self)

    def __repr__(self) -> str:
        return f"<ParamStore {self.name!r} of {len(self._tensors())} tensors>"
