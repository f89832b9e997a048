"""The one writer of safetensors files and shard sets."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nove.backend.devices import to_host
from nove.backend.dtypes import Array
from nove.backend.lock import exclusive
from nove.errors import StoreError
from nove.store.files import shards
from nove.store.files.atomic import through_links
from nove.store.files.format import (
    DTYPES,
    MAX_HEADER_BYTES,
    SUFFIX,
    Entry,
    Notes,
    checksum,
    row_major,
    to_metadata,
)
from nove.store.files.parallel import shared_map
from nove.store.files.storage import AnyPath, Stage, storage_of

_LIBRARY_NAMES = {dtype: dtype.name for dtype in DTYPES.values()}  # `name` is slow to compute


class Contents(NamedTuple):
    """What to write: arrays of any device and layout by key, and the notes on them."""

    arrays: Mapping[str, Array]
    notes: Notes = Notes()


class Scratch:
    """Main memory for copies of live contents, used again by each copy, since fresh is slow."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def copy(self, contents: Contents) -> Contents:
        """A copy that holds until the next call. Hold `exclusive()` to get one moment."""
        spare, self._buffers = self._buffers, {}
        for key, array in contents.arrays.items():
            buffer = spare.pop(key, None)
            if buffer is None or (buffer.shape, buffer.dtype) != (array.shape, array.dtype):
                buffer = np.empty(array.shape, array.dtype)
            self._buffers[key] = buffer
        pairs = [(self._buffers[key], array) for key, array in contents.arrays.items()]
        shared_map(_fill, pairs, _bytes_on_host)
        return Contents(dict(self._buffers), contents.notes)


def _fill(pair: tuple[Array, Array]) -> None:
    pair[0][...] = to_host(pair[1])


def _bytes_on_host(pair: tuple[Array, Array]) -> int:
    """A GPU's array counts as small, because it must be read on the caller's stream."""
    return pair[1].nbytes if isinstance(pair[1], np.ndarray) else 0


def write(path: AnyPath, contents: Contents, max_shard_size: int | str | None = None) -> AnyPath:
    """Write arrays that nothing is changing. Returns `path`, or the index that stands for it."""
    return _write(path, lambda: contents, max_shard_size, nullcontext())


def write_live(
    path: AnyPath,
    gather: Callable[[], Contents],
    max_shard_size: int | str | None = None,
    before_commit: Callable[[], object] = tuple,
) -> AnyPath:
    """`write` for tensors in use. Updates wait until the system has the bytes, not for the disk."""
    return _write(path, gather, max_shard_size, exclusive(), before_commit)


def _write(
    path: AnyPath,
    gather: Callable[[], Contents],
    max_shard_size: int | str | None,
    lock: AbstractContextManager[None],
    before_commit: Callable[[], object] = tuple,
) -> AnyPath:
    limit = None if max_shard_size is None else shards.parse_size(max_shard_size)
    index = shards.index_path(path)
    # An index needs its shards beside it.
    file = through_links(path) if limit is None and isinstance(path, Path) else path
    with (storage := storage_of(path)).staging(file) as stage:
        with lock:
            contents = gather()
            if limit is not None and contents.arrays:
                _stage_shards(stage, path, contents, limit)
                written, other_form = index, path
            else:
                stage.add(file.name, partial(_serialize_file, contents, None), like=[index])
                written, other_form = path, index

        def superseded() -> list[AnyPath]:
            if path.suffix != SUFFIX and written is path:
                return []  # such a file does not share its name with a shard set
            return list(filter(storage.has, [other_form, *shards.existing_shards(path)]))

        before_commit()
        stage.commit(superseded)
    return written


def stage_file(stage: Stage, name: str, contents: Contents) -> None:
    """Write one file among those that `stage` will commit together."""
    stage.add(name, partial(_serialize_file, contents, None))


def _stage_shards(stage: Stage, path: AnyPath, contents: Contents, limit: int) -> None:
    groups, save = shards.partition(contents.arrays, limit), os.urandom(4).hex()
    weight_map: dict[str, str] = {}
    earlier = path, shards.index_path(path)
    for number, arrays in enumerate(groups, 1):
        shard = save, number, len(groups)
        name = shards.shard_name(path, *shard)
        tied = {alias: key for alias, key in contents.notes.tied.items() if key in arrays}
        notes = contents.notes if number == 1 else Notes(contents.notes.root)
        part = Contents(arrays, notes._replace(tied=tied))
        stage.add(name, partial(_serialize_file, part, shard), like=earlier)
        weight_map.update(dict.fromkeys(arrays, name))
    text = shards.index_text(weight_map, sum(array.nbytes for array in contents.arrays.values()))
    stage.add(
        shards.index_path(path).name, lambda file: file.write_text(text, newline=""), like=earlier
    )


def to_bytes(contents: Contents) -> bytes:
    """The file that `write` would make, in memory."""
    import safetensors

    return _serialize(contents, None, safetensors.serialize)


def _serialize_file(contents: Contents, shard: tuple[str, int, int] | None, path: Path) -> None:
    import safetensors

    _serialize(contents, shard, partial(safetensors.serialize_file, filename=path))


def _serialize(
    contents: Contents, shard: tuple[str, int, int] | None, library: Callable[..., Any]
) -> Any:
    import safetensors

    # The library takes bare addresses, so `arrays` must outlive the call.
    arrays = {key: row_major(array) for key, array in contents.arrays.items()}
    checksums = {key: checksum(key, array) for key, array in arrays.items()}
    specs = {
        key: safetensors.TensorSpec(
            dtype=_LIBRARY_NAMES[array.dtype],
            shape=array.shape,
            data_ptr=array.ctypes.data,
            data_len=array.nbytes,
        )
        for key, array in arrays.items()
    }
    try:
        return library(specs, metadata=to_metadata(Entry(checksums, contents.notes, shard)))
    except safetensors.SafetensorError as error:
        if system := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(system[1]), os.strerror(int(system[1]))) from error
        raise StoreError(
            f"Nothing was saved: {error}. Names and plain values may take up to "
            f"{MAX_HEADER_BYTES:,} bytes in one file; keep large data in tensors."
        ) from None
