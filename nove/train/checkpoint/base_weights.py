"""Copies of the frozen tensors that a run's checkpoints left out, made before they change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from nove.autograd.tensor import array_of
from nove.backend import devices
from nove.backend.dtypes import BY_NUMPY, Array
from nove.errors import CorruptFileError
from nove.store import ParamStore
from nove.store.files import layout, reader
from nove.store.files.format import Notes, checksum
from nove.store.files.storage import AnyPath
from nove.store.flags import frozen_names
from nove.store.load.pieces import copy_of
from nove.store.load.rename import below
from nove.store.load.source import FileSource, TensorInfo
from nove.store.tree import all_tensors


class BaseWeights:
    """Lets a `trainable_only` checkpoint be restored after what it left out has been trained.

    The copies need no file, since each launch of the script begins with the same values.
    """

    def __init__(self) -> None:
        self._left_out: defaultdict[str, set[str]] = defaultdict(set)  # by the state's key
        self._copies: defaultdict[str, dict[str, Array]] = defaultdict(dict)

    def note(self, key: str, notes: Notes) -> None:
        """Take in what one of a checkpoint's files leaves out."""
        self._left_out[key].update(below(notes.root or "", notes.omitted))

    def note_run(self, run: AnyPath, keys: Iterable[str]) -> None:
        """Take in the run's oldest good checkpoint. Later ones leave out no more than it does."""
        for checkpoint in layout.list_checkpoints(run):
            with suppress(CorruptFileError, FileNotFoundError):  # a restore reports those
                for key in keys:
                    self.note(key, reader.open_path(checkpoint.path / layout.file_name(key)).notes)
                return

    def copy_unfrozen(self, stores: Mapping[str, ParamStore]) -> None:
        """Before a step: copy those that it may change."""
        for key, store in stores.items():
            if pending := self._left_out[key] - self._copies[key].keys():
                self._copy(key, store, pending - frozen_names(store))

    def source(self, key: str, store: ParamStore, saved: reader.Saved) -> FileSource:
        """Before a restore: copy those that it will change, and complete its file from the rest."""
        self.note(key, saved.notes)
        root, copies = saved.notes.root or "", self._copies[key]
        self._copy(key, store, self._left_out[key] & below(root, saved.tensors).keys())
        omitted = saved.notes.omitted
        held = {own: copies[name] for name, own in below(root, omitted).items() if name in copies}
        return _Completed(saved, {k: v for k, v in held.items() if checksum(k, v) == omitted[k]})

    def _copy(self, key: str, store: ParamStore, names: set[str]) -> None:
        tensors = all_tensors(store) if (names := names - self._copies[key].keys()) else {}
        for name in names & tensors.keys():
            if not tensors[name].is_meta:
                array = array_of(tensors[name])
                self._copies[key][name] = copy_of(array, array.dtype, devices.CPU)


class _Completed(FileSource):
    """A file with values for some of the tensors that it left out."""

    def __init__(self, saved: reader.Saved, values: dict[str, Array]) -> None:
        super().__init__(saved)
        self._values = values
        self.omitted = {key: each for key, each in self.omitted.items() if key not in values}

    def info(self, name: str) -> TensorInfo:
        if (array := self._values.get(name)) is None:
            return super().info(name)
        return TensorInfo(array.shape, BY_NUMPY[array.dtype])

    def read(self, name: str) -> Array:
        return self._values[name] if name in self._values else super().read(name)

    def verify(self, names: Iterable[str]) -> None:
        super().verify(name for name in names if name not in self._values)
