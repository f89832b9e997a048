"""Replacing the model in a folder, so that after a kill it is the earlier one or the new one.

Several files cannot be replaced at once. So the new ones wait under hidden names, which the new
weights refer to, and the weights' rename commits them all. `Repository` reads those that still
wait. Other tools do not, so config.json is absent for the few renames in which files are mixed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from nove.backend.signals import deferring_signals
from nove.errors import StoreError
from nove.models.hub import (
    COMPANIONS,
    CONFIG,
    GENERATION,
    TOKENIZER_FILES,
    WEIGHTS,
    Repository,
    as_place,
    parse_json,
    pending_name,
)
from nove.store.files import shards
from nove.store.files.atomic import commit_lock_name
from nove.store.files.format import digest
from nove.store.files.storage import AnyPath, names_in, storage_of
from nove.store.files.writer import Contents, write_live

T = TypeVar("T")
Files: TypeAlias = Mapping[str, bytes]

_NAMES = *(name for group in COMPANIONS for name in group), CONFIG


def write_folder(
    folder: AnyPath,
    files: Files,
    gather: Callable[[], Contents],
    max_shard_size: int | str | None = None,
    source: Repository | None = None,
    new_tokenizer: bool = False,
) -> None:
    """Write the weights with `files`: a config and its companions, perhaps loaded from `source`.

    A `new_tokenizer` replaces even one that the user has put in the folder.
    """
    if max_shard_size is not None:
        shards.parse_size(max_shard_size)
    storage = storage_of(folder)
    with deferring_signals(), storage.lock(folder / commit_lock_name("the folder")):
        _settle(folder)
        there = {name: (folder / name).read_bytes() for name in _NAMES if (folder / name).is_file()}
        earlier = _notes(folder)
        kept = _users_files(folder, files, there, earlier, source)
        if new_tokenizer:
            is_whole = TOKENIZER_FILES[0] in kept  # and not just an addition, such as a template
            stale = [name for name in TOKENIZER_FILES if is_whole or name in files]
            kept = {name: data for name, data in kept.items() if name not in stale}
        groups = (group for group in COMPANIONS if group[0] not in kept)
        ours = {n: files[n] for group in groups for n in _among(files, group) if n not in kept}
        wanted = kept | ours | {CONFIG: files[CONFIG]}
        changes = {n: wanted.get(n, b"") for n in _NAMES if wanted.get(n) != there.get(n)}
        notes: dict[str, Any] = {"files": _digests(ours), "kept": _digests(kept)}
        previous = (earlier or {}).get("save")
        notes["save"] = digest(notes | {"after": previous}) if changes else previous

        def contents() -> Contents:
            arrays, own = gather()
            return Contents(arrays, own._replace(extra=notes))

        def before_commit() -> None:
            if changes:
                for name, data in (changes | {CONFIG: files[CONFIG]}).items():
                    storage.write_bytes(folder / pending_name(notes["save"], name), data)
                if CONFIG in there and earlier is not None:
                    storage.write_bytes(folder / pending_name(previous, CONFIG), there[CONFIG])
                    (folder / CONFIG).unlink()

        try:
            write_live(folder / WEIGHTS, contents, max_shard_size, before_commit)
        finally:
            _settle(folder)


def _digests(files: Files) -> dict[str, str]:
    import xxhash

    return {name: xxhash.xxh3_64_hexdigest(data) for name, data in files.items()}


def _notes(folder: AnyPath) -> dict[str, Any] | None:
    """What the folder's weights say of the files beside them, or None if it has none that open."""
    with suppress(FileNotFoundError, StoreError):
        return Repository(as_place(folder)).save_notes()
    return None


def _settle(folder: AnyPath) -> None:
    """Put in place the files that wait for the folder's weights, and remove all other such."""
    waiting = [name for name in names_in(folder) if name.startswith(pending_name("", "")[:-1])]
    mark = (_notes(folder) or {"save": ""}).get("save") if waiting else None
    for name in _NAMES:
        if (pending := pending_name(mark, name)) in waiting:
            if data := (folder / pending).read_bytes():
                _replace(folder / name, data)
            else:
                (folder / name).unlink(missing_ok=True)
                if "/" in name and isinstance(folder, Path):
                    with suppress(OSError):  # it holds more
                        (folder / name).parent.rmdir()
    for pending in waiting:
        (folder / pending).unlink(missing_ok=True)


def _replace(path: AnyPath, data: bytes) -> None:
    """A link is replaced and not followed, since in the Hub's cache other models share its file."""
    with storage_of(path).staging(path) as stage:
        stage.add(path.name, lambda hidden: hidden.write_bytes(data))
        stage.commit()


def _users_files(
    folder: AnyPath,
    files: Files,
    there: Files,
    earlier: Mapping[str, Any] | None,
    source: Repository | None,
) -> dict[str, bytes]:
    """The companions in the folder that the user has put there for this model, which stay.

    The others are an earlier model's. `files` replace them, or they are removed.
    """
    has_model, earlier = CONFIG in there and earlier is not None, earlier or {}
    if has_model and _family(there[CONFIG]) != _family(files[CONFIG]):
        return {}
    in_place = source is not None and source.folder.resolve() == folder.resolve()
    loaded = _digests(source.kept) if source is not None and in_place else {}
    known = *earlier.get("files", {}).items(), *loaded.items()
    added = {name: mark for name, mark in _digests(there).items() if (name, mark) not in known}
    kept, is_known = dict[str, bytes](), in_place or "files" in earlier
    for group in COMPANIONS:
        main, users, has_own = group[0], _among(added, group), bool(_among(files, group))
        if main in users:  # a whole tokenizer, say
            for_this = in_place or not has_model or earlier.get("kept", {}).get(main) == users[main]
            stays = not has_own or (for_this and main != GENERATION)
            kept |= _among(there, group) if stays else {}
        elif not has_own or not has_model or (is_known and there.get(main) == files.get(main)):
            kept |= _among(there, users)  # such as a chat template for the same tokenizer
    return kept


def _among(files: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: files[name] for name in names if name in files}


def _family(config: bytes) -> object:
    with suppress(StoreError):
        options = parse_json(config, Path(CONFIG))
        return options.get("architecture") or options.get("model_type")
    return None
