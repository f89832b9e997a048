"""Opening a file or a shard set of any format, known by its bytes. It reads only the headers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nove.errors import CorruptFileError, StoreError
from nove.store.files import safetensors_file, shards
from nove.store.files.diagnosis import diagnose
from nove.store.files.format import Notes
from nove.store.files.input_file import InputFile, MemoryFile
from nove.store.files.parallel import shared_map
from nove.store.files.saved import Saved as Saved
from nove.store.files.saved import Stored as Stored
from nove.store.files.storage import AnyPath, storage_of
from nove.store.formats import gguf

_TELLING_BYTES = 512


def open_file(file: InputFile) -> Saved:
    """Open one file, wherever it is."""
    saved = _read_header(file)
    file.end_header()
    return saved


def _read_header(file: InputFile) -> Saved:
    start = file.read(0, _TELLING_BYTES)
    for module in safetensors_file, gguf:
        if module.recognises(start):
            return module.open_file(file)
    from nove.store.formats import archive, npz, pytorch  # which are slow to import

    if pytorch.recognises(start):
        return pytorch.open_file(file)
    if archive.recognises(start):
        members = archive.members_of(file)
        if (folder := pytorch.folder_in(members)) is not None:
            return pytorch.open_zip(file, members, folder)
        if npz.recognises(members):
            return npz.open_zip(file, members)
    raise diagnose(file.label, start)


def open_bytes(data: bytes, label: str) -> Saved:
    """Open a file that is in memory."""
    return open_file(MemoryFile(data, label))


def open_path(path: AnyPath) -> Saved:
    """Open a file or an index. A file that was saved in shards is found through its index."""
    storage, index = storage_of(path), shards.index_path(path)
    while True:
        before = [*map(storage.version, (path, index))]
        try:
            return _open_either(index if before[1] and not storage.has(path) else path)
        except (FileNotFoundError, CorruptFileError):
            if [*map(storage.version, (path, index))] == before:  # or a save has come between
                raise


def _opened(path: AnyPath) -> InputFile:
    return storage_of(path).open(path)


def _open_either(path: AnyPath) -> Saved:
    file = _opened(path)
    if shards.is_index(file.read(0, _TELLING_BYTES)):
        return _open_index(path)
    saved = open_file(file)
    parts = [open_file(_opened(path.parent / name)) for name in gguf.later_parts(saved, path.name)]
    return merge(saved.label, [saved, *parts]) if parts else saved


def _open_index(path: AnyPath) -> Saved:
    weight_map = shards.read_index(path)
    names = dict.fromkeys(weight_map.values())
    parts = {name: open_file(_opened(path.parent / name)) for name in names}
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
    return Saved(
        label,
        tensors,
        merged,
        {key: value for part in parts for key, value in part.metadata.items()},
        tuple(entry for part in parts for entry in part.entries),
        all(part.checked for part in parts),
        " and ".join(dict.fromkeys(part.format for part in parts)),
        {key: value for part in reversed(parts) for key, value in part.values.items()},
    )


def verify(tensors: Iterable[Stored]) -> None:
    """Read these tensors, and raise if any differs from its checksum."""
    checked = list(dict.fromkeys(tensors))
    verdicts = shared_map(lambda stored: stored.is_sound(), checked, lambda stored: stored.nbytes)
    damaged = [stored for stored, sound in zip(checked, verdicts, strict=True) if not sound]
    if damaged:
        files = ", ".join(dict.fromkeys(stored.file for stored in damaged))
        keys = ", ".join(repr(stored.key) for stored in damaged[:10])
        more = f" and {len(damaged) - 10} more" if len(damaged) > 10 else ""
        raise CorruptFileError(f"{files} is damaged: wrong checksum for {keys}{more}.")
