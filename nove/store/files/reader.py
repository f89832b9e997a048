"""The one reader of safetensors files and shard sets. Opening reads headers and maps the rest."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import CorruptFileError, StoreError
from nove.store.files import shards
from nove.store.files.atomic import refuse_special, version_of
from nove.store.files.diagnosis import diagnose, has_header
from nove.store.files.format import DTYPES, Entry, Notes, checksum, from_metadata
from nove.store.files.memory_map import Bytes, map_file
from nove.store.files.parallel import shared_map


class Stored(NamedTuple):
    """One tensor in a file. Its bytes are not touched until something reads `array()`."""

    file: str
    key: str
    code: str
    """Its dtype as the file spells it, such as "F32"."""
    shape: tuple[int, ...]
    data: Bytes
    start: int
    nbytes: int
    checksum: str | None

    def array(self) -> Array:
        """A read-only, perhaps unaligned view of the file."""
        if self.code not in DTYPES:
            raise StoreError(f"{self.file}: nove has no dtype for {self.key!r}, a {self.code}.")
        try:
            data = np.frombuffer(memoryview(self.data).toreadonly(), np.uint8)
            return np.ndarray(self.shape, DTYPES[self.code], data, self.start)
        except (ValueError, TypeError) as error:
            raise CorruptFileError(f"{self.file} has an impossible {self.key!r}: {error}") from None


class Saved(NamedTuple):
    """An open file or set of files."""

    label: str
    tensors: dict[str, Stored]
    """By key, in the order of saving. Tied names share a value, whose `key` is the first."""
    notes: Notes
    metadata: dict[str, str]
    """The safetensors metadata, but for nove's entry."""
    entries: list[Entry | None]
    """One for each file; None for another writer's, which has no checksums."""


def open_path(path: Path) -> Saved:
    """Open a file or an index. A file that was saved in shards is found through its index."""
    refuse_special(path)
    index = shards.index_path(path)
    while True:
        before = version_of(path), version_of(index)
        try:
            return _open_either(index if before[1] and not os.path.lexists(path) else path)
        except (FileNotFoundError, CorruptFileError):
            if (version_of(path), version_of(index)) == before:  # or a save has come between
                raise


def _open_either(path: Path) -> Saved:
    if path.suffix == ".json":
        with open(path, "rb") as file:
            if not has_header(file.read(9)):
                return _open_index(path)
    return _open_file(path)


def open_bytes(data: bytes, label: str) -> Saved:
    """Open a file that is in memory."""
    import safetensors

    validate: Callable[[bytes], object] = safetensors.deserialize
    return _parse(label, data, lambda: validate(data))


def _open_file(path: Path) -> Saved:
    import safetensors

    return _parse(str(path), map_file(path), lambda: safetensors.safe_open(path, "numpy"))


def _parse(file: str, data: Bytes, validate: Callable[[], object]) -> Saved:
    import safetensors

    try:
        validate()
        base = 8 + int.from_bytes(data[:8], "little")
        header: dict[str, Any] = json.loads(data[8:base])
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise diagnose(file, data, str(error)) from None
    metadata = header.pop("__metadata__", None) or {}
    entry = from_metadata(metadata, file)
    metadata.pop("nove", None)
    if entry is not None and entry.checksums.keys() != header.keys():
        odd = min(entry.checksums.keys() ^ header.keys())
        raise CorruptFileError(f"{file} is damaged: its tensors and checksums differ at {odd!r}.")
    tensors = {}
    for key, expected in (dict.fromkeys(header) if entry is None else entry.checksums).items():
        info = header[key]
        if not isinstance(info, dict):
            raise diagnose(file, data, f"{key!r} is not described by an object")
        start, end = info["data_offsets"]
        code, shape = info["dtype"], tuple(info["shape"])
        tensors[key] = Stored(file, key, code, shape, data, base + start, end - start, expected)
    notes = Notes() if entry is None else entry.notes
    tensors.update({alias: tensors[key] for alias, key in notes.tied.items()})
    return Saved(file, tensors, notes, metadata, [entry])


def _open_index(path: Path) -> Saved:
    weight_map = shards.read_index(path)
    parts = {name: _open_file(path.parent / name) for name in dict.fromkeys(weight_map.values())}
    for key, name in weight_map.items():
        if key not in parts[name].tensors:
            raise CorruptFileError(f"{path} says that {name} holds {key!r}, and it does not.")
    saved = merge(str(path), list(parts.values()))
    marks = {entry and entry.shard for entry in saved.entries}
    for save, _, count in list(filter(None, marks))[:1]:
        if count != len(marks) or marks != {(save, n + 1, count) for n in range(count)}:
            raise CorruptFileError(f"{path} does not list the {count} shards of one save.")
    return saved


def merge(label: str, parts: Sequence[Saved]) -> Saved:
    """Several open files as one. It has a root if they all have the same."""
    tensors: dict[str, Stored] = {}
    for part in parts:
        for key in part.tensors.keys() & tensors.keys():
            raise StoreError(f"{key!r} is in both {tensors[key].file} and {part.label}.")
        tensors.update(part.tensors)
    notes = [part.notes for part in parts]
    roots = {note.root for note in notes}
    merged = Notes(
        roots.pop() if len(roots) == 1 else None,
        {alias: key for note in notes for alias, key in note.tied.items()},
        {key: value for note in notes for key, value in note.omitted.items()},
        next((note.structure for note in notes if note.structure is not None), None),
        next((note.extra for note in notes if note.extra is not None), None),
    )
    metadata = {key: value for part in parts for key, value in part.metadata.items()}
    return Saved(label, tensors, merged, metadata, [e for part in parts for e in part.entries])


def _is_sound(stored: Stored) -> bool:
    return stored.code in DTYPES and checksum(stored.key, stored.array()) == stored.checksum


def verify(tensors: Iterable[Stored]) -> None:
    """Read these tensors, and raise if any differs from its checksum."""
    checked = list({id(each): each for each in tensors if each.checksum is not None}.values())
    verdicts = shared_map(_is_sound, checked, lambda stored: stored.nbytes)
    damaged = [stored for stored, sound in zip(checked, verdicts, strict=True) if not sound]
    if damaged:
        files = ", ".join(dict.fromkeys(stored.file for stored in damaged))
        keys = ", ".join(repr(stored.key) for stored in damaged[:10])
        more = f" and {len(damaged) - 10} more" if len(damaged) > 10 else ""
        raise CorruptFileError(f"{files} is damaged: wrong checksum for {keys}{more}.")
